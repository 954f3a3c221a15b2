"""How many workers `-n auto` gets, given the memory that trials need."""

from collections.abc import Iterable
from pathlib import Path

import psutil

from ..config.experiment import load_experiment
from ..records.base import SetupError

# For control groups of version 2 and then 1: the folder, the file in it that has a container's
# memory limit, and the key in memory.stat that tells how much is in use.
_CONTROL_GROUPS = (
    (Path("/sys/fs/cgroup"), "memory.max", "anon"),
    (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "total_rss"),
)


def workers_that_fit(folders: Iterable[Path]) -> int | None:
    """Return how many trials of these experiments fit in memory, or None if one cannot be read."""
    try:
        megabytes = max(load_experiment(folder).memory for folder in folders)
    except SetupError:  # collection says what is wrong
        return None
    return max(1, _free_memory() // (megabytes * 2**20))


def _free_memory() -> int:
    """Return the free bytes of the machine, or of our container if it has fewer."""
    free = psutil.virtual_memory().available
    for folder, limit_file, used_key in _CONTROL_GROUPS:
        try:
            lines = (folder / "memory.stat").read_text().splitlines()
            statistics = dict(line.split() for line in lines)
            limit = int((folder / limit_file).read_text())
            free = min(free, limit - int(statistics[used_key]))
        except (OSError, ValueError, KeyError):  # no such group, or its limit is "max"
            continue
    return free
