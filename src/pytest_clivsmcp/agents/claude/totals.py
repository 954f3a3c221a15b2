"""A trial's token totals, from Claude Code's final report and the turns that it streamed."""

from collections.abc import Sequence
from typing import Any

from ...records.transcript import Tokens, Turn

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
    return Tokens.model_validate({ours: (usage or {}).get(key) or 0 for ours, key in keys.items()})


def read_model_usage(result: dict[str, Any]) -> dict[str, Tokens]:
    usages = result.get("modelUsage") or {}
    return {model: read_usage(usage, _MODEL_USAGE_KEYS) for model, usage in usages.items()}


def larger(first: Tokens, second: Tokens) -> Tokens:
    return Tokens(
        **{kind: max(getattr(first, kind), getattr(second, kind)) for kind in _USAGE_KEYS}
    )


def at_the_end(start: Tokens, usage: dict[str, Any] | None) -> Tokens:
    """A reply's usage, from what the API said as it started and as it ended.

    The later word stands, since some servers only estimate the input at the start. Some say
    nothing of the input at the end, or say zero.
    """
    end = read_usage(usage)
    if not end.context:
        return larger(start, end)
    said = [kind for kind, key in _USAGE_KEYS.items() if (usage or {}).get(key) is not None]
    return start.model_copy(update=end.model_dump(include=set(said)))


def streamed_totals(turns: Sequence[Turn]) -> dict[str, Tokens]:
    models = dict.fromkeys(turn.model for turn in turns)
    return {m: Tokens.sum(t.tokens for t in turns if t.model == m).inexact() for m in models}


def reported_total(
    result: dict[str, Any], turns: Sequence[Turn], main_model: str, *, interrupted: bool
) -> Tokens:
    # modelUsage has side models, and the last turn before a budget stop; usage has neither.
    models, main = read_model_usage(result), read_usage(result.get("usage"))
    reported = Tokens.sum(models.values()) if models else main
    own_turns = [turn.tokens for turn in turns if not turn.aside]
    if interrupted and own_turns and Tokens.sum(own_turns).context > main.context:
        # Versions differ on the request that was cut off: one omits it, one guesses its output.
        sides = [usage for model, usage in models.items() if model != main_model]
        reported = Tokens.sum([main, own_turns[-1], *(sides if main_model in models else ())])
    total = larger(reported, Tokens.sum(turn.tokens for turn in turns))
    return total if total == reported and not interrupted else total.inexact()


def without(total: Tokens, aborted: Tokens, turns: Sequence[Turn]) -> Tokens:
    """Requests that the API broke off are its fault, and say nothing of the surface."""
    rest = {kind: getattr(total, kind) - getattr(aborted, kind) for kind in _USAGE_KEYS}
    return larger(Tokens(**rest), Tokens.sum(turn.tokens for turn in turns)).inexact()
