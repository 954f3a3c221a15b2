"""Putting the errors of pydantic and of parsers into plain words."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import SetupError

# By pydantic's type of error. The names in braces are filled in from the error's context.
_PLAIN_REASONS = {
    "string_type": "give text, in quotes",
    "string_too_short": "it must not be empty",
    "too_short": "it must not be empty",
    "bool_type": "give true or false",
    "int_type": "give a whole number",
    "int_parsing": "give a whole number",
    "int_from_float": "give a whole number",
    "float_type": "give a number",
    "float_parsing": "give a number",
    "finite_number": "give a finite number",
    "greater_than": "give a number greater than {gt:g}",
    "greater_than_equal": "give a number of {ge:g} or more",
    "less_than_equal": "give a number of {le:g} or less",
    "list_type": "give a list, in square brackets",
    "dict_type": "give keys with their values",
    "model_type": "give keys with their values",
    "literal_error": "give {expected}",
}
# What a copy from a chat or a web page brings with it, and a parser reports only by its place.
_PASTED = {
    r"^\s*(```|~~~)": "remove the code fence",
    "\u00a0": "that line has a no-break space, so type its spaces again",
    "[\u2018\u2019\u201c\u201d]": "that line has curly quotes, so use straight ones",
}


@dataclass(frozen=True)
class Problem:
    """One mistake in a user's file.

    Attributes:
        location: The keys and list indexes that lead to it.
        error_type: pydantic's name for this kind of mistake, such as "missing".
        reason: What is wrong, or what to write instead.
    """

    location: tuple[int | str, ...]
    error_type: str
    reason: str
    given: object

    @property
    def key(self) -> str:
        """The location as a dotted key, such as arms.mcp.kind."""
        return ".".join(str(part) for part in self.location)

    @property
    def is_unknown_key(self) -> bool:
        return self.error_type == "extra_forbidden"

    def describe(self, known_keys: Iterable[str]) -> str:
        if self.is_unknown_key:
            return f"unknown key {self.key}: {suggest(str(self.location[-1]), known_keys)}"
        return f"{self.key}: {self.reason}" if self.key else self.reason


def main_problem(error: ValidationError, *, last: bool = False) -> Problem:
    """Choose the problem to show: the first that pydantic found, or the `last`.

    An unknown key comes before all else, since a misspelt key also shows as a missing one.
    """
    errors = error.errors()[::-1] if last else error.errors()
    details = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    if details["type"] in _PLAIN_REASONS:
        reason = _PLAIN_REASONS[details["type"]].format_map(details.get("ctx", {}))
    else:
        reason = details["msg"].removeprefix("Value error, ")
    return Problem(details["loc"], details["type"], reason, details["input"])


def syntax_error(file: Path, language: str, text: str, error: Exception) -> SetupError:
    """Make the error for a file that a JSON or TOML parser has refused."""
    if not text.strip():
        return SetupError(f"{file} is empty")
    message = f"{file} is not valid {language}: {error}"
    place = re.search(r"\bline (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    for pattern, advice in _PASTED.items():
        if re.search(pattern, line):
            return SetupError(f"{message}: {advice}")
    return SetupError(message)
