"""Which calls read outside the trial's folders. Their output is never stored."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..records.surface import Surface
from ..records.transcript import ToolCall
from ..scoring.surface.syntax import NotSimple, simple_commands

WITHHELD = "[withheld: this call read outside the trial]"

_FILE_READERS = {"Read", "Glob", "Grep", "LS", "NotebookRead"}
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path")
_PATH_IN_TEXT = re.compile(r"""(?<![\w:/.~$}-])(?:/(?!dev/)|\.\./)[\w.@+-][^\s'"`;|&<>()]*""")
_FILE_URL = re.compile(r"""file://(/[^\s'"\\]*)""")


class OutsideReadDetector:
    def __init__(self, surface: Surface) -> None:
        self._commands = set(surface.commands)
        self._cwd = self._root = Path("/")

    def start_in(self, cwd: str) -> None:
        self._cwd = Path(cwd)
        self._root = self._cwd.parent if "/cvm-" in cwd else self._cwd

    def is_left_by(self, call: ToolCall) -> bool:
        return any(map(self._is_outside, self._paths(call)))

    def _paths(self, call: ToolCall) -> Iterator[str]:
        yield from _FILE_URL.findall(json.dumps(call.input))
        if call.name in _FILE_READERS:
            keys = [*_PATH_KEYS, *(["pattern"] if call.name == "Glob" else [])]
            yield from (str(call.input[key]) for key in keys if key in call.input)
        elif call.command is not None and not self._only_the_cli(call.command):
            # /repos/x in an API call is no file: no such top folder exists.
            found = _PATH_IN_TEXT.findall(call.command)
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
