"""Finding the calls that read outside the trial's folders. Their output is never stored."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from ..records.surface import Surface
from ..records.transcript import ToolCall
from ..scoring.surface.syntax import NotSimple, simple_commands

WITHHELD = "[withheld: this call read outside the trial]"

_FILE_READERS = {"Read", "Glob", "Grep", "LS", "NotebookRead"}
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path")
_PATH_IN_COMMAND = re.compile(
    r"(?<![\w:/.~$}-])"  # not the middle of a word, a URL or a longer path
    r"(?:/(?!dev/)|\.\./)"  # it starts with / or ../, but is no device such as /dev/null
    r"""[\w.@+-][^\s'"`;|&<>()]*"""  # and runs up to a space, a quote or a shell operator
)
# A URL that is a whole argument, or is in quotes, may have spaces. Its path ends at ? or #.
_FILE_URL = re.compile(
    r"""(?<![^'"])file://(?:localhost)?(/(?:(?!file://)[^\n'"\\?#])*)"""
    r"""|file://(?:localhost)?(/[^\s'"\\?#]*)"""
)
# How the name of a trial's folder begins. The working folder lies directly inside it.
_TRIAL_FOLDER_MARK = "/cvm-"
# On macOS, /tmp and /var are links into this folder.
_MACOS_PREFIX = "/private"


class OutsideReadDetector:
    """Tells from a call's arguments whether it names a file outside the trial's folders."""

    def __init__(self, surface: Surface) -> None:
        self._cli_commands = set(surface.commands)
        self._cwd = Path("/")
        self._root = Path("/")

    def start_in(self, cwd: str) -> None:
        """Note the agent's working folder, from which the trial's folder follows."""
        self._cwd = Path(cwd)
        if _TRIAL_FOLDER_MARK in cwd:
            self._root = self._cwd.parent
        else:
            self._root = self._cwd

    def reads_outside(self, call: ToolCall) -> bool:
        """Say whether any path that the call names lies outside the trial's folders."""
        return any(self._is_outside(path) for path in self._paths(call))

    def _paths(self, call: ToolCall) -> Iterator[str]:
        """Yield the paths that a call names."""
        yield from _paths_in_file_urls(call.input)
        if call.name in _FILE_READERS:
            keys = list(_PATH_KEYS)
            if call.name == "Glob":
                keys.append("pattern")
            for key in keys:
                if key in call.input:
                    yield str(call.input[key])
        elif call.command is not None and not self._runs_only_the_cli(call.command):
            for path in _PATH_IN_COMMAND.findall(call.command):
                # /repos/x in an API call is no file: no such top folder exists.
                top_folder = Path(*Path(path).parts[:2])
                if os.path.lexists(top_folder):
                    yield path

    def _runs_only_the_cli(self, command_line: str) -> bool:
        """Say whether every command on the line is one of the arm's own."""
        try:
            commands = simple_commands(command_line)
        except NotSimple:
            return False
        for command in commands:
            if not command.words or command.words[0].text not in self._cli_commands:
                return False
        return True

    def _is_outside(self, path: str) -> bool:
        """Say whether a path lies outside the trial's folders. One that starts with ~ does."""
        target = os.path.normpath(self._cwd / path).removeprefix(_MACOS_PREFIX)
        root = str(self._root).removeprefix(_MACOS_PREFIX) or "/"
        return path.startswith("~") or not Path(target).is_relative_to(root)


def _paths_in_file_urls(value: object) -> Iterator[str]:
    """Yield the path that each file URL names, anywhere in a JSON value."""
    if isinstance(value, str):
        for url in _FILE_URL.finditer(value):
            yield unquote(url[1] or url[2])
    elif isinstance(value, dict):
        yield from _paths_in_file_urls([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _paths_in_file_urls(item)
