"""Finding the agents' own logs, and reading the conversations in any log or transcript.

A conversation is one context: a subagent has its own, and a compaction begins a new one.
"""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

from ..records.models import USUAL_BYTES_PER_TOKEN
from ..records.transcript import Transcript
from ..store.redaction import map_strings
from ..store.transcripts import Event, decode_event
from .claude.stream import ClaudeReader, content_blocks
from .codex.session_log import CodexLogReader
from .hooks import ADAPTERS
from .streams import PICTURE_SIZE

# How a denied call is answered, for versions whose log has no `toolDenialKind`.
_DENIED = re.compile(
    r"The user doesn't want to|Claude requested permissions|\[Request interrupted"
    r"|This command requires approval|PreToolUse:"
)

# These limits bound the memory, whatever a file holds. No agent shows a model so long a text.
_LONGEST_TEXT = 2**18
_LONGEST_LINE = 32 * 2**20
# A conversation that outgrows any context window is read as several.
_MOST_CHARACTERS = 32 * 2**20
_MOST_ENTRIES = 20_000
# How many lines of a file may pass before one shows what the file is.
_HEAD_LINES = 200


def own_log_folders() -> list[Path]:
    """Return where Claude Code and Codex keep this user's logs. The folders may not exist."""
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()
    codex = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
    return [claude / "projects", codex / "sessions", codex / "archived_sessions"]


def is_log(file: Path) -> bool:
    """Say whether a file is an agent's own log, as against a transcript or anything else."""
    return _reader_for(file) is not None


class LogReader(Protocol):
    """Reads one conversation of an agent's log.

    `seen` identifies the model's replies that any reader has taken. A resumed, forked or
    compacted session repeats some, and they count only once.
    """

    def __init__(self, seen: set[int]) -> None: ...

    @staticmethod
    def owns(entry: Event) -> bool:
        """Say whether an entry shows that a file is this agent's log."""

    @staticmethod
    def speaker(entry: Event) -> str:
        """Name the subagent whose entry this is, where several share a file."""

    @staticmethod
    def is_compaction(entry: Event) -> bool: ...

    def take_entry(self, entry: Event, line: int) -> None:
        """Note what one entry says. If it is malformed, this may simply raise."""

    def transcript(self) -> Transcript: ...


class ClaudeLogReader(ClaudeReader):
    """The `LogReader` for Claude Code, whose log has much the same entries as its stream."""

    def __init__(self, seen: set[int]) -> None:
        super().__init__()
        self._seen = seen
        self._uuids: set[str] = set()

    @staticmethod
    def owns(entry: Event) -> bool:
        return "sessionId" in entry and "type" in entry

    @staticmethod
    def speaker(entry: Event) -> str:
        return f"subagent {entry.get('agentId')}" if entry.get("isSidechain") else ""

    @staticmethod
    def is_compaction(entry: Event) -> bool:
        return entry.get("subtype") == "compact_boundary"

    def take_entry(self, entry: Event, line: int) -> None:
        if "uuid" in entry:
            if entry["uuid"] in self._uuids:
                return
            self._uuids.add(entry["uuid"])
        match entry:
            case {"type": "assistant", "message": {"content": content} as body}:
                # Some gateways give every message the same id.
                identity = hash((body.get("id") or entry.get("uuid"), repr(content)))
                if identity not in self._seen and body.get("model") != "<synthetic>":
                    self._seen.add(identity)
                    self._take_reply(entry, line)
            case {"type": "user", "message": body}:
                for block in content_blocks(body):
                    self._take_input(block, is_denied="toolDenialKind" in entry)
            case {"type": "attachment", "attachment": attachment}:
                self._add_input(len(str(entry.get("rendered") or attachment.get("content") or "")))

    def _take_reply(self, entry: Event, line: int) -> None:
        body = entry["message"]
        self._take_assistant(entry)
        for block in content_blocks(body):
            if block.get("type") == "tool_use":
                self._update_call(block.get("id"), line=line)
        message = self._messages_by_id.get(body.get("id"), self._messages[-1])
        # A message that a compaction kept has lost its counts, so it shows nothing of the context.
        message.subagent = not message.tokens.context
        if not body.get("stop_reason"):  # its output count is a placeholder
            blocks = content_blocks(body)
            written = sum(len(str(each.get("input") or each.get("text") or "")) for each in blocks)
            output = max(message.tokens.output, round(written / USUAL_BYTES_PER_TOKEN))
            message.tokens = message.tokens.model_copy(update={"output": output})

    def _take_input(self, block: Event, *, is_denied: bool) -> None:
        if block.get("type") != "tool_result":
            self._add_input(len(block["text"]) if "text" in block else PICTURE_SIZE)
            return
        self._take_tool_result(block)
        if block.get("is_error") and (is_denied or _DENIED.match(str(block.get("content")))):
            self._update_call(block.get("tool_use_id"), refused=True, denied=True)

    def _add_input(self, characters: int) -> None:
        if self._messages:
            self._messages[-1].other_input += characters


_READERS: tuple[type[LogReader], ...] = (ClaudeLogReader, CodexLogReader)


class Logs:
    """The files at and below some paths.

    Attributes:
        size: The bytes of all the files.
        read: How many files were logs or transcripts.
        unknown: The files that were neither.
        unreadable: The files and folders that could not be opened.
        broken_lines: How many lines of the logs are cut off, not JSON or malformed.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self.read = 0
        self.unknown: list[Path] = []
        self.unreadable: list[Path] = []
        self.broken_lines = 0
        self._seen: set[int] = set()
        self._sizes = self._find_files(paths)
        self.size = sum(self._sizes.values())

    def _find_files(self, paths: Iterable[Path]) -> dict[Path, int]:
        """Return the size of each file. One that several paths or links lead to comes once."""
        sizes = {}
        visited = set()
        pending = list(paths)[::-1]
        while pending:
            path = pending.pop()
            try:
                status = path.stat()
                if (status.st_dev, status.st_ino) in visited:
                    continue
                visited.add((status.st_dev, status.st_ino))
                if path.is_dir():
                    pending += sorted(path.iterdir(), reverse=True)
                elif path.is_file():
                    sizes[path] = status.st_size
                else:  # such as a pipe, which could block for ever
                    self.unknown.append(path)
            except OSError:
                self.unreadable.append(path)
        return sizes

    def conversations(self, progress: Callable[[int], None]) -> Iterator[tuple[Path, Transcript]]:
        """Yield each conversation with its file. `progress` is told how many bytes are done."""
        done = 0
        # Codex names a log by its start, so a session comes before those that copy it.
        for file in sorted(self._sizes, key=lambda file: file.name):
            try:
                for position, transcript in self._read(file):
                    if transcript.turns or transcript.tool_calls:
                        yield file, transcript
                    progress(done + position)
            except OSError:
                self.unreadable.append(file)
            done += self._sizes[file]
            progress(done)

    def _read(self, file: Path) -> Iterator[tuple[int, Transcript]]:
        """Yield a file's conversations, each after about how many bytes have been read."""
        reader = _reader_for(file)
        if reader:
            self.read += 1
            yield from self._read_log(file, reader)
            return
        head = itertools.islice(_lines(file), _HEAD_LINES)
        if any("type" in (decode_event(line) or ()) for line in head):
            for adapter in ADAPTERS:
                transcript = adapter.reader.read(map(_shortened, _lines(file)))
                if transcript:
                    self.read += 1
                    yield 0, transcript
                    return
        self.unknown.append(file)

    def _read_log(self, file: Path, kind: type[LogReader]) -> Iterator[tuple[int, Transcript]]:
        readers: dict[str, LogReader] = {}
        position = characters = entries = 0
        for number, line in enumerate(_lines(file), 1):
            position += len(line)
            line = _shortened(line)
            entry = decode_event(line)
            if entry is None:
                self.broken_lines += bool(line.strip())
                continue
            speaker = kind.speaker(entry)
            if kind.is_compaction(entry) and speaker in readers:
                yield position, readers.pop(speaker).transcript()
                characters = entries = 0
            if speaker not in readers:
                readers[speaker] = kind(self._seen)
            try:
                readers[speaker].take_entry(entry, number)
            except (AttributeError, LookupError, TypeError, ValueError):
                self.broken_lines += 1
            characters += len(line)
            entries += 1
            if characters > _MOST_CHARACTERS or entries > _MOST_ENTRIES:
                yield from ((position, reader.transcript()) for reader in readers.values())
                readers.clear()
                characters = entries = 0
        yield from ((position, reader.transcript()) for reader in readers.values())


def _reader_for(file: Path) -> type[LogReader] | None:
    for line in itertools.islice(_lines(file), _HEAD_LINES):
        entry = decode_event(line) or {}
        for reader in _READERS:
            if reader.owns(entry):
                return reader
    return None


def _lines(file: Path) -> Iterator[str]:
    """Yield a file's lines. Of one that is too long, only the start comes."""
    with file.open("rb") as opened:
        while line := opened.readline(_LONGEST_LINE):
            yield line.decode("utf-8", errors="replace").removeprefix("\ufeff")
            while line and not line.endswith(b"\n"):
                line = opened.readline(_LONGEST_LINE)


def _shortened(line: str) -> str:
    """Return a line with its long texts cut."""
    entry = decode_event(line) if len(line) > 4 * _LONGEST_TEXT else None
    if entry is None:
        return line
    try:
        return json.dumps(map_strings(entry, lambda text: text[:_LONGEST_TEXT]))
    except RecursionError:
        return line
