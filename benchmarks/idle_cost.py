"""Measure what the installed plugin costs a pytest run that has no trials.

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

ROOT = Path(__file__).resolve().parent.parent
TEST_COUNT = 20
TIMED_PROGRAM = """
import time, pytest
started = time.perf_counter()
pytest.main(["-qq"])
print(time.perf_counter() - started)
"""


def write_tests(folder: Path) -> None:
    """Make a folder of tests that do nothing."""
    folder.mkdir()
    tests = [f"def test_{number}(): pass\n" for number in range(TEST_COUNT)]
    (folder / "test_it.py").write_text("".join(tests))


def link_other_packages(folder: Path) -> None:
    """Make a folder of links to every installed package but the plugin."""
    folder.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "clivsmcp" not in entry.name:
            (folder / entry.name).symlink_to(entry)


def install_plugin(folder: Path) -> None:
    """Install this checkout, without its dependencies, in a folder of its own."""
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, ROOT],
        check=True,
    )


def time_pytest(tests: Path, python_path: str) -> float:
    """Return the milliseconds that pytest takes, with only the packages on `python_path`."""
    process = subprocess.run(
        [sys.executable, "-S", "-c", TIMED_PROGRAM],  # -S leaves out site-packages
        cwd=tests,
        env={"PYTHONPATH": python_path},
        capture_output=True,
        check=True,
    )
    seconds = float(process.stdout.split()[-1])
    return 1000 * seconds


def mean_of_fastest_tenth(times: list[float]) -> float:
    """Return the mean of the shortest tenth of the times, or of the shortest one at least."""
    count = max(1, len(times) // 10)
    return statistics.fmean(sorted(times)[:count])


def main() -> None:
    """Time both sides in turn, and print the difference."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100, help="how often to time each side")
    pairs = parser.parse_args().pairs
    times_with_plugin = []
    times_without_plugin = []
    with tempfile.TemporaryDirectory() as scratch:
        tests = Path(scratch, "tests")
        other_packages = Path(scratch, "others")
        plugin = Path(scratch, "ours")
        write_tests(tests)
        link_other_packages(other_packages)
        install_plugin(plugin)
        for _ in range(pairs):
            times_with_plugin.append(time_pytest(tests, f"{other_packages}:{plugin}"))
            times_without_plugin.append(time_pytest(tests, str(other_packages)))
    without_plugin = mean_of_fastest_tenth(times_without_plugin)
    added = mean_of_fastest_tenth(times_with_plugin) - without_plugin
    print(f"the plugin adds {added:.1f} ms to {without_plugin:.0f} ms (the fastest tenth)")


if __name__ == "__main__":
    main()
