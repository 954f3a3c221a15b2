"""Finding what stands in the same place in two versions of a text."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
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
MOMENT = rf"""(?x:
    (?:{_DATE})
    (?: (?:T|_|,?\ +)(?:{_TIME}|\d\d-\d\d-\d\d(?:-\d+)?) {_ZONE} (?:\ \d{{4}}{_ZONE})? )?
  | {_TIME} | 20\d\d(?:[01]\d[0-3]\d)?
)"""
_TOKEN = re.compile(
    rf"""
      \[redacted[^\]\s]*\] | \\[nrt]
    | {MOMENT} (?![A-Za-z0-9_-]|\.\d)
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


class Span(NamedTuple):
    """The tokens from `start` up to `end` of one line, and the text that another has there."""

    start: int
    end: int
    other: str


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


def outline(line: str) -> str:
    """Return a line without the words that have digits, which are the likeliest to differ."""
    return "".join("#" if re.search(r"\d", token) else token for token in tokens_in(line))


def pair_lines(ours: Sequence[str], theirs: Sequence[str]) -> dict[int, int]:
    """Map the index of each of our lines to that of its counterpart, if it has one."""
    our_keys, their_keys = _without_unshared_tokens(ours, theirs)
    is_reordering = Counter(our_keys) == Counter(their_keys)
    our_outlines = list(map(outline, ours))
    their_outlines = list(map(outline, theirs))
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
    """Return each text's lines with gaps for what the other lacks, as it lacks a fresh id."""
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
