"""The one place that chooses an agent's way to its model: a script, Ollama or a provider."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from starlette.types import ASGIApp

from .._util.web import serving
from ..config.servers import safe_name, tool_prefix
from ..model.player import Move, Player, ScriptTranslator, foreseen_tools
from ..model.script import ArmName, Script
from ..model.usage import Json, RequestSize
from ..sandbox.process import AgentExit
from . import ollama
from .launch import Launch
from .relay import Api, Exchange, relaying

# Running an agent against the scripted model, and naming the MCP tools that a script calls.
#
# A tool's neutral name is the one that arms use, whichever the agent: mcp__SERVER__TOOL for an MCP
# tool. Its short name is TOOL alone, as its server gives it.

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
        if launch.on_request:
            launch.on_request(translator.size(launch.bytes_per_token)._replace(body=request))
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


@dataclass(frozen=True)
class Endpoint:
    """Where an agent finds its model. The key is good for this trial alone, and is no secret.

    Attributes:
        url: Empty if the agent is to reach its provider by itself.
        model: The name that the API knows.
        is_scripted: No real model answers.
        is_local: The server has this one model, and can be silent for minutes as it reads a prompt.
    """

    url: str
    key: str
    model: str
    is_scripted: bool = False
    is_local: bool = False


def run_on_model(
    launch: Launch,
    run: Callable[[Endpoint], AgentExit],
    *,
    translator: AgentTranslator,
    scripted_api: ScriptedApi,
    provider: Callable[[], Api | None],
    base_path: str = "",
    exchange: Callable[[], Exchange] | None = None,
) -> AgentExit:
    """Call `run` with the launch's endpoint, which exists until it returns.

    Args:
        provider: Returns the user's own API, or None if its traffic must not pass through us.
        base_path: What the agent expects a server's address to end with, such as "/v1".
        exchange: Translates for a real model that would not understand the agent.
    """
    if launch.prepared_arm.has_closed_network:
        launch.folder.gateway.start_soon()
    model = ollama.own_name(launch.model)
    is_local = ollama.serves(launch.model)
    if launch.mode != "live":

        def run_on_script(url: str) -> AgentExit:
            return run(Endpoint(url + base_path, "rehearsal", model, is_scripted=True))

        return rehearse(launch, translator, scripted_api, run_on_script)

    api = Api(ollama.address() + base_path, ollama.key()) if is_local else provider()
    if api is None:
        return run(Endpoint("", "", model))
    with relaying(api, launch, exchange) as (url, key):
        return run(Endpoint(url, key, model, is_local=is_local))
