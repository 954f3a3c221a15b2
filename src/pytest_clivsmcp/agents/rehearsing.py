"""A rehearsal's API, served for one start of an agent."""

import dataclasses
import re
from collections.abc import Callable, Collection
from typing import Protocol

from starlette.types import ASGIApp

from .._util.web import serving
from ..config.servers import tool_prefix
from ..sandbox.process import AgentExit
from .launch import Launch
from .rehearsal.actions import ArmName, Script
from .rehearsal.foresight import foreseen_tools
from .rehearsal.player import Move, Player, ScriptTranslator
from .rehearsal.usage import Json, RequestSize


class AgentTranslator(ScriptTranslator, Protocol):
    def size(self) -> RequestSize:
        """Of the latest request."""


def rehearse(
    launch: Launch,
    translator: AgentTranslator,
    api: Callable[[Callable[[Json], Move]], ASGIApp],
    run: Callable[[str], AgentExit],
) -> AgentExit:
    """`run` starts the agent against the API's URL."""
    player = Player(
        launch.script, launch.prompt, ArmName.of(launch.arm.name, launch.arm.kind), translator
    )

    def answer(request: Json) -> Move:
        move = player.answer(request)
        if launch.overhear:
            launch.overhear(translator.size())
        return move

    with serving(api(answer)) as url:
        ending = run(url)
    return dataclasses.replace(ending, error=ending.error or player.fault)


def script_to_foresee(launch: Launch) -> Script | None:
    """None for a run that began with the first set-up, which loaded each schema by itself."""
    return launch.script if not launch.prepared_arm.experiment.terms.has_first_setup else None


def tools_to_load(
    needed: str, script: Script | None, listed: Collection[str], servers: Collection[str]
) -> list[str]:
    """The MCP tool that the script calls now, and the others that it will, by neutral names."""
    foreseen = foreseen_tools(script, short_names(listed, servers))
    return list(dict.fromkeys([needed, *(full_name(tool, listed, servers) for tool in foreseen)]))


def short_names(listed: Collection[str], servers: Collection[str]) -> frozenset[str]:
    """Of the MCP tools among these neutral names, as their servers give them."""
    prefixes = list(map(tool_prefix, servers))
    return frozenset(n.removeprefix(p) for n in listed for p in prefixes if n.startswith(p))


def full_name(tool: str, listed: Collection[str], servers: Collection[str]) -> str:
    """The neutral name of the MCP tool that a script calls."""
    if tool.startswith("mcp__"):
        return tool
    names = [tool_prefix(server) + re.sub(r"[^A-Za-z0-9_-]", "_", tool) for server in servers]
    return next((name for name in names if name in listed), names[0] if names else tool)
