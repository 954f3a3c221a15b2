"""The ledger: a folder of cleanup actions, so that they can be run even if pytest is killed.

An action is recorded before the thing that it cleans up is made, and deleted once it has run. Each
entry is a file that its owner keeps locked. So if an entry can be locked, its owner has gone.
"""

import contextlib
import fcntl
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

# The environment variable that marks each process of a trial with the id of the trial's folder.
MARKER = "CLIVSMCP_TRIAL"

_COMMAND_TIMEOUT_SECONDS = 120
# A process's start time is counted from a boot time that is known only to the second.
_START_TIME_MARGIN_SECONDS = 2
# Whatever an entry says, only folders with these names are ever removed.
_OUR_FOLDER_NAMES = re.compile(r"cvm-[0-9a-f]{12}|clivsmcp-[\w-]+")


class CleanupAction(Record):
    """A folder to remove, or else a command to run.

    Ledgers that earlier versions left behind hold these fields, so they cannot be renamed.

    Attributes:
        owner: Whose action this is, so that a session can clean up after itself alone.
        since: When the action was recorded, in seconds since the epoch.
        marker: The value of `MARKER` in the processes to kill if the owner has gone.
    """

    owner: str
    since: float
    folder: Path | None = None
    marker: str | None = None
    command: list[str] = []
    cwd: Path | None = None

    def __str__(self) -> str:
        return str(self.folder) if self.folder else shlex.join(self.command)


class LedgerEntry:
    """A cleanup action's file in the ledger, which this process holds open and locked."""

    def __init__(self, action: CleanupAction, path: Path, file: IO[str]) -> None:
        self.action = action
        self._path = path
        self._file = file

    @classmethod
    def open(cls, action: CleanupAction) -> "LedgerEntry":
        """Add a cleanup action to the ledger. Raise `SetupError` if it cannot be written."""
        path = cache_folder("ledger") / f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        # The file gets its real name last, so that nobody finds it unlocked or half written.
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
        """Run the cleanup action and delete the entry. If it fails, keep it and return why."""
        with self._file:  # Closing the file releases the lock.
            if self.action.folder:
                problem = _remove_folder(self.action.folder)
            else:
                problem = _run_command(self.action.command, self.action.cwd)
            if problem is None:
                self._path.unlink(missing_ok=True)
            return problem


def sweep(owner: str | None = None) -> Iterator[tuple[str, str | None]]:
    """Run the cleanup actions that dead processes left, newest first, for one owner or for all.

    Yield a description of each, together with what went wrong, or None if nothing did.
    """
    for path in sorted(cache_folder("ledger").glob("*.json"), reverse=True):
        # Skip an entry that has just been deleted, or that its owner still has locked.
        with contextlib.suppress(FileNotFoundError, BlockingIOError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                action = CleanupAction.model_validate_json(path.read_bytes())
            except ValidationError:
                if owner is None:
                    yield str(path), "this entry is damaged: look at it, then delete it"
                continue
            if owner is not None and owner != action.owner:
                continue
            if action.marker:
                kill_marked(action.marker, action.since)
            problem = LedgerEntry(action, path, file).settle()
            yield str(action), problem


def kill_marked(marker: str, since: float) -> None:
    """Kill the processes started after `since` whose `MARKER` is `marker`, with all descendants."""
    earliest_start = since - _START_TIME_MARGIN_SECONDS
    to_kill = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.create_time() > earliest_start and process.environ().get(MARKER) == marker:
                to_kill += [process, *process.children(recursive=True)]
    for process in to_kill:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(to_kill, timeout=1)


def _remove_folder(folder: Path) -> str | None:
    """Return what went wrong, if anything did."""
    if not _OUR_FOLDER_NAMES.fullmatch(folder.name) or folder.is_symlink():
        return "it is not one of our temporary folders"
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return None
    # Agents and their tools leave folders that not even their owner may write, and folders that
    # are nested more deeply than Python can follow.
    _run_command(["chmod", "-R", "u+rwx", str(folder)])
    return _run_command(["rm", "-rf", str(folder)])


def _run_command(command: list[str], cwd: Path | None = None) -> str | None:
    """Return what went wrong, if anything did."""
    try:
        process = subprocess.run(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT_SECONDS,
            start_new_session=True,  # A Ctrl-C must not reach the cleanup that it causes.
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if process.returncode != 0:
        return f"it exited with {process.returncode}: {one_line(process.stderr.strip(), 200)}"
    return None
