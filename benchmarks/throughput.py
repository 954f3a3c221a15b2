"""Count trials a minute at `-n 8`, against one worker, with a model that takes 2 s a turn.

The real Claude Code runs on the live path, against a loopback API. A trial has five turns and no
browser. Each side is a whole pytest command, start-up and report included, with the same number of
trials for each worker.

    .venv/bin/python benchmarks/throughput.py [--pairs 3] [--trials-each 8]
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from pairs import clean_environment, report, take_pairs
from starlette.types import ASGIApp, Receive, Scope, Send

from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.model.apis import messages_api
from pytest_clivsmcp.model.player import Use
from pytest_clivsmcp.records.models import USUAL_BYTES_PER_TOKEN

TURNS = 5
SECONDS_A_TURN = 2
WORKERS = 8


def answer(request: dict[str, Any]) -> Use | str:
    """Play the model: run one command in each turn, and finish in the last."""
    earlier_turns = sum(message["role"] == "assistant" for message in request["messages"])
    turn = earlier_turns + 1
    if turn < TURNS:
        return Use("Bash", {"command": "uname"}, id=f"toolu_{turn}")
    return "Done."


def slowed(app: ASGIApp) -> ASGIApp:
    """Return the API with a wait before each turn, which is a POST request."""

    async def slow_app(scope: Scope, receive: Receive, send: Send) -> None:
        is_a_turn = scope.get("method") == "POST"
        await asyncio.sleep(SECONDS_A_TURN if is_a_turn else 0)
        await app(scope, receive, send)

    return slow_app


def write_experiment(folder: Path) -> None:
    """Make an experiment of one arm and one task."""
    folder.mkdir()
    (folder / "experiment.toml").write_text('[arms.cli]\nkind = "cli"\ncommands = ["uname"]')
    (folder / "test_it.py").write_text("def test_it(trial): assert trial.run('Go.').answer")


def trials_a_minute(folder: Path, api_url: str, workers: int, trials_each: int) -> float:
    """Run pytest once with this many workers, and return its rate."""
    trials = workers * trials_each
    xdist_workers = workers if workers > 1 else 0  # -n 0 runs trials in pytest's own process
    login = {"ANTHROPIC_BASE_URL": api_url, "ANTHROPIC_API_KEY": "dummy"}
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "pytest", "--trials", str(trials), "-n", str(xdist_workers)],
        cwd=folder,
        env=clean_environment(folder) | login,
        capture_output=True,
        check=True,
    )
    return 60 * trials / (time.perf_counter() - started)


def main() -> None:
    """Measure both sides in turn, and print their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3, help="how often to time each side")
    parser.add_argument("--trials-each", type=int, default=8, help="trials for each worker")
    arguments = parser.parse_args()
    api = slowed(messages_api(answer, USUAL_BYTES_PER_TOKEN))
    with tempfile.TemporaryDirectory() as scratch, serving(api) as url:
        folder = Path(scratch, "project")
        write_experiment(folder)
        pairs = take_pairs(
            lambda: trials_a_minute(folder, url, WORKERS, arguments.trials_each),
            lambda: trials_a_minute(folder, url, 1, arguments.trials_each),
            arguments.pairs,
        )
    report(f"-n {WORKERS} over one worker", pairs, "trials a minute", "at least 6x")


if __name__ == "__main__":
    main()
