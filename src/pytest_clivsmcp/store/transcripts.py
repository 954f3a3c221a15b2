"""Writing an agent's stream to the store as it arrives, and reading one back."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from .redaction import Redactor, map_strings

TRANSCRIPT_LIMIT = 128 * 2**20
STRING_LIMIT = 2 * 2**20

Event = dict[str, Any]
# Gives the event as it may be stored, or None if it may not.
Scrubber = Callable[[Event], Event | None]


class Lines:
    """The lines of a file, from the top each time."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[str]:
        with self._path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
            yield from file


def decode_event(line: str) -> Event | None:
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def storable(line: str, scrub: Scrubber, redactor: Redactor) -> str | None:
    """A line of a stream as it may be stored, or None if it may not."""

    def clean(text: str) -> str:
        text = redactor.text(text)
        if len(text) > STRING_LIMIT:
            return f"{text[: STRING_LIMIT - 100]}[cut from {len(text)} characters]"
        return text

    if (event := decode_event(line)) is None:
        # An event that was cut short can end in half a secret, or be part of a withheld read.
        return None if line.lstrip().startswith("{") else clean(line.rstrip("\n")) or None
    if (scrubbed := scrub(event)) is None:
        return None
    try:
        return json.dumps(map_strings(scrubbed, clean), separators=(",", ":"))
    except RecursionError:
        return None


class TranscriptWriter:
    """Keeps two copies: the redacted one in the store, and the agent's own words in `raw`,
    which has no name on disk. Checks and verdicts go by the second."""

    def __init__(self, file: BinaryIO, raw: TextIO, scrub: Scrubber, redactor: Redactor) -> None:
        self.fault: str | None = None
        self.disk_failed = False
        self._file = file
        self._raw, self._scrub, self._redactor = raw, scrub, redactor
        self._size = 0

    @classmethod
    @contextmanager
    def open(
        cls, path: Path, scratch: Path, scrub: Scrubber, redactor: Redactor
    ) -> Iterator["TranscriptWriter"]:
        with (
            path.open("wb", buffering=0) as file,
            tempfile.TemporaryFile(
                "w+", encoding="utf-8", errors="replace", newline="\n", dir=scratch
            ) as raw,
        ):
            yield cls(file, raw, scrub, redactor)

    def record(self, line: str) -> bool:
        """Whether the agent may go on."""
        self._write(line)
        return self.fault is None

    def _write(self, line: str) -> None:
        stored = storable(line, self._scrub, self._redactor)
        if stored is None:
            return
        self._size += len(line)
        if self._size > TRANSCRIPT_LIMIT:
            self.fault = f"the transcript passed its limit of {TRANSCRIPT_LIMIT // 2**20} MB"
            if self._size > TRANSCRIPT_LIMIT + STRING_LIMIT:  # room for the agent's totals
                return
        try:
            self._raw.write(line.rstrip("\n") + "\n")
            data = stored.encode(errors="replace") + b"\n"
            while data and not self.disk_failed:
                data = data[self._file.write(data) :]
        except OSError as error:
            self.disk_failed = True
            self.fault = f"cannot write {self._file.name}: {error.strerror}"

    def __iter__(self) -> Iterator[str]:
        self._raw.seek(0)
        return iter(self._raw)
