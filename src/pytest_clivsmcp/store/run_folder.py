"""One run on disk: its settings, and a slot for each trial."""

import contextlib
import filecmp
import glob
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from .._util.locks import locked
from ..records.base import FORMAT, Record, SetupError
from ..records.opinion import Opinion
from ..records.result import Result, TrialKey
from ..records.run import RunSettings

# Each trial's key, added when its result is written.
_JOURNAL = ".work/written"

Stored = TypeVar("Stored", bound=Record)


class Damaged(SetupError):
    """A stored file that cannot be read as what it should be."""


def write_atomically(path: Path, content: Iterable[bytes], *, durable: bool = True) -> bool:
    """Replace a file whole or not at all, and say whether that changed it."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        changed = not (path.exists() and filecmp.cmp(draft, path, shallow=False))
        draft.replace(path)
        return changed
    finally:
        draft.unlink(missing_ok=True)


def write_record(path: Path, record: Record, *, durable: bool = True) -> None:
    write_atomically(path, [record.model_dump_json(indent=1).encode(), b"\n"], durable=durable)


def read_record(path: Path, kind: type[Stored]) -> Stored:
    content = path.read_bytes()
    version = re.match(rb'\s*\{\s*"format":\s*(\d{1,9})\b', content)
    if version and int(version[1]) > FORMAT:
        raise SetupError(f"{path} has format {int(version[1])}: upgrade pytest-clivsmcp to read it")
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "content"
        raise Damaged(f"{path} is damaged ({where}: {problem['msg']})") from None


class _Place:
    """One of a slot's paths, made when asked for: a large report needs few of them."""

    def __init__(self, part: str, ending: str = "") -> None:
        self._part, self._ending = part, ending

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, slot: "Slot", owner: type) -> Path:
        arm, task, number = slot.key
        path = vars(slot)[self._name] = (
            slot.run / f"{self._part}/{arm}/{task}/{number}{self._ending}"
        )
        return path


class Slot:
    """Where one trial's files are.

    While an attempt is under way, `pending` holds the result that stands if it never ends.
    """

    result = _Place("results", ".json")
    files = _Place("results")
    transcript = _Place("transcripts", ".jsonl")
    prompt = _Place("transcripts", ".prompt.md")
    stderr = _Place("transcripts", ".stderr.log")
    pending = _Place(".work", ".json")
    _lock = _Place(".work", ".lock")
    _attempts = _Place("attempts")

    def __init__(self, run: Path, key: TrialKey) -> None:
        self.run, self.key = run, key

    def lock(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Whoever holds this owns the trial."""
        return locked(self._lock, wait=wait)

    def read(self) -> Result | None:
        try:
            result = read_record(self.result, Result)
        except FileNotFoundError:
            return None
        if result.key != self.key:
            raise Damaged(f"{self.result} is damaged (it is the result of {result.key})")
        return result

    def write(self, result: Result) -> None:
        write_record(self.result, result)
        self.pending.unlink(missing_ok=True)
        # The result is safe, so a full disk must not make it look lost.
        with contextlib.suppress(OSError), (self.run / _JOURNAL).open("ab") as journal:
            journal.write(json.dumps(self.key).encode() + b"\n")

    def attempt_files(self) -> list[Path]:
        return list(self._attempts.glob("*/result.json"))

    def read_prompt(self) -> str:
        return self.prompt.read_text("utf-8", "replace") if self.prompt.is_file() else ""

    def discard(self) -> None:
        """For a scratch copy, once it has reached the store."""
        shutil.rmtree(self.files, ignore_errors=True)
        for file in (self.transcript, self.prompt, self.stderr, self.pending):
            file.unlink(missing_ok=True)

    def archive(self) -> None:
        """Move an earlier attempt out of the way, whole."""
        parts = {
            "files": self.files,
            "transcript.jsonl": self.transcript,
            "prompt.md": self.prompt,
            "stderr.log": self.stderr,
            "result.json": self.result,
        }
        if present := {name: path for name, path in parts.items() if path.exists()}:
            earlier = [int(p.name) for p in self._attempts.glob("*") if p.name.isdecimal()]
            folder = self._attempts / str(max(earlier, default=0) + 1)
            folder.mkdir(parents=True)
            for name, path in present.items():
                path.rename(folder / name)


class RunFolder:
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
        """Start the run, or add to it if that leaves its trials comparable."""
        try:
            with locked(self.path / ".work" / "run.lock"):
                if self.settings_file.exists():
                    stored = self.settings()
                    finished = {r.key for r in self.results()[0] if r.outcome != "error"}
                    busy = {slot.key for slot in self.pending()}
                    if changes := list(stored.changes(settings, finished | busy)):
                        raise SetupError(
                            f"cannot add to the run {self.path}: {'; '.join(changes)}. "
                            "Undo that, or start another run with --run NAME."
                        )
                    settings = stored.extended(settings)
                write_record(self.settings_file, settings)
        except OSError as error:
            raise SetupError(
                f"cannot write to {self.path}: {error.strerror}. "
                "Make room there, or choose another place with --clivsmcp-dir."
            ) from None

    def slot(self, key: TrialKey) -> Slot:
        return Slot(self.path, key)

    def _slots_in(self, part: str) -> Iterator[Slot]:
        names = glob.iglob("*/*/*.json", root_dir=self.path / part)  # noqa: PTH207 - much faster
        places = (name.removesuffix(".json").split("/") for name in names)
        keys = {
            TrialKey(arm, task, int(number)) for arm, task, number in places if number.isdecimal()
        }
        return map(self.slot, sorted(keys))

    def slots(self) -> Iterator[Slot]:
        return self._slots_in("results")

    def pending(self) -> Iterator[Slot]:
        return self._slots_in(".work")

    def written_since(self, position: int) -> tuple[list[Slot], int]:
        """The trials that got a result after this position in the journal, and the new position."""
        try:
            with (self.path / _JOURNAL).open("rb") as journal:
                journal.seek(position)
                lines = [line for line in journal if line.endswith(b"\n")]
        except FileNotFoundError:
            lines = []
        keys = re.findall(rb'\["[^"\n]*", "[^"\n]*", \d+\]$', b"".join(lines), re.M)
        return [self.slot(TrialKey(*json.loads(key))) for key in keys], position + sum(
            map(len, lines)
        )

    def count_finished(self, keys: Iterable[TrialKey]) -> int:
        if not (self.path / "results").exists():
            return 0
        results = (read_if_whole(self.slot(key).result) for key in keys)
        return sum(result is not None and result.outcome != "error" for result in results)

    def attempt_files(self) -> list[Path]:
        return sorted((self.path / "attempts").glob("*/*/*/*/result.json"))

    def results(
        self, keep: Callable[[Result], Result] = lambda result: result
    ) -> tuple[list[Result], list[str]]:
        """Each trial's result, and a message for each one that is damaged."""
        results, problems = [], []
        for slot in self.slots():
            try:
                if result := slot.read():
                    results.append(keep(result))
            except Damaged as error:
                problems.append(str(error))
        return results, problems

    def earlier_attempts(self) -> list[Result | None]:
        """None stands for an attempt whose result is damaged."""
        return [read_if_whole(file) for file in self.attempt_files()]

    def opinion_file(self, opinion: Opinion) -> Path:
        return self.path / "judge" / f"{opinion.id}.json"

    def write_opinion(self, opinion: Opinion) -> None:
        write_record(self.opinion_file(opinion), opinion)

    def opinions(self) -> list[Opinion | None]:
        """Every call to the judge, oldest first. None stands for one whose record is damaged."""
        found = (_if_whole(file, Opinion) for file in self.path.glob("judge/*.json"))
        return sorted(found, key=lambda opinion: opinion.asked_at.timestamp() if opinion else 0)


def read_if_whole(file: Path) -> Result | None:
    return _if_whole(file, Result)


def _if_whole(file: Path, kind: type[Stored]) -> Stored | None:
    try:
        return read_record(file, kind)
    except (Damaged, FileNotFoundError):
        return None


def latest_run(runs: Path) -> RunFolder | None:
    """The run that was last started or added to."""
    files = sorted(runs.glob("*/run.json"), key=lambda file: file.stat().st_mtime_ns)
    return RunFolder(files[-1].parent) if files else None
