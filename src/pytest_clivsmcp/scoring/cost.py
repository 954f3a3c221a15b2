"""What a trial cost, in dollars.

The user's own prices or a free model come first, then the price library. An agent's own figure
comes last, since its prices are as old as its release.
"""

import math
from datetime import datetime
from functools import cache

from ..records.models import Price, is_alias
from ..records.result import Agent
from ..records.transcript import Tokens, Transcript

# Providers charge more for each token of a very long request. None does so up to this length.
_LONGEST_AT_BASE_PRICE = 100_000


def cost_of(transcript: Transcript, agent: Agent | None, when: datetime | None) -> float | None:
    """Return what the transcript's tokens cost at that time, or None if that is not known.

    For a trial that was cut short, it is a lower bound.
    """
    priced = _priced(transcript, agent, when)
    if priced is not None:
        return priced
    if agent is not None and agent.free:
        return 0.0
    return transcript.cost_usd


def has_price(agent: Agent) -> bool:
    """Say whether a request can be priced as it is made. An alias stands for a model that can."""
    is_listed = _list_prices(agent.model.partition("[")[0], hour_cache=False) is not None
    return agent.free or agent.model in agent.prices or is_listed or is_alias(agent.model)


def price_of(transcript: Transcript, agent: Agent | None) -> Price | None:
    """Return what the main model charges for each kind of token in a short request, if known."""
    if agent is not None and agent.model in agent.prices:
        return agent.prices[agent.model]
    if not transcript.models or (agent is not None and agent.free):
        return None
    return _list_prices(main_model(transcript), hour_cache=transcript.hour_cache)


def main_model(transcript: Transcript) -> str:
    return max(transcript.models, key=lambda name: transcript.models[name].total)


@cache
def _list_prices(model: str, *, hour_cache: bool) -> Price | None:
    dollars = {}
    for kind in Price.model_fields:
        thousand = Tokens.model_validate({kind: 1000})
        try:
            dollars[kind] = 1000 * _list_price(model, thousand, None, hour_cache=hour_cache)
        except LookupError:
            return None
    return Price(**dollars)


def _priced(transcript: Transcript, agent: Agent | None, when: datetime | None) -> float | None:
    """Price each model's tokens. Return None unless every model has a price."""
    if not transcript.models:
        return None
    dollars = 0.0
    for model, tokens in transcript.models.items():
        if agent is not None and model in agent.prices:
            dollars += agent.prices[model].of(tokens)
            continue
        if agent is not None and agent.free:
            continue
        try:
            for request in _requests(transcript, model):
                dollars += _list_price(model, request, when, hour_cache=transcript.hour_cache)
        except LookupError:
            return None
    return round(dollars, 9)


def _requests(transcript: Transcript, model: str) -> list[Tokens]:
    """Split a model's tokens into its requests, because a price can depend on a request's length.

    Tokens that no turn accounts for are taken to come from short requests.
    """
    is_only_model = len(transcript.models) == 1
    requests = [turn.tokens for turn in transcript.turns if is_only_model or turn.model == model]
    rest = transcript.models[model].beyond(Tokens.sum(requests))
    if not rest.total:
        return requests
    count = max(1, math.ceil(rest.context / _LONGEST_AT_BASE_PRICE))
    share = Tokens(
        input=rest.input // count,
        output=rest.output // count,
        cache_read=rest.cache_read // count,
        cache_write=rest.cache_write // count,
    )
    return requests + [share] * count


def _list_price(model: str, tokens: Tokens, when: datetime | None, *, hour_cache: bool) -> float:
    """Return the list price of one request. Raise `LookupError` for an unknown model."""
    # Imported late, since it is slow and most commands do not need it. It uses no network.
    from genai_prices import Usage, calc_price

    provider = None
    if "/" in model:
        provider, model = model.split("/", 1)
    elif "anthropic.claude" in model:  # how Bedrock names a Claude model
        provider = "aws"
    usage = Usage(
        input_tokens=tokens.context,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=tokens.cache_write if hour_cache else 0,
    )
    price = calc_price(usage, model, provider_id=provider, genai_request_timestamp=when)
    return float(price.total_price)
