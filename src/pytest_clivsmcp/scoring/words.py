"""Splitting text into words that can be followed from a tool's reply into what the model wrote."""

import json
import re
from collections.abc import Iterator

from ..records.transcript import ToolCall

_WORD = re.compile(
    r"""
      \\[nrt]                                                 # an escape in JSON, which is no word
    | (?P<word>
        \[redacted[^\]\s]*\]
      | [\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+                     # an e-mail address
      | (?<![\w/.:-])                                         # base64, with its padding
        (?:
            [\w+/-]{12,512}={1,2}(?![\w=$]|["'][^\s,}\]])
          | (?=[a-zA-Z+/]{0,99}\d)(?=[a-z\d+/]{0,99}[A-Z])[a-zA-Z\d+/]{24,}+(?![\w.-])
        )
      | \d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:\.\d+)?Z?    # a date and time
      | \d\d:\d\d:\d\d(?:\.\d+)?                              # a time
      | \d{1,3}(?:,\d{3})+(?:\.\d+)?(?![\w-])                 # 1,234,567
      | \d+(?:\.\d+)+                                         # 12.5 or 127.0.0.1
      | \w+(?:-\w+)*                                          # with hyphens, a UUID is one word
    )
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_UNICODE_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


def words_in(text: str) -> list[str]:
    """Return the words of a text, as they are written."""
    text = _UNICODE_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    return [word for word in _WORD.findall(text) if word]


def plain(word: str) -> str:
    """Return the form in which words are compared: 1,200.50 is 1200.5, and case does not count."""
    if not is_number(word):
        return word.casefold()
    digits = word.replace(",", "")
    if "." in digits:
        return digits.rstrip("0").rstrip(".")
    return digits


def plain_words(text: str) -> set[str]:
    """Return the different words of a text, in the form in which they are compared."""
    return {plain(word) for word in set(words_in(text))}


def is_number(word: str) -> bool:
    """Say whether a word is a number, such as 12, 12.5 or 1,200."""
    return _NUMBER.fullmatch(word) is not None


def leaves(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string and number in a JSON value as text, after the key that it stands under."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from leaves(inner, inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, key)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield key, str(value)


def written_in(call: ToolCall) -> str:
    """Return what the model wrote in a call: its command, or the values of its arguments."""
    if call.command is not None:
        return call.command
    return "\n".join(text for _, text in leaves(call.input))
