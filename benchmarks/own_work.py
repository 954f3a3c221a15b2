"""Time our own work against Inspect AI's: before the first trial, for each, and as a run grows.

Neither side calls a model. Our agent is a stub that makes one tool call and writes one file, which
the task checks; theirs is the mock model, with one message and a match. A trial's cost is what a
whole command takes beyond one with a single trial, so it includes the report and the logs.

    python -m venv /tmp/inspect && /tmp/inspect/bin/pip install inspect-ai
    .venv/bin/python benchmarks/own_work.py --inspect /tmp/inspect/bin/inspect
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pairs import clean_environment, report, take_pairs

# The two projects. In each, the first trial writes the time in a file named "first".
FILES = {
    "ours/pytest.ini": "",
    "ours/experiment.toml": '[arms.cli]\nkind = "cli"\ncommands = ["true"]',
    "ours/conftest.py": """
import json, pathlib, time
from pytest_clivsmcp import AgentExit

def pytest_clivsmcp_run_agent(launch):
    usage = {"input_tokens": 100, "output_tokens": 10}
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "true"}}
    reply = {"type": "tool_result", "tool_use_id": "t", "content": "yes"}
    for event in (
        {"type": "assistant", "message": {"id": "m", "content": [call], "usage": usage}},
        {"type": "user", "message": {"content": [reply]}},
        {"type": "result", "result": "yes", "usage": usage, "total_cost_usd": 0.01},
    ):
        launch.record(json.dumps(event))
    (launch.workdir / "answer").write_text("yes")
    first = pathlib.Path("first")
    if not first.exists():
        first.write_text(str(time.time()))
    return AgentExit()
""",
    "ours/test_it.py": """
def test_it(trial):
    trial.run("Say yes.")
    assert trial.read_text("answer") == "yes"
""",
    "theirs/trivial.py": """
import pathlib, time
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import match

def answer(*arguments):
    first = pathlib.Path("first")
    if not first.exists():
        first.write_text(str(time.time()))
    output = ModelOutput.from_content("mockllm/model", "yes")
    output.usage = ModelUsage(input_tokens=100, output_tokens=10, total_tokens=110)
    return output

@task
def trivial(samples: int):
    dataset = [Sample(input="Say yes.", target="yes") for _ in range(samples)]
    return Task(dataset, scorer=match(), model=get_model("mockllm/model", custom_outputs=answer))
""",
}


class Timing(NamedTuple):
    """Seconds from the start of a command."""

    to_first_trial: float
    to_end: float


# A side runs that many trials, or samples, in one command.
Side = Callable[[int], Timing]


def time_command(command: list[str], folder: Path) -> Timing:
    """Run a command in one of the two projects, and time it."""
    first_trial_file = folder / "first"
    first_trial_file.unlink(missing_ok=True)
    started = time.time()
    subprocess.run(
        command, cwd=folder, env=clean_environment(folder), capture_output=True, check=True
    )
    ended = time.time()
    first_trial_time = float(first_trial_file.read_text())
    return Timing(to_first_trial=first_trial_time - started, to_end=ended - started)


def time_pytest(folder: Path, trials: int) -> Timing:
    """Time our side. It has a budget, since that is checked before each trial."""
    options = ["--trials", str(trials), "--budget", "1000"]
    return time_command([sys.executable, "-m", "pytest", *options], folder)


def time_inspect(program: str, folder: Path, samples: int) -> Timing:
    """Time Inspect AI's side."""
    options = ["-T", f"samples={samples}", "--display", "none"]
    return time_command([program, "eval", "trivial.py", *options], folder)


def start_up_seconds(side: Side) -> float:
    """Return the time to the first trial, in a command that has only that one."""
    return side(1).to_first_trial


def milliseconds_a_trial(side: Side, trials: int) -> float:
    """Return what each trial after the first adds to a command of this many."""
    seconds_for_all = side(trials).to_end
    seconds_for_one = side(1).to_end
    return 1000 * (seconds_for_all - seconds_for_one) / (trials - 1)


def compare_sides(ours: Side, theirs: Side, pair_count: int) -> None:
    """Take and print the three measurements."""
    # Warm the caches.
    ours(1)
    theirs(1)

    pairs = take_pairs(lambda: start_up_seconds(ours), lambda: start_up_seconds(theirs), pair_count)
    report("start-up, ours over Inspect AI's", pairs, "s", "at most 0.25x")

    pairs = take_pairs(
        lambda: milliseconds_a_trial(ours, 200),
        lambda: milliseconds_a_trial(theirs, 200),
        pair_count,
    )
    report("a trial over a sample", pairs, "ms", "at most 0.5x")

    pairs = take_pairs(
        lambda: milliseconds_a_trial(ours, 2000),
        lambda: milliseconds_a_trial(ours, 200),
        pair_count,
    )
    report("a trial of 2,000 over one of 200", pairs, "ms", "flat")


def main() -> None:
    """Write the two projects in a temporary folder, and compare them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect", required=True, help="Inspect AI's program")
    parser.add_argument("--pairs", type=int, default=6, help="how often to time each side")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in FILES.items():
            file = Path(scratch, name)
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
        ours = partial(time_pytest, Path(scratch, "ours"))
        theirs = partial(time_inspect, arguments.inspect, Path(scratch, "theirs"))
        compare_sides(ours, theirs, arguments.pairs)


if __name__ == "__main__":
    main()
