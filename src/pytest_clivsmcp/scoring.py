"""From a transcript to a result's measures and verdicts."""

from typing import Any

from .agents.hooks import Hooks
from .attribution import attribute
from .records.base import Mode
from .records.claim import claim_in
from .records.prices import cost_of
from .records.result import Agent, JudgedCall
from .records.surface import Surface
from .records.transcript import ToolCall, Transcript
from .surface.use import surfaces_used

QUOTE_LIMIT = 2000


def measure(
    transcript: Transcript, surface: Surface, hooks: Hooks, mode: Mode, agent: Agent | None
) -> dict[str, Any]:
    """The fields of a result that follow from the transcript alone."""
    return usage(transcript, mode, agent) | verdicts(transcript, surface, hooks)


def usage(transcript: Transcript, mode: Mode, agent: Agent | None) -> dict[str, Any]:
    contexts = [turn.tokens.context for turn in transcript.turns if not turn.aside]
    tokens, models = transcript.tokens, transcript.models
    if mode == "rehearsal":
        tokens = tokens and tokens.inexact()
        models = {model: usage.inexact() for model, usage in models.items()}
    return {
        "claim": claim_in(transcript.answer) if transcript.ending == "completed" else None,
        "turns": len(transcript.turns) if transcript.counts_turns else None,
        "tokens": tokens,
        "models": models,
        "cost_usd": _cost(transcript, agent),
        "start_context": contexts[0] if contexts else None,
        "peak_context": max(contexts, default=None),
        "backoff_seconds": transcript.backoff_seconds,
    }


def _cost(transcript: Transcript, agent: Agent | None) -> float | None:
    """The user's prices come first, and the agent's own word last."""
    if agent is None:
        return transcript.cost_usd
    priced = cost_of(transcript.models, agent.prices)
    if priced is not None:
        return priced
    return 0.0 if agent.free else transcript.cost_usd


def verdicts(transcript: Transcript, surface: Surface, hooks: Hooks) -> dict[str, Any]:
    numbered = enumerate(transcript.tool_calls, 1)
    calls = [_judge(number, call, surface, hooks) for number, call in numbered]
    in_surface = not any(call.escapes for call in calls)
    loaded = any(call.skill and not call.is_error for call in transcript.tool_calls)
    return {
        "tool_calls": calls,
        "in_surface": in_surface,
        "single_command": in_surface and all(call.single for call in calls),
        "used": surfaces_used(transcript.tool_calls, surface),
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
