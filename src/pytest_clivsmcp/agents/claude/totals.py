"""A trial's token totals, from Claude Code's final report and the turns that it streamed."""

from collections.abc import Sequence
from typing import Any

from ...records.transcript import Tokens, Turn

# Our name for each kind of token, with its key in a `usage` and in an entry of `modelUsage`.
_USAGE_KEYS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}
_MODEL_USAGE_KEYS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cache_read": "cacheReadInputTokens",
    "cache_write": "cacheCreationInputTokens",
}


def read_usage(usage: dict[str, Any] | None, keys: dict[str, str] = _USAGE_KEYS) -> Tokens:
    """Return the tokens in a `usage`. A count that is missing is zero."""
    usage = usage or {}
    counts = {kind: usage.get(key) or 0 for kind, key in keys.items()}
    return Tokens.model_validate(counts)


def writes_hour_cache(usage: dict[str, Any] | None) -> bool:
    """Say whether a `usage` has tokens that were written to the one-hour cache."""
    by_lifetime = (usage or {}).get("cache_creation") or {}
    return bool(by_lifetime.get("ephemeral_1h_input_tokens"))


def read_model_usage(result: dict[str, Any]) -> dict[str, Tokens]:
    """Return the tokens of each model, as the final report gives them."""
    usages = result.get("modelUsage") or {}
    return {model: read_usage(usage, _MODEL_USAGE_KEYS) for model, usage in usages.items()}


def larger_of_each(first: Tokens, second: Tokens) -> Tokens:
    """Return the larger count of each kind of token."""
    return Tokens(
        input=max(first.input, second.input),
        output=max(first.output, second.output),
        cache_read=max(first.cache_read, second.cache_read),
        cache_write=max(first.cache_write, second.cache_write),
    )


def at_the_end(start: Tokens, usage: dict[str, Any] | None) -> Tokens:
    """Return a reply's tokens, from the count at its start and the `usage` at its end.

    The later count stands, since some servers only estimate the input at the start. But some say
    nothing of the input at the end, or say zero.
    """
    usage = usage or {}
    end = read_usage(usage)
    if not end.context:
        return larger_of_each(start, end)
    stated_kinds = {kind for kind, key in _USAGE_KEYS.items() if usage.get(key) is not None}
    return start.model_copy(update=end.model_dump(include=stated_kinds))


def streamed_totals(turns: Sequence[Turn]) -> dict[str, Tokens]:
    """Add up the turns of each model. That is a lower bound, as not every request is streamed."""
    by_model: dict[str, list[Tokens]] = {}
    for turn in turns:
        by_model.setdefault(turn.model, []).append(turn.tokens)
    return {model: Tokens.sum(counts).inexact() for model, counts in by_model.items()}


def reported_total(
    result: dict[str, Any], turns: Sequence[Turn], main_model: str, *, interrupted: bool
) -> Tokens:
    """Return the tokens in the final report, but never fewer than the turns add up to.

    The total is exact only if the report covers every turn and the agent was not interrupted.
    """
    # `modelUsage` has side models, and the last turn before a budget stop. `usage` has neither.
    by_model = read_model_usage(result)
    main_usage = read_usage(result.get("usage"))
    reported = Tokens.sum(by_model.values()) if by_model else main_usage

    main_turns = [turn.tokens for turn in turns if not turn.aside]
    if interrupted and main_turns and Tokens.sum(main_turns).context > main_usage.context:
        # Versions differ on the request that was cut off: one omits it, one guesses its output.
        parts = [main_usage, main_turns[-1]]
        if main_model in by_model:
            parts += [usage for model, usage in by_model.items() if model != main_model]
        reported = Tokens.sum(parts)

    total = larger_of_each(reported, _sum_of_turns(turns))
    if interrupted or total != reported:
        return total.inexact()
    return total


def without_aborted(total: Tokens, aborted: Tokens, turns: Sequence[Turn]) -> Tokens:
    """Take the requests that the API broke off out of a total.

    They are the API's fault, and say nothing of the surface.
    """
    return larger_of_each(total.beyond(aborted), _sum_of_turns(turns)).inexact()


def with_unreported(models: dict[str, Tokens], total: Tokens, main_model: str) -> dict[str, Tokens]:
    """Give the main model the tokens that the report leaves out, such as a reply cut off."""
    unreported = total.beyond(Tokens.sum(models.values()))
    if not models or not unreported.total:
        return models
    reported = models.get(main_model, Tokens())
    return models | {main_model: Tokens.sum([reported, unreported]).inexact()}


def _sum_of_turns(turns: Sequence[Turn]) -> Tokens:
    return Tokens.sum(turn.tokens for turn in turns)
