"""File locks between processes. The system releases a lock when its holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock a file, creating it if need be, and yield whether the lock is held.

    With `wait` it always is. Without, yield False at once if someone else holds it.
    """
    descriptor = _open_or_create(path)
    try:
        yield _take_lock(descriptor, wait=wait)
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Say whether someone holds a file's lock. It writes nothing, and does not create the file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _open_or_create(path: Path) -> int:
    """Open a file, creating it and its folders if need be, and return its descriptor."""
    flags = os.O_RDWR | os.O_CREAT
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, flags, 0o666)


def _take_lock(descriptor: int, *, wait: bool) -> bool:
    """Lock an open file, and return whether that worked."""
    operation = fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    try:
        fcntl.flock(descriptor, operation)
    except BlockingIOError:
        return False
    return True
