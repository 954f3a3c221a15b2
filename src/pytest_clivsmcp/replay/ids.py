"""Carrying what belongs to today's attempt into the recorded calls: its folder, secrets and ids."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .noise import changed_spans, lines_of, pair_lines, tokens_in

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
    """Learns from each reply which of today's ids replaces a recorded one, and swaps them."""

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
        """Note what the model wrote or was told. A word is no id unless a reply gave it first."""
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

        The value of such an id makes no difference to the model, even if today's plays agree on it.
        Half its characters must differ, which rules out a counter or a date that is off by one.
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
    """In a reworded reply, pair the old ids with the new: those of one length, then the rest."""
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
