"""Finding the waste in one trial: calls that a change to the tool could have made cheaper.

Start with `WasteFinder.all`, which gathers every kind. `analysis.findings` turns the waste
of many trials into findings. No rule here reads the language of a reply.
"""

import contextlib
import difflib
import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..records.tools import Opening, Waste, WasteKind
from ..records.transcript import ToolCall, Transcript, saved_output_in
from .shell_syntax import commands_anywhere
from .tool_names import (
    HELP,
    Use,
    brief,
    error_line,
    has_error_flag,
    has_word,
    is_unknown_to_the_agent,
    own_words,
    place_of,
    read_backs,
    written_in,
)
from .turns import Cuts, TokenTable

# What became of a reply that was too long, as the `cause` of a "large_reply".
SAVED = "saved to a file"
CUT = "cut short"
IN_A_FILE = "left in a file by the tool"

# The tokens from which a reply counts as large.
_LARGE_REPLY = 500
# The turns from which calls for one item each are worth a batch.
_FEWEST_IN_A_BATCH = 4
# About what the shortest reply takes, with the agent's wrapping.
_LEAST_REPLY_TOKENS = 30
# A reply of which the model went on to write this much was needed.
_NEEDED_SHARE = 0.5
# The tokens from which one item of a list is large.
_LARGE_ITEM = 100
_MOST_OPENING_CALLS = 5
_LONGEST_ITEM = 80
# How Claude Code, Codex and OpenCode mark the place where they cut a reply.
_CUT_MARK = re.compile(r"\d (?:characters|chars|lines|tokens|bytes) truncated|OUTPUT TRUNCATED")
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[^\W_\u2e80-\U0003ffff]+|[^\W_]")
# A file's name with a time or a long id in it, which a tool made for one output.
_GENERATED_FILE = re.compile(r"[\w.-]*(?:\d{4}-\d\d-\d\d\D\d\d|\d{10}|[\da-f]{16})[\w.-]*\.\w+")
_LOOP = re.compile(r"\b(?:do|xargs)\s")

# How many calls after a failure the one that mends it may come.
_REACH = 6
# A reply that fails and is longer than this is a report, such as a test run's, and no refusal.
_LONGEST_REFUSAL = 2000
_LONGEST_EMPTY_REPLY = 80
# From 0 to 1, how alike two spellings of one query are.
_ALIKE = 0.7

# What differs between two errors of one kind: a quoted value, a number or an id.
_PARTICULARS = re.compile(r"""'(?!-)[^'\n]*'|"(?!-)[^"\n]*"(?!:)|[a-zA-Z_-]{0,40}\d[\da-zA-Z_-]*""")
_NO_DATA = re.compile(r"\[\s*\]|\{\s*\}|(?<![\w.])0(?![\w.])|^\s*(?:null)?\s*$")
_LAUNCHERS = {"timeout", "npx", "uvx", "env"}
# With no file to read, these add nothing to a reply and never empty it.
_FILTERS = {"cat", "head", "tail"}
_OPTION_OR_COUNT = re.compile(r"-.*|\+?\d+")
_INPUT_FROM_A_FILE = re.compile(r"(?<!<)<(?!<)")
_OPENING_QUOTES = "'\"`\u2018\u201c\u201e\u00ab\u300c"


class _Retry(NamedTuple):
    """A call that had to be made again. `indexes` has it, and the help that it led to."""

    kind: WasteKind
    tool: str
    cause: str
    note: str
    indexes: list[int]


class WasteFinder:
    """Looks through one trial's calls. `uses` has each call's uses of the tool, by its index.

    Attributes:
        guesses: For each call that was refused for a name, by its index: its tool, and that name.
    """

    def __init__(
        self, transcript: Transcript, uses: Sequence[list[Use]], table: TokenTable
    ) -> None:
        self._calls = transcript.tool_calls
        self._transcript = transcript
        self._table = table
        self._retries = list(_RetryFinder(self._calls, uses))
        self.guesses = {
            retry.indexes[0]: (retry.tool, retry.cause)
            for retry in self._retries
            if retry.kind == "guessed_name"
        }
        # A subagent's calls are left out, since their replies' sizes are not known.
        self._uses = {index: uses[index] for index in sorted(table.reply_tokens) if uses[index]}
        # The calls that worked, and ran nothing but one tool or subcommand.
        self._successes = {
            index: own[0]
            for index, own in self._uses.items()
            if len({use.stem for use in own}) == 1
            and not (own[0].is_help or self._calls[index].is_error)
        }

    def all(self) -> list[Waste]:
        """Return the waste of every kind. A call that a retry explains is not blamed again."""
        retries = [retry for retry in self._retries if retry.indexes[0] in self._uses]
        explained = {index for retry in retries for index in retry.indexes}
        return [
            *self._retried_calls(retries),
            *self._repeated_help(explained),
            *self._repeated_calls(explained),
            *self._large_replies(),
        ]

    def opening(self) -> list[Opening]:
        """Describe the first few calls to the tool, but never its last, which does the task."""
        work = [index for index, uses in self._uses.items() if not uses[0].is_help]
        opening = []
        for count, index in enumerate(work[:-1][:_MOST_OPENING_CALLS], 1):
            call = self._calls[index]
            loads = [i for i in range(index) if self._loads_only_for(i, work[count:])]
            cuts = Cuts(dropped={*work[:count], *loads})
            text = "\0".join([*(use.quote for use in self._uses[index]), own_words(call)])
            each = Opening(
                tool=self._uses[index][0].tool,
                digest=hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12],
                call_number=index + 1,
                saving=self._table.saving(cuts).rounded(),
                turns=self._table.turns_saved(cuts),
            )
            opening.append(each)
        return opening

    def _loads_only_for(self, index: int, later: Sequence[int]) -> bool:
        """Say whether a call loaded the schemas of opening calls, and of none of the later ones."""
        call = self._calls[index]
        if call.name != "ToolSearch":
            return False
        loaded = set((call.result or "").split())
        is_used = any(self._calls[each].name in loaded for each in self._uses)
        return is_used and not any(self._calls[each].name in loaded for each in later)

    def _waste(
        self, kind: WasteKind, tool: str, indexes: list[int], cuts: Cuts, **fields: object
    ) -> Waste:
        """Record the waste in these calls, whose fix would make the `cuts`.

        `fields` are further fields of `Waste`. Unless they say otherwise, the first call is shown.
        """
        known = {
            "kind": kind,
            "tool": tool,
            "call_number": indexes[0] + 1,
            "calls": len(indexes),
            "size": round(max(self._table.reply_tokens[index] for index in indexes)),
            "saving": self._table.saving(cuts).rounded(),
        }
        return Waste.model_validate(known | fields)

    def _retried_calls(self, retries: Sequence[_Retry]) -> Iterator[Waste]:
        """Price the calls that had to be made again, as if the first try had worked."""
        groups = defaultdict(list)
        for retry in retries:
            cause = error_pattern(retry.cause) if retry.kind == "failed_call" else retry.cause
            groups[retry.kind, retry.tool, cause].append(retry)
        for group in groups.values():
            kind, tool, cause, note, _ = group[0]
            cuts = Cuts(dropped={index for retry in group for index in retry.indexes})
            firsts = [retry.indexes[0] for retry in group]
            yield self._waste(kind, tool, firsts, cuts, cause=cause, note=note)

    def _repeated_help(self, explained: set[int]) -> Iterator[Waste]:
        """Price the calls that only looked up help."""
        groups = defaultdict(list)
        for index, uses in self._uses.items():
            if index not in explained and all(use.is_help for use in uses):
                groups[uses[0].tool.removesuffix(HELP)].append(index)
        for tool, indexes in groups.items():
            yield self._waste("repeated_help", tool, indexes, Cuts(dropped=set(indexes)))

    def _repeated_calls(self, explained: set[int]) -> Iterator[Waste]:
        """Price each series of calls for one item each, as if the first had done them all."""
        all_series: list[list[int]] = []
        for index in self._successes:
            if index in explained or len(self._uses[index]) > 1:
                continue
            if all_series and self._could_join(all_series[-1], index):
                all_series[-1].append(index)
            else:
                all_series.append([index])
        for series in all_series:
            turns = [self._calls[index].turn for index in series]
            if len(set(turns)) < _FEWEST_IN_A_BATCH:
                continue
            uses = [self._successes[index] for index in series]
            names = [use.tool.split() for use in uses]
            tool = " ".join(os.path.commonprefix(names))  # noqa: RUF071 - they are no paths
            first = uses[0].options
            varied = [name for name in first if first[name] != uses[1].options[name]]
            batched = {index for index in series if self._calls[index].turn != turns[0]}
            fields = {"size": max(use.items for use in uses), "note": "".join(varied[:1])}
            yield self._waste("repeated_call", tool, series, Cuts(batched=batched), **fields)

    def _could_join(self, series: list[int], index: int) -> bool:
        """Say whether a call is for one more item, which was known before the series began."""
        first, use = self._successes[series[0]], self._successes[index]
        is_alike = use.stem == first.stem and use.options.keys() == first.options.keys()
        if (
            index != series[-1] + 1
            or not is_alike
            or use.values == self._successes[series[-1]].values
        ):
            return False
        items = use.values - first.values
        if not 1 <= len(items) <= 2 or any(len(item) > _LONGEST_ITEM for item in items):
            return False
        around_first = _without(first.values, self._calls[series[0]].command or "")
        if _without(use.values, self._calls[index].command or "") != around_first:
            return False
        return all(
            self._is_in_replies(item, 0, series[0])
            for item in items
            if self._is_in_replies(item, series[0], index)
        )

    def _is_in_replies(self, word: str, start: int, end: int) -> bool:
        return any(has_word(call.result or "", word) for call in self._calls[start:end])

    def _large_replies(self) -> Iterator[Waste]:
        """Price each large reply against one that holds only the words that the model used."""
        readers = defaultdict(list)
        for reader, saver in read_backs(self._calls).items():
            readers[saver].append(reader)
        groups = defaultdict(list)
        for index, use in self._successes.items():
            cause = _what_the_agent_did(self._calls[index].result or "")
            if not cause and self._reads_the_tools_file(index + 1):
                cause = IN_A_FILE
                readers[index] = [index + 1]
            if cause or self._is_large(index):
                groups[use.tool, cause].append(index)
        used = self._shares_used([i for group in groups.values() for i in group], readers)

        for (tool, cause), indexes in groups.items():
            if not cause:
                indexes = [index for index in indexes if used[index] < _NEEDED_SHARE]
                if not indexes:
                    continue
            tokens = self._table.reply_tokens
            read = {reader for index in indexes for reader in readers[index]}
            if cause == IN_A_FILE:  # what the file held would come in the reply
                cuts = Cuts(batched=read)
            else:
                excess = {}
                for index in indexes:
                    needed = sum(used[i] * tokens.get(i, 0) for i in [index, *readers[index]])
                    excess[index] = tokens[index] - needed - _LEAST_REPLY_TOKENS
                cuts = Cuts(replies=excess, dropped=read)
            shown = max(indexes, key=lambda index: (len(readers[index]), tokens[index]))
            fields = {
                "cause": cause,
                "call_number": shown + 1,
                "note": self._successes[shown].quote,
            }
            yield self._waste("large_reply", tool, indexes, cuts, **fields)

    def _is_large(self, index: int) -> bool:
        """Say whether one command's text is large. Nothing shows how much of a picture is used."""
        call = self._calls[index]
        # No text has more than a token for a character. The rest of the growth is the agent's own.
        tokens = min(self._table.reply_tokens[index], call.result_size)
        if call.pictures or tokens < _LARGE_REPLY * len(self._uses[index]):
            return False
        if _was_asked_for(call.result or "", self._successes[index], tokens):
            return False
        is_one_tool = len({use.tool for use in self._uses[index]}) == 1
        is_a_loop = _LOOP.search(call.command or "") is not None
        return is_one_tool and not is_a_loop and _is_the_only_source(call, self._successes[index])

    def _reads_the_tools_file(self, index: int) -> bool:
        """Say whether a call only reads a text that the call before it left in a new file."""
        if index >= len(self._calls) or index in self._uses:
            return False
        saver, call = self._calls[index - 1 : index + 1]
        is_a_read = call.name in ("Read", "Grep") or (call.command or "").startswith("cat ")
        if not is_a_read or call.pictures or call.is_error or call.turn == saver.turn:
            return False
        names = _GENERATED_FILE.findall(call.request[:1000])
        return any(name in (saver.result or "") and name not in saver.request for name in names)

    def _shares_used(self, indexes: list[int], readers: dict[int, list[int]]) -> dict[int, float]:
        """Return the share of each of these replies, and of their readers', that the model wrote.

        A word counts as often as it was written, so a table that was copied was all used.
        """
        wanted = {*indexes, *(reader for index in indexes for reader in readers[index])}
        if not wanted:
            return {}
        turns = self._transcript.turns
        written = _count_words(self._transcript.answer)
        # The last turn's text is the answer.
        next_turn = len(turns) - 1
        shares = {}
        for index in reversed(range(min(wanted), len(self._calls))):
            call = self._calls[index]
            while next_turn > call.turn + 1:
                next_turn -= 1
                written.update(_count_words(turns[next_turn].text))
            if index in wanted:
                reply = _count_words(call.result or "")
                used = sum(len(word) * min(count, written[word]) for word, count in reply.items())
                shares[index] = used / (sum(len(word) * n for word, n in reply.items()) or 1)
            written.update(_count_words(written_in(call)))
        return shares


def _without(values: set[str], command: str) -> str:
    for value in sorted(values, key=len, reverse=True):
        command = command.replace(value, "")
    return command


def _was_asked_for(reply: str, use: Use, tokens: float) -> bool:
    """Say whether the model chose a reply's size: it named each field, or asked for many items."""
    data = None
    with contextlib.suppress(ValueError, RecursionError):
        data = json.loads(reply)
    count = len(data) if isinstance(data, list) else reply.strip().count("\n") + 1
    if str(count) in use.options.values() and tokens < count * _LARGE_ITEM:
        return True
    record = data[0] if isinstance(data, list) and data else data
    asked = " ".join(use.values)
    return isinstance(record, dict) and all(has_word(asked, field) for field in record)


def _count_words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text.replace("\\n", " ").casefold()))


def _what_the_agent_did(reply: str) -> str:
    """Say whether the agent saved a reply to a file or cut it short. Return "" if neither."""
    if saved_output_in(reply):
        return SAVED
    if "truncated" in reply.lower() and _CUT_MARK.search(reply):
        return CUT
    return ""


class _RetryFinder:
    """Tells a call that had to be made again from one whose failure was the right answer.

    A failing test run, or a look-up of something that does not exist, is no fault of the tool. So
    a failure counts only by what the model did next.
    """

    def __init__(self, calls: Sequence[ToolCall], uses: Sequence[list[Use]]) -> None:
        self._calls = calls
        self._uses = uses

    def __iter__(self) -> Iterator[_Retry]:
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

    def _guess(self, index: int) -> _Retry | None:
        """Find a tool, subcommand, flag or argument that was refused by name, and then given up."""
        call = self._calls[index]
        if is_unknown_to_the_agent(call):
            tool = self._uses[index][0].tool
            return _Retry("guessed_name", tool, tool, "", [index])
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
                    suspects.append((place_of(name, reply), name, use))
        if not suspects:
            return None
        _, name, use = min(suspects, key=lambda suspect: suspect[0] or 0)
        if call.command is None and not any(each.tool == use.tool for each in worked):
            return None  # an argument's name is an ordinary word, which any error may have
        line = next(line for line in reply.splitlines() if has_word(line, name))
        help_calls = []
        for each in later:
            if self._worked(each):
                break
            if self._is_help(each):
                help_calls.append(each)
        note = brief(line.strip()) if _is_the_only_source(call, use) else ""
        return _Retry("guessed_name", use.tool, name, note, [index, *help_calls])

    def _failure(self, index: int) -> _Retry | None:
        """Find a failed call that worked once it was only repeated, or put in another way."""
        call = self._calls[index]
        use, *others = self._uses[index]
        reply = own_words(call)
        if not has_error_flag(call) or others or use.is_help or len(reply) > _LONGEST_REFUSAL:
            return None
        if not _is_the_only_source(call, use):
            return None
        help_calls = []
        detours: list[int] = []
        for later in self._later(index):
            again = [each for each in self._uses[later] if each.stem == use.stem]
            if self._is_help(later):
                help_calls.append(later)
            elif not again:
                if not self._uses[later]:
                    return None  # other work, such as an edit, may be what mended it
                detours.append(later)
            elif self._worked(later):
                found = "\n".join(self._calls[each].result or "" for each in detours)
                if not _asks_for_the_same(use, again[0], reply, found if detours else None):
                    return None
                return _Retry("failed_call", use.tool, error_line(reply), "", [index, *help_calls])
        return None

    def _empty_result(self, index: int) -> _Retry | None:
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
                if not _is_the_only_source(call, use):
                    return None
                note = f"`{use.quote}`, and then `{again[0].quote}`"
                return _Retry("empty_result", use.tool, "", note, [index])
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


def _asks_for_the_same(failed: Use, mended: Use, error: str, found: str | None) -> bool:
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
    if is_a_phrase or old in new or new in old:
        return True
    return difflib.SequenceMatcher(None, old, new).ratio() >= _ALIKE


def error_pattern(error: str) -> str:
    """Return an error without its particulars, so that errors of one kind are equal."""
    return _PARTICULARS.sub("_", error)


def _is_the_only_source(call: ToolCall, use: Use) -> bool:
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
