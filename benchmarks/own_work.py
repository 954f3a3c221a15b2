"""Our own work, against Inspect AI's: for each trial, as a run grows, and before the first trial.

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
from pathlib import Path

from pairs import clean_environment, report, take_pairs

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
    if not (first := pathlib.Path("first")).exists():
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
    if not (first := pathlib.Path("first")).exists():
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


def timed(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds to the first trial, and to the end."""
    (first := folder / "first").unlink(missing_ok=True)
    started = time.time()
    subprocess.run(
        command, cwd=folder, env=clean_environment(folder), capture_output=True, check=True
    )
    ended = time.time()
    return float(first.read_text()) - started, ended - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect", required=True, help="Inspect AI's program")
    parser.add_argument("--pairs", type=int, default=6)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in FILES.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_text(text)

        def ours(count: int) -> tuple[float, float]:
            # With a budget, since that is checked before each trial.
            options = ["--trials", str(count), "--budget", "1000"]
            return timed([sys.executable, "-m", "pytest", *options], Path(scratch, "ours"))

        def theirs(count: int) -> tuple[float, float]:
            options = ["-T", f"samples={count}", "--display", "none"]
            return timed(
                [arguments.inspect, "eval", "trivial.py", *options], Path(scratch, "theirs")
            )

        ours(1), theirs(1)  # warm the caches
        starts = take_pairs(lambda: ours(1)[0], lambda: theirs(1)[0], arguments.pairs)
        report("start-up, ours over Inspect AI's", starts, "s", "at most 0.25x")

        def each(run, count: int) -> float:
            return 1000 * (run(count)[1] - run(1)[1]) / (count - 1)

        pairs = take_pairs(lambda: each(ours, 200), lambda: each(theirs, 200), arguments.pairs)
        report("a trial over a sample", pairs, "ms", "at most 0.5x")
        pairs = take_pairs(lambda: each(ours, 2000), lambda: each(ours, 200), arguments.pairs)
        report("a trial of 2,000 over one of 200", pairs, "ms", "flat")


if __name__ == "__main__":
    main()
