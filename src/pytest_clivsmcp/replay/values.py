"""Following each value that the model took from a reply, into what it wrote later.

A recorded call holds the right answer whatever the tool says now. So each word that the model had
from a reply is looked for in today's reply:

- If it is still there, it stays.
- If another stands in its place, that one is written, as a model would have. So ids are mapped,
  and a wrong value reaches the task's checks. A plain number that has changed fails at once.
- If it is gone, the trial fails. A word that may be only wording is blanked, and the checks decide.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ..scoring.words import has_digit, is_number, plain
from .replies import ReplyChange, is_time
from .reply_text import ReplyText

# A shorter number is too likely to stand in a reply by chance.
_SHORTEST_SURE_VALUE = 3
# A shorter one is not looked for inside other words, as the start of a commit's hash is.
_SHORTEST_PART = 4
# A number of more digits is taken for an id or a time.
_LONGEST_PLAIN_NUMBER = 6
_WORDS_BEFORE = 3
# Beside one of these, a number may differ between attempts though the tool is the same.
_NEAR_A_VARYING_NUMBER = re.compile(
    r"(?:\w+_)?(?:id|pid|port|number|no|ref|session|job|task|order|ticket|issues?|pulls?|pr|size"
    r"|new|created|added|opened|started|saved|placed|took|elapsed|duration|time|ago|ms|s|seconds?"
    r"|bytes|localhost|127\.0\.0\.1)"
)
_BETWEEN_PARTS = re.compile(r"([-_/])")


class ValueLost(Exception):
    """A value that the model took from a reply is no longer in it."""


@dataclass(frozen=True)
class Source:
    """A call whose reply the model had read.

    Attributes:
        name: Names the call, for a message.
        tool: Is the same for the calls to one tool, whose replies may be the pages of one list.
        turn: The recorded turn that made it.
        written: The words of the call itself. A reply that repeats one is not where it came from.
        had_failed: Whether the recorded reply was an error, which the tool may have mended since.
    """

    name: str
    tool: str
    turn: int
    written: Collection[str]
    change: ReplyChange
    had_failed: bool


class TakenValues:
    """Knows the replies so far, and rewrites the model's next words to suit today's."""

    def __init__(self, prompt_words: Collection[str], handles: Collection[str]) -> None:
        """`handles` are all the words that the model wrote in calls to the tool under test."""
        self._handles = set(handles)
        for handle in handles:
            self._handles.update(_BETWEEN_PARTS.split(handle))
        self._own_words = set(prompt_words)
        self._sources: list[Source] = []
        self._lists: dict[int, list[tuple[str, ReplyChange]]] = {}
        # What was rewritten, each with whether it looks like an id.
        self._notes: dict[str, bool] = {}

    def add_source(self, source: Source) -> None:
        """Note a call and its reply."""
        for word in source.written:
            if not self._sources_of(word, source.turn) and not self._host_of(word, source.turn):
                self._own_words.add(word)
        self._sources.append(source)

    def notes(self) -> list[str]:
        """Say what was rewritten. Ids come last, as they are the least likely to fail a check."""
        return sorted(self._notes, key=self._notes.__getitem__)

    def rewrite(self, written: str, turn: int, *, is_argument: bool) -> str:
        """Return what to write today for a word of this turn, or raise `ValueLost`.

        `is_argument` says that the word is a whole argument to the tool, and so is not wording.
        """
        word = plain(written)
        if word not in self._own_words:
            sources = self._sources_of(word, turn)
            if sources:
                rewritten = self._follow(written, sources, is_argument=is_argument)
                # A small count or sum can stand in a reply by chance.
                may_be_a_total = is_number(word) and not _is_surely_a_value(word)
                if rewritten == written and may_be_a_total and word not in self._handles:
                    return self._follow_total(written, turn)
                return rewritten
            host = self._host_of(word, turn)
            if host is not None:
                new_host = self._follow(host, self._sources_of(host, turn), is_argument=False)
                return written if plain(new_host) == host else _same_part(word, host, new_host)
            if is_number(word):
                return self._follow_total(written, turn)
        return self._rewrite_parts(written, turn)

    def _rewrite_parts(self, written: str, turn: int) -> str:
        """Follow an id that the model made part of a longer word, as in "fix-4821"."""
        parts = _BETWEEN_PARTS.split(written)
        if len(parts) == 1:
            return written
        for position, part in enumerate(parts):
            if has_digit(part) and len(part) >= _SHORTEST_PART:
                parts[position] = self.rewrite(part, turn, is_argument=False)
        return "".join(parts)

    def _sources_of(self, word: str, turn: int) -> list[Source]:
        """Return the calls before this turn whose replies gave the word, the latest first."""
        sources = []
        for source in reversed(self._sources):
            is_in_reply = word in source.change.old.spelling
            if is_in_reply and source.turn < turn and word not in source.written:
                sources.append(source)
        return sources

    def _host_of(self, word: str, turn: int) -> str | None:
        """Return a word of an earlier reply of which this one is the start, or a part."""
        if len(word) < _SHORTEST_PART or not has_digit(word):
            return None
        may_be_a_start = len(word) > _LONGEST_PLAIN_NUMBER
        for source in reversed(self._sources):
            for host in source.change.old.spelling:
                is_start = may_be_a_start and host.startswith(word)
                is_part = is_start or (word in host and word in _BETWEEN_PARTS.split(host))
                if is_part and self._sources_of(host, turn):
                    return host
        return None

    def _follow(self, written: str, sources: list[Source], *, is_argument: bool) -> str:
        """Return a word's counterpart in the latest of its replies that still has one."""
        word = plain(written)
        is_surely_a_value = is_argument or _is_surely_a_value(word)
        for source in sources:
            counterpart = source.change.counterpart(word)
            if counterpart is None:
                continue
            if counterpart == word:
                return written
            new = source.change.new.spelling[counterpart]
            message = f'{source.name} gave "{written}", and now has "{new}" in its place'
            may_vary = self._may_vary(word, source)
            if is_surely_a_value and not may_vary:
                raise ValueLost(f"{message}: the model used that value")
            self._notes[message] = may_vary and has_digit(word)
            return new
        working = [source for source in sources if not source.had_failed]
        if not working:
            return written
        message = f'{working[0].name} no longer gives "{written}"'
        if is_surely_a_value:
            raise ValueLost(f"{message}, which the model took from its reply")
        self._notes[f"{message}, so that was blanked in what the model wrote"] = False
        return _blank_for(word)

    def _may_vary(self, word: str, source: Source) -> bool:
        """Say whether a value may be one that the tool hands out, or a time."""
        if word in self._handles or source.had_failed:
            return True
        if not is_number(word):
            return has_digit(word) or "@" not in word
        if len(word) > _LONGEST_PLAIN_NUMBER and "." not in word:
            return True
        for line in source.change.old.lines_with(word):
            position = line.index(word)
            neighbours = line[max(0, position - _WORDS_BEFORE) : position + 2]
            # With no word beside it, nothing says what the number is.
            if len(line) == 1 or any(map(_NEAR_A_VARYING_NUMBER.fullmatch, neighbours)):
                return True
        return False

    def _follow_total(self, written: str, turn: int) -> str:
        """Blank a number that stood in no reply, if it may be a total of data that has changed."""
        word = plain(written)
        for name, change in self._lists_before(turn):
            if change.undermines(word):
                message = (
                    f'{name} no longer gives the data behind "{written}", so that was blanked in '
                    "what the model wrote"
                )
                self._notes[message] = False
                return _blank_for(word)
        return written

    def _lists_before(self, turn: int) -> list[tuple[str, ReplyChange]]:
        """Return each reply before a turn with its call's name, and then each tool's together."""
        if turn not in self._lists:
            earlier = [source for source in self._sources if source.turn < turn]
            lists = [(source.name, source.change) for source in earlier]
            for tool in dict.fromkeys(source.tool for source in earlier):
                pages = [source for source in earlier if source.tool == tool]
                old = ReplyText.of_pages(page.change.old for page in pages)
                new = ReplyText.of_pages(page.change.new for page in pages)
                lists.append(
                    (f"{pages[0].name}, with the later calls to it,", ReplyChange(old, new))
                )
            self._lists[turn] = lists
        return self._lists[turn]


def _is_surely_a_value(word: str) -> bool:
    """Say whether a word is more than wording. A time is often mentioned only in passing."""
    if is_time(word):
        return False
    return "@" in word or (has_digit(word) and len(word) >= _SHORTEST_SURE_VALUE)


def _same_part(part: str, host: str, new_host: str) -> str:
    """Return the part of `new_host` that stands where `part` does in `host`."""
    old_parts = _BETWEEN_PARTS.split(host)
    new_parts = _BETWEEN_PARTS.split(new_host)
    if part in old_parts and len(old_parts) == len(new_parts):
        return new_parts[old_parts.index(part)]
    return new_host[: len(part)]


def _blank_for(word: str) -> str:
    """Return a wrong value of the same type, which leaves JSON and code valid."""
    if not is_number(word):
        return "unknown"
    return "1" if word == "0" else "0"
