"""Comparing two versions of a text, and telling a change from what differs on every run.

Start with `unexplained`. What differs among today's plays is noise. They agree on the date and on
this machine's names, so those are recognised by their values.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from difflib import SequenceMatcher
from typing import NamedTuple

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DATE = rf"""
    \d{{4}}[-/.]\d\d[-/.]\d\d | \d\d?[/.]\d\d?[/.]\d{{4}}
  | (?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{{0,6}},?\ )?
    (?: {_MONTH}\ +\d\d? | \d\d?\ {_MONTH} ) (?:,?\ \d{{4}})?
"""
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[AP]M)?"
_ZONE = r"(?:Z|\ ?[+-]\d\d:?\d\d|\ UTC|\ GMT)?"
# A date, a time or both, in the forms that programs print. The last is a year, or 20261231.
_MOMENT = rf"""(?x:
    (?:{_DATE})
    (?: (?:T|_|,?\ +)(?:{_TIME}|\d\d-\d\d-\d\d(?:-\d+)?) {_ZONE} (?:\ \d{{4}}{_ZONE})? )?
  | {_TIME} | 20\d\d(?:[01]\d[0-3]\d)?
)"""
_TOKEN = re.compile(
    rf"""
      \[redacted[^\]\s]*\] | \\[nrt]
    | {_MOMENT} (?![A-Za-z0-9_-]|\.\d)
    | (?=[\w+/]{{0,40}}\d) (?=[\w+/]{{0,40}}[A-Z])  # base64
      [A-Za-z0-9+/]{{16,}}+ =?=? (?![A-Za-z0-9_.-])
    | [A-Za-z0-9_-]+ (?:\.\d+)*
    | \s+ | .
    """,
    re.VERBOSE,
)
# An id may have these in it by chance, so they do not end a span that differs.
_WITHIN_AN_ID = {"+", "/", "=", "."}
# Beyond this many elements, an exact diff takes too long.
_LONGEST_EXACT_DIFF = 3000

_CLOCK_SLACK = timedelta(seconds=90)
# A recorded trial took longer than its replay, so a moment in it lies further from its start.
_LONGEST_TRIAL = timedelta(minutes=10)
_WIDEST_ZONE_GAP = timedelta(hours=26)
# A word or a unit that stands by itself within a token, as in "order-8f3a" or "31ms".
_WORD = re.compile(r"(?<![A-Za-z0-9])[\d.]*([A-Za-z]+)(?![A-Za-z0-9])")
_SEPARATOR = re.compile(r"(?<=.)[-_]")


class Seen(NamedTuple):
    """A text that a model would have seen, and when its trial began."""

    lines: list[str]
    at: datetime


@dataclass(frozen=True)
class Machine:
    """What today's plays share, and the recording may not.

    Attributes:
        names: Its host name, its user, and the folders of the project and its programs.
        zones: The time zones in which a tool may tell the time.
    """

    names: Sequence[str] = ()
    zones: Sequence[tzinfo] = (UTC,)


class Span(NamedTuple):
    """The tokens from `start` up to `end` of one line, and the text that another has there."""

    start: int
    end: int
    other: str


def unexplained(expected: Seen, plays: Sequence[Seen], machine: Machine) -> list[str]:
    """Return the lines of a diff from the expected text to today's, less all that is noise."""
    diffs = []
    for play in plays:
        others = [other.lines for other in plays if other.lines != play.lines]
        diffs.append(_diff(expected, play, others, machine))
        if not (diffs[-1] and others):
            break
    return min(diffs, key=len)


def _diff(expected: Seen, today: Seen, others: list[list[str]], machine: Machine) -> list[str]:
    variants: list[set[str]] = [set() for _ in today.lines]
    transient = set()  # the outlines of the lines that only some plays have
    order_varies = False
    for other in others:
        pairs = pair_lines(today.lines, other)
        for index, other_index in pairs.items():
            variants[index].add(other[other_index])
        transient |= {_outline(line) for i, line in enumerate(today.lines) if i not in pairs}
        transient |= {_outline(other[i]) for i in set(range(len(other))) - set(pairs.values())}
        order_varies |= list(pairs.values()) != sorted(pairs.values())

    pairs = pair_lines(today.lines, expected.lines)
    gone = sorted(set(range(len(expected.lines))) - set(pairs.values()))
    entries = [(i, f"- {expected.lines[i]}") for i in gone]
    entries = [entry for entry in entries if _outline(entry[1][2:]) not in transient]
    place = 0
    for index, line in enumerate(today.lines):
        place = pairs.get(index, place)
        if index not in pairs:
            if _outline(line) not in transient:
                entries.append((place + 1, f"+ {line}"))
            continue
        old = expected.lines[place]
        pattern = _Pattern(machine, expected.at, today.at)
        if old != line and not pattern.fits(old, line, variants[index] - {line}):
            entries += [(place, f"- {old}"), (place, f"+ {line}")]
    diff = [text for _, text in sorted(entries, key=lambda entry: entry[0])]
    if not order_varies:
        in_old_order = sorted(pairs, key=pairs.__getitem__)
        moved = [index for index, usual in zip(pairs, in_old_order, strict=True) if index != usual]
        diff += [f"moved: {today.lines[index]}" for index in moved]
    return diff


class _Pattern:
    """One of today's lines as a regular expression, with a group for each span that varies."""

    def __init__(self, machine: Machine, then: datetime, now: datetime) -> None:
        self._machine = machine
        self._then = then
        self._now = now
        # For each group: the texts that today's plays have there. A moment may have only one.
        self._groups: list[set[str]] = []

    def fits(self, old: str, line: str, variants: set[str]) -> bool:
        """Say whether the old line differs from this one only as its variants do."""
        tokens = tokens_in(line)
        spans = []
        for variant in map(tokens_in, variants):
            if sorted(variant) != sorted(tokens):
                spans += changed_spans(tokens, variant)
            elif sorted(tokens_in(old)) == sorted(tokens):  # its items come in any order
                return True
        source = ""
        position = 0
        holes = _merged(spans, tokens)
        for number, (start, end, texts) in enumerate(holes):
            source += self._fixed("".join(tokens[position:start]))
            self._groups.append(texts)
            source += f"({_like(texts)})"
            position = end
            # Atomic groups, or a line with many holes could backtrack for ever.
            if number % 3 == 2 and number + 1 < len(holes):
                position = holes[number + 1][0]
                source = f"(?>{source}{self._fixed(''.join(tokens[end:position]))})"
        match = re.fullmatch(source + self._fixed("".join(tokens[position:])), old, re.DOTALL)
        return match is not None and all(map(self._is_alike, match.groups(), self._groups))

    def _fixed(self, text: str) -> str:
        """Return the pattern for text on which today's plays agree."""
        names = [re.escape(name) for name in sorted(self._machine.names, key=len, reverse=True)]
        special = (
            rf"(?<![\w-])(?P<name>{'|'.join(names) or '(?!)'})(?![\w-])|(?<!\d){_MOMENT}(?!\d)"
        )
        source = ""
        position = 0
        for found in re.finditer(special, text):
            source += re.escape(text[position : found.start()])
            if found["name"]:
                source += r"[~/].*?" if "/" in found["name"] else r"[\w.-]+"
            else:
                self._groups.append({found[0]})
                source += f"({_MOMENT})"
            position = found.end()
        return source + re.escape(text[position:])

    def _is_alike(self, old: str, texts: set[str]) -> bool:
        if len(texts) == 1:
            return old in texts or self._moved_with_the_clock(old, *texts)
        if _are_moments(texts):
            return _form_of(old) in map(_form_of, texts)
        shared_words = set.intersection(*(set(_WORD.findall(text)) for text in texts))
        separators = {len(_SEPARATOR.findall(text)) for text in texts}
        has_set_parts = len(separators) == 1 and not _has_both_cases(texts)
        if has_set_parts and len(_SEPARATOR.findall(old)) not in separators:
            return False
        return shared_words <= set(_WORD.findall(old))

    def _moved_with_the_clock(self, old_text: str, new_text: str) -> bool:
        """Say whether two moments differ only because their trials ran at different times."""
        if _form_of(old_text) != _form_of(new_text):
            return False
        for zone in self._machine.zones:
            then, now, end = (
                each.astimezone(zone).replace(tzinfo=None)
                for each in (self._then, self._now, datetime.now(UTC))
            )
            old, new = _read(old_text, then), _read(new_text, now)
            if old is None or new is None:
                return False
            if re.search(r"\d:\d|[T_]\d", new_text):
                is_now = now - _CLOCK_SLACK <= new <= end + _CLOCK_SLACK
                keeps_pace = new > old and abs((new - old) - (now - then)) <= _LONGEST_TRIAL
            else:
                is_now = new.date() in (now.date(), end.date())
                keeps_pace = new.date() - old.date() == now.date() - then.date()
            # An older recording does not tell its time zone.
            if keeps_pace or (is_now and abs(old - then) <= _WIDEST_ZONE_GAP):
                return True
        return False


def _merged(spans: list[Span], tokens: list[str]) -> list[tuple[int, int, set[str]]]:
    """Join the spans that touch. Each comes with the texts that the plays have in it."""
    holes: list[tuple[int, int, set[str]]] = []
    for start, end, other in sorted(spans):
        texts = {other}
        if holes and start <= holes[-1][1]:
            start, earlier_end, earlier_texts = holes.pop()
            end = max(end, earlier_end)
            texts |= earlier_texts
        holes.append((start, end, texts))
    return [(start, end, {"".join(tokens[start:end]), *texts}) for start, end, texts in holes]


def _like(texts: set[str]) -> str:
    """Return a pattern for further texts of this kind."""
    if _are_moments(texts):
        return _MOMENT
    joined = "".join(texts)
    characters = re.escape("".join(set(joined)))
    if joined.strip():
        characters += r"\w.-" if not joined.isascii() else "A-Za-z0-9_.-"
    if _has_both_cases(texts):  # as base64 has
        characters = "+/=" + characters
    return f"[{characters}]{'*' if '' in texts else '+'}?"


def _are_moments(texts: set[str]) -> bool:
    return all(re.fullmatch(_MOMENT, text) and not text.isdecimal() for text in texts)


def _has_both_cases(texts: set[str]) -> bool:
    return any(text not in (text.lower(), text.upper()) for text in texts)


def _form_of(moment: str) -> str:
    """Return what is left of a moment if its numbers, names and zone do not count."""
    moment = re.sub(r"\.\d+| ?[+-]\d\d:?\d\d$|Z$", "", moment)
    return re.sub(r" +", " ", re.sub(r"[A-Za-z]{2,}", "a", re.sub(r"\d+", "0", moment)))


def _read(moment: str, default: datetime) -> datetime | None:
    """Read a moment as a clock shows it. What it leaves out is taken from `default`."""
    from dateutil import parser  # slow to import

    with_colons = re.sub(r"[T_](\d\d)-(\d\d)-(\d\d)(-\d+)?", r"T\1:\2:\3", moment)
    is_day_first = bool(re.match(r"\d\d?\.", moment))
    try:
        read = parser.parse(with_colons, default=default, ignoretz=True, dayfirst=is_day_first)
        if re.search(r"\d{4}", moment):
            return read
        return read.replace(year=read.year - round((read - default).days / 365))
    except (ValueError, OverflowError):
        return None


def tokens_in(line: str) -> list[str]:
    """Split a line so that an id, a number or a moment is one token, and nothing is left out."""
    return _TOKEN.findall(line)


def lines_of(text: str) -> list[str]:
    """Split a text into lines. JSON is laid out afresh, so that only its data counts."""
    whole = _as_data(text)
    if whole is not None:
        return whole
    lines = []
    for line in re.split(r"\r?\n", text.rstrip("\r\n")):
        lines += _as_data(line) or [line]
    return lines


def _as_data(text: str) -> list[str] | None:
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return list(_laid_out(json.loads(text, parse_float=_as_number), indent=""))
    except (ValueError, RecursionError):
        return None


def _as_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _laid_out(value: object, indent: str) -> Iterator[str]:
    """Yield a line for each key, and one for each whole item of a list, since items can move."""
    if isinstance(value, dict) and value:
        for key, member in sorted(value.items()):
            first, *more = _laid_out(member, indent + "  ")
            if more or (member and isinstance(member, dict | list)):
                yield from (f"{indent}{key}:", first, *more)
            else:
                yield f"{indent}{key}: {first.lstrip()}"
    elif isinstance(value, list) and value:
        for item in value:
            yield f"{indent}* {json.dumps(item, ensure_ascii=False, sort_keys=True)}"
    elif isinstance(value, str) and "\n" in value:
        yield from (f"{indent}| {line}" for line in value.split("\n"))
    else:
        yield indent + json.dumps(value, ensure_ascii=False)


def _outline(line: str) -> str:
    """Return a line without the words that have digits, which are the likeliest to differ."""
    return "".join("#" if re.search(r"\d", token) else token for token in tokens_in(line))


def pair_lines(ours: Sequence[str], theirs: Sequence[str]) -> dict[int, int]:
    """Map the index of each of our lines to that of its counterpart, if it has one."""
    our_keys, their_keys = _without_unshared_tokens(ours, theirs)
    is_reordering = Counter(our_keys) == Counter(their_keys)
    our_outlines = list(map(_outline, ours))
    their_outlines = list(map(_outline, theirs))
    if our_keys == their_keys or (our_outlines == their_outlines and not is_reordering):
        return {index: index for index in range(len(ours))}

    blocks = _opcodes(our_keys, their_keys)
    pairs: dict[int, int] = {}
    for kind, start, end, their_start, their_end in blocks:
        if kind == "equal":
            pairs.update(zip(range(start, end), range(their_start, their_end), strict=True))
    _pair_the_rest(pairs, our_keys, their_keys)
    _pair_the_rest(pairs, our_outlines, their_outlines)
    taken = set(pairs.values())
    for _, start, end, their_start, their_end in blocks:
        left = [index for index in range(start, end) if index not in pairs]
        their_left = [index for index in range(their_start, their_end) if index not in taken]
        if len(left) == len(their_left):
            pairs.update(zip(left, their_left, strict=True))
    return dict(sorted(pairs.items()))


def _without_unshared_tokens(*texts: Sequence[str]) -> list[list[tuple[str, ...]]]:
    """Return each text's lines, with a gap for each token that the other lacks, like a new id."""
    split = [[tokens_in(line) for line in lines] for lines in texts]
    first, second = ({token for line in lines for token in line} for lines in split)
    shared = first & second
    return [[tuple(t if t in shared else "" for t in line) for line in lines] for lines in split]


def _pair_the_rest(
    pairs: dict[int, int], our_keys: Sequence[Hashable], their_keys: Sequence[Hashable]
) -> None:
    """Add the lines that have equal keys, wherever they stand."""
    taken = set(pairs.values())
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, key in enumerate(their_keys):
        if index not in taken:
            waiting[key].append(index)
    for index, key in enumerate(our_keys):
        if index not in pairs and waiting[key]:
            pairs[index] = waiting[key].popleft()


def changed_spans(ours: Sequence[str], theirs: Sequence[str]) -> list[Span]:
    """Return where our tokens of a line differ from theirs."""
    is_in_step = len(ours) == len(theirs) and all(
        our == their or (_is_a_word(our) and _is_a_word(their))
        for our, their in zip(ours, theirs, strict=True)
    )
    if is_in_step:
        return [Span(i, i + 1, their) for i, their in enumerate(theirs) if their != ours[i]]
    blocks: list[list[int]] = []
    for kind, start, end, their_start, their_end in _opcodes(ours, theirs):
        if kind == "equal":
            continue
        if blocks and set(ours[blocks[-1][1] : start]) <= _WITHIN_AN_ID:
            blocks[-1][1::2] = end, their_end
        else:
            blocks.append([start, end, their_start, their_end])
    return [Span(start, end, "".join(theirs[first:last])) for start, end, first, last in blocks]


def _is_a_word(token: str) -> bool:
    return len(token) > 1 or token.isalnum()


def _opcodes(
    ours: Sequence[Hashable], theirs: Sequence[Hashable]
) -> Sequence[tuple[str, int, int, int, int]]:
    is_long = len(theirs) > _LONGEST_EXACT_DIFF
    return SequenceMatcher(a=ours, b=theirs, autojunk=is_long).get_opcodes()
