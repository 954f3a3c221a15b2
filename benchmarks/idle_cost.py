"""What the installed plugin costs a pytest run that has no trials.

The same 20 tests run in turn with and without a wheel of this checkout on the path. Other work
on the machine only ever adds time, so the fastest runs of each are compared.

    .venv/bin/python benchmarks/idle_cost.py [--pairs 100]
"""

import argparse
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

TIMED = """
import time, pytest
started = time.perf_counter()
pytest.main(["-qq"])
print(time.perf_counter() - started)
"""


def milliseconds(folder: Path, path: str) -> float:
    done = subprocess.run(
        [sys.executable, "-S", "-c", TIMED],
        cwd=folder,
        env={"PYTHONPATH": path},
        capture_output=True,
        check=True,
    )
    return 1000 * float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as scratch:
        tests, others, ours = (Path(scratch, name) for name in ("tests", "others", "ours"))
        tests.mkdir()
        others.mkdir()
        (tests / "test_it.py").write_text("".join(f"def test_{n}(): pass\n" for n in range(20)))
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "clivsmcp" not in entry.name:
                (others / entry.name).symlink_to(entry)
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", ours]
        subprocess.run([*install, Path(__file__).resolve().parent.parent], check=True)
        paths = f"{others}:{ours}", str(others)
        times = [[milliseconds(tests, path) for path in paths] for _ in range(pairs)]
    fastest = (sorted(side)[: max(1, pairs // 10)] for side in zip(*times, strict=True))
    with_it, without = map(statistics.fmean, fastest)
    print(f"the plugin adds {with_it - without:.1f} ms to {without:.0f} ms (the fastest tenth)")


if __name__ == "__main__":
    main()
