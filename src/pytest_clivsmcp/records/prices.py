"""Prices that the user gives. They replace the agent's own and the list prices."""

from typing import Annotated

from pydantic import ConfigDict, Field

from .base import Record
from .transcript import Tokens

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Record):
    """One model's prices, in dollars for a million tokens of each kind."""

    model_config = ConfigDict(extra="forbid")

    input: Dollars
    output: Dollars
    cache_read: Dollars
    cache_write: Dollars | None = None

    def of(self, tokens: Tokens) -> float:
        """Return the dollars for these tokens. A cache write with no price costs as input does."""
        write_price = self.cache_write
        if write_price is None:
            write_price = self.input
        uncached = tokens.input * self.input + tokens.output * self.output
        cached = tokens.cache_read * self.cache_read + tokens.cache_write * write_price
        return (uncached + cached) / 1e6
