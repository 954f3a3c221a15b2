"""The parts of Claude Code's stream that are never stored."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...records.surface import Surface
from ...store.transcripts import Event
from ...surface.syntax import NotSimple, simple_commands
from .stream import REFUSAL, content_blocks, result_text, tool_input

WITHHELD = "[withheld: this call read outside the trial]"

_FILE_READERS = {"Read", "Glob", "Grep", "LS", "NotebookRead"}
_PATH_IN_TEXT = re.compile(r"""(?<![\w:/.~$}-])(?:/(?!dev/)|\.\./)[\w.@+-][^\s'"`;|&<>()]*""")
_FILE_URL = re.compile(r"""file://(/[^\s'"\\]*)""")


class StreamScrubber:
    """Drops content deltas, since a secret split across two escapes redaction, and withholds
    the output of calls that read outside the trial's folders."""

    def __init__(self, surface: Surface) -> None:
        self._commands = set(surface.commands)
        self._cwd = self._root = Path("/")
        self._outside: set[str] = set()

    def __call__(self, event: Event) -> Event | None:
        match event:
            case {"type": "stream_event", "event": {"type": "content_block_delta"}}:
                return None
            case {"type": "system", "subtype": "init", "cwd": str(cwd)}:
                self._cwd = Path(cwd)
                self._root = self._cwd.parent if "/cvm-" in cwd else self._cwd
            case {"type": "assistant", "message": message}:
                for block in content_blocks(message):
                    paths = self._paths(str(block.get("name")), tool_input(block))
                    if any(map(self._is_outside, paths)):
                        self._outside.add(str(block.get("id")))
            case {"type": "user", "message": message}:
                for block in content_blocks(message):
                    refused = block.get("is_error") and REFUSAL.match(result_text(block))
                    if str(block.get("tool_use_id")) in self._outside and not refused:
                        block["content"] = WITHHELD
                        event.pop("tool_use_result", None)
        return event

    def _paths(self, tool: str, arguments: dict[str, Any]) -> Iterator[str]:
        yield from _FILE_URL.findall(json.dumps(arguments))
        if tool in _FILE_READERS:
            keys = ["file_path", "path", "notebook_path", *(["pattern"] if tool == "Glob" else [])]
            yield from (str(arguments[key]) for key in keys if key in arguments)
        elif tool == "Bash" and not self._only_the_cli(command := str(arguments.get("command"))):
            # /repos/x in an API call is no file: no such top folder exists.
            found = _PATH_IN_TEXT.findall(command)
            yield from (path for path in found if os.path.lexists(Path(*Path(path).parts[:2])))

    def _only_the_cli(self, command: str) -> bool:
        try:
            commands = simple_commands(command)
        except NotSimple:
            return False
        return all(c.words and c.words[0].text in self._commands for c in commands)

    def _is_outside(self, path: str) -> bool:
        target = os.path.normpath(self._cwd / path).removeprefix("/private")
        root = str(self._root).removeprefix("/private") or "/"
        return path.startswith("~") or not Path(target).is_relative_to(root)
