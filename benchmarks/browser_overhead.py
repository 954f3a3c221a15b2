"""A rehearsed browser trial through the plugin, against the same `claude` command run bare.

Ours is all that pytest spends on the trial: fixtures, the scripted API, confinement, checks and the
store. The bare side is only the command, from its start to its exit, with its site, API and files
made beforehand. Both do the Playwright experiment's tier1_scrape in the mcp arm.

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
from pathlib import Path

import pytest
from pairs import clean_environment, report

from pytest_clivsmcp import AgentExit, Launch
from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.agents.claude.runner import run_claude
from pytest_clivsmcp.sandbox.folders import TrialFolder

ROOT = Path(__file__).resolve().parent.parent


class BareLaunch(Launch):
    def execute(self, command, *, env, stdin, pass_fds, **_):
        started = time.perf_counter()
        subprocess.run(
            command,
            cwd=self.workdir,
            env=self.env | env,
            input=stdin.encode(),
            pass_fds=pass_fds,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return AgentExit(seconds=time.perf_counter() - started)


class Timer:
    """After each trial, it runs the same launch bare. So the two alternate."""

    def __init__(self) -> None:
        self.pairs: list[tuple[float, float]] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_clivsmcp_run_agent(self, launch):
        self._launch = launch
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self):
        started = time.perf_counter()
        outcome = yield
        self.pairs.append((time.perf_counter() - started, self._bare()))
        return outcome

    def _bare(self) -> float:
        site = sys.modules["browser_sites"].TableSite(random.Random())
        folder = TrialFolder("benchmark", avoid=[])
        try:
            with serving(site.app) as url:
                fields = {f.name: getattr(self._launch, f.name) for f in dataclasses.fields(Launch)}
                old_url = next(word for word in self._launch.prompt.split() if "://" in word)
                prompt = self._launch.prompt.replace(old_url, f"{url}/")
                ending = run_claude(BareLaunch(**fields | {"folder": folder, "prompt": prompt}))
            assert ending.seconds and (folder.work / "table.json").exists()
            return ending.seconds
        finally:
            folder.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30)
    count = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as scratch:
        for part in ("experiments/playwright", "skills", "mcp_configs"):
            shutil.copytree(ROOT / part, Path(scratch, part), ignore=shutil.ignore_patterns("runs"))
        Path(scratch, "home").mkdir()
        environment = clean_environment(Path(scratch, "home"))
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(scratch)
        timer = Timer()
        options = ["--rehearse", "--arm", "mcp", "-k", "scrape", "--trials", str(count + 1)]
        failed = pytest.main(["experiments/playwright", "-qq", "--no-summary", *options], [timer])
        assert not failed
    report("a trial over the bare command", timer.pairs[1:], "s", "at most 1.05x")


if __name__ == "__main__":
    main()
