"""Prices that the user gives, for agents that report no cost."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import ConfigDict, Field

from .base import Record
from .transcript import Tokens

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Record):
    """For a million tokens. A cache write costs what input does, unless it has its own price."""

    model_config = ConfigDict(extra="forbid")

    input: Dollars
    output: Dollars
    cache_read: Dollars
    cache_write: Dollars | None = None

    def of(self, tokens: Tokens) -> float:
        write = self.input if self.cache_write is None else self.cache_write
        cached = tokens.cache_read * self.cache_read + tokens.cache_write * write
        return (tokens.input * self.input + tokens.output * self.output + cached) / 1e6


def cost_of(models: Mapping[str, Tokens], prices: Mapping[str, Price]) -> float | None:
    """None unless every model has a price."""
    if not models or not set(models) <= set(prices):
        return None
    return round(sum(prices[model].of(tokens) for model, tokens in models.items()), 9)
