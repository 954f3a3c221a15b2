"""Run many trials of a real agent against a faulty test API, and break things at random.

Workers are killed, commands get Ctrl-C at random moments, and the agent's command fills TMPDIR,
which is a small disk of its own. That needs bubblewrap.

It resumes until every trial has a result, then checks that each is accounted for exactly once,
that the run counted the tokens and dollars that the API billed, and that nothing is left behind.

    .venv/bin/python scripts/soak.py [--agent claude] [--trials 100] [--workers 4] [--seed 1]
"""

import argparse
import contextlib
import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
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

from helpers import Project, leftovers, on_a_small_disk  # noqa: E402
from model_api import ModelApi  # noqa: E402
from pytest_clivsmcp._util.web import serving  # noqa: E402
from pytest_clivsmcp.sandbox.toolcache import cache_folder  # noqa: E402

ARMS = ("skill", "mcp")
MODELS = {"claude": "claude-sonnet-5-6", "codex": "gpt-5.5", "opencode": "claude-sonnet-5-6"}
# Each agent's shell tool, and the argument that takes the command.
SHELLS = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "opencode": ("bash", "command"),
}
# The prompt ends in the attempt's id, so that the API can tell attempts apart.
TASK = "def test_a(trial): trial.run(f'Attempt {trial.id}')"
# The agent's one command leaves a detached process behind, which the plugin must end.
AGENT_COMMAND = "(setsid sleep 600 >/dev/null 2>&1 &); notes get 1"
FILLING_COMMAND = "cat /dev/zero > $TMPDIR/filler"
DISK_MEGABYTES = 256
# The percentage of attempts that meet each fault. A number in a name is an HTTP status. A brief
# fault strikes once, and the others strike each time that the agent tries again.
FAULTS = {
    None: 74,
    "brief 429": 8,
    "brief 529": 5,
    "lasting 429": 6,
    "hang": 2,
    "kill": 3,
    "full disk": 2,
}
# The first commands get Ctrl-C, each at a moment between these two, in seconds from its start.
INTERRUPTED_COMMANDS = 15
INTERRUPTION_SECONDS = (3, 20)
MOST_PYTEST_COMMANDS = 60
# Every model is given these prices, in dollars for a million tokens.
PRICES = {"input": 2, "output": 10, "cache_write": 2.5, "cache_read": 0.1}
BILLED_AS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_write": "cache_creation_input_tokens",
    "cache_read": "cache_read_input_tokens",
}


class FaultInjector:
    """Draws one fault for each attempt, and strikes with it at the attempt's second turn.

    Attributes:
        fault_by_attempt: The fault that was drawn for each attempt that the API saw.
        turns_answered: How many requests were let through.
    """

    def __init__(self, api: ModelApi, agent: str, seed: int) -> None:
        self._api = api
        self._shell = SHELLS[agent]
        self.fault_by_attempt: dict[str, str | None] = {}
        self.turns_answered = 0
        self._rng = random.Random(seed)
        self._struck_attempts: set[str] = set()

    def __call__(self, turn: int, request: object) -> int | str | None:
        """Tell `ModelApi` what to do: fail with an HTTP status, "hang", or (None) answer."""
        attempt = re.findall(r"Attempt (\w+)", json.dumps(request))[0]
        fault = self._fault_due(attempt, turn)
        fills_disk = self.fault_by_attempt[attempt] == "full disk"
        tool, argument = self._shell
        self._api.steps = [(tool, {argument: FILLING_COMMAND if fills_disk else AGENT_COMMAND})]
        if fault is None or fills_disk:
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
        (scratch / name).mkdir(exist_ok=True)
        os.environ[variable] = str(scratch / name)
    (scratch / "cache" / "npm").symlink_to(npm_packages)
    os.environ["PATH"] = search_path
    os.environ["ANTHROPIC_BASE_URL"] = api_url
    os.environ["ANTHROPIC_API_KEY"] = ModelApi.KEY
    os.environ["OPENAI_BASE_URL"] = f"{api_url}/v1"
    os.environ["OPENAI_API_KEY"] = ModelApi.KEY
    os.environ["CLAUDE_CODE_MAX_RETRIES"] = "2"


def make_project(folder: Path) -> Project:
    """Make a copy of the test suite's notes experiment, with our one task."""
    shutil.copytree(TESTS / "notes", folder / "notes")
    project = Project(folder)
    project.starts_afresh = True
    price = ", ".join(f"{kind} = {dollars}" for kind, dollars in PRICES.items())
    project.configure(
        "\n".join(f'prices."{model}" = {{{price}}}' for model in set(MODELS.values()))
    )
    project.tasks(TASK)
    return project


def trial_names(trials_each_arm: int) -> set[str]:
    """Return the name of every trial that the run should have, such as a[mcp-1]."""
    names = set()
    for arm in ARMS:
        for number in range(1, trials_each_arm + 1):
            names.add(f"a[{arm}-{number}]")
    return names


def interrupt_after(command: subprocess.Popen[str], seconds: float) -> None:
    """Press Ctrl-C, which a terminal sends to pytest and its workers, unless it has ended."""
    try:
        command.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        os.killpg(command.pid, signal.SIGINT)


def run_until_done(project: Project, arguments: argparse.Namespace) -> list[object]:
    """Run pytest again until each trial has a result that is not an error, or give up.

    Return the processes, folders and ledger entries that any of the commands left behind.
    """
    flags = (
        f"--arm {','.join(ARMS)} --trials {arguments.trials} -n {arguments.workers} -qq --tb=no "
        f"--clivsmcp-timeout 30 --max-worker-restart 99 --clivsmcp-confine={arguments.confine} "
        f"--agent {arguments.agent} --model {MODELS[arguments.agent]}"
    )
    trial_count = len(ARMS) * arguments.trials
    left_behind: list[object] = []
    rng = random.Random(arguments.seed)
    for number in range(1, MOST_PYTEST_COMMANDS + 1):
        command = project.begin(*flags.split())
        if number <= INTERRUPTED_COMMANDS:
            interrupt_after(command, rng.uniform(*INTERRUPTION_SECONDS))
        command.communicate()
        # Our parent is the bubblewrap that mounts TMPDIR, and so has it in its arguments.
        left_behind += [each for each in leftovers() if each != psutil.Process().parent()]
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
    # An attempt that is interrupted early has a prompt, but never reaches the API.
    stored_ids = Counter(word for file in prompt_files for word in file.read_text().split()[-1:])
    stored_turns = sum(attempt["turns"] or 0 for attempt in attempts)
    with_tokens = [attempt["tokens"] for attempt in attempts if attempt["tokens"]]
    counted = {kind: sum(tokens[kind] for tokens in with_tokens) for kind in PRICES}
    billed = {kind: api.billed[key] for kind, key in BILLED_AS.items()}
    counted_dollars = sum(attempt["cost_usd"] or 0 for attempt in attempts)
    billed_dollars = sum(billed[kind] * PRICES[kind] for kind in PRICES) / 1e6
    print(f"billed:  {billed}, ${billed_dollars:.6f}, {injector.turns_answered} turns")
    print(f"counted: {counted}, ${counted_dollars:.6f}, {stored_turns} turns")
    errors = Counter(attempt["error"].split(":")[0] for attempt in attempts if attempt["error"])
    print(f"errors: {dict(errors)}")
    return {
        "each attempt that the API saw is stored once": all(
            stored_ids[attempt] == 1 for attempt in injector.fault_by_attempt
        ),
        "only errors ran again": all(outcome == "error" for outcome in earlier_outcomes),
        "the counted turns are those answered": stored_turns == injector.turns_answered,
        "the counted tokens are those billed": counted == billed,
        "the counted dollars are those billed": math.isclose(counted_dollars, billed_dollars),
    }


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=MODELS, default="claude")
    parser.add_argument("--trials", type=int, default=100, help="trials for each of two arms")
    parser.add_argument("--workers", type=int, default=4, help="the value for pytest's -n")
    parser.add_argument("--seed", type=int, default=1, help="the seed that draws the faults")
    parser.add_argument("--confine", default="auto", help="the value for --clivsmcp-confine")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def restart_with_a_small_disk() -> int:
    """Run this script again, where the folder that will be TMPDIR is a small disk."""
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="t") as scratch:
        wrapper = on_a_small_disk(Path(scratch, "t"), DISK_MEGABYTES)
        return subprocess.call([*wrapper, sys.executable, *sys.argv, "--scratch", scratch])


def main() -> int:
    """Run the trials and print each check. Return 1 if any fails."""
    arguments = parse_arguments()
    if arguments.scratch is None:
        return restart_with_a_small_disk()
    started = time.monotonic()
    api = ModelApi()
    injector = FaultInjector(api, arguments.agent, arguments.seed)
    api.fault = injector
    wanted = trial_names(arguments.trials)

    with serving(api.app) as url:
        isolate_environment(arguments.scratch, url)
        project = make_project(arguments.scratch / "project")
        left_behind = run_until_done(project, arguments)
        checks = check_trials(project, wanted)
        checks |= check_attempts(project, len(wanted), api, injector)
        checks["no process, folder or ledger entry is left"] = not left_behind
        attempt_count = len(read_attempts(project))

    for leftover in dict.fromkeys(map(str, left_behind)):
        print(f"left behind: {leftover}")
    print(f"faults drawn: {dict(Counter(injector.fault_by_attempt.values()))}")
    print(f"{attempt_count} attempts in {time.monotonic() - started:.0f} s")
    for claim, holds in checks.items():
        state = "ok" if holds else "FAILED"
        print(f"{state:<7}{claim}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
