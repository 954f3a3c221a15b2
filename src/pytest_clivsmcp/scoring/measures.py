"""The parts of a result that follow from its transcript alone.

The field names of `Usage` and `CallVerdicts` are keys in the output of `clivsmcp audit --json`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from ..records.base import Mode
from ..records.result import Agent, Claim, JudgedCall, Parts, SurfaceName, claim_in
from ..records.surface import Judgement, Surface
from ..records.transcript import Tokens, ToolCall, Transcript
from .cost import cost_of
from .surface import surfaces_used
from .tool_names import has_failed
from .turns import attribute

_QUOTE_LIMIT = 2000

Classify = Callable[[ToolCall, Surface], Judgement]


@dataclass(frozen=True)
class Usage:
    """What the agent spent, and whether it claimed success. What is not known is None."""

    claim: Claim | None
    turns: int | None
    tokens: Tokens | None
    models: dict[str, Tokens]
    cost_usd: float | None
    start_context: int | None
    peak_context: int | None
    start_cached: int | None
    hour_cache: bool
    backoff_seconds: float | None


@dataclass(frozen=True)
class CallVerdicts:
    """The verdict on each tool call, and what they add up to. What is not known is None."""

    tool_calls: list[JudgedCall]
    in_surface: bool | None
    single_command: bool | None
    used: list[SurfaceName]
    parts: Parts | None
    skill_used: bool | None


def measure_usage(
    transcript: Transcript, mode: Mode, agent: Agent | None, when: datetime | None = None
) -> Usage:
    """Count a transcript's turns, tokens and dollars. Only live tokens can be exact.

    `when` is the time of the trial, for list prices, and by default the present.
    """
    tokens = transcript.tokens
    models = transcript.models
    if mode != "live":
        models = {model: counts.inexact() for model, counts in models.items()}
        if tokens is not None:
            tokens = tokens.inexact()
    claim = None
    if transcript.ending == "completed":
        claim = claim_in(transcript.answer)
    requests = [turn.tokens for turn in transcript.turns if not turn.subagent]
    contexts = [request.context for request in requests]
    return Usage(
        claim=claim,
        turns=count_turns(transcript),
        tokens=tokens,
        models=models,
        cost_usd=cost_of(transcript, agent, when),
        start_context=next(iter(contexts), None),
        peak_context=max(contexts, default=None),
        start_cached=requests[0].cache_read if requests else None,
        hour_cache=transcript.hour_cache,
        backoff_seconds=transcript.backoff_seconds,
    )


def count_turns(transcript: Transcript) -> int | None:
    """Return the number of turns, or None if the agent's stream does not tell them apart."""
    if not transcript.counts_turns:
        return None
    return len(transcript.turns)


def judge_calls(transcript: Transcript, surface: Surface, classify: Classify) -> CallVerdicts:
    """Judge each tool call against the arm's surface."""
    calls = []
    for number, call in enumerate(transcript.tool_calls, 1):
        judgement = classify(call, surface)
        judged_call = JudgedCall(
            name=call.name,
            number=number,
            quote=_quote(call),
            is_error=has_failed(call),
            **judgement.model_dump(),
        )
        calls.append(judged_call)
    in_surface = not any(call.escapes for call in calls)
    skill_used = None
    if surface.skill:
        skill_used = any(call.skill and not call.is_error for call in transcript.tool_calls)
    return CallVerdicts(
        tool_calls=calls,
        in_surface=in_surface,
        single_command=in_surface and all(call.single for call in calls),
        used=surfaces_used(transcript.tool_calls, surface),
        parts=attribute(transcript, surface),
        skill_used=skill_used,
    )


def _quote(call: ToolCall) -> str:
    """Return the call's command or arguments, shortened if they are long."""
    quote = call.request
    if len(quote) <= _QUOTE_LIMIT:
        return quote
    # Cut at a space, because half of a secret would get past redaction.
    whole_words, _, _ = quote[:_QUOTE_LIMIT].rpartition(" ")
    return f"{whole_words} ..."
