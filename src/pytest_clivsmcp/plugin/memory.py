"""How many workers `-n auto` gets, given the memory that trials need."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from ..config.experiment import load_experiment
from ..records.base import SetupError


class _ControlGroup(NamedTuple):
    """Where Linux tells a container's memory limit, and how much of it is in use."""

    limit_file: str
    statistics_file: str
    used_key: str


# Version 2, and then version 1.
_CONTROL_GROUPS = (
    _ControlGroup("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    _ControlGroup(
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
        "/sys/fs/cgroup/memory/memory.stat",
        "total_rss",
    ),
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
    for group in _CONTROL_GROUPS:
        try:
            lines = Path(group.statistics_file).read_text().splitlines()
            statistics = dict(line.split() for line in lines)
            limit = int(Path(group.limit_file).read_text())
            free = min(free, limit - int(statistics[group.used_key]))
        except (OSError, ValueError, KeyError):  # no such group, or its limit is "max"
            continue
    return free
