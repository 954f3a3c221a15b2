"""Carrying what belongs to today's attempt into the recorded calls: its folder, secrets and ids."""

import json
import operator
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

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


TRIAL_FOLDER = re.compile(r"(?:~|/)(?:[\w.@+-]*/)*cvm-([0-9a-f]{12})\b")

_NAMED_SECRET = re.compile(r"\[redacted:(\w+)\]")
_SHORTEST_ID = 4
_SHORTEST_HANDLE = 6
_HANDLE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]+")
# An id of letters alone is told from a word by keeping a length of at least this.
_SHORTEST_ID_OF_LETTERS = 8
# The lengths to which a model cuts a commit's hash.
_SHORT_HASH_LENGTHS = range(7, 13)


class Ids:
    """Learns from each reply what stands today for a recorded id, and writes that in its place."""

    def __init__(
        self, stream: Iterable[str], root: Path, env: Mapping[str, str], arguments: Collection[str]
    ) -> None:
        """`stream` is the recorded transcript, and `root` and `env` are those of today's trial.

        `arguments` are all that the model gave the tool. Any of them can be an id, however short.
        """
        self._env = env
        self._arguments = arguments
        self._paths: dict[str, str] = {}
        self._ids: dict[str, str] = {}
        self._from_replies: set[str] = set()
        self._models_own: set[str] = set()
        for line in stream:
            found = TRIAL_FOLDER.search(line) if "cvm-" in line else None
            if found:
                self._paths = {found[0]: str(root), found[1]: root.name.removeprefix("cvm-")}
                break

    def add_path(self, old: str, new: str) -> None:
        self._paths[self._in_this_attempt(old)] = new

    def note_known(self, text: str) -> None:
        """Note what the model wrote or was told. What no reply had given it by then is no id."""
        self._models_own |= set(tokens_in(text)) - self._from_replies

    def learn(self, recorded: str, today: str) -> None:
        """Compare the two versions of a reply or of the prompt."""
        old_lines = lines_of(self._in_this_attempt(recorded))
        new_lines = lines_of(today)
        old_tokens = [token for line in old_lines for token in tokens_in(line)]
        new_tokens = [token for line in new_lines for token in tokens_in(line)]
        self._from_replies.update(old_tokens)
        found: dict[str, str] = {}
        kept = set()
        for index, new_index in pair_lines(old_lines, new_lines).items():
            tokens = tokens_in(old_lines[index])
            for start, end, new in reversed(changed_spans(tokens, tokens_in(new_lines[new_index]))):
                old = "".join(tokens[start:end])
                del tokens[start:end]
                if self._can_stand_for(old, new):
                    found[old] = new
            kept.update(tokens)
        _add_by_shape(found, old_tokens, new_tokens)

        todays_tokens = set(new_tokens)
        for old in kept & self._ids.keys():
            if self._ids[old] not in todays_tokens:
                del self._ids[old]
        for old, new in found.items():
            # A number that has only gained a unit is still the model's answer.
            is_still_there = old in today and old not in self._arguments
            if not (old in kept or old in self._models_own or is_still_there):
                self._ids |= _with_parts(old, new)

    def _can_stand_for(self, old: str, new: str) -> bool:
        if not (_is_one_word(old) and _is_one_word(new)):
            return False
        if _has_digit(old) and not _has_digit(new) and len(old) != len(new):
            return False
        if old in self._arguments:
            return True
        if old.isalpha():
            return len(old) == len(new) >= _SHORTEST_ID_OF_LETTERS
        return len(old) >= _SHORTEST_ID

    def handles(self) -> dict[str, str]:
        """Map today's id to the recorded one, wherever the model only handed it back to the tool.

        Which such id came up is nothing to the model, even if today's plays agree on it. It must
        be new in half its places, which a counter or a date that is off by one is not.
        """
        return {
            new: old
            for old, new in self._ids.items()
            if old in self._arguments
            and new not in self._from_replies
            and len(old) == len(new) >= _SHORTEST_HANDLE
            and _HANDLE.fullmatch(old)
            and 2 * sum(map(operator.ne, old, new)) >= len(old)
        }

    def carry(self, value: Any) -> Any:
        """Return a recorded text, or a call's arguments, as they would be today."""
        if isinstance(value, dict):
            return {self.carry(key): self.carry(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.carry(item) for item in value]
        if isinstance(value, int) and not isinstance(value, bool):
            text = self._ids.get(str(value), str(value))
            return int(text) if re.fullmatch(r"-?\d+", text) else text
        if not isinstance(value, str):
            return value
        text = self._in_this_attempt(value)
        present = sorted((old for old in self._ids if old in text), key=len, reverse=True)
        if not present:
            return text
        whole_id = rf"(?:(?<![A-Za-z0-9])|(?<=\\n))(?:{'|'.join(map(re.escape, present))})"
        # Today's folder has digits of its own.
        return re.sub(
            rf"cvm-[0-9a-f]{{12}}|(?<!\d\.){whole_id}(?![A-Za-z0-9]|\.\d)",
            lambda found: self._ids.get(found[0], found[0]),
            text,
        )

    def _in_this_attempt(self, text: str) -> str:
        for old, new in self._paths.items():
            text = text.replace(old, new)
        return _NAMED_SECRET.sub(lambda found: self._env.get(found[1], found[0]), text)


def _add_by_shape(found: dict[str, str], old_tokens: list[str], new_tokens: list[str]) -> None:
    """Pair the ids that have gone with those that have come, where the reply was reworded."""
    shapes: tuple[Callable[[str], Hashable], ...] = (len, lambda token: "any")
    for shape_of in shapes:
        sides: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        accounted_for = ({*new_tokens, *found}, {*old_tokens, *found.values()})
        for side, tokens in enumerate((old_tokens, new_tokens)):
            for token in dict.fromkeys(tokens):
                is_an_id = _has_digit(token) and len(token) >= _SHORTEST_ID
                if is_an_id and token not in accounted_for[side]:
                    sides[shape_of(token)][side].append(token)
        for gone, come in sides.values():
            if len(gone) == len(come):
                found.update(zip(gone, come, strict=True))


def _with_parts(old: str, new: str) -> dict[str, str]:
    """Map an id, and what a model may take from it: the 4821 of ID-4821, or a hash's start."""
    ids = {}
    old_parts, new_parts = re.split("[-_]", old), re.split("[-_]", new)
    if len(old_parts) == len(new_parts):
        for part, new_part in zip(old_parts, new_parts, strict=True):
            if part != new_part and _has_digit(part) and len(part) >= _SHORTEST_ID:
                ids[part] = new_part
    if re.fullmatch(r"[0-9a-f]{20,}", old):
        ids |= {old[:length]: new[:length] for length in _SHORT_HASH_LENGTHS}
    return ids | {old: new}


def _is_one_word(text: str) -> bool:
    is_unbroken = len(tokens_in(text)) == 1 or re.fullmatch(r"[\w+/=.-]+", text)
    return bool(is_unbroken and re.search(r"\w", text))


def _has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None
