"""One reply, split into the lines, words, fields and columns by which it is compared."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from ..scoring.words import has_digit, is_number, plain, words_in

# One line of a reply or one object of its JSON, as words in the form in which they are compared.
Line = tuple[str, ...]

# The Read tool numbers the lines, and one new line would change all the numbers after it.
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|: )", re.MULTILINE)
_BETWEEN_LINES = re.compile(r"[\n{}]")
_PARTS = re.compile(r"[-_/]|(?<=\d)(?=[a-z]+$)")


class ReplyText:
    """One reply, split into lines and words.

    Attributes:
        spelling: Each word as it is written, by the form in which it is compared.
        fields: In JSON, the words of each value, by the keys that lead to it.
    """

    def __init__(self, text: str = "", *, has_line_numbers: bool = False) -> None:
        if has_line_numbers:
            text = _LINE_NUMBER.sub("", text)
        self.spelling: dict[str, str] = {}
        self.fields: dict[Line, list[Line]] = defaultdict(list)
        try:
            data = json.loads(text, parse_float=str, parse_int=str)
            written_lines = list(self._lines_of_json(data, keys=()))
        except (ValueError, RecursionError):
            written_lines = _BETWEEN_LINES.split(text)
        self.lines = list(filter(None, map(self._as_line, written_lines)))

    @classmethod
    def of_pages(cls, pages: Iterable["ReplyText"]) -> "ReplyText":
        """Join several replies into one."""
        whole = cls()
        for page in pages:
            whole.lines += page.lines
            whole.spelling |= page.spelling
        return whole

    def _as_line(self, text: str) -> Line:
        """Split text into words, and note how each is written."""
        line = []
        for word in words_in(text):
            line.append(plain(word))
            self.spelling.setdefault(line[-1], word)
        return tuple(line)

    def _lines_of_json(self, value: object, keys: Line) -> Iterator[str]:
        """Yield a line for each object, however it is laid out, and each line of a longer text."""
        if isinstance(value, list):
            for item in value:
                yield from self._lines_of_json(item, keys)
        elif isinstance(value, dict):
            members = []
            for key, member in sorted(value.items()):
                if isinstance(member, list | dict) or "\n" in str(member):
                    members.append(key)
                    yield from self._lines_of_json(member, (*keys, key))
                else:
                    members.append(f"{key} {member}")
                    self.fields[*keys, key].append(self._as_line(str(member)))
            yield "; ".join(members)
        else:
            yield from str(value).splitlines()

    def keys_of(self, word: str) -> list[Line]:
        """Return the keys of each field whose whole value is this word."""
        return self._keys_by_value.get((word,), [])

    def has(self, word: str) -> bool:
        """Say whether a word is there, alone or as a part, as 12 is of "no-12" and "12kg"."""
        return word in self.spelling or word in self._parts

    def lines_with(self, word: str) -> list[Line]:
        """Return the lines in which a word stands."""
        return self._lines_by_word.get(word, [])

    def lines_like(self, line: Line, position: int, *, any_numbers: bool) -> list[Line]:
        """Return the lines that differ from this one only at a position, or also in numbers."""
        if any_numbers and has_digit(line[position]):
            return self._lines_by_pattern.get(_pattern_of(line), [])
        others = line[:position] + line[position + 1 :]
        if any_numbers:
            others = _pattern_of(others)
        candidates = self.lines
        rarest = min(filter(None, others), key=lambda w: len(self.lines_with(w)), default=None)
        if rarest is not None:
            candidates = self.lines_with(rarest)
        alike = []
        for candidate in candidates:
            rest = candidate[:position] + candidate[position + 1 :]
            if any_numbers:
                rest = _pattern_of(rest)
            if len(candidate) == len(line) and rest == others:
                alike.append(candidate)
        return alike

    def columns(self) -> dict[object, list[str]]:
        """Group the numbers that play one part: by the word before them, and by their place."""
        columns: dict[object, list[str]] = defaultdict(list)
        for line in self.lines:
            positions = [position for position, word in enumerate(line) if is_number(word)]
            for place, position in enumerate(positions):
                columns["from the left", place].append(line[position])
                columns["from the right", len(positions) - place].append(line[position])
                columns[len(positions), place].append(line[position])
                if position:
                    columns[line[position - 1]].append(line[position])
        return columns

    @cached_property
    def _keys_by_value(self) -> dict[Line, list[Line]]:
        keys_by_value = defaultdict(list)
        for keys, values in self.fields.items():
            for value in values:
                keys_by_value[value].append(keys)
        return keys_by_value

    @cached_property
    def _parts(self) -> set[str]:
        parts: set[str] = set()
        for word in self.spelling:
            parts.update(_PARTS.split(word))
        return parts

    @cached_property
    def _lines_by_word(self) -> dict[str, list[Line]]:
        lines = defaultdict(list)
        for line in self.lines:
            for word in set(line):
                lines[word].append(line)
        return lines

    @cached_property
    def _lines_by_pattern(self) -> dict[Line, list[Line]]:
        lines = defaultdict(list)
        for line in self.lines:
            lines[_pattern_of(line)].append(line)
        return lines


def _pattern_of(line: Line) -> Line:
    """Return a line with a gap for each word that has a digit."""
    return tuple("" if has_digit(word) else word for word in line)
