"""The one place that chooses an agent's way to its model: a script, Ollama or a provider."""

from collections.abc import Callable
from dataclasses import dataclass

from ..sandbox.process import AgentExit
from . import ollama
from .launch import Launch
from .rehearsing import AgentTranslator, ScriptedApi, rehearse
from .relay import Api, Exchange, relaying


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
