"""What the installed plugin costs a pytest run that has no trials: runs with it and without it,
in turn, each timed inside its own process.

    .venv/bin/python benchmarks/idle_cost.py [--pairs 200]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TIMED = """
import sys, time, pytest
started = time.perf_counter()
pytest.main(["-qq", *sys.argv[1:]])
print(time.perf_counter() - started)
"""


def milliseconds(folder: str, *arguments: str) -> float:
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", TIMED, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return 1000 * float(done.stdout.split()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=200)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "test_it.py").write_text(
            "".join(f"def test_{n}(): pass\n" for n in range(20))
        )
        gaps = [
            milliseconds(scratch) - milliseconds(scratch, "-p", "no:clivsmcp")
            for _ in range(parser.parse_args().pairs)
        ]
    low, median, high = statistics.quantiles(gaps)
    print(f"the plugin adds {median:.1f} ms (median; quartiles {low:.1f} to {high:.1f})")
