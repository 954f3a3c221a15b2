"""Running an agent against the scripted model, and naming the MCP tools that a script calls.

A tool's neutral name is the one that arms use, whichever the agent: mcp__SERVER__TOOL for an MCP
tool. Its short name is TOOL alone, as its server gives it.
"""

import dataclasses
from collections.abc import Callable, Collection
from typing import Protocol

from starlette.types import ASGIApp

from .._util.web import serving
from ..config.servers import safe_name, tool_prefix
from ..sandbox.process import AgentExit
from .launch import Launch
from .rehearsal.actions import ArmName, Script
from .rehearsal.foresight import foreseen_tools
from .rehearsal.player import Move, Player, ScriptTranslator
from .rehearsal.usage import Json, RequestSize

# Makes an API from what answers each request, and the bytes per token of its estimates.
ScriptedApi = Callable[[Callable[[Json], Move], float], ASGIApp]


class AgentTranslator(ScriptTranslator, Protocol):
    """A translator that can also measure its agent's requests."""

    def size(self, rate: float) -> RequestSize:
        """Return the estimated tokens of the latest request, at this many bytes per token."""


def rehearse(
    launch: Launch,
    translator: AgentTranslator,
    make_api: ScriptedApi,
    run: Callable[[str], AgentExit],
) -> AgentExit:
    """Serve an API that plays the launch's script, and call `run` to start the agent on its URL."""
    arm_name = ArmName.of(launch.arm.name_for_tasks, launch.arm.kind, launch.surface.design)
    player = Player(launch.script, launch.prompt, arm_name, translator)

    def answer(request: Json) -> Move:
        move = player.answer(request)
        if launch.overhear:
            launch.overhear(translator.size(launch.bytes_per_token)._replace(body=request))
        return move

    with serving(make_api(answer, launch.bytes_per_token)) as url:
        ending = run(url)
    return dataclasses.replace(ending, error=ending.error or player.fault)


def tools_to_load(
    needed: str, script: Script | None, listed: Collection[str], servers: Collection[str]
) -> list[str]:
    """Return the neutral names of the MCP tool that is needed now and the script's other ones."""
    names = [needed]
    for tool in foreseen_tools(script, short_names(listed, servers)):
        name = full_name(tool, listed, servers)
        if name not in names:
            names.append(name)
    return names


def short_names(listed: Collection[str], servers: Collection[str]) -> frozenset[str]:
    """Return the short names of the MCP tools among these neutral names."""
    prefixes = [tool_prefix(server) for server in servers]
    names = set()
    for name in listed:
        for prefix in prefixes:
            if name.startswith(prefix):
                names.add(name.removeprefix(prefix))
    return frozenset(names)


def full_name(tool: str, listed: Collection[str], servers: Collection[str]) -> str:
    """Return the neutral name of the MCP tool that a script calls.

    If no server lists such a tool, it is taken to be the first server's.
    """
    if tool.startswith("mcp__") or not servers:
        return tool
    candidates = [tool_prefix(server) + safe_name(tool) for server in servers]
    for candidate in candidates:
        if candidate in listed:
            return candidate
    return candidates[0]
