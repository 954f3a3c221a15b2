"""Export a trial in Harbor's Agent Trajectory Interchange Format (ATIF)."""

from collections import defaultdict
from typing import Any

from ..records.result import Result
from ..records.transcript import Tokens, ToolCall, Transcript, Turn
from .notices import MODE_NOTICES

VERSION = "ATIF-v1.7"

# The fields of a result that go under "extra", since the format has no place for them.
_EXTRA_FIELDS = {
    "experiment",
    "run",
    "arm",
    "task",
    "tier",
    "size",
    "trial",
    "mode",
    "backend",
    "outcome",
    "passed",
    "score",
    "checks",
    "claim",
    "self_reported",
    "error",
    "detail",
    "in_surface",
    "turns",
    "seconds",
}

Json = dict[str, Any]
# Tool calls, by their number in the trial.
_Calls = dict[int, ToolCall]


def trajectory(result: Result, prompt: str, transcript: Transcript) -> Json:
    """Return a trial as a trajectory. What is not known is left out."""
    steps = [_prompt_step(result, prompt), *_agent_steps(result, transcript)]
    final_metrics = _token_metrics(result.tokens, "total_") if result.tokens else {}
    if result.cost_usd is not None:
        final_metrics["total_cost_usd"] = result.cost_usd
    final_metrics["total_steps"] = len(steps)

    document: Json = {
        "schema_version": VERSION,
        "session_id": f"{result.experiment}/{result.run}/{result.arm}/{result.task}/{result.trial}",
        "agent": {
            "name": result.agent.name,
            "version": result.agent.version or "unknown",
            "model_name": result.agent.model,
        },
    }
    if result.mode in MODE_NOTICES:
        document["notes"] = MODE_NOTICES[result.mode]
    document["steps"] = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    document["final_metrics"] = final_metrics
    document["extra"] = result.model_dump(mode="json", include=_EXTRA_FIELDS)
    return document


def _prompt_step(result: Result, prompt: str) -> Json:
    """Return the first step, in which the user gives the task."""
    step = {"source": "user", "message": prompt}
    if result.started_at:
        step["timestamp"] = result.started_at.isoformat()
    return step


def _agent_steps(result: Result, transcript: Transcript) -> list[Json]:
    """Return a step for each turn, and one for the final answer if no turn has it."""
    turns = dict(enumerate(transcript.turns))
    calls_by_turn: dict[int, _Calls] = defaultdict(dict)
    for number, call in enumerate(transcript.tool_calls, 1):
        calls_by_turn[call.turn][number] = call
    steps = []
    # A call can belong to a turn that the transcript does not have.
    for index in sorted({*turns, *calls_by_turn}):
        steps.append(_turn_step(turns.get(index), calls_by_turn[index], result))
    if transcript.answer and not any(transcript.answer in step["message"] for step in steps):
        steps.append({"source": "agent", "message": transcript.answer})
    return steps


def _turn_step(turn: Turn | None, calls: _Calls, result: Result) -> Json:
    """Return the step for one turn: what the model said, its tool calls and their results."""
    step: Json = {"source": "agent", "message": ""}
    if turn:
        tokens = turn.tokens if result.mode == "live" else turn.tokens.inexact()
        step["message"] = turn.text
        step["model_name"] = turn.model
        step["llm_call_count"] = 1
        step["metrics"] = _token_metrics(tokens)
        if turn.aside:
            step["extra"] = {"subagent": True}
    if calls:
        step["tool_calls"] = _tool_calls(calls, result)
    tool_results = _tool_results(calls)
    if tool_results:
        step["observation"] = {"results": tool_results}
    return step


def _tool_calls(calls: _Calls, result: Result) -> list[Json]:
    """Describe each call, with whether it stayed in the arm's surface."""
    verdicts = {c.number: {"verdict": c.verdict, "reason": c.reason} for c in result.tool_calls}
    described = []
    for number, call in calls.items():
        entry = {
            "tool_call_id": f"call_{number}",
            "function_name": call.own_name or call.name,
            "arguments": call.input,
            "extra": verdicts.get(number, {}),
        }
        described.append(entry)
    return described


def _tool_results(calls: _Calls) -> list[Json]:
    """Describe the result of each call that returned."""
    described = []
    for number, call in calls.items():
        if call.result is not None:
            entry = {
                "source_call_id": f"call_{number}",
                "content": call.result,
                "extra": {"is_error": call.is_error},
            }
            described.append(entry)
    return described


def _token_metrics(tokens: Tokens, prefix: str = "") -> Json:
    """Return token counts under the format's names. Its prompt tokens include the cached ones."""
    return {
        f"{prefix}prompt_tokens": tokens.context,
        f"{prefix}completion_tokens": tokens.output,
        f"{prefix}cached_tokens": tokens.cache_read,
        "extra": {"cache_creation_input_tokens": tokens.cache_write, "exact": tokens.exact},
    }
