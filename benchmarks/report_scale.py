"""Measure the time and memory of `clivsmcp report` over large runs, in each format.

The runs are made of copies of one stored pair, with its transcripts, under varied token counts.

    .venv/bin/python benchmarks/report_scale.py RUN [--trials 2500 5000 10000]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pytest_clivsmcp.records.result import Result, TrialKey
from pytest_clivsmcp.store.files import write_record
from pytest_clivsmcp.store.run_folder import RunFolder

TASK_COUNT = 20
FAILURE_RATE = 0.05
FORMATS = ("terminal", "json", "csv", "html")


def longest_pair(run: RunFolder) -> list[Result]:
    """Return the trial with the most tool calls, and the same trial in each other working arm."""
    results, _ = run.results()
    working = [result for result in results if result.expect == "pass"]
    longest = max(working, key=lambda result: len(result.tool_calls))
    return [r for r in working if r.task == longest.task and r.trial == longest.trial]


def varied_copy(result: Result, key: TrialKey, tier: int, rng: random.Random) -> Result:
    """Return the result as that of another trial, with random cache reads and a random outcome."""
    assert result.tokens is not None
    cache_reads = round(result.tokens.cache_read * rng.lognormvariate(0, 0.2))
    has_failed = rng.random() < FAILURE_RATE
    changes = {
        "task": key.task,
        "trial": key.number,
        "tier": tier,
        "tokens": result.tokens.model_copy(update={"cache_read": cache_reads}),
        "outcome": "failed" if has_failed else "clean",
    }
    return result.model_copy(update=changes)


def make_large_run(source: RunFolder, path: Path, trials: int) -> None:
    """Make a run of this many trials, in two tiers. Its transcripts are links to the source's."""
    pair = longest_pair(source)
    rng = random.Random(1)
    run = RunFolder(path)
    run.join(source.settings().model_copy(update={"planned": {}}))
    for pair_index in range(trials // len(pair)):
        trial_index, task_index = divmod(pair_index, TASK_COUNT)
        tier = task_index % 2 + 1
        for result in pair:
            key = TrialKey(result.arm, f"task{task_index}", trial_index + 1)
            slot = run.slot(key)
            write_record(slot.result, varied_copy(result, key, tier, rng), durable=False)
            slot.transcript.parent.mkdir(parents=True, exist_ok=True)
            slot.transcript.symlink_to(source.slot(result.key).transcript)


def measure_report(run: Path, report_format: str, output: Path) -> str:
    """Write one report, and describe its time, its peak memory and its size."""
    started = time.perf_counter()
    program = Path(sys.executable).with_name("clivsmcp")
    process = subprocess.Popen(
        [program, "report", run, "--format", report_format, "--output", output],
        stderr=subprocess.DEVNULL,
    )
    _, _, resources = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    megabytes_held = resources.ru_maxrss / 1024  # Linux counts it in kilobytes
    megabytes_written = output.stat().st_size / 2**20
    return f"{seconds:5.2f} s  {megabytes_held:4.0f} MB held  {megabytes_written:4.1f} MB written"


def main() -> None:
    """Print a line for each size of run and each format."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run with two working arms, as `make demo` leaves")
    parser.add_argument(
        "--trials", type=int, nargs="+", default=[2500, 5000, 10_000], help="the sizes of run"
    )
    arguments = parser.parse_args()
    for trials in arguments.trials:
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch, "run")
            make_large_run(RunFolder.open(arguments.run), run, trials)
            for report_format in FORMATS:
                measures = measure_report(run, report_format, Path(scratch, "out"))
                print(f"{trials:>6} trials  {report_format:<8} {measures}")


if __name__ == "__main__":
    main()
