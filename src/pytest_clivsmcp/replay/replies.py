"""Comparing a recorded reply with today's, to see what has become of each word in it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from string import ascii_lowercase

from ..scoring.words import has_digit, is_number, plain, words_in

# One line of a reply or one object of its JSON, as words in the form in which they are compared.
Line = tuple[str, ...]

# In a longer line, a word's place says little, and looking for it is slow.
_LONGEST_LINE = 200
_FEWEST_IN_A_LIST = 3
_SHORTEST_ID = 6
# The Read tool numbers the lines, and one new line would change all the numbers after it.
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|: )", re.MULTILINE)
_BETWEEN_LINES = re.compile(r"[\n{}]")
_PARTS = re.compile(r"[-_]|(?<=\d)(?=[a-z]+$)")
_TIME = re.compile(r"\d\d[:-]\d\d[:-]\d\d")


class ReplyText:
    """One reply, split into lines and words.

    Attributes:
        spelling: Each word as it is written, by the form in which it is compared.
    """

    def __init__(self, text: str, *, has_line_numbers: bool = False) -> None:
        if has_line_numbers:
            text = _LINE_NUMBER.sub("", text)
        self.spelling: dict[str, str] = {}
        self.lines: list[Line] = []
        for written_line in _split_into_lines(text):
            line = []
            for word in words_in(written_line):
                line.append(plain(word))
                self.spelling.setdefault(line[-1], word)
            if line:
                self.lines.append(tuple(line))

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
                columns[len(positions), place].append(line[position])
                if position:
                    columns[line[position - 1]].append(line[position])
        return columns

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


class ReplyChange:
    """A call's reply as it was recorded, and as it is today."""

    def __init__(self, old: ReplyText, new: ReplyText) -> None:
        self.old = old
        self.new = new
        self._new_lines = set(new.lines)

    def counterpart(self, word: str) -> str | None:
        """Return what stands for a recorded word today: the same word, another, or None."""
        lines = self.old.lines_with(word)
        if any(line in self._new_lines for line in lines) and not _is_reference(word):
            return word
        in_its_places = [self._in_place_of(word, line) for line in lines]
        if word in in_its_places:
            return word
        # Only if every line is found, with another word in it, can the word have gone elsewhere.
        if None in in_its_places and self.new.has(word):
            return word
        for other in in_its_places:
            if other is not None:
                return other
        return self._pairs_by_shape.get(word)

    def _in_place_of(self, word: str, line: Line) -> str | None:
        """Find today's version of a line, and return what it has in the place of a word."""
        if len(line) > _LONGEST_LINE:
            return None
        position = line.index(word)
        for any_numbers in (False, True):
            before = self.old.lines_like(line, position, any_numbers=any_numbers)
            after = self.new.lines_like(line, position, any_numbers=any_numbers)
            old_words = [each[position] for each in before]
            new_words = [each[position] for each in after]
            # A reference moves with its line. Any other value may only be reordered.
            if word in new_words and (not _is_reference(word) or set(old_words) == set(new_words)):
                return word
            if len(before) == len(after):
                other = new_words[before.index(line)]
                if is_number(word) and other.rstrip(ascii_lowercase) == word:
                    return word  # it has only gained a unit
                # An id that gives way to a plain word is gone, unless that word looks random too.
                if has_digit(other) or not has_digit(word) or len(other) == len(word):
                    return other
        return None

    @cached_property
    def _pairs_by_shape(self) -> dict[str, str]:
        """Pair the values that have gone with those that have come, where the wording is new."""
        gone = [word for word in self.old.spelling if has_digit(word) and not self.new.has(word)]
        come = [word for word in self.new.spelling if has_digit(word) and not self.old.has(word)]
        pairs: dict[str, str] = {}
        for kind_of in (_shape_of, _is_id):
            gone_by_kind = defaultdict(list)
            come_by_kind = defaultdict(list)
            paired = set(pairs.values())
            for word in gone:
                if word not in pairs:
                    gone_by_kind[kind_of(word)].append(word)
            for word in come:
                if word not in paired:
                    come_by_kind[kind_of(word)].append(word)
            for kind, words in gone_by_kind.items():
                if kind and len(words) == len(come_by_kind[kind]):
                    pairs.update(zip(words, come_by_kind[kind], strict=True))
        return pairs

    def undermines(self, number: str) -> bool:
        """Say whether a number may be a sum or count of data that the reply no longer has."""
        if self.old.lines == self.new.lines or self.new.has(number):
            return False
        return Decimal(number) in self._spoiled_totals or self._has_a_shorter_list

    @cached_property
    def _spoiled_totals(self) -> set[Decimal]:
        """The sums and counts of the recorded columns that today's reply would not give."""
        totals = set()
        new_columns = self.new.columns()
        for label, numbers in self.old.columns().items():
            has_grown = isinstance(label, str) and len(new_columns.get(label, ())) > len(numbers)
            if has_grown:
                totals.add(Decimal(len(numbers)))
            if len(numbers) > 1 and (has_grown or not all(map(self.new.has, numbers))):
                totals.add(sum(map(Decimal, numbers), Decimal()))
        return totals

    @cached_property
    def _has_a_shorter_list(self) -> bool:
        """Whether a list has lost some of its items. One that has gone whole was only trimmed."""
        if len(self.new.lines) >= len(self.old.lines):
            return False
        items: Counter[tuple[bool, ...]] = Counter()
        lost: Counter[tuple[bool, ...]] = Counter()
        for line in self.old.lines:
            own_words = [word for word in line if len(self.old.lines_with(word)) == 1]
            if own_words:
                layout = tuple(map(has_digit, line))
                items[layout] += 1
                lost[layout] += not any(map(self.new.has, own_words))
        for layout, count in items.items():
            if count >= _FEWEST_IN_A_LIST and 0 < lost[layout] < count:
                return True
        return False


def _split_into_lines(text: str) -> list[str]:
    """Split a reply into lines. JSON gives one for each object, however it is laid out."""
    try:
        return list(_lines_of_json(json.loads(text, parse_float=str, parse_int=str)))
    except (ValueError, RecursionError):
        return _BETWEEN_LINES.split(text)


def _lines_of_json(value: object) -> Iterator[str]:
    """Yield each object's plain members as a line, and each line of any longer text."""
    if isinstance(value, list):
        for item in value:
            yield from _lines_of_json(item)
    elif isinstance(value, dict):
        members = []
        for key, member in sorted(value.items()):
            if isinstance(member, list | dict) or "\n" in str(member):
                members.append(key)
                yield from _lines_of_json(member)
            else:
                members.append(f"{key} {member}")
        yield "; ".join(members)
    else:
        yield from str(value).splitlines()


def _pattern_of(line: Line) -> Line:
    """Return a line with a gap for each word that has a digit."""
    return tuple("" if has_digit(word) else word for word in line)


def _shape_of(word: str) -> str:
    """Return a word with an x for each letter and digit."""
    return re.sub(r"[^\W_]", "x", word)


def _is_reference(word: str) -> bool:
    """Say whether a word is like e12, with which a tool numbers the things that it shows."""
    return has_digit(word) and not is_number(word) and len(word) < _SHORTEST_ID


def _is_id(word: str) -> bool:
    """Say whether a word is long enough to be an id, and is no date or time."""
    return len(word) >= _SHORTEST_ID and not _TIME.search(word)
