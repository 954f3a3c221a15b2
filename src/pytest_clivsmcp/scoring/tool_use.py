"""Counting one trial's calls to each MCP tool and subcommand, and what their replies cost."""

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from .._util.text import plural
from ..records.result import Agent
from ..records.surface import Surface
from ..records.tools import ACCOUNT_VERSION, Cost, Example, ToolAccount, ToolUse
from ..records.transcript import ToolCall, Transcript, saved_output_in
from .tool_names import (
    Use,
    error_line,
    has_error_flag,
    has_word,
    mcp_tool_name,
    own_words,
    read_backs,
    tools_used_by,
)
from .turns import Cuts, TokenTable
from .waste import WasteFinder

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
    finder = WasteFinder(transcript, uses, table)
    skill_rate = None
    for index, call in enumerate(calls):
        if call.skill and not call.is_error and skill_rate is None:
            skill_rate = _rate_of_reply(index, table)
    return ToolAccount(
        version=ACCOUNT_VERSION,
        tools=_tool_uses(calls, uses, finder.guesses, surface, table),
        waste=finder.all(),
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
    guesses: Mapping[int, tuple[str, str]],
    surface: Surface,
    table: TokenTable,
) -> list[ToolUse]:
    """Return a record for each tool that was called or loaded."""
    uses_by_tool: dict[str, list[tuple[int, Use]]] = defaultdict(list)
    failures: Counter[str] = Counter()
    unknown: Counter[str] = Counter()
    load_rates: dict[str, Cost] = {}
    for index, call in enumerate(calls):
        for use in uses[index]:
            uses_by_tool[use.tool].append((index, use))
        if index in guesses:
            tool, guessed = guesses[index]
            failures[tool] += 1
            unknown[tool] += guessed in tool.split()[:2]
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
