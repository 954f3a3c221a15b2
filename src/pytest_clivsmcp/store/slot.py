"""The files of one trial within a run's folder."""

import contextlib
import json
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from .._util.locks import is_locked, locked
from ..records.result import Result, TrialKey
from .files import Damaged, read_record, write_atomically, write_record

# The run's journal gets a line with a trial's key whenever that trial's result is written.
JOURNAL = ".work/written"
SPENDING = ".work/spending"
# A pending result is padded to this many bytes, so that the real one fits there on a full disk.
_RESERVED_BYTES = 64 * 2**10


class _LazyPath:
    """An attribute of `Slot` that gives the path RUN/FOLDER/ARM/TASK/NUMBER, plus a suffix.

    The path is built on first use. A report on 10,000 trials needs few of each slot's paths, and
    building them all would slow it down.
    """

    def __init__(self, folder: str, suffix: str = "") -> None:
        self._folder = folder
        self._suffix = suffix

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute_name = name

    def __get__(self, slot: "Slot", owner: type) -> Path:
        arm, task, number = slot.key
        path = slot.run / f"{self._folder}/{arm}/{task}/{number}{self._suffix}"
        # From here on Python finds the instance's own attribute, and does not call this again.
        vars(slot)[self._attribute_name] = path
        return path


class Slot:
    """Where one trial's files are, with the means to read and write them.

    Attributes:
        run: The run's folder.
        files: The folder for the files that the agent left.
        accepted: The folder for the texts that a replay is to expect in place of the recorded ones.
        pending: During an attempt, holds the result that stands if the attempt never ends.
    """

    result = _LazyPath("results", ".json")
    files = _LazyPath("results")
    transcript = _LazyPath("transcripts", ".jsonl")
    prompt = _LazyPath("transcripts", ".prompt.md")
    stderr = _LazyPath("transcripts", ".stderr.log")
    accepted = _LazyPath("accepted")
    pending = _LazyPath(".work", ".json")
    _lock_file = _LazyPath(".work", ".lock")
    _attempts_folder = _LazyPath("attempts")

    def __init__(self, run: Path, key: TrialKey) -> None:
        self.run = run
        self.key = key

    @property
    def spending(self) -> Path:
        """During a live attempt, holds its dollars so far, for every command's budget to read."""
        return self.run / SPENDING / "+".join(map(str, self.key))

    def lock(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Take the trial's lock, and yield whether it is held. Its holder owns the trial."""
        return locked(self._lock_file, wait=wait)

    def is_locked(self) -> bool:
        """Say whether a living process owns the trial."""
        return is_locked(self._lock_file)

    def read(self) -> Result | None:
        """Return the trial's result, or None if it has none. Raise `Damaged` for a bad one."""
        try:
            result = read_record(self.result, Result)
        except FileNotFoundError:
            return None
        if result.key != self.key:
            raise Damaged(f"{self.result} is damaged (it is the result of {result.key})")
        return result

    def write_pending(self, result: Result) -> None:
        """Store the result that stands if this process dies now."""
        content = result.model_dump_json().encode().ljust(_RESERVED_BYTES)
        if len(content) > _RESERVED_BYTES or not self.pending.exists():
            write_atomically(self.pending, [content], durable=False)
            return
        # One write over the earlier one takes no more room, and is faster than a new file.
        with self.pending.open("r+b") as file:
            file.write(content)
            file.truncate()

    def write(self, result: Result) -> None:
        """Store the trial's result in place of the pending one, and note it in the journal.

        An attempt that the budget cut short goes with the earlier ones, and leaves the trial open.
        """
        try:
            write_record(self.result, result)
            self.pending.unlink(missing_ok=True)
        except OSError:
            if not self.pending.exists():
                raise
            self.write_pending(result)
            self.pending.replace(self.result)
        self.spending.unlink(missing_ok=True)
        if result.was_cut_by_budget:
            self.archive()
        # The result is safe, so a full disk must not make it look lost.
        with contextlib.suppress(OSError), (self.run / JOURNAL).open("ab") as journal:
            journal.write(json.dumps(self.key).encode() + b"\n")

    def attempt_files(self) -> list[Path]:
        """Return the result files of the trial's earlier attempts."""
        return list(self._attempts_folder.glob("*/result.json"))

    def read_prompt(self) -> str:
        """Return the stored prompt, or "" if there is none."""
        if not self.prompt.is_file():
            return ""
        return self.prompt.read_text(encoding="utf-8", errors="replace")

    def discard(self) -> None:
        """Delete all but the result. This is for a scratch copy that has reached the store."""
        shutil.rmtree(self.files, ignore_errors=True)
        for file in (self.transcript, self.prompt, self.stderr, self.pending):
            file.unlink(missing_ok=True)

    def archive(self) -> None:
        """Move all that an earlier attempt left into a new numbered folder under attempts/."""
        paths_by_new_name = {
            "files": self.files,
            "transcript.jsonl": self.transcript,
            "prompt.md": self.prompt,
            "stderr.log": self.stderr,
            "result.json": self.result,
        }
        existing = {name: path for name, path in paths_by_new_name.items() if path.exists()}
        if not existing:
            return
        folder = self._attempts_folder / str(self._last_attempt_number() + 1)
        folder.mkdir(parents=True)
        for name, path in existing.items():
            path.rename(folder / name)

    def _last_attempt_number(self) -> int:
        """Return the highest number among the archived attempts, or 0 if there is none."""
        folders = self._attempts_folder.glob("*")
        numbers = [int(folder.name) for folder in folders if folder.name.isdecimal()]
        return max(numbers, default=0)
