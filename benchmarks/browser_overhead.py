"""Time a rehearsed browser trial through the plugin, against the same `claude` command run bare.

The plugin's side is all that pytest spends on the trial: fixtures, the scripted API, confinement,
checks and the store. The bare side is only the command, from its start to its exit, with its site,
API and files made beforehand. Both do the Playwright experiment's tier1_scrape in the mcp arm.

    .venv/bin/python benchmarks/browser_overhead.py [--pairs 30]
"""

import argparse
import dataclasses
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

import pytest
from pairs import clean_environment, report

from pytest_clivsmcp import AgentExit, Launch
from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.agents.claude import runner
from pytest_clivsmcp.sandbox.folders import TrialFolder

ROOT = Path(__file__).resolve().parent.parent


class BareLaunch(Launch):
    """A launch that only runs and times the command: no confinement, supervisor or transcript."""

    def execute(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        pass_fds: Sequence[int] = (),
        **_ignored: object,
    ) -> AgentExit:
        """Run the command to its end, and return how long it took."""
        started = time.perf_counter()
        subprocess.run(
            command,
            cwd=self.workdir,
            env={**self.env, **(env or {})},
            input=stdin.encode(),
            pass_fds=pass_fds,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return AgentExit(seconds=time.perf_counter() - started)


class TrialTimer:
    """A pytest plugin that times each trial and then its bare command, so the two alternate."""

    def __init__(self) -> None:
        self.pairs: list[tuple[float, float]] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_clivsmcp_run_agent(self, launch: Launch) -> Generator[None, object, object]:
        """Keep the trial's launch, to run it again."""
        self._launch = launch
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """Time the whole trial, fixtures included, and then its bare command."""
        started = time.perf_counter()
        outcome = yield
        trial_seconds = time.perf_counter() - started
        self.pairs.append((trial_seconds, time_bare_command(self._launch)))
        return outcome


def time_bare_command(launch: Launch) -> float:
    """Run a trial's command again, with a new site and a new folder, and return its seconds."""
    # The module belongs to the experiment, which pytest has imported by this time.
    site = sys.modules["browser_sites"].TableSite(random.Random())
    folder = TrialFolder("benchmark", avoid=[])
    try:
        with serving(site.app) as url:
            old_url = next(word for word in launch.prompt.split() if "://" in word)
            fields = {f.name: getattr(launch, f.name) for f in dataclasses.fields(Launch)}
            fields["folder"] = folder
            fields["prompt"] = launch.prompt.replace(old_url, f"{url}/")
            agent_exit = runner.run(BareLaunch(**fields))
        assert agent_exit.seconds
        assert (folder.work / "table.json").exists(), "the bare command did not do the task"
        return agent_exit.seconds
    finally:
        folder.close()


def enter_copy_of_experiment(scratch: Path) -> None:
    """Copy the experiment, and move this process there, with an empty home and no credentials."""
    for part in ("experiments/playwright", "skills", "mcp_configs"):
        shutil.copytree(ROOT / part, scratch / part, ignore=shutil.ignore_patterns("runs"))
    home = scratch / "home"
    home.mkdir()
    environment = clean_environment(home)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(scratch)


def main() -> None:
    """Take the pairs in one pytest run, and print their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30, help="how often to time each side")
    trials = parser.parse_args().pairs + 1  # the first only warms the caches
    timer = TrialTimer()
    with tempfile.TemporaryDirectory() as scratch:
        enter_copy_of_experiment(Path(scratch))
        options = ["--rehearse", "--arm", "mcp", "-k", "scrape", "--trials", str(trials)]
        exit_code = pytest.main(
            ["experiments/playwright", "-qq", "--no-summary", *options], plugins=[timer]
        )
        assert exit_code == 0
    report("a trial over the bare command", timer.pairs[1:], "s", "at most 1.05x")


if __name__ == "__main__":
    main()
