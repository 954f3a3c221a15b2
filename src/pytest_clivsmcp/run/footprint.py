"""What an arm puts in front of the model before any work.

The real agent is started with the arm, and with less and less of it, and the first requests are
compared. So each part is found wherever the agent puts it.
"""

import dataclasses
from collections.abc import Generator
from dataclasses import dataclass
from functools import cache

from ..agents.hooks import Hooks
from ..agents.launch import Preparation
from ..agents.probing import probe
from ..agents.rehearsal.actions import Action, Reply
from ..agents.rehearsal.usage import RequestSize, estimate_text
from ..config.arm import with_sheet
from ..records.base import SetupError
from ..sandbox.prepared_arm import PreparedArm


@dataclass(frozen=True)
class Start:
    """The first request, in estimated tokens. The parts add up to `total`, and `own` is the
    part that the tool brings."""

    system_prompt: int
    built_in_tools: dict[str, int]
    other_context: int
    mcp_tools: dict[str, int]
    mcp_notes: int
    skill_listing: int
    cheat_sheet: int
    total: int
    own: int


@dataclass(frozen=True)
class Footprint:
    """An arm with no servers has only the one start, as it is configured. `own_loaded` is all
    that the tool can bring: every schema, and the skill's body."""

    arm: str
    tool_search: bool
    tool_search_on: Start | None
    tool_search_off: Start | None
    skill_body: int
    own_loaded: int


def footprint(
    preparation: Preparation, hooks: Hooks, prepared_arm: PreparedArm, *, can_search: bool
) -> Footprint:
    @cache
    def requests(search: bool, servers: bool, skill: bool) -> list[RequestSize]:
        changes = {"tool_search": search, "config": prepared_arm.arm.config if servers else None}
        changes |= {"skill": prepared_arm.arm.skill if skill else None}
        return _overhear(preparation, hooks, prepared_arm.with_arm_keys(**changes))

    has_servers, has_skill = bool(prepared_arm.servers), bool(prepared_arm.surface.skill)
    sheet = estimate_text(with_sheet("", prepared_arm.arm))

    def start(search: bool) -> Start:
        bare, served = requests(search, False, False)[0], requests(search, has_servers, False)[0]
        whole, eager = (
            requests(search, has_servers, has_skill)[0],
            requests(False, True, False)[0] if has_servers else bare,
        )
        # A schema that is held back may stand in the request as its name.
        tools = {
            n: served.tools.get(n, estimate_text(f"{n}\n") * (n in served.named))
            for n in eager.tools
            if n.startswith("mcp__")
        }
        built_in = {name: size for name, size in served.tools.items() if name not in tools}
        added = sum(built_in.values()) - sum(bare.tools.values())  # such as the search tool
        return Start(
            system_prompt=bare.system,
            built_in_tools=built_in,
            other_context=bare.total - bare.system - sum(bare.tools.values()),
            mcp_tools=tools,
            mcp_notes=served.total - bare.total - added - sum(tools.values()),
            skill_listing=whole.total - served.total,
            cheat_sheet=sheet,
            total=whole.total + sheet,
            own=whole.total - bare.total - added + sheet,
        )

    search = can_search and prepared_arm.arm.tool_search
    on = (
        start(True)
        if search or (can_search and has_servers and "ToolSearch" in prepared_arm.arm.tools)
        else None
    )
    off = start(False) if has_servers or not search else None
    first, *later = requests(search, has_servers, has_skill)
    body = later[0].total - first.total if has_skill and later else 0
    fullest = max(each.own for each in (on, off) if each)
    return Footprint(prepared_arm.label, search, on, off, body, fullest + body)


def _overhear(
    preparation: Preparation, hooks: Hooks, prepared_arm: PreparedArm
) -> list[RequestSize]:
    heard: list[RequestSize] = []
    lines: list[str] = []
    with probe(preparation, prepared_arm, lines) as launch:
        launch = dataclasses.replace(launch, script=_only_the_skill, overhear=heard.append)
        ending = hooks.run_agent(launch)
    if fault := ending.error or hooks.parse(lines).error:
        raise SetupError(f"arm {prepared_arm.label} cannot be measured: {fault}")
    if not heard:
        raise SetupError(
            f"arm {prepared_arm.label} cannot be measured: its agent told of no request"
        )
    return heard


def _only_the_skill(prompt: str, arm: str) -> Generator[Action, Reply, str]:
    """A rehearsal loads the skill before it plays a script."""
    yield from ()
    return "Done."
