"""Counting a live trial's requests while it runs, so that a limit on money holds in its middle."""

import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from ..records.result import Agent
from ..records.transcript import Transcript, Turn
from ..scoring.cost import cost_of

if TYPE_CHECKING:
    from .replies import Reply


class Meter:
    """Adds up the dollars of one trial. A model with no known price adds none.

    `tell` is given the dollars so far. It returns a reason if no further request may be made.

    Attributes:
        stop_reason: That reason, once a request has been held back for it.
    """

    def __init__(
        self, agent: Agent | None = None, tell: Callable[[float], str | None] = lambda _: None
    ) -> None:
        self.stop_reason: str | None = None
        self._agent = agent
        self._tell = tell
        self._dollars: dict[Hashable, float] = {}
        self._lock = threading.Lock()

    def count(self, request: Hashable, reply: "Reply") -> None:
        """Count a request, in place of any earlier count of the same one."""
        if self._agent is None:
            return
        alone = Transcript(
            turns=[Turn(model=reply.model, tokens=reply.tokens)],
            models={reply.model: reply.tokens},
            hour_cache=reply.hour_cache,
        )
        with self._lock:
            self._dollars[request] = cost_of(alone, self._agent, None) or 0.0
            self._tell(sum(self._dollars.values()))

    def allows_a_request(self) -> bool:
        with self._lock:
            self.stop_reason = self.stop_reason or self._tell(sum(self._dollars.values()))
        return self.stop_reason is None
