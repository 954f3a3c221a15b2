"""The ledger: what must be undone, written down before it is done.

Each entry is a file that its owner keeps locked, so one that can be locked was left behind.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil
from pydantic import ValidationError

from .._util.text import one_line
from ..records.base import Record, SetupError
from .toolcache import cache_folder

MARKER = "CLIVSMCP_TRIAL"
UNDO_TIMEOUT = 120

_OUR_FOLDERS = re.compile(r"cvm-[0-9a-f]{12}|clivsmcp-[\w-]+")


class CleanupAction(Record):
    """A folder to remove, with the processes that bear `marker`, or a command to run."""

    owner: str
    since: float
    folder: Path | None = None
    marker: str | None = None
    command: list[str] = []
    cwd: Path | None = None

    def __str__(self) -> str:
        return str(self.folder) if self.folder else shlex.join(self.command)


class LedgerEntry:
    def __init__(self, action: CleanupAction, path: Path, file: IO[str]) -> None:
        self.action, self._path, self._file = action, path, file

    @classmethod
    def open(cls, action: CleanupAction) -> "LedgerEntry":
        path = cache_folder("ledger") / f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        draft = path.with_suffix(".draft")
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            file = draft.open("w", encoding="utf-8")
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(action.model_dump_json())
            file.flush()
            draft.rename(path)
        except OSError as error:
            raise SetupError(
                f"cannot write the clean-up ledger in {path.parent}: {error.strerror}. "
                "Make room there, or set CLIVSMCP_CACHE_DIR."
            ) from None
        return cls(action, path, file)

    def settle(self) -> str | None:
        """Undo it and strike it out, or else keep it and say what went wrong."""
        with self._file:
            problem = _remove(self.action.folder) if self.action.folder else _run(self.action)
            if problem is None:
                self._path.unlink(missing_ok=True)
            return problem


def sweep(owner: str | None = None) -> Iterator[tuple[str, str | None]]:
    """Settle what dead processes left, newest first. Yields each with its problem, if any."""
    for path in sorted(cache_folder("ledger").glob("*.json"), reverse=True):
        with contextlib.suppress(FileNotFoundError, BlockingIOError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                action = CleanupAction.model_validate_json(path.read_bytes())
            except ValidationError:
                if owner is None:
                    yield str(path), "this entry is damaged: look at it, then delete it"
                continue
            if owner in (None, action.owner):
                if action.marker:
                    kill_marked(action.marker, action.since)
                yield str(action), LedgerEntry(action, path, file).settle()


def kill_marked(marker: str, since: float) -> None:
    """Kill the processes that a trial started, known by a variable, and their descendants."""
    doomed = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            # Start times are counted from a boot time that is known only to the second.
            if process.create_time() > since - 2 and process.environ().get(MARKER) == marker:
                doomed += [process, *process.children(recursive=True)]
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(doomed, timeout=1)


def _remove(folder: Path) -> str | None:
    if not _OUR_FOLDERS.fullmatch(folder.name) or folder.is_symlink():
        return "it is not one of our temporary folders"
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return None
    try:
        # Agents and their tools leave folders that not even their owner may write.
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for child in (Path(parent, name) for name in names):
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(folder)
    except OSError as error:
        return str(error)
    return None


def _run(action: CleanupAction) -> str | None:
    try:
        done = subprocess.run(
            action.command,
            cwd=action.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=UNDO_TIMEOUT,
            start_new_session=True,  # a Ctrl-C must not reach the clean-up that it causes
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode:
        return f"it exited with {done.returncode}: {one_line(done.stderr.strip(), 200)}"
    return None
