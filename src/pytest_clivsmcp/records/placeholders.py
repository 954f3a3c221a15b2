"""Filling in the {{names}} of a Markdown task, so that a value stays text wherever it lands."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z_]\w*) *\}\}")
_SHELL_PIECE = re.compile(rf"""{PLACEHOLDER.pattern}|\\.|['"]|(?<!\S)#.*""")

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
    """Each value is quoted for the shell, whether or not it stands within quotes."""
    within, position, parts = "", 0, []
    while piece := _SHELL_PIECE.search(command, position):
        text, end = piece[0], piece.end()
        if piece[1] in values:
            value = str(values[piece[1]])
            quoted = shlex.quote(value)
            text = value if quoted == value else f"{within}{quoted}{within}"
        elif text in ("'", '"'):
            within = "" if text == within else within or text
        elif (within and text[0] == "#") or (within == "'" and text[0] == "\\"):
            text, end = text[0], piece.start() + 1  # it is neither a comment nor an escape here
        parts += [command[position : piece.start()], text]
        position = end
    return "".join([*parts, command[position:]])
