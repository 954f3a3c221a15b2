"""From a transcript to a result's measures and verdicts."""

from collections.abc import Mapping
from typing import Any

from .agents.hooks import Hooks
from .attribution import attribute
from .records.base import Mode
from .records.claim import claim_in
from .records.prices import Price, cost_of
from .records.result import JudgedCall
from .records.surface import Surface
from .records.transcript import ToolCall, Transcript

QUOTE_LIMIT = 2000


def measure(
    transcript: Transcript, surface: Surface, hooks: Hooks, mode: Mode, prices: Mapping[str, Price]
) -> dict[str, Any]:
    """The fields of a result that follow from the transcript alone."""
    return usage(transcript, mode, prices) | verdicts(transcript, surface, hooks)


def usage(transcript: Transcript, mode: Mode, prices: Mapping[str, Price]) -> dict[str, Any]:
    contexts = [turn.tokens.context for turn in transcript.turns if not turn.aside]
    tokens, models = transcript.tokens, transcript.models
    if mode == "rehearsal":
        tokens = tokens and tokens.inexact()
        models = {model: usage.inexact() for model, usage in models.items()}
    priced = cost_of(models, prices)
    return {
        "claim": claim_in(transcript.answer) if transcript.ending == "completed" else None,
        "turns": len(transcript.turns) if transcript.counts_turns else None,
        "tokens": tokens,
        "models": models,
        "cost_usd": transcript.cost_usd if priced is None else priced,
        "start_context": contexts[0] if contexts else None,
        "peak_context": max(contexts, default=None),
        "backoff_seconds": transcript.backoff_seconds,
    }


def verdicts(transcript: Transcript, surface: Surface, hooks: Hooks) -> dict[str, Any]:
    numbered = enumerate(transcript.tool_calls, 1)
    calls = [_judge(number, call, surface, hooks) for number, call in numbered]
    in_surface = not any(call.escapes for call in calls)
    loaded = any(call.skill and not call.is_error for call in transcript.tool_calls)
    return {
        "tool_calls": calls,
        "in_surface": in_surface,
        "single_command": in_surface and all(call.single for call in calls),
        "parts": attribute(transcript, surface),
        "skill_used": loaded if surface.skill else None,
    }


def _judge(number: int, call: ToolCall, surface: Surface, hooks: Hooks) -> JudgedCall:
    judgement = hooks.classify(call, surface)
    quote = call.request
    if len(quote) > QUOTE_LIMIT:
        # Cut at a blank: half a secret would get past redaction.
        quote = quote[:QUOTE_LIMIT].rpartition(" ")[0] + " ..."
    return JudgedCall(name=call.name, number=number, quote=quote, **judgement.model_dump())
