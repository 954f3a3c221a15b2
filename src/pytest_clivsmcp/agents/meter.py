"""Counting a live trial's requests while it runs, so that a limit on money holds in its middle."""

import threading
from collections.abc import Callable, Hashable

from ..records.result import Agent
from ..records.transcript import Tokens, Transcript, Turn
from ..scoring.cost import cost_of
from ..store.transcripts import Event
from .claude.totals import at_the_end, read_usage, writes_hour_cache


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


class Reply:
    """The tokens that one reply states, in any of the four APIs that agents speak.

    Attributes:
        tokens: They are inexact until the API has given its final count.
        has_begun: The API has taken the request on, and so will bill it.
        failed: The API broke the reply off.
    """

    def __init__(self, model: str) -> None:
        self.model = model
        self.tokens = Tokens(exact=False)
        self.hour_cache = False
        self.has_begun = False
        self.failed = False

    def take(self, event: Event) -> None:
        """Read an event of a stream, or the whole of a reply that is not streamed."""
        match event:
            case {"type": "message_start", "message": {"usage": dict(usage)}}:
                self.tokens = read_usage(usage).inexact()
                self.hour_cache = writes_hour_cache(usage)
            case {"type": "message_delta" | "message", "usage": dict(usage)}:
                self.tokens = at_the_end(self.tokens, usage).model_copy(update={"exact": True})
            case {"type": "error" | "response.failed"} | {"error": dict()}:
                self.failed = True
            case {"response": {"usage": dict(usage)}} | {"usage": dict(usage)}:
                self.tokens = _read_openai_usage(usage)
            case {"usageMetadata": dict(usage)}:
                self.tokens = _read_google_usage(usage)


def _read_openai_usage(usage: Event) -> Tokens:
    """Read that of the Responses API or of Chat Completions. Its input includes the cache's."""
    details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details") or {}
    context = usage.get("input_tokens") or usage.get("prompt_tokens") or 0
    cache_read = details.get("cached_tokens") or 0
    cache_write = details.get("cache_write_tokens") or 0
    return Tokens(
        input=max(0, context - cache_read - cache_write),
        output=usage.get("output_tokens") or usage.get("completion_tokens") or 0,
        cache_read=cache_read,
        cache_write=cache_write,
    )


def _read_google_usage(usage: Event) -> Tokens:
    cache_read = usage.get("cachedContentTokenCount", 0)
    return Tokens(
        input=usage.get("promptTokenCount", 0) - cache_read,
        output=usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0),
        cache_read=cache_read,
    )
