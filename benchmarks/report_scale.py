"""The time and memory of `clivsmcp report` over large runs, in each format.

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

from pytest_clivsmcp.records.result import TrialKey
from pytest_clivsmcp.store.run_folder import RunFolder, write_record

TASKS = 20


def enlarge(source: RunFolder, path: Path, trials: int) -> None:
    working = [result for result in source.results()[0] if result.expect == "pass"]
    longest = max(working, key=lambda result: len(result.tool_calls))
    pair = [result for result in working if result.key[1:] == longest.key[1:]]
    run, rng = RunFolder(path), random.Random(1)
    run.join(source.settings().model_copy(update={"planned": {}}))
    for index in range(trials // len(pair)):
        number, task = divmod(index, TASKS)
        for result in pair:
            slot = run.slot(TrialKey(result.arm, f"task{task}", number + 1))
            reads = round(result.tokens.cache_read * rng.lognormvariate(0, 0.2))
            changes = {"task": slot.key.task, "trial": slot.key.number, "tier": task % 2 + 1}
            changes["tokens"] = result.tokens.model_copy(update={"cache_read": reads})
            changes["outcome"] = "failed" if rng.random() < 0.05 else "clean"
            write_record(slot.result, result.model_copy(update=changes), durable=False)
            slot.transcript.parent.mkdir(parents=True, exist_ok=True)
            slot.transcript.symlink_to(source.slot(result.key).transcript)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run with two working arms, as `make demo` leaves")
    parser.add_argument("--trials", type=int, nargs="+", default=[2500, 5000, 10_000])
    options = parser.parse_args()
    for trials in options.trials:
        with tempfile.TemporaryDirectory() as scratch:
            enlarge(RunFolder.open(options.run), Path(scratch, "run"), trials)
            for form in ("terminal", "json", "csv", "html"):
                output, started = Path(scratch, "out"), time.perf_counter()
                command = [Path(sys.executable).with_name("clivsmcp"), "report", f"{scratch}/run"]
                command += ["--format", form, "--output", output]
                child = subprocess.Popen(command, stderr=subprocess.DEVNULL)
                megabytes = os.wait4(child.pid, 0)[2].ru_maxrss / 1024
                print(
                    f"{trials:>6} trials  {form:<8} {time.perf_counter() - started:5.2f} s  "
                    f"{megabytes:4.0f} MB held  {output.stat().st_size / 2**20:4.1f} MB written"
                )


if __name__ == "__main__":
    main()
