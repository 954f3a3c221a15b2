"""Playing a script as an agent's model: one move for each request that the agent sends."""

import json
import traceback
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from .._util.text import one_line
from ..records.base import SetupError
from .script import Action, ArmName, Reply, Script
from .usage import Json, RequestSize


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
# A series of turns: it yields each tool call, is sent its reply, and returns a value at the end.
Moves = Generator[Use, Reply, Returned]


class ScriptTranslator(Protocol):
    """Turns a script's actions into the tool calls of one agent.

    Attributes:
        request: The latest request that the agent sent to the model.
    """

    request: Json

    def opening(self) -> Moves[frozenset[str]]:
        """Load the arm's skill, and return the short names of its MCP tools."""

    def act(self, action: Action) -> Moves[Reply]:
        """Make the calls that carry out one action, and return the reply for the script."""

    def reply_to(self, use: Use) -> Reply | None:
        """Return the tool's reply to a call, if the latest request holds it."""

    def size(self, rate: float) -> RequestSize:
        """Estimate the tokens of the latest request, at this many bytes per token."""


class Player:
    """Decides the scripted model's move for each request of the agent.

    Attributes:
        fault: How the script broke, if it did.
    """

    def __init__(
        self, script: Script | None, prompt: str, arm: ArmName, translator: ScriptTranslator
    ) -> None:
        self.fault: str | None = None
        self._translator = translator
        self._moves = self._play(script, prompt, arm)
        self._last_move: Move | None = None
        self._call_count = 0

    def answer(self, request: Json) -> Move:
        """Return the next move. A repeated request gets the same move again."""
        self._translator.request = request
        if self._last_move is None:
            self._last_move = self._advance(None)
        elif isinstance(self._last_move, Use):
            reply = self._translator.reply_to(self._last_move)
            if reply is not None:
                self._last_move = self._advance(reply)
        return self._last_move

    def _advance(self, reply: Reply | None) -> Move:
        """Run the script up to its next call or its final answer. If it breaks, set `fault`."""
        try:
            use = next(self._moves) if reply is None else self._moves.send(reply)
            self._call_count += 1
            # Arguments that JSON cannot hold must fail here, where the script gets the blame.
            plain_input = json.loads(json.dumps(use.input))
            return replace(use, id=f"toolu_{self._call_count:024}", input=plain_input)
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
            if reply is not None:  # most often, it did not expect this reply
                self.fault += f"\nThe last reply was: {one_line(reply.text, 500)}"
        return "The rehearsal script broke."

    def _play(self, script: Script | None, prompt: str, arm: ArmName) -> Moves[str]:
        """Yield every tool call of the rehearsal, and return the model's final answer."""
        if script is None:
            return "I have no tool that can do this."
        arm.tools = yield from self._translator.opening()
        actions = script(prompt, arm)
        if not isinstance(actions, Generator):
            raise TypeError("a script must be a generator, which yields Shell, Call and Write")
        try:
            action = next(actions)
            while isinstance(action, Action):
                reply = yield from self._translator.act(action)
                action = actions.send(reply)
        except StopIteration as stop:
            return str(stop.value or "Done.")
        raise TypeError(f"a script yields Shell, Call or Write, not {action!r}")
