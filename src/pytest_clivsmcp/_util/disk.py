"""Telling how much room a disk has left."""

import shutil
from pathlib import Path

# With less room than this, in bytes, ordinary writes begin to fail.
_LEAST_ROOM = 128 * 2**10


def room_on_disk(path: Path) -> int:
    """Return the free bytes on the disk that holds this path, which need not exist yet."""
    existing = next(place for place in (path, *path.parents) if place.exists())
    return shutil.disk_usage(existing).free


def is_full(path: Path) -> bool:
    """Say whether the disk that holds this path is full."""
    return room_on_disk(path) < _LEAST_ROOM
