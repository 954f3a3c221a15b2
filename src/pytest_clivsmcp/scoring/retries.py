"""Telling a call that had to be made again from one whose failure was the right answer.

A failing test run, or a look-up of something that does not exist, is no fault of the tool. So a
failure counts only by what the model did next. No rule here reads the language of a reply.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..records.tools import WasteKind
from ..records.transcript import ToolCall
from .shell_syntax import commands_anywhere
from .tool_names import Use, brief, is_unknown_to_the_agent

# How many calls after a failure the one that mends it may come.
_REACH = 6
# A reply that fails and is longer than this is a report, such as a test run's, and no refusal.
_LONGEST_REFUSAL = 2000
_LONGEST_EMPTY_REPLY = 80
# From 0 to 1, how alike two spellings of one query are.
_ALIKE = 0.7

# What the agents put around a tool's own words.
_WRAPPING = re.compile(
    r"</?tool_use_error>|^Exit code \d+$|^#+ \w+$|<system-reminder>.*?</system-reminder>"
    r"|^\(\w+ completed with no output\)$|^\(no output\)$",
    re.MULTILINE | re.DOTALL,
)
_CANCELLED = "<tool_use_error>Cancelled"
# What differs between two errors of one kind: a quoted value, a number or an id.
_PARTICULARS = re.compile(r"""'(?!-)[^'\n]*'|"(?!-)[^"\n]*"(?!:)|[a-zA-Z_-]{0,40}\d[\da-zA-Z_-]*""")
_NO_DATA = re.compile(r"\[\s*\]|\{\s*\}|(?<![\w.])0(?![\w.])|^\s*(?:null)?\s*$")
_LAUNCHERS = {"timeout", "npx", "uvx", "env"}
# With no file to read, these add nothing to a reply and never empty it.
_FILTERS = {"cat", "head", "tail"}
_OPTION_OR_COUNT = re.compile(r"-.*|\+?\d+")
_INPUT_FROM_A_FILE = re.compile(r"(?<!<)<(?!<)")
_OPENING_QUOTES = "'\"`\u2018\u201c\u201e\u00ab\u300c"


class Retry(NamedTuple):
    """A call that had to be made again. `indexes` has it, and the calls that it made necessary."""

    kind: WasteKind
    tool: str
    cause: str
    note: str
    indexes: list[int]


def has_error_flag(call: ToolCall) -> bool:
    """Say whether the tool, or the agent's check of its arguments, marked a call as failed."""
    return call.is_error and not call.denied and not (call.result or "").startswith(_CANCELLED)


def error_pattern(error: str) -> str:
    """Return an error without its particulars, so that errors of one kind are equal."""
    return _PARTICULARS.sub("_", error)


def own_words(call: ToolCall) -> str:
    """Return the start of a reply, without what the agent put around it."""
    return _WRAPPING.sub("", (call.result or "")[: 2 * _LONGEST_REFUSAL]).strip()


def is_the_only_source(call: ToolCall, use: Use) -> bool:
    """Say whether a reply is the tool's own, and was neither filtered nor added to."""
    if call.command is None:
        return True
    tool = use.tool.split()[0]
    for words in filter(None, commands_anywhere(call.command)):
        program = words[0].text.rpartition("/")[2]
        arguments = [word.text for word in words[1:]]
        if program in _LAUNCHERS:
            adds_nothing = any(has_word(argument, tool) for argument in arguments)
        elif program in _FILTERS:
            names_no_file = all(map(_OPTION_OR_COUNT.fullmatch, arguments))
            adds_nothing = names_no_file and not _INPUT_FROM_A_FILE.search(call.command)
        else:
            adds_nothing = program in (tool, "cd")
        if not adds_nothing:
            return False
    return True


def has_word(text: str, word: str) -> bool:
    """Say whether a text has a word. Only ASCII joins words, as some scripts use no spaces."""
    return _place_of(word, text) is not None


def _place_of(word: str, text: str) -> int | None:
    if word not in text:
        return None
    found = re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text, re.ASCII)
    return found.start() if found else None


class RetryFinder:
    """Looks through one trial's calls. `uses` has each call's uses of the tool, by its index."""

    def __init__(self, calls: Sequence[ToolCall], uses: Sequence[list[Use]]) -> None:
        self._calls = calls
        self._uses = uses

    def __iter__(self) -> Iterator[Retry]:
        for index, uses in enumerate(self._uses):
            if uses and self._calls[index].result is not None:
                retry = self._guess(index) or self._failure(index) or self._empty_result(index)
                if retry:
                    yield retry

    def _later(self, index: int) -> list[int]:
        """Return the next few calls that the model made once it had seen this one's reply."""
        turn = self._calls[index].turn
        nearby = range(index + 1, min(len(self._calls), index + 10 * _REACH))
        return [later for later in nearby if self._calls[later].turn > turn][:_REACH]

    def _worked(self, index: int) -> list[Use]:
        call = self._calls[index]
        if call.is_error or call.result is None:
            return []
        return [use for use in self._uses[index] if not use.is_help]

    def _is_help(self, index: int) -> bool:
        return bool(self._uses[index]) and all(use.is_help for use in self._uses[index])

    def _guess(self, index: int) -> Retry | None:
        """Find a tool, subcommand, flag or argument that was refused by name, and then given up."""
        call = self._calls[index]
        if is_unknown_to_the_agent(call):
            tool = self._uses[index][0].tool
            return Retry("guessed_name", tool, tool, "", [index])
        reply = own_words(call)
        if call.is_error and not has_error_flag(call):
            return None  # the agent's words, which may quote the command
        if not call.is_error:
            # A pipe hides the exit status. An error then comes first, where no result would.
            if "|" not in (call.command or "") or len(reply) > _LONGEST_REFUSAL:
                return None
            reply = reply.partition("\n")[0]
        later = self._later(index)
        worked = [use for each in later for use in self._worked(each)]
        if not worked:
            return None
        # An error names the culprit first. A usage text after it names every flag.
        suspects = []
        for use in self._uses[index]:
            if use.is_help:
                continue
            for name in _names_in(use, reply, is_command=call.command is not None):
                if not any(_has_name(each, use, name) for each in worked):
                    suspects.append((_place_of(name, reply), name, use))
        if not suspects:
            return None
        _, name, use = min(suspects, key=lambda suspect: suspect[0] or 0)
        if call.command is None and not any(each.tool == use.tool for each in worked):
            return None  # an argument's name is an ordinary word, which any error may have
        line = next(line for line in reply.splitlines() if has_word(line, name))
        looks = []
        for each in later:
            if self._worked(each):
                break
            looks += [each] * self._is_help(each)
        note = brief(line.strip()) if is_the_only_source(call, use) else ""
        return Retry("guessed_name", use.tool, name, note, [index, *looks])

    def _failure(self, index: int) -> Retry | None:
        """Find a failed call that worked once it was only repeated, or put in another way."""
        call = self._calls[index]
        use, *others = self._uses[index]
        reply = own_words(call)
        if not has_error_flag(call) or others or use.is_help or len(reply) > _LONGEST_REFUSAL:
            return None
        if not is_the_only_source(call, use):
            return None
        looks = []
        detours: list[int] = []
        for later in self._later(index):
            again = [each for each in self._uses[later] if each.stem == use.stem]
            if self._is_help(later):
                looks.append(later)
            elif not again:
                if not self._uses[later]:
                    return None  # other work, such as an edit, may be what mended it
                detours.append(later)
            elif self._worked(later):
                found = "\n".join(self._calls[each].result or "" for each in detours)
                if not _is_the_same_wish(use, again[0], reply, found if detours else None):
                    return None
                return Retry("failed_call", use.tool, error_line(reply), "", [index, *looks])
        return None

    def _empty_result(self, index: int) -> Retry | None:
        """Find a query that found nothing, and that found something once it was reworded."""
        use, *others = self._uses[index]
        call = self._calls[index]
        if others or not self._worked(index) or not _looks_empty(call, use):
            return None
        for later in self._later(index):
            again = self._worked(later)
            if len(again) != 1 or again[0].stem != use.stem or not _is_reworded(use, again[0]):
                return None
            least = max(20, 2 * len(own_words(call)))
            is_longer = len(own_words(self._calls[later])) >= least
            if is_longer and not _looks_empty(self._calls[later], again[0], surely=True):
                if not is_the_only_source(call, use):
                    return None
                note = f"`{use.quote}`, and then `{again[0].quote}`"
                return Retry("empty_result", use.tool, "", note, [index])
        return None


def _names_in(use: Use, reply: str, *, is_command: bool) -> Iterator[str]:
    """Yield those of a call's flags, arguments and subcommands that a reply names."""
    yield from (name for name in use.options if has_word(reply, name))
    if is_command:
        for word in use.tool.split()[1:]:
            # A subcommand is an ordinary word, so it must be quoted or stand alone after a colon.
            cited = rf"(?m)[{_OPENING_QUOTES}] ?{re.escape(word)}(?![\w-]| \w)|: {re.escape(word)}$"
            if re.search(cited, reply, re.ASCII) and has_word(reply, word):
                yield word


def _has_name(later: Use, failed: Use, name: str) -> bool:
    """Say whether a later call had the flag, argument or subcommand of a failed one."""
    if name in failed.options:
        is_same_tool = later.tool.split()[:3] == failed.tool.split()[:3]
        return is_same_tool and name in later.options
    return name in later.tool.split()


def _is_the_same_wish(failed: Use, mended: Use, error: str, found: str | None) -> bool:
    """Say whether a call asks for what a failed one did, and not for another item.

    `found` has the replies of the calls between the two, if there were any.
    """
    lost = failed.values - mended.values
    gained = mended.values - failed.values
    if found is not None:
        # With the same values, those calls changed something, as a fix does between two test runs.
        return bool(lost and gained) and all(has_word(found, value) for value in gained)
    if not lost or (not gained and mended.options.keys() < failed.options.keys()):
        return True
    if any(has_word(error, value) for value in gained):
        return True
    return all(any(_is_respelled(old, new) for new in gained) for old in lost)


def _is_respelled(old: str, new: str) -> bool:
    """Say whether two values differ only in form, as 12 and TASK-12, or 1/2/2026 and 2026-02-01."""
    old_parts, new_parts = (
        {part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", value.casefold())}
        for value in (old, new)
    )
    return bool(old_parts and new_parts) and (old_parts <= new_parts or new_parts <= old_parts)


def _looks_empty(call: ToolCall, use: Use, *, surely: bool = False) -> bool:
    """Say whether a reply is short and has no number but 0. `surely` asks for [], {} or 0 too."""
    if call.pictures or len(call.result or "") > _LONGEST_REFUSAL:
        return False
    reply = own_words(call)
    for value in use.values:
        reply = reply.replace(value, "")
    if len(reply) > _LONGEST_EMPTY_REPLY or re.search(r"[1-9]", reply):
        return False
    return not surely or _NO_DATA.search(reply) is not None


def _is_reworded(first: Use, second: Use) -> bool:
    """Say whether a call is a looser or respelled form of another, and not for another item."""
    lost = first.values - second.values
    gained = second.values - first.values
    if not gained:
        return second.options.keys() < first.options.keys()
    if len(lost) != 1 or len(gained) != 1:
        return False
    old, new = lost.pop().casefold(), gained.pop().casefold()
    if len(old) + len(new) > 400 or re.sub(r"\d+", "", old) == re.sub(r"\d+", "", new) != old:
        return False  # a text to write, or the next id
    is_a_phrase = " " in old or " " in new
    return is_a_phrase or old in new or new in old or _ratio(old, new) >= _ALIKE


def _ratio(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def error_line(reply: str) -> str:
    """Return the line of an error that says what went wrong."""
    lines = [line.strip() for line in reply.splitlines() if line.strip()]
    if not lines:
        return "(no message)"
    # A Python traceback and argparse's usage text end with their message.
    if lines[0].startswith(("Traceback (", "usage:", "Usage:")):
        return brief(lines[-1])
    return brief(" ".join(lines[:2]) if lines[0].endswith(":") else lines[0])
