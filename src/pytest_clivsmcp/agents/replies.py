"""Reading the tokens that a model's reply states, in any of the four APIs that agents speak."""

from ..records.transcript import Tokens
from ..store.transcripts import Event
from .claude.totals import at_the_end, read_usage, writes_hour_cache


class Reply:
    """One reply, as far as it has been read.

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
