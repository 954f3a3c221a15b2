"""Playing a script as an agent's model."""

import json
import traceback
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ...records.base import SetupError
from .actions import Action, ArmName, Call, Reply, Script, Shell, Write
from .usage import Json


@dataclass(frozen=True)
class Use:
    """A tool call in the agent's own terms. Some tools take text, and some lie in a namespace."""

    name: str
    input: dict[str, Any] | str
    namespace: str | None = None
    id: str = ""


# What the model does in one turn: use a tool, or give its final answer.
Move = Use | str
Returned = TypeVar("Returned")
Moves = Generator[Use, Reply, Returned]


class ScriptTranslator(Protocol):
    """How a model gets things done in one agent. `request` is the latest that the agent sent."""

    request: Json

    def opening(self) -> Moves[frozenset[str]]:
        """Load the arm's skill, and return the names of its MCP tools."""

    def act(self, action: Action) -> Moves[Reply]: ...

    def reply_to(self, use: Use) -> Reply | None: ...


class Player:
    """`fault` says how the script broke, if it did."""

    def __init__(
        self, script: Script | None, prompt: str, arm: ArmName, translator: ScriptTranslator
    ) -> None:
        self.fault: str | None = None
        self._translator = translator
        self._moves = self._play(script, prompt, arm)
        self._last: Move | None = None
        self._count = 0

    def answer(self, request: Json) -> Move:
        """A repeated request gets the same move again."""
        self._translator.request = request
        reply = self._translator.reply_to(self._last) if isinstance(self._last, Use) else None
        if self._last is None or reply:
            self._last = self._advance(reply)
        return self._last

    def _advance(self, reply: Reply | None) -> Move:
        try:
            use = self._moves.send(reply) if reply else next(self._moves)
            self._count += 1
            return replace(
                use, id=f"toolu_{self._count:024}", input=json.loads(json.dumps(use.input))
            )
        except StopIteration as stop:
            return str(stop.value)
        except SetupError as error:
            self.fault = f"the rehearsal broke: {error}"
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            self.fault = (
                f"the rehearsal script broke at {Path(frame.filename).name}:{frame.lineno}: "
                f"{type(error).__name__}: {error}"
            )
        return "The rehearsal script broke."

    def _play(self, script: Script | None, prompt: str, arm: ArmName) -> Moves[str]:
        if script is None:
            return "I have no tool that can do this."
        arm.tools = yield from self._translator.opening()
        actions = script(prompt, arm)
        if not isinstance(actions, Generator):
            raise TypeError("a script must be a generator, which yields Shell, Call and Write")
        try:
            action = next(actions)
            while isinstance(action, Shell | Call | Write):
                action = actions.send((yield from self._translator.act(action)))
        except StopIteration as stop:
            return str(stop.value or "Done.")
        raise TypeError(f"a script yields Shell, Call or Write, not {action!r}")
