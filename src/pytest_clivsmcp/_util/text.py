"""Making text from agents and users fit to show, and wording small parts of messages."""

import difflib
import json
import re
from collections.abc import Iterable

# Control codes other than newline and tab, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*)::", re.MULTILINE)


def printable(text: str) -> str:
    """Replace each character that could upset a terminal or a file with its Python escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0]).strip("'"), text)


def without_ci_commands(text: str) -> str:
    """Break up what a CI runner would obey in a log: a line that starts with ::, and ##[."""
    text = _WORKFLOW_COMMAND.sub(r"\1: :", text)
    return text.replace("##[", "# #[").replace("##vso[", "# #vso[")


def for_terminal(text: str) -> str:
    """Return text that can neither upset a terminal nor give commands to a CI runner."""
    return without_ci_commands(printable(text))


def shorten(text: str, limit: int) -> str:
    """Cut text down to `limit` characters, counting the "..." that shows the cut."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def one_line(text: str, limit: int) -> str:
    """Return text as one printable line of at most `limit` characters."""
    # The text may be huge, so cut it first. One extra character tells `shorten` that there is more.
    start = for_terminal(text[: limit + 1])
    line = start.replace("\n", "\\n").replace("\t", " ")
    return shorten(line, limit)


def in_brief(message: str, limit: int) -> str:
    """Return a message of several lines as one, to stand in a sentence."""
    lines = [" ".join(line.split()) for line in message.splitlines()]
    return one_line("; ".join(filter(None, lines)), limit)


def most_telling_line(text: str) -> str:
    """Return the last line that has the word "Error", or else the last of all."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    for line in reversed(lines):
        if "Error" in line:
            return line
    return lines[-1]


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 trial" or "1,200 trials"."""
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest known name, or all of them."""
    names_by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), names_by_lowercase, n=1)
    if nearest:
        return f"did you mean {names_by_lowercase[nearest[0]]!r}?"
    return f"choose from {', '.join(names_by_lowercase.values())}"
