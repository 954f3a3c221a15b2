"""The one place that chooses an agent's way to its model: a script, Ollama or a provider."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.types import ASGIApp

from .._util.web import serving
from ..model.player import Move, Player, ScriptTranslator
from ..model.script import ArmName
from ..model.usage import Json
from . import ollama
from .launch import Launch
from .relay import Api, Exchange, relaying


@dataclass(frozen=True)
class Endpoint:
    """Where an agent finds its model. The key is good for this trial alone, and is no secret.

    Attributes:
        url: Empty if the agent is to reach its provider by itself.
        model: The name that the API knows.
        is_local: The server has this one model, and can be silent for minutes as it reads a prompt.
        player: What answers in the place of a real model, if anything does.
    """

    url: str
    key: str
    model: str
    is_local: bool = False
    player: Player | None = None

    @property
    def is_scripted(self) -> bool:
        return self.player is not None

    @property
    def script_fault(self) -> str | None:
        return self.player.fault if self.player else None


@contextmanager
def model_endpoint(
    launch: Launch,
    translator: ScriptTranslator,
    scripted_api: Callable[[Callable[[Json], Move], float], ASGIApp],
    provider: Callable[[], Api | None],
    *,
    base_path: str = "",
    exchange: Callable[[], Exchange] | None = None,
) -> Iterator[Endpoint]:
    """Serve the launch's script, or a relay to its real model, until the block ends.

    Args:
        scripted_api: The one in model/apis.py that the agent speaks.
        provider: Returns the user's own API, or None if its traffic must not pass through us.
        base_path: What the agent expects a server's address to end with, such as "/v1".
        exchange: Translates for a real model that would not understand the agent.
    """
    if launch.prepared_arm.has_closed_network:
        launch.folder.gateway.start_soon()
    model = ollama.own_name(launch.model)
    if launch.mode != "live":
        arm_name = ArmName.of(launch.arm.name_for_tasks, launch.arm.kind, launch.surface.design)
        player = Player(launch.script, launch.prompt, arm_name, translator)

        def answer(request: Json) -> Move:
            move = player.answer(request)
            if launch.on_request:
                launch.on_request(translator.size(launch.bytes_per_token)._replace(body=request))
            return move

        with serving(scripted_api(answer, launch.bytes_per_token)) as url:
            yield Endpoint(url + base_path, "rehearsal", model, player=player)
        return

    is_local = ollama.serves(launch.model)
    api = Api(ollama.address() + base_path, ollama.key()) if is_local else provider()
    if api is None:
        yield Endpoint("", "", model)
        return
    with relaying(api, launch, exchange) as (url, key):
        yield Endpoint(url, key, model, is_local)
