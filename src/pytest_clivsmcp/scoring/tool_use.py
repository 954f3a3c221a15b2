"""Counting one trial's calls to each MCP tool and subcommand, and what their replies cost."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..records.result import Agent
from ..records.surface import Surface
from ..records.tools import Cost, ToolAccount, ToolUse
from ..records.transcript import ToolCall, Transcript
from .savings import Cuts, Savings
from .tool_names import mcp_tool_name, names_no_such_tool, read_backs, tools_used_by
from .waste import WasteFinder, failed_tool

_MCP_TOOL_NAME = re.compile(r"mcp__[\w-]+")


def account_for_tools(
    transcript: Transcript, surface: Surface, agent: Agent | None, dollars: float | None
) -> ToolAccount:
    """Work out how a trial used the tool under test. `dollars` is what the trial cost."""
    calls = transcript.tool_calls
    savings = Savings(transcript, agent, dollars)
    names = [tools_used_by(call, surface) for call in calls]
    skill_rate = None
    for index, call in enumerate(calls):
        if call.skill and not call.is_error and skill_rate is None:
            skill_rate = _rate_of_reply(index, savings)
    return ToolAccount(
        tools=_tool_uses(calls, names, surface, savings),
        waste=WasteFinder(transcript, names, savings).all(),
        start_rate=savings.of(Cuts(start=1)).rounded(),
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
    calls: Sequence[ToolCall], names: Sequence[list[str]], surface: Surface, savings: Savings
) -> list[ToolUse]:
    """Return a record for each tool that was called or loaded."""
    counts: Counter[str] = Counter()
    failures: Counter[str] = Counter()
    unknown: Counter[str] = Counter()
    unsized: Counter[str] = Counter()
    load_rates: dict[str, Cost] = {}
    for index, call in enumerate(calls):
        counts.update(names[index])
        if index not in savings.reply_tokens:
            unsized.update(names[index])
        failed = failed_tool(call, names[index])
        if failed is not None:
            failures[failed] += 1
            unknown[failed] += names_no_such_tool(call)
        for name in schemas_loaded_by(call, surface):
            load_rates.setdefault(name, _rate_of_reply(index, savings))

    reply_tokens = _reply_tokens_by_tool(calls, names, savings)
    uses = []
    for name in dict.fromkeys([*counts, *load_rates]):
        use = ToolUse(
            name=name,
            calls=counts[name],
            failed=failures[name],
            exists=not counts[name] or unknown[name] < counts[name],
            reply_tokens=round(sum(reply_tokens[name].values())),
            unsized=unsized[name],
            replies=savings.of(Cuts(replies=reply_tokens[name])).rounded(),
            load_rate=load_rates.get(name),
        )
        uses.append(use)
    return uses


def _reply_tokens_by_tool(
    calls: Sequence[ToolCall], names: Sequence[list[str]], savings: Savings
) -> dict[str, dict[int, float]]:
    """Return the tokens that each tool put into each reply, by the call's index.

    The commands of a chain share its reply equally. An output that the agent saved to a file and
    read back counts for the tool that gave it.
    """
    savers = read_backs(calls)
    tokens: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for index, size in savings.reply_tokens.items():
        sources = names[index] or names[savers.get(index, index)]
        for name in sources:
            tokens[name][index] += size / len(sources)
    return tokens


def _rate_of_reply(index: int, savings: Savings) -> Cost:
    """Return what one more token in this call's reply would have cost."""
    return savings.of(Cuts(replies={index: -1})).times(-1).rounded()
