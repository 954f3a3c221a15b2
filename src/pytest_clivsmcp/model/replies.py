"""Reading the token counts in a real model's replies: Anthropic's, OpenAI's and Google's."""

from ..records.transcript import Tokens
from .usage import Json

# Our name for each kind of token, with its key in Anthropic's `usage`.
_USAGE_KEYS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}


class ApiReply:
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

    def take(self, event: Json) -> None:
        """Read an event of a stream, or the whole of a reply that is not streamed."""
        match event:
            case {"type": "message_start", "message": {"usage": dict(usage)}}:
                self.tokens = read_anthropic_usage(usage).inexact()
                self.hour_cache = writes_hour_cache(usage)
            case {"type": "message_delta" | "message", "usage": dict(usage)}:
                self.tokens = at_the_end(self.tokens, usage).model_copy(update={"exact": True})
            case {"type": "error" | "response.failed"} | {"error": dict()}:
                self.failed = True
            case {"response": {"usage": dict(usage)}} | {"usage": dict(usage)}:
                self.tokens = _read_openai_usage(usage)
            case {"usageMetadata": dict(usage)}:
                self.tokens = _read_google_usage(usage)


def read_anthropic_usage(usage: Json | None, keys: dict[str, str] = _USAGE_KEYS) -> Tokens:
    usage = usage or {}
    counts = {kind: usage.get(key) or 0 for kind, key in keys.items()}
    return Tokens.model_validate(counts)


def writes_hour_cache(usage: Json | None) -> bool:
    by_lifetime = (usage or {}).get("cache_creation") or {}
    return bool(by_lifetime.get("ephemeral_1h_input_tokens"))


def at_the_end(start: Tokens, usage: Json | None) -> Tokens:
    """Return a reply's tokens, from the count at its start and Anthropic's `usage` at its end.

    The later count stands, since some servers only estimate the input at the start. But some say
    nothing of the input at the end, or say zero.
    """
    usage = usage or {}
    end = read_anthropic_usage(usage)
    if not end.context:
        return larger_of_each(start, end)
    stated_kinds = {kind for kind, key in _USAGE_KEYS.items() if usage.get(key) is not None}
    return start.model_copy(update=end.model_dump(include=stated_kinds))


def larger_of_each(first: Tokens, second: Tokens) -> Tokens:
    return Tokens(
        input=max(first.input, second.input),
        output=max(first.output, second.output),
        cache_read=max(first.cache_read, second.cache_read),
        cache_write=max(first.cache_write, second.cache_write),
    )


def _read_openai_usage(usage: Json) -> Tokens:
    """Read the `usage` of the Responses API or of Chat Completions."""
    details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details") or {}
    return _split_context(
        context=usage.get("input_tokens") or usage.get("prompt_tokens") or 0,
        output=usage.get("output_tokens") or usage.get("completion_tokens") or 0,
        cache_read=details.get("cached_tokens") or 0,
        cache_write=details.get("cache_write_tokens") or 0,
    )


def read_codex_usage(usage: Json) -> Tokens:
    """Read OpenAI's `usage` as Codex repeats it. Its output includes reasoning."""
    return _split_context(
        context=usage["input_tokens"],
        output=usage["output_tokens"],
        cache_read=usage.get("cached_input_tokens") or 0,
        cache_write=usage.get("cache_write_input_tokens") or 0,
    )


def _read_google_usage(usage: Json) -> Tokens:
    return _split_context(
        context=usage.get("promptTokenCount", 0),
        output=usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0),
        cache_read=usage.get("cachedContentTokenCount", 0),
    )


def _split_context(context: int, output: int, cache_read: int, cache_write: int = 0) -> Tokens:
    """OpenAI and Google count cached tokens as input too. Anthropic does not, and nor do we."""
    uncached = max(0, context - cache_read - cache_write)
    return Tokens(input=uncached, output=output, cache_read=cache_read, cache_write=cache_write)
