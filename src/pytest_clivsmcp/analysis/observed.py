"""The table of tools and the findings for an agent's own logs, as `clivsmcp audit` shows them.

Each conversation counts as one trial of a task of its own: in the arm "cli" if it ran the commands,
and in the arm "mcp" if it called the servers.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from ..config.servers import safe_name, tool_prefix
from ..records.base import Record
from ..records.result import Agent, Result
from ..records.run import RunSettings
from ..records.surface import Surface
from ..records.tools import Opening, ToolAccount, Waste
from ..records.transcript import ToolCall, Transcript
from ..scoring.cost import price_of
from ..scoring.tool_names import RESOURCE_TOOLS, tools_used_by
from ..scoring.tool_use import account_for_tools
from ..store.redaction import Redactor
from .findings import Finding, findings_in
from .tools import ToolRow, tool_rows

UNIT = "conversation"

_ANY_AGENT = Agent(name="any", model="any")
# The result that stands for a conversation. It has no total of tokens, which are mostly for other
# work, so a saving is weighed against the tool's own replies.
_TRIAL = Result(
    experiment="",
    run="",
    arm="",
    task="",
    trial=1,
    seed="",
    mode="live",
    outcome="clean",
    agent=_ANY_AGENT,
)
_NO_FIELDS: set[str] = set()


class Place(NamedTuple):
    """Where a call stands. `line` is None in a transcript, whose calls go by their numbers."""

    file: str
    line: int | None
    quote: str


@dataclass(frozen=True)
class SurfaceUse:
    """In how many conversations a surface was used, and how many calls it got in them."""

    names: list[str]
    conversations: int
    calls: int
    failed: int


@dataclass(frozen=True)
class Observation:
    """What the conversations show. Figures are means over those that used the row's surface.

    Attributes:
        similar_servers: Servers that were not asked for, but whose names contain one that was.
    """

    conversations: int
    surfaces: dict[str, SurfaceUse]
    tools: list[ToolRow]
    findings: list[tuple[Finding, Place]]
    similar_servers: list[str]


def observe(
    conversations: Iterable[tuple[Path, Transcript]],
    commands: list[str],
    servers: list[str],
    redactor_for: Callable[[Sequence[str]], Redactor],
) -> Observation:
    """Count the calls to these commands and servers. Nothing of any other call is kept.

    `redactor_for` is given the texts that may be quoted from a conversation, to find its secrets.
    """
    surfaces = []
    if commands:
        surfaces.append(Surface(kind="cli", tools=[], commands=commands))
    if servers:
        surfaces.append(Surface(kind="mcp", tools=[], servers=servers))

    results = []
    places: dict[tuple[str, str, int | None], Place] = {}
    called: set[str] = set()
    count = 0
    for count, (file, transcript) in enumerate(conversations, 1):
        called.update(c.name.split("__")[1] for c in transcript.tool_calls if c.name[:5] == "mcp__")
        task = str(count)
        for surface in surfaces:
            calls = _calls_for(surface, transcript.tool_calls)
            if not any(tools_used_by(call, surface) for call in calls):
                continue
            account = _account(transcript.model_copy(update={"tool_calls": calls}), surface)
            quotes = _quotes(account, calls, surface)
            said = [text for each in account.waste for text in (each.cause, each.note) if text]
            redact = redactor_for([*quotes.values(), *said]).text
            own = {"arm": surface.kind, "task": task, "tool_use": _to_keep(account, redact)}
            results.append(_TRIAL.model_copy(update=own))
            for number, quote in quotes.items():
                place = Place(redact(str(file)), calls[number - 1].line, redact(quote))
                places[surface.kind, task, number] = place

    settings = RunSettings(
        experiment="", run="", mode="live", agent=_ANY_AGENT, updated_at=datetime.now(UTC)
    )
    findings = findings_in(settings, results, unit=UNIT)
    similar = [name for name in called if any(_plain(server) in _plain(name) for server in servers)]
    return Observation(
        conversations=count,
        surfaces={surface.kind: _use_of(surface, results) for surface in surfaces},
        tools=tool_rows(settings, results),
        findings=[(each, places[each.arm, each.trial.task, each.call]) for each in findings],
        similar_servers=sorted(set(similar) - set(servers)),
    )


def _plain(server: str) -> str:
    return safe_name(server).replace("-", "_").lower()


def _calls_for(surface: Surface, calls: Sequence[ToolCall]) -> list[ToolCall]:
    """Return the calls, changed so that only those to this surface can be taken for its own.

    In a trial, any MCP call is to the tool under test. In a log, most are to other servers.
    """
    prefixes = tuple(tool_prefix(server) for server in surface.servers)
    # A command that was run again outside the agent's sandbox had failed because of the sandbox.
    last_unsandboxed = {
        call.command: index
        for index, call in enumerate(calls)
        if call.input.get("dangerouslyDisableSandbox")
        or call.input.get("sandbox_permissions") == "require_escalated"
    }
    changed = []
    for index, call in enumerate(calls):
        if call.command is not None:
            was_stopped = call.is_error and index < last_unsandboxed.get(call.command, 0)
            # Not to parse the other commands saves much time.
            is_ours = any(name in call.command for name in surface.commands) and not was_stopped
            changed.append(call if is_ours else call.model_copy(update={"refused": True}))
            continue
        is_ours = call.name.startswith(prefixes)
        if call.name in RESOURCE_TOOLS:
            is_ours = call.input.get("server") in surface.servers
        may_pass_for_ours = call.name.startswith("mcp__") or call.name in RESOURCE_TOOLS
        if call.denied or (not is_ours and (may_pass_for_ours or call.refused)):
            call = call.model_copy(update={"name": "Other", "refused": False})
        changed.append(call)
    return changed


def _account(transcript: Transcript, surface: Surface) -> ToolAccount:
    """Count a conversation's calls as a trial's are, at the list price of its main model."""
    price = price_of(transcript, None)
    dollars = price.of(transcript.tokens) if price and transcript.tokens else None
    account = account_for_tools(transcript, surface, None, dollars)
    # Only a graded trial's findings need these.
    tools = [use.model_copy(update={"options": {}, "example": None}) for use in account.tools]
    return account.model_copy(update={"tools": tools})


def _quotes(account: ToolAccount, calls: Sequence[ToolCall], surface: Surface) -> dict[int, str]:
    """Return the tool's part of each call that a finding may point to, by the call's number."""
    shown: list[Waste | Opening] = [*account.waste, *account.opening[:1]]
    quotes = {}
    for each in shown:
        uses = tools_used_by(calls[each.call_number - 1], surface)
        quotes[each.call_number] = next((u for u in uses if u.tool == each.tool), uses[0]).quote
    return quotes


def _to_keep(value: Any, redact: Callable[[str], str]) -> Any:
    """Return a record redacted, and at half its size, since there may be very many.

    Pydantic would give each record its own set of the fields that were passed to it.
    """
    if isinstance(value, str):
        return sys.intern(redact(value))
    if isinstance(value, list):
        return [_to_keep(item, redact) for item in value]
    if isinstance(value, Record):
        fields = {name: _to_keep(item, redact) for name, item in vars(value).items()}
        return type(value).model_construct(_NO_FIELDS, **fields)
    return value


def _use_of(surface: Surface, results: Sequence[Result]) -> SurfaceUse:
    accounts = [each.tool_use for each in results if each.arm == surface.kind and each.tool_use]
    uses = [use for account in accounts for use in account.tools]
    return SurfaceUse(
        names=surface.commands + surface.servers,
        conversations=len(accounts),
        calls=sum(use.calls for use in uses),
        failed=sum(use.failed for use in uses),
    )
