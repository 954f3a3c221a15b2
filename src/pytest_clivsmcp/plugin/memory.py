"""How many workers `-n auto` gets."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import psutil

from ..records.base import SetupError
from ..records.experiment import load_experiment

# A container's limit and use, under control groups 2 and 1.
_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    (
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
        "/sys/fs/cgroup/memory/memory.stat",
        "total_rss",
    ),
)


def workers_that_fit(folders: Iterable[Path]) -> int | None:
    try:
        megabytes = max(load_experiment(folder).memory for folder in folders)
    except SetupError:  # collection says what is wrong
        return None
    return max(1, _free_memory() // (megabytes * 2**20))


def _free_memory() -> int:
    free = [psutil.virtual_memory().available]
    for limit, statistics, used in _CONTAINER_FILES:
        with contextlib.suppress(OSError, ValueError, KeyError):  # the limit can be "max"
            figures = dict(map(str.split, Path(statistics).read_text().splitlines()))
            free.append(int(Path(limit).read_text()) - int(figures[used]))
    return min(free)
