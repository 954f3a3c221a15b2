"""Run many trials of the real Claude Code against a faulty test API, and kill workers at random.

It resumes until every trial has a result, then checks that each is accounted for exactly once,
that the stored tokens are the ones the API sent, and that nothing is left behind.

    .venv/bin/python scripts/soak.py [--trials 100] [--workers 4] [--seed 1]
"""

import argparse
import contextlib
import json
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))

from helpers import Project, leftovers  # noqa: E402
from model_api import ModelApi, bash  # noqa: E402
from pytest_clivsmcp._util.web import serving  # noqa: E402
from pytest_clivsmcp.sandbox.toolcache import cache_folder  # noqa: E402

ARMS = ("skill", "mcp")
# The prompt ends in the attempt's id, so that the API can tell attempts apart.
TASK = "def test_a(trial): trial.run(f'Attempt {trial.id}')"
# The agent's one command leaves a detached process behind, which the plugin must end.
AGENT_COMMAND = "(setsid sleep 600 >/dev/null 2>&1 &); notes get 1"
# The percentage of attempts that meet each fault. A number in a name is an HTTP status. A brief
# fault strikes once, and the others strike each time that the agent tries again.
FAULTS = {None: 76, "brief 429": 8, "brief 529": 5, "lasting 429": 6, "hang": 2, "kill": 3}
MOST_PYTEST_COMMANDS = 12


class FaultInjector:
    """Draws one fault for each attempt, and strikes with it at the attempt's second turn.

    Attributes:
        fault_by_attempt: The fault that was drawn for each attempt that the API saw.
        turns_answered: How many requests were let through.
    """

    def __init__(self, seed: int) -> None:
        self.fault_by_attempt: dict[str, str | None] = {}
        self.turns_answered = 0
        self._rng = random.Random(seed)
        self._struck_attempts: set[str] = set()

    def __call__(self, turn: int, request: object) -> int | str | None:
        """Tell `ModelApi` what to do: fail with an HTTP status, "hang", or (None) answer."""
        attempt = re.findall(r"Attempt (\w+)", json.dumps(request))[0]
        fault = self._fault_due(attempt, turn)
        if fault is None:
            self.turns_answered += 1
            return None
        self._struck_attempts.add(attempt)
        if fault == "kill":
            threading.Timer(0.5, kill_worker_of, [attempt]).start()
            return "hang"
        if fault == "hang":
            return "hang"
        _, status = fault.split()
        return int(status)

    def _fault_due(self, attempt: str, turn: int) -> str | None:
        """Return the fault that strikes this request, if one does. Turns count from 0."""
        if attempt not in self.fault_by_attempt:
            [drawn] = self._rng.choices(list(FAULTS), weights=list(FAULTS.values()))
            self.fault_by_attempt[attempt] = drawn
        fault = self.fault_by_attempt[attempt]
        if fault is None or turn == 0:
            return None
        if fault.startswith("brief") and attempt in self._struck_attempts:
            return None
        return fault


def kill_worker_of(attempt: str) -> None:
    """Kill the pytest worker that runs this attempt: the parent of the attempt's supervisor."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            is_a_supervisor = "supervisor.py" in " ".join(process.cmdline())
            if is_a_supervisor and attempt in process.cwd():
                os.kill(process.ppid(), signal.SIGKILL)


def isolate_environment(scratch: Path, api_url: str) -> None:
    """Replace this process's variables: no credentials, and new folders in `scratch`.

    Of the user's cache, only the installed npm packages are shared.
    """
    npm_packages = cache_folder("npm")
    search_path = os.environ["PATH"]
    os.environ.clear()
    for variable, name in (("HOME", "home"), ("TMPDIR", "t"), ("CLIVSMCP_CACHE_DIR", "cache")):
        (scratch / name).mkdir()
        os.environ[variable] = str(scratch / name)
    (scratch / "cache" / "npm").symlink_to(npm_packages)
    os.environ["PATH"] = search_path
    os.environ["ANTHROPIC_BASE_URL"] = api_url
    os.environ["ANTHROPIC_API_KEY"] = ModelApi.KEY
    os.environ["CLAUDE_CODE_MAX_RETRIES"] = "2"


def make_project(folder: Path) -> Project:
    """Make a copy of the test suite's notes experiment, with our one task."""
    shutil.copytree(TESTS / "notes", folder / "notes")
    project = Project(folder)
    project.tasks(TASK)
    return project


def trial_names(trials_each_arm: int) -> set[str]:
    """Return the name of every trial that the run should have, such as a[mcp-1]."""
    names = set()
    for arm in ARMS:
        for number in range(1, trials_each_arm + 1):
            names.add(f"a[{arm}-{number}]")
    return names


def run_until_done(project: Project, arguments: argparse.Namespace) -> list[object]:
    """Run pytest again until each trial has a result that is not an error, or give up.

    Return the processes, folders and ledger entries that any of the commands left behind.
    """
    flags = (
        f"--arm {','.join(ARMS)} --trials {arguments.trials} -n {arguments.workers} -qq --tb=no "
        f"--clivsmcp-timeout 30 --max-worker-restart 99 --clivsmcp-confine={arguments.confine}"
    )
    trial_count = len(ARMS) * arguments.trials
    left_behind: list[object] = []
    for number in range(1, MOST_PYTEST_COMMANDS + 1):
        project.begin(*flags.split()).communicate()
        left_behind += leftovers()
        outcomes = Counter(project.outcomes().values())
        print(f"command {number}: {dict(outcomes)}", flush=True)
        if outcomes.total() == trial_count and outcomes["error"] == 0:
            break
    return left_behind


def read_attempts(project: Project) -> list[dict[str, Any]]:
    """Return each trial's final result, followed by those of all the earlier attempts."""
    attempts = list(project.results().values())
    for file in project.folder().glob("attempts/*/*/*/*/result.json"):
        attempts.append(json.loads(file.read_bytes()))
    return attempts


def check_trials(project: Project, wanted: set[str]) -> dict[str, bool]:
    """Check that each wanted trial is reported once. Return each claim, and whether it holds."""
    has_errors = "error" in project.outcomes().values()
    test_names = {f"test_{name}" for name in wanted}
    return {
        "each trial has one result": set(project.results()) == wanted and not has_errors,
        "junit has each trial once": set(project.junit()) == test_names,
    }


def check_attempts(
    project: Project, trial_count: int, api: ModelApi, injector: FaultInjector
) -> dict[str, bool]:
    """Check the stored attempts against the API's. Return each claim, and whether it holds."""
    attempts = read_attempts(project)
    earlier_outcomes = [attempt["outcome"] for attempt in attempts[trial_count:]]
    prompt_files = project.folder().rglob("*prompt.md")
    stored_ids = sorted(file.read_text().split()[-1] for file in prompt_files)
    seen_ids = sorted(injector.fault_by_attempt)
    stored_turns = sum(attempt["turns"] for attempt in attempts)
    stored_output = sum(attempt["tokens"]["output"] for attempt in attempts)
    return {
        "each attempt that the API saw is stored once": stored_ids == seen_ids,
        "only errors ran again": all(outcome == "error" for outcome in earlier_outcomes),
        "stored turns are those answered": stored_turns == injector.turns_answered,
        "stored output tokens are those sent": stored_output == api.output_sent,
    }


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="trials for each of two arms")
    parser.add_argument("--workers", type=int, default=4, help="the value for pytest's -n")
    parser.add_argument("--seed", type=int, default=1, help="the seed that draws the faults")
    parser.add_argument("--confine", default="auto", help="the value for --clivsmcp-confine")
    return parser.parse_args()


def main() -> int:
    """Run the trials and print each check. Return 1 if any fails."""
    arguments = parse_arguments()
    started = time.monotonic()
    injector = FaultInjector(arguments.seed)
    api = ModelApi()
    api.fault = injector
    api.steps = [bash(AGENT_COMMAND)]
    wanted = trial_names(arguments.trials)

    with tempfile.TemporaryDirectory(dir="/tmp", prefix="t") as scratch, serving(api.app) as url:
        isolate_environment(Path(scratch), url)
        project = make_project(Path(scratch, "project"))
        left_behind = run_until_done(project, arguments)
        checks = check_trials(project, wanted)
        checks |= check_attempts(project, len(wanted), api, injector)
        checks["no process, folder or ledger entry is left"] = not left_behind
        attempt_count = len(read_attempts(project))

    print(f"faults drawn: {dict(Counter(injector.fault_by_attempt.values()))}")
    print(f"{attempt_count} attempts in {time.monotonic() - started:.0f} s")
    for claim, holds in checks.items():
        state = "ok" if holds else "FAILED"
        print(f"{state:<7}{claim}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
