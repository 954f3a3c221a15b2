"""One run on disk: its settings, a slot for each trial, and the judge's opinions.

The folder holds:

run.json                      the settings
results/ARM/TASK/N.json       a trial's result, beside a folder N of the agent's files
transcripts/ARM/TASK/N.jsonl  its transcript, beside its prompt and its standard error
attempts/ARM/TASK/N/1/        an earlier attempt at it
judge/ID.json                 one opinion of the judge
.work/                        locks, pending results and the journal
"""

import glob
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .._util.locks import locked
from ..records.base import SetupError
from ..records.opinion import Opinion
from ..records.result import Result, TrialKey
from ..records.run import RunSettings
from .files import Damaged, read_record, read_record_or_none, write_atomically, write_record
from .slot import JOURNAL, Slot

__all__ = [
    "Damaged",
    "RunFolder",
    "Slot",
    "latest_run",
    "read_if_whole",
    "read_record",
    "write_atomically",
    "write_record",
]

# A key such as ["mcp", "tier1_scrape", 3] at the end of a line. What is left of a write that was
# cut short may come before it.
_JOURNAL_KEY = re.compile(rb'\["[^"\n]*", "[^"\n]*", \d+\]$', re.MULTILINE)


class RunFolder:
    """The folder of one run. Several processes may add to it at the same time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_file = path / "run.json"

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        """Return an existing run. Raise `SetupError` if the folder is not one."""
        if not (path / "run.json").is_file():
            raise SetupError(
                f"{path} is not a run: name a folder with a run.json, such as EXPERIMENT/runs/NAME"
            )
        return cls(path.resolve())

    def settings(self) -> RunSettings:
        """Read the run's settings. Raise `Damaged` if they are invalid."""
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
        """Return a trial's slot, whether or not it has any files yet."""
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
            with (self.path / JOURNAL).open("rb") as journal:
                journal.seek(position)
                # The last line may still be being written.
                whole_lines = b"".join(line for line in journal if line.endswith(b"\n"))
        except FileNotFoundError:
            return [], position
        slots = []
        for key in _JOURNAL_KEY.findall(whole_lines):
            arm, task, number = json.loads(key)
            slots.append(self.slot(TrialKey(arm, task, number)))
        return slots, position + len(whole_lines)

    def count_finished(self, keys: Iterable[TrialKey]) -> int:
        """Count how many of these trials have a result that is not an error."""
        if not (self.path / "results").exists():
            return 0
        count = 0
        for key in keys:
            result = read_if_whole(self.slot(key).result)
            if result is not None and result.outcome != "error":
                count += 1
        return count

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
        """Return the path at which an opinion is stored."""
        return self.path / "judge" / f"{opinion.id}.json"

    def write_opinion(self, opinion: Opinion) -> None:
        """Store one opinion of the judge."""
        write_record(self.opinion_file(opinion), opinion)

    def opinions(self) -> list[Opinion | None]:
        """Return every opinion of the judge, oldest first, with None for each that is damaged."""
        opinions = [read_record_or_none(file, Opinion) for file in self.path.glob("judge/*.json")]
        return sorted(opinions, key=_time_asked)


def _time_asked(opinion: Opinion | None) -> float:
    """Return the key by which opinions are sorted. Damaged ones come first."""
    if opinion is None:
        return 0
    return opinion.asked_at.timestamp()


def read_if_whole(file: Path) -> Result | None:
    """Read a result, or return None if its file is missing or damaged."""
    return read_record_or_none(file, Result)


def latest_run(runs: Path) -> RunFolder | None:
    """Return the run in this folder that was last started or added to, if there is any."""
    settings_files = sorted(runs.glob("*/run.json"), key=lambda file: file.stat().st_mtime_ns)
    if not settings_files:
        return None
    return RunFolder(settings_files[-1].parent)
