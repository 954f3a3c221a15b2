"""Trials a minute at `-n 8`, against one worker, with a model that takes 2 s a turn.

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

from pairs import clean_environment, report, take_pairs

from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.agents.rehearsal.messages_api import messages_api
from pytest_clivsmcp.agents.rehearsal.player import Use

TURNS, SECONDS_A_TURN, WORKERS = 5, 2, 8


def answer(request):
    turn = 1 + sum(message["role"] == "assistant" for message in request["messages"])
    return Use("Bash", {"command": "uname"}, id=f"toolu_{turn}") if turn < TURNS else "Done."


def slowed(app):
    async def slow(scope, receive, send):
        await asyncio.sleep(SECONDS_A_TURN * (scope.get("method") == "POST"))
        await app(scope, receive, send)

    return slow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--trials-each", type=int, default=8)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, serving(slowed(messages_api(answer))) as url:
        (folder := Path(scratch, "project")).mkdir()
        (folder / "experiment.toml").write_text('[arms.cli]\nkind = "cli"\ncommands = ["uname"]')
        (folder / "test_it.py").write_text("def test_it(trial): trial.run('Go.')")
        login = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}

        def per_minute(workers: int) -> float:
            trials, started = workers * arguments.trials_each, time.perf_counter()
            options = ["--trials", str(trials), "-n", str(workers if workers > 1 else 0)]
            subprocess.run(
                [sys.executable, "-m", "pytest", *options],
                cwd=folder,
                env=clean_environment(folder) | login,
                capture_output=True,
                check=True,
            )
            return 60 * trials / (time.perf_counter() - started)

        pairs = take_pairs(lambda: per_minute(WORKERS), lambda: per_minute(1), arguments.pairs)
    report(f"-n {WORKERS} over one worker", pairs, "trials a minute", "at least 6x")


if __name__ == "__main__":
    main()
