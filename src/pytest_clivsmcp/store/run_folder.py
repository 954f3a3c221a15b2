"""One run on disk: its settings, a slot for each trial, and the judge's opinions.

The folder holds:

run.json                      the settings
results/ARM/TASK/N.json       a trial's result, beside a folder N of the agent's files
transcripts/ARM/TASK/N.jsonl  its transcript, beside its prompt and its standard error
attempts/ARM/TASK/N/1/        an earlier attempt at it
judge/ID.json                 one opinion of the judge
.work/                        locks, pending results and the journal
"""

import contextlib
import glob
import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from .._util.locks import is_locked, locked
from ..records.base import SetupError
from ..records.result import Result, TrialKey
from ..records.run import Opinion, RunSettings
from .files import Damaged, read_record, read_record_or_none, write_atomically, write_record

# The run's journal gets a line with a trial's key whenever that trial's result is written.
_JOURNAL = ".work/written"
SPENDING = ".work/spending"
# A pending result is padded to this many bytes, so that the real one fits there on a full disk.
_RESERVED_BYTES = 64 * 2**10
# A key such as ["mcp", "tier1_scrape", 3] at the end of a line. What is left of a write that was
# cut short may come before it.
_JOURNAL_KEY = re.compile(rb'\["[^"\n]*", "[^"\n]*", \d+\]$', re.MULTILINE)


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
        """Holds the dollars that a live attempt has spent so far, for every command's budget."""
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

        An attempt that the budget cut short is archived, so that the trial can be run again.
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
        with contextlib.suppress(OSError), (self.run / _JOURNAL).open("ab") as journal:
            journal.write(json.dumps(self.key).encode() + b"\n")

    def attempt_files(self) -> list[Path]:
        """Return the result files of the trial's earlier attempts."""
        return list(self._attempts_folder.glob("*/result.json"))

    def read_prompt(self) -> str:
        if not self.prompt.is_file():
            return ""
        return self.prompt.read_text(encoding="utf-8", errors="replace")

    def discard(self) -> None:
        """Delete all but the result, once a scratch copy of the trial has reached the store."""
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
        earlier = self._attempts_folder.glob("*")
        numbers = [int(folder.name) for folder in earlier if folder.name.isdecimal()]
        folder = self._attempts_folder / str(max(numbers, default=0) + 1)
        folder.mkdir(parents=True)
        for name, path in existing.items():
            path.rename(folder / name)


class RunFolder:
    """The folder of one run. Several processes may add to it at the same time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_file = path / "run.json"

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if not (path / "run.json").is_file():
            raise SetupError(
                f"{path} is not a run: name a folder with a run.json, such as EXPERIMENT/runs/NAME"
            )
        return cls(path.resolve())

    def settings(self) -> RunSettings:
        try:
            return read_record(self.settings_file, RunSettings)
        except Damaged as error:
            raise Damaged(f"{error}: restore it, or use another --run") from None

    def join(self, settings: RunSettings) -> None:
        """Start the run with these settings, or add them to those that it already has."""
        try:
            with locked(self.path / ".work" / "run.lock"):
                if self.settings_file.exists():
                    settings = self._merged_settings(settings)
                write_record(self.settings_file, settings)
        except OSError as error:
            raise SetupError(
                f"cannot write to {self.path}: {error.strerror}. "
                "Make room there, or choose another place with --clivsmcp-dir."
            ) from None

    def _merged_settings(self, new_settings: RunSettings) -> RunSettings:
        """Extend the stored settings. Raise `SetupError` if trials would not be comparable."""
        stored_settings = self.settings()
        results, _ = self.results()
        finished = {result.key for result in results if result.outcome != "error"}
        under_way = {slot.key for slot in self.pending()}
        changes = list(stored_settings.changes(new_settings, finished | under_way))
        if changes:
            raise SetupError(
                f"cannot add to the run {self.path}: {'; '.join(changes)}. "
                "Go back to what it began with, or start another run with --run NAME."
            )
        return stored_settings.extended(new_settings)

    def slot(self, key: TrialKey) -> Slot:
        return Slot(self.path, key)

    def slots(self) -> Iterator[Slot]:
        """Return the slots of the trials that have a result, sorted by key."""
        return self._slots_in("results")

    def pending(self) -> Iterator[Slot]:
        """Return the slots of the trials whose attempt is under way, or never ended."""
        return self._slots_in(".work")

    def _slots_in(self, folder: str) -> Iterator[Slot]:
        """Return the slots that have a file FOLDER/ARM/TASK/N.json, sorted by key."""
        # This is much faster than Path.glob.
        names = glob.iglob("*/*/*.json", root_dir=self.path / folder)  # noqa: PTH207
        keys = set()
        for name in names:
            arm, task, number = name.removesuffix(".json").split("/")
            if number.isdecimal():
                keys.add(TrialKey(arm, task, int(number)))
        return map(self.slot, sorted(keys))

    def written_since(self, position: int) -> tuple[list[Slot], int]:
        """Return the trials that got a result after a position in the journal, and the new one.

        This lets a process follow the others without listing the whole run again.
        """
        try:
            with (self.path / _JOURNAL).open("rb") as journal:
                journal.seek(position)
                # The last line may still be being written.
                whole_lines = b"".join(line for line in journal if line.endswith(b"\n"))
        except FileNotFoundError:
            return [], position
        slots = [self.slot(TrialKey(*json.loads(key))) for key in _JOURNAL_KEY.findall(whole_lines)]
        return slots, position + len(whole_lines)

    def count_finished(self, keys: Iterable[TrialKey]) -> int:
        if not (self.path / "results").exists():
            return 0
        results = (read_if_whole(self.slot(key).result) for key in keys)
        return sum(result is not None and result.outcome != "error" for result in results)

    def results(
        self, keep: Callable[[Result], Result] = lambda result: result
    ) -> tuple[list[Result], list[str]]:
        """Return each trial's result, and a message for each one that is damaged.

        `keep` is applied to each result as it is read, so that a caller can hold less in memory.
        """
        results = []
        problems = []
        for slot in self.slots():
            try:
                result = slot.read()
                if result is not None:
                    results.append(keep(result))
            except Damaged as error:
                problems.append(str(error))
        return results, problems

    def attempt_files(self) -> list[Path]:
        """Return the result files of every trial's earlier attempts."""
        return sorted((self.path / "attempts").glob("*/*/*/*/result.json"))

    def earlier_attempts(self) -> list[Result | None]:
        """Return the results of all earlier attempts, with None for each that is damaged."""
        return [read_if_whole(file) for file in self.attempt_files()]

    def opinion_file(self, opinion: Opinion) -> Path:
        return self.path / "judge" / f"{opinion.id}.json"

    def write_opinion(self, opinion: Opinion) -> None:
        write_record(self.opinion_file(opinion), opinion)

    def opinions(self) -> list[Opinion | None]:
        """Return every opinion of the judge, oldest first, with None for each that is damaged."""
        opinions = [read_record_or_none(file, Opinion) for file in self.path.glob("judge/*.json")]
        return sorted(opinions, key=lambda opinion: opinion.asked_at.timestamp() if opinion else 0)


def read_if_whole(file: Path) -> Result | None:
    """Read a result, or return None if its file is missing or damaged."""
    return read_record_or_none(file, Result)


def latest_run(runs: Path) -> RunFolder | None:
    """Return the run in this folder that was last started or added to, if there is any."""
    settings_files = sorted(runs.glob("*/run.json"), key=lambda file: file.stat().st_mtime_ns)
    return RunFolder(settings_files[-1].parent) if settings_files else None
