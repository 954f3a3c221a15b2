"""What a model's name says about it, and what its tokens cost."""

import re
from typing import Annotated

from pydantic import ConfigDict, Field

from .base import Record
from .transcript import Tokens

OLLAMA_PREFIX = "ollama/"
# From the first requests of two live trials with claude-sonnet-4-6, whose bytes are known.
USUAL_BYTES_PER_TOKEN = 3.87
# From 4.7 on, Anthropic says that Claude makes about 30% more tokens of the same text.
_NEWER_CLAUDE_BYTES_PER_TOKEN = 2.98

# Claude Code's short names for its newest models, such as "sonnet" or "sonnet[1m]".
_ALIAS = re.compile(r"(?:default|best|sonnet|opus|opusplan|haiku|fable)(?:\[\w+\])?")
# As in claude-3-5-haiku, claude-sonnet-4.6 and claude-opus-4-20250514, which has no minor version.
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d\d?)(?!\d))?")

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def is_claude(model: str) -> bool:
    """Say whether this names a Claude model: in full, by an alias, or as a Bedrock profile."""
    if model.startswith(OLLAMA_PREFIX):
        return False
    name = model.lower()
    return "claude" in name or name.startswith("arn:") or is_alias(name)


def is_alias(model: str) -> bool:
    return bool(_ALIAS.fullmatch(model))


def bytes_per_token(model: str) -> float:
    """Return the rate for estimating tokens. A Claude with no version counts as a recent one."""
    if not is_claude(model):
        return USUAL_BYTES_PER_TOKEN
    version = _CLAUDE_VERSION.search(model.lower())
    if version and (int(version[1]), int(version[2] or 0)) < (4, 7):
        return USUAL_BYTES_PER_TOKEN
    return _NEWER_CLAUDE_BYTES_PER_TOKEN


class Price(Record):
    """One model's prices, in dollars for a million tokens of each kind."""

    model_config = ConfigDict(extra="forbid")

    input: Dollars
    output: Dollars
    cache_read: Dollars
    cache_write: Dollars | None = None

    def of(self, tokens: Tokens) -> float:
        """Return the dollars for these tokens. A cache write with no price costs as input does."""
        write_price = self.input if self.cache_write is None else self.cache_write
        uncached = tokens.input * self.input + tokens.output * self.output
        cached = tokens.cache_read * self.cache_read + tokens.cache_write * write_price
        return (uncached + cached) / 1e6
