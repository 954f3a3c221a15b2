"""Filling in the {{names}} of a Markdown task, so that a value stays text wherever it lands."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z_]\w*) *\}\}")
_HEREDOC = r"""(?<!<)<<-? *(?P<quote>['"\\]?)(?P<end>\w+)['"]?"""
_SHELL_PIECE = re.compile(rf"""{PLACEHOLDER.pattern}|{_HEREDOC}|\\(?s:.)|['"\n]|(?<!\S)#.*""")

Values = Mapping[str, Any]


def fill(text: str, values: Values, escape: Callable[[str], str] = str) -> str:
    return PLACEHOLDER.sub(lambda m: escape(str(values[m[1]])) if m[1] in values else m[0], text)


def fill_data(data: Any, values: Values) -> Any:
    """In a JSON value, a string that is only a placeholder takes its value's type."""
    if isinstance(data, dict):
        return {fill(key, values): fill_data(item, values) for key, item in data.items()}
    if isinstance(data, list):
        return [fill_data(item, values) for item in data]
    if not isinstance(data, str):
        return data
    whole = PLACEHOLDER.fullmatch(data)
    return values[whole[1]] if whole and whole[1] in values else fill(data, values)


def fill_command(command: str, values: Values) -> str:
    """Each value is quoted as its place needs: bare, within quotes, or in a heredoc."""
    within, position, parts = "", 0, []
    heredocs: list[re.Match[str]] = []
    while piece := _SHELL_PIECE.search(command, position):
        text, end = piece[0], piece.end()
        if piece[1] in values:
            value = str(values[piece[1]])
            quoted = shlex.quote(value)
            text = value if quoted == value else f"{within}{quoted}{within}"
        elif text in ("'", '"'):
            within = "" if text == within else within or text
        elif (within and text[0] in "#<") or (within == "'" and text[0] == "\\"):
            text, end = text[0], piece.start() + 1  # it is only text here
        elif piece["end"]:
            heredocs.append(piece)
        elif text == "\n" and not within:
            bodies, end = _fill_heredocs(heredocs, command, end, values)
            text += bodies
        parts += [command[position : piece.start()], text]
        position = end
    return "".join([*parts, command[position:]])


def _fill_heredocs(
    openers: list[re.Match[str]], command: str, position: int, values: Values
) -> tuple[str, int]:
    """The bodies that start at this position, and where they end. It uses the openers up."""
    bodies = ""
    while openers:
        opener = openers.pop(0)
        closing = re.compile(rf"^\t*{opener['end']}$\n?", re.M).search(command, position)
        end = closing.end() if closing else len(command)
        escape = str if opener["quote"] else lambda text: re.sub(r"[\\$`]", r"\\\g<0>", text)
        bodies, position = bodies + fill(command[position:end], values, escape), end
    return bodies, position
