"""Counting one trial's calls to each MCP tool and subcommand, and what their replies cost."""

import contextlib
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from .._util.text import plural
from ..records.result import Agent
from ..records.surface import Surface
from ..records.tools import (
    ACCOUNT_VERSION,
    Cost,
    Example,
    Opening,
    ToolAccount,
    ToolUse,
    Waste,
    WasteKind,
)
from ..records.transcript import ToolCall, Transcript, saved_output_in
from .retries import (
    Retry,
    RetryFinder,
    error_line,
    error_pattern,
    has_error_flag,
    has_word,
    is_the_only_source,
    own_words,
)
from .tool_names import HELP, Use, mcp_tool_name, read_backs, tools_used_by, written_in
from .turns import Cuts, TokenTable

# The tokens from which a reply counts as large.
LARGE_REPLY = 500
# The turns from which calls for one item each are worth a batch.
FEWEST_IN_A_BATCH = 4
SAVED = "saved to a file"
CUT = "cut short"
IN_A_FILE = "left in a file by the tool"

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


class WasteFinder:
    """Looks through one trial's calls. `uses` has each call's uses of the tool, by its index."""

    def __init__(
        self, transcript: Transcript, uses: Sequence[list[Use]], table: TokenTable
    ) -> None:
        self._calls = transcript.tool_calls
        self._transcript = transcript
        self._table = table
        # A subagent's calls are left out, since their replies' sizes are not known.
        self._uses = {index: uses[index] for index in sorted(table.reply_tokens) if uses[index]}
        # The calls that worked, and ran nothing but one tool or subcommand.
        self._plain = {
            index: own[0]
            for index, own in self._uses.items()
            if len({use.stem for use in own}) == 1
            and not (own[0].is_help or self._calls[index].is_error)
        }

    def all(self, retries: Sequence[Retry]) -> list[Waste]:
        """Return the waste of every kind. No call is blamed both on a retry and on its help."""
        retries = [retry for retry in retries if retry.indexes[0] in self._uses]
        explained = {index for retry in retries for index in retry.indexes}
        return [
            *self._retries(retries),
            *self._help(explained),
            *self._series(explained),
            *self._large_replies(),
        ]

    def opening(self) -> list[Opening]:
        """Describe the first calls to the tool, as far as other calls to it follow them."""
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
        """Describe the waste in these calls. Unless `fields` say otherwise, the first shows it."""
        known = {
            "kind": kind,
            "tool": tool,
            "call_number": indexes[0] + 1,
            "calls": len(indexes),
            "size": round(max(self._table.reply_tokens[index] for index in indexes)),
            "saving": self._table.saving(cuts).rounded(),
        }
        return Waste.model_validate(known | fields)

    def _retries(self, retries: Sequence[Retry]) -> Iterator[Waste]:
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

    def _help(self, explained: set[int]) -> Iterator[Waste]:
        """Price the calls that only looked up help."""
        groups = defaultdict(list)
        for index, uses in self._uses.items():
            if index not in explained and all(use.is_help for use in uses):
                groups[uses[0].tool.removesuffix(HELP)].append(index)
        for tool, indexes in groups.items():
            yield self._waste("repeated_help", tool, indexes, Cuts(dropped=set(indexes)))

    def _series(self, explained: set[int]) -> Iterator[Waste]:
        """Price each series of calls for one item each, as if the first had done them all."""
        all_series: list[list[int]] = []
        for index in self._plain:
            if index in explained or len(self._uses[index]) > 1:
                continue
            if all_series and self._could_join(all_series[-1], index):
                all_series[-1].append(index)
            else:
                all_series.append([index])
        for series in all_series:
            turns = [self._calls[index].turn for index in series]
            if len(set(turns)) < FEWEST_IN_A_BATCH:
                continue
            uses = [self._plain[index] for index in series]
            columns = zip(*(use.tool.split() for use in uses), strict=False)
            tool = " ".join(_while_equal(columns))
            first = uses[0].options
            varied = [name for name in first if first[name] != uses[1].options[name]]
            batched = {index for index in series if self._calls[index].turn != turns[0]}
            fields = {"size": max(use.items for use in uses), "note": "".join(varied[:1])}
            yield self._waste("repeated_call", tool, series, Cuts(batched=batched), **fields)

    def _could_join(self, series: list[int], index: int) -> bool:
        """Say whether a call is for one more item, which was known before the series began."""
        first, use = self._plain[series[0]], self._plain[index]
        is_alike = use.stem == first.stem and use.options.keys() == first.options.keys()
        if index != series[-1] + 1 or not is_alike or use.values == self._plain[series[-1]].values:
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
        for index, use in self._plain.items():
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
            fields = {"cause": cause, "call_number": shown + 1, "note": self._plain[shown].quote}
            yield self._waste("large_reply", tool, indexes, cuts, **fields)

    def _is_large(self, index: int) -> bool:
        """Say whether one command's text is large. Nothing shows how much of a picture is used."""
        call = self._calls[index]
        # No text has more than a token for a character. The rest of the growth is the agent's own.
        tokens = min(self._table.reply_tokens[index], call.result_size)
        if call.pictures or tokens < LARGE_REPLY * len(self._uses[index]):
            return False
        if _was_asked_for(call.result or "", self._plain[index], tokens):
            return False
        is_one_tool = len({use.tool for use in self._uses[index]}) == 1
        is_a_loop = _LOOP.search(call.command or "") is not None
        return is_one_tool and not is_a_loop and is_the_only_source(call, self._plain[index])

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


def _while_equal(columns: Iterator[tuple[str, ...]]) -> Iterator[str]:
    """Yield the words that some names all begin with."""
    for column in columns:
        if len(set(column)) > 1:
            return
        yield column[0]


def _what_the_agent_did(reply: str) -> str:
    """Say whether the agent saved a reply to a file or cut it short. Return "" if neither."""
    if saved_output_in(reply):
        return SAVED
    if "truncated" in reply.lower() and _CUT_MARK.search(reply):
        return CUT
    return ""


_MCP_TOOL_NAME = re.compile(r"mcp__[\w-]+")
# A value such as a mode or a limit. A longer one is content, and differs from trial to trial.
_SHORT_VALUE = re.compile(r"[\w.-]{1,24}")
_MOST_OPTIONS = 40
_LONGEST_QUOTED_REPLY = 60


def account_for_tools(
    transcript: Transcript, surface: Surface, agent: Agent | None, dollars: float | None
) -> ToolAccount:
    """Work out how a trial used the tool under test. `dollars` is what the trial cost."""
    calls = transcript.tool_calls
    table = TokenTable(transcript, agent, dollars)
    uses = [tools_used_by(call, surface) for call in calls]
    retries = list(RetryFinder(calls, uses))
    finder = WasteFinder(transcript, uses, table)
    skill_rate = None
    for index, call in enumerate(calls):
        if call.skill and not call.is_error and skill_rate is None:
            skill_rate = _rate_of_reply(index, table)
    return ToolAccount(
        version=ACCOUNT_VERSION,
        tools=_tool_uses(calls, uses, retries, surface, table),
        waste=finder.all(retries),
        opening=finder.opening(),
        start_rate=table.saving(Cuts(start=1)).rounded(),
        skill_rate=skill_rate,
    )


def schemas_loaded_by(call: ToolCall, surface: Surface) -> list[str]:
    """Name the MCP tools whose definitions this call put into the context."""
    if call.loads_schemas:
        text = call.request
    elif call.name == "ToolSearch":
        text = call.result or ""
    else:
        return []
    return [mcp_tool_name(name, surface) for name in _MCP_TOOL_NAME.findall(text)]


def _tool_uses(
    calls: Sequence[ToolCall],
    uses: Sequence[list[Use]],
    retries: Sequence[Retry],
    surface: Surface,
    table: TokenTable,
) -> list[ToolUse]:
    """Return a record for each tool that was called or loaded."""
    guesses = {retry.indexes[0]: retry for retry in retries if retry.kind == "guessed_name"}
    uses_by_tool: dict[str, list[tuple[int, Use]]] = defaultdict(list)
    failures: Counter[str] = Counter()
    unknown: Counter[str] = Counter()
    load_rates: dict[str, Cost] = {}
    for index, call in enumerate(calls):
        for use in uses[index]:
            uses_by_tool[use.tool].append((index, use))
        if index in guesses:
            guess = guesses[index]
            failures[guess.tool] += 1
            unknown[guess.tool] += guess.cause in guess.tool.split()[:2]
        elif uses[index] and has_error_flag(call):
            failures[_failed_tool(call, uses[index])] += 1
        for name in schemas_loaded_by(call, surface):
            if name not in load_rates:
                load_rates[name] = _rate_of_reply(index, table)

    reply_tokens = _reply_tokens_by_tool(calls, uses, table)
    records = []
    for name in dict.fromkeys([*uses_by_tool, *load_rates]):
        own = uses_by_tool[name]
        record = ToolUse(
            name=name,
            calls=len(own),
            failed=failures[name],
            exists=not own or unknown[name] < len(own),
            reply_tokens=round(sum(reply_tokens[name].values())),
            unsized=sum(index not in table.reply_tokens for index, _ in own),
            replies=table.saving(Cuts(replies=reply_tokens[name])).rounded(),
            load_rate=load_rates.get(name),
            options=_options(own),
            most_items=max((use.items for i, use in own if not calls[i].is_error), default=0),
            example=_example(calls[own[0][0]], *own[0]) if own else None,
        )
        records.append(record)
    return records


def _failed_tool(call: ToolCall, uses: Sequence[Use]) -> str:
    """Return which command of a chain failed: the last that the error names, or the last of all."""
    ending = (call.result or "")[-1000:]
    named = [use for use in uses if has_word(ending, use.stem.rpartition(" ")[2])]
    return (named or uses)[-1].tool


def _options(uses: Sequence[tuple[int, Use]]) -> dict[str, int]:
    names: dict[str, int] = {}
    with_values: dict[str, int] = {}
    for index, use in uses:
        for name, value in use.options.items():
            names.setdefault(name, index + 1)
            if _SHORT_VALUE.fullmatch(value):
                with_values.setdefault(f"{name}={value}", index + 1)
    return dict([*names.items(), *with_values.items()][:_MOST_OPTIONS])


def _example(call: ToolCall, index: int, use: Use) -> Example:
    text = own_words(call)
    if call.result is None:
        reply = "no reply"
    elif saved_output_in(call.result):
        reply = "a reply too long for the agent"
    elif call.is_error:
        reply = f'the error "{error_line(text)}"'
    elif len(text) <= _LONGEST_QUOTED_REPLY:
        reply = f'"{" ".join(text.split())}"'
    else:
        reply = _size_of(call.result)
    return Example(call_number=index + 1, quote=use.quote, reply=reply)


def _size_of(reply: str) -> str:
    """Count a reply's items or lines. A round number of them shows a list that was cut."""
    if reply.startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            return f"a list of {plural(len(json.loads(reply)), 'item')}"
    lines = reply.strip().count("\n") + 1
    return f"{lines:,} lines" if lines > 1 else f"{len(reply):,} characters"


def _reply_tokens_by_tool(
    calls: Sequence[ToolCall], uses: Sequence[list[Use]], table: TokenTable
) -> dict[str, dict[int, float]]:
    """Return the tokens that each tool put into each reply, by the call's index.

    The commands of a chain share its reply equally. An output that the agent saved to a file and
    read back counts for the tool that gave it.
    """
    savers = read_backs(calls)
    tokens: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for index, size in table.reply_tokens.items():
        sources = uses[index] or uses[savers.get(index, index)]
        for use in sources:
            tokens[use.tool][index] += size / len(sources)
    return tokens


def _rate_of_reply(index: int, table: TokenTable) -> Cost:
    """Return what one more token in this call's reply would have cost."""
    return table.saving(Cuts(replies={index: -1})).times(-1).rounded()
