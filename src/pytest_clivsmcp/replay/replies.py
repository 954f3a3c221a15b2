"""Comparing a recorded reply with today's, to see what has become of each word in it."""

import re
from collections import Counter, defaultdict
from decimal import Decimal
from functools import cached_property
from string import ascii_lowercase

from ..scoring.words import has_digit, is_number
from .reply_text import Line, ReplyText

# In a longer line, a word's place says little, and looking for it is slow.
_LONGEST_LINE = 200
_FEWEST_IN_A_LIST = 3
_SHORTEST_ID = 6
_TIME = re.compile(r"\d\d[:-]\d\d[:-]\d\d")


class ReplyChange:
    """A call's reply as it was recorded, and as it is today."""

    def __init__(self, old: ReplyText, new: ReplyText) -> None:
        self.old = old
        self.new = new
        self._new_lines = set(new.lines)

    def counterpart(self, word: str) -> str | None:
        """Return what stands for a recorded word today: the same word, another, or None."""
        lines = self.old.lines_with(word)
        in_its_field = self._in_field_of(word)
        is_the_only_one = len(lines) == 1 and len(self.old.keys_of(word)) == 1
        # A field that stands once says more than a line: the word may now be another field's.
        if in_its_field and is_the_only_one and len(self._values_beside(word)) == 1:
            return in_its_field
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
        return in_its_field or self._pairs_by_shape.get(word)

    def _values_beside(self, word: str) -> list[Line]:
        """Return all the recorded values of the first JSON field that has this word as one."""
        return self.old.fields[self.old.keys_of(word)[0]]

    def _in_field_of(self, word: str) -> str | None:
        """Return what today's JSON has in the field whose whole value was this word."""
        if not self.old.keys_of(word):
            return None
        before = self._values_beside(word)
        after = self.new.fields.get(self.old.keys_of(word)[0], [])
        if len(before) != len(after):
            return None
        value = after[before.index((word,))]
        if word in value:
            return word
        return _stand_in(word, value[0]) if len(value) == 1 else None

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
                return _stand_in(word, new_words[before.index(line)])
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
        if self.old.lines == self.new.lines:
            return False
        is_a_spoiled_total = Decimal(number) in self._spoiled_totals
        if self.new.has(number):
            # If it is new there, the reply now gives the total itself.
            return is_a_spoiled_total and self.old.has(number)
        return is_a_spoiled_total or self._has_a_shorter_list

    @cached_property
    def _spoiled_totals(self) -> set[Decimal]:
        """The sums and counts of the recorded columns that today's reply would not give."""
        totals = set()
        new_columns = self.new.columns()
        for label, numbers in self.old.columns().items():
            # One more number with no label may be only a new heading or footer.
            allowed_growth = 0 if isinstance(label, str) else 1
            has_grown = len(new_columns.get(label, ())) > len(numbers) + allowed_growth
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


def _stand_in(word: str, other: str) -> str | None:
    """Return what stands for a word, given the other word that is now in its place."""
    if is_number(word) and other.rstrip(ascii_lowercase) == word:
        return word  # it has only gained a unit
    # An id that gives way to a plain word is gone, unless that word looks random too.
    if has_digit(word) and not has_digit(other) and len(other) != len(word):
        return None
    return None if other == "none" else other  # which is how JSON's null reads here


def is_time(word: str) -> bool:
    """Say whether a word holds a date or a time."""
    return _TIME.search(word) is not None


def _shape_of(word: str) -> str:
    """Return a word with an x for each letter and digit."""
    return re.sub(r"[^\W_]", "x", word)


def _is_reference(word: str) -> bool:
    """Say whether a word is like e12, with which a tool numbers the things that it shows."""
    return has_digit(word) and not is_number(word) and len(word) < _SHORTEST_ID


def _is_id(word: str) -> bool:
    """Say whether a word is long enough to be an id, and is no date or time."""
    return len(word) >= _SHORTEST_ID and not is_time(word)
