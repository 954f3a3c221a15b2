"""A trial in Harbor's Agent Trajectory Interchange Format."""

from collections import defaultdict
from typing import Any

from ..records.result import Result
from ..records.transcript import Tokens, ToolCall, Transcript, Turn
from .document import REHEARSAL_NOTICE

VERSION = "ATIF-v1.7"
_FACTS = {
    *("experiment", "run", "arm", "task", "tier", "trial", "mode", "backend"),
    *("outcome", "passed", "score", "checks", "claim", "self_reported", "error", "detail"),
    *("in_surface", "turns", "seconds"),
}

Json = dict[str, Any]


def trajectory(result: Result, prompt: str, transcript: Transcript) -> Json:
    """A step for the prompt, and one for each turn. What is unknown is left out."""
    calls: dict[int, list[tuple[int, ToolCall]]] = defaultdict(list)
    for number, call in enumerate(transcript.tool_calls, 1):
        calls[call.turn].append((number, call))
    turns = dict(enumerate(transcript.turns))
    steps: list[Json] = [{"source": "user", "message": prompt}]
    steps[0] |= {"timestamp": result.started_at.isoformat()} if result.started_at else {}
    steps += (_step(turns.get(n), calls[n], result) for n in sorted({*turns, *calls}))
    if transcript.answer and not any(transcript.answer in step["message"] for step in steps[1:]):
        steps.append({"source": "agent", "message": transcript.answer})
    totals = _metrics(result.tokens, "total_") if result.tokens else {}
    totals |= {} if result.cost_usd is None else {"total_cost_usd": result.cost_usd}
    agent = result.agent
    return {
        "schema_version": VERSION,
        "session_id": f"{result.experiment}/{result.run}/{result.arm}/{result.task}/{result.trial}",
        "agent": {
            "name": agent.name,
            "version": agent.version or "unknown",
            "model_name": agent.model,
        },
        **({"notes": REHEARSAL_NOTICE} if result.mode == "rehearsal" else {}),
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": totals | {"total_steps": len(steps)},
        "extra": result.model_dump(mode="json", include=_FACTS),
    }


def _step(turn: Turn | None, calls: list[tuple[int, ToolCall]], result: Result) -> Json:
    step: Json = {"source": "agent", "message": turn.text if turn else ""}
    if turn:
        tokens = turn.tokens.inexact() if result.mode == "rehearsal" else turn.tokens
        step |= {"model_name": turn.model, "llm_call_count": 1, "metrics": _metrics(tokens)}
        step |= {"extra": {"subagent": True}} if turn.aside else {}
    verdicts = {c.number: {"verdict": c.verdict, "reason": c.reason} for c in result.tool_calls}
    if calls:
        step["tool_calls"] = [
            {
                "tool_call_id": f"call_{number}",
                "function_name": call.own_name or call.name,
                "arguments": call.input,
                "extra": verdicts.get(number, {}),
            }
            for number, call in calls
        ]
    replies = [
        {
            "source_call_id": f"call_{n}",
            "content": call.result,
            "extra": {"is_error": call.is_error},
        }
        for n, call in calls
        if call.result is not None
    ]
    return step | ({"observation": {"results": replies}} if replies else {})


def _metrics(tokens: Tokens, prefix: str = "") -> Json:
    """Here the prompt includes what was cached."""
    return {
        f"{prefix}prompt_tokens": tokens.context,
        f"{prefix}completion_tokens": tokens.output,
        f"{prefix}cached_tokens": tokens.cache_read,
        "extra": {"cache_creation_input_tokens": tokens.cache_write, "exact": tokens.exact},
    }
