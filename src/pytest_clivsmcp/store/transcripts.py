"""Writing an agent's stream of JSON lines to the store as it arrives, and reading one back."""

import base64
import io
import itertools
import json
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from .redaction import Redactor, map_strings

TRANSCRIPT_LIMIT = 128 * 2**20
STRING_LIMIT = 2 * 2**20
# A string that is cut must fit the limit together with the note that says so.
_ROOM_FOR_NOTE = 100
# Enough base64 for a JPEG's dimensions, which follow its metadata.
_HEAD_LENGTH = 2**18

# One line of a stream, decoded.
Event = dict[str, Any]
# Returns an event as it may be stored, or None if it may not be stored at all.
Scrubber = Callable[[Event], Event | None]


class Lines:
    """The lines of a file. Each loop over them reads the file again from the top."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[str]:
        with self._path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
            yield from file


def decode_event(line: str) -> Event | None:
    """Decode a line of a stream, or return None if it is not a JSON object."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def storable(line: str, scrub: Scrubber, redactor: Redactor) -> str | None:
    """Return a line of a stream scrubbed and redacted, or None if it may not be stored."""

    def redact_and_cut(text: str) -> str:
        text = redactor.text(text)
        if len(text) > STRING_LIMIT:
            return f"{text[: STRING_LIMIT - _ROOM_FOR_NOTE]}[cut from {len(text)} characters]"
        return text

    event = decode_event(line)
    if event is None:
        # An event that was cut short can end in half a secret, or be part of a withheld read.
        if line.lstrip().startswith("{"):
            return None
        return redact_and_cut(line.rstrip("\n")) or None

    scrubbed = scrub(event)
    if scrubbed is None:
        return None
    try:
        return json.dumps(map_strings(scrubbed, redact_and_cut), separators=(",", ":"))
    except RecursionError:
        return None


class TranscriptWriter:
    """Writes two copies of an agent's stream.

    The redacted copy goes to the store, and the raw copy to a temporary file with no name on disk.
    Checks and verdicts use the raw copy: loop over the writer to read it. If a disk fills up, the
    agent is stopped and its last lines stay in memory, so the raw copy is still whole.

    Attributes:
        fault: Why the agent must be stopped, if the transcript is too long or cannot be written.
        line_count: How many lines the raw copy has on disk.
    """

    def __init__(
        self, file: BinaryIO, raw: BinaryIO, scratch: Path, scrub: Scrubber, redactor: Redactor
    ) -> None:
        self.fault: str | None = None
        self.disk_failed = False
        self._stored_file: BinaryIO | None = file
        self._raw_file = raw
        self._scratch = scratch
        self.line_count = 0
        self._raw_lines_in_memory: list[str] = []
        self._scrub = scrub
        self._redactor = redactor
        self._size = 0

    @classmethod
    @contextmanager
    def open(
        cls, path: Path, scratch: Path, scrub: Scrubber, redactor: Redactor
    ) -> Iterator["TranscriptWriter"]:
        """Yield a writer that stores to `path`, and keeps its raw copy in the folder `scratch`."""
        with (
            tempfile.TemporaryFile(buffering=0, dir=scratch) as raw,
            path.open("wb", buffering=0) as file,
        ):
            yield cls(file, cast(BinaryIO, raw), scratch, scrub, redactor)

    def record(self, line: str) -> bool:
        """Write one line of the stream, and return whether the agent may go on."""
        stored_line = storable(line, self._scrub, self._redactor)
        if stored_line is not None:
            self._size += len(line)
            if self._size > TRANSCRIPT_LIMIT:
                self.fault = f"the transcript passed its limit of {TRANSCRIPT_LIMIT // 2**20} MB"
            # Go a little past the limit, to catch the totals that the agent prints as it stops.
            if self._size <= TRANSCRIPT_LIMIT + STRING_LIMIT:
                self._write_stored(stored_line)
                self._write_raw(line.rstrip("\n"))
        return self.fault is None

    def _write_stored(self, line: str) -> None:
        """Write a line to the store. After a failure write no more, as half a line came last."""
        if self._stored_file is None:
            return
        try:
            _write_line(self._stored_file, line)
        except OSError as error:
            self._note_failure(f"cannot write {self._stored_file.name}: {error.strerror}")
            self._stored_file = None

    def _write_raw(self, line: str) -> None:
        """Write a line to the raw copy, or from the first failure on keep it in memory."""
        if not self._raw_lines_in_memory:
            try:
                _write_line(self._raw_file, line)
            except OSError as error:
                self._note_failure(f"cannot write in {self._scratch.parent}: {error.strerror}")
            else:
                self.line_count += line.count("\n") + 1
                return
        self._raw_lines_in_memory.append(line + "\n")

    def _note_failure(self, fault: str) -> None:
        if not self.disk_failed:
            self.fault = fault
        self.disk_failed = True

    def __iter__(self) -> Iterator[str]:
        self._raw_file.seek(0)
        with open(
            self._raw_file.fileno(), encoding="utf-8", newline="\n", closefd=False, errors="replace"
        ) as raw:
            yield from itertools.islice(raw, self.line_count)
        yield from self._raw_lines_in_memory


def _write_line(file: BinaryIO, line: str) -> None:
    """Write a whole line to a file that has no buffer, where one write may take only a part."""
    remaining = line.encode(errors="replace") + b"\n"
    while remaining:
        bytes_written = file.write(remaining)
        remaining = remaining[bytes_written:]


def describe_picture(media_type: object, content: bytes | str) -> str:
    """Return, for example, "image/png, 800x600". A `str` is taken as base64."""
    import imagesize

    with suppress(ValueError, struct.error):
        if isinstance(content, str):
            content = base64.b64decode(content[:_HEAD_LENGTH])
        width, height = imagesize.get(io.BytesIO(content))
        if width > 0:
            return f"{media_type}, {width}x{height}"
    return str(media_type)
