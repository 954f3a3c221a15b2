"""Reports for programs: JSON of the summary, CSV of the trials, and ATIF trajectories."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from .._util.text import printable
from ..analysis.cells import Series
from ..analysis.results import side_tokens
from ..analysis.summary import Comparison, Summary, as_shown
from ..records.result import Result, TrialKey
from ..records.transcript import Tokens, ToolCall, Transcript, Turn
from .answer import decision, effect_of
from .notices import MODE_NOTICES

_SETTINGS_KEYS = {"format", "experiment", "run", "mode", "design", "backend", "agent", "looks"}
_OPINION_KEYS = {"task", "arm", "mode", "agent", "notes", "ranking"}

# The CSV's columns come in three groups. The first are fields of `Result`.
_RESULT_COLUMNS = (
    "experiment",
    "run",
    "mode",
    "backend",
    "arm",
    "task",
    "tier",
    "trial",
    "outcome",
    "passed",
    "score",
    "claim",
    "self_reported",
    "in_surface",
    "single_command",
    "turns",
    "seconds",
    "cost_usd",
    "start_context",
    "peak_context",
)
# Each of these holds a field of `Tokens`.
_TOKEN_COLUMNS = {
    "tokens": "total",
    "tokens_input": "input",
    "tokens_output": "output",
    "tokens_cache_read": "cache_read",
    "tokens_cache_write": "cache_write",
    "tokens_exact": "exact",
}
_OTHER_COLUMNS: dict[str, Callable[[Result], object]] = {
    "tokens_side": side_tokens,
    "agent": lambda result: result.agent.name,
    "model": lambda result: result.agent.model,
    "error": lambda result: result.error,
    "detail": lambda result: result.detail,
    "escapes": lambda result: "\n".join(call.quote for call in result.escapes),
    "design": lambda result: result.design,
    "used": lambda result: " ".join(result.used or []),
    "size": lambda result: result.size,
}

_ATIF_VERSION = "ATIF-v1.7"
# The fields of a result that go under "extra", since ATIF has no place for them.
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


def to_json(summary: Summary) -> str:
    return json.dumps(to_data(summary), indent=1) + "\n"


def to_data(summary: Summary) -> object:
    """Return the JSON report as plain dicts and lists."""
    shown_summary = as_shown(summary)
    both = zip(summary.comparisons, shown_summary.comparisons, strict=True)
    verdicts = [_verdict_data(comparison, shown, summary) for comparison, shown in both]
    clean_ratios = [ratio for each in summary.comparisons for ratio in each.clean_ratios]
    opinions = [
        shown.opinion.model_dump(include=_OPINION_KEYS) | {"outdated": shown.outdated}
        for shown in summary.opinions
    ]
    errors = [{"error": error, "trials": _names(keys)} for error, keys in summary.errors.items()]
    gaps = [{"gap": gap, "trials": _names(keys)} for gap, keys in summary.gaps.items()]
    document = {
        **summary.settings.model_dump(include=_SETTINGS_KEYS),
        "answer": {
            "kind": summary.answer.kind,
            "arm": summary.answer.arm,
            "change": effect_of(summary.answer, summary),
            "sentence": decision(summary.answer, summary).sentence,
        },
        "standings": summary.standings,
        "verdicts": verdicts,
        "success": [comparison.verdict.success for comparison in summary.comparisons],
        "adoption": summary.adoption,
        "comparisons": [ratio for ratio in clean_ratios if ratio.tier is None],
        "tier_comparisons": [ratio for ratio in clean_ratios if ratio.tier is not None],
        "sizes": [_series_data(series) for series in shown_summary.sizes],
        "twins": {name: arm.twin for name, arm in summary.settings.arms.items() if arm.twin},
        "models": summary.models,
        "caches": summary.caches,
        "cells": summary.cells,
        "totals": summary.totals,
        "self_reported": summary.self_reported,
        "false_claims": _names(summary.false_claims),
        "opinions": opinions,
        "breakdowns": summary.breakdowns,
        "tools": summary.tools,
        "findings": [vars(finding) | {"trial": str(finding.trial)} for finding in summary.findings],
        "escapes": [vars(each) | {"trials": _names(each.trials)} for each in summary.escapes],
        "errors": errors,
        "gaps": gaps,
        "spent_usd": summary.spent,
        "attempts": summary.attempts,
        "attempts_of_unknown_cost": summary.attempts_of_unknown_cost,
        "notes": summary.notes,
        "problems": summary.problems,
    }
    return to_jsonable_python(document)


def _verdict_data(comparison: Comparison, shown: Comparison, summary: Summary) -> dict[str, object]:
    """Return one entry of "verdicts". `shown` is the comparison as the report words it."""
    return {
        "sentence": decision(comparison.answer, summary).sentence,
        "change": effect_of(comparison.answer, summary),
        **asdict(comparison.verdict),
        "forecast": shown.verdict.forecast,
        "ratios": comparison.ratios,
        "breakdowns": comparison.breakdowns,
        "gap": comparison.gap,
    }


def _series_data(series: Series) -> dict[str, object]:
    crossovers = [
        {"a": each.a, "b": each.b, "cheaper": each.cheaper, "between": each.between}
        for each in series.crossovers
    ]
    return {"task": series.task, "points": series.points, "crossovers": crossovers}


def _names(trials: Iterable[TrialKey]) -> list[str]:
    return [str(trial) for trial in trials]


def to_csv(results: Iterable[Result]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_RESULT_COLUMNS, *_TOKEN_COLUMNS, *_OTHER_COLUMNS])
    for result in results:
        row = [getattr(result, column) for column in _RESULT_COLUMNS]
        row += [result.tokens and getattr(result.tokens, name) for name in _TOKEN_COLUMNS.values()]
        row += [read(result) for read in _OTHER_COLUMNS.values()]
        writer.writerow(map(_csv_value, row))
    return text.getvalue()


def _csv_value(value: object) -> object:
    """Write a boolean in lower case, and make text safe to open in a spreadsheet."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run text that starts like a formula.
    if text.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{text}"
    return text


def trajectory(result: Result, prompt: str, transcript: Transcript) -> Json:
    """Return a trial in the Agent Trajectory Interchange Format, less what is not known."""
    first_step = {"source": "user", "message": prompt}
    if result.started_at:
        first_step["timestamp"] = result.started_at.isoformat()
    steps = [first_step, *_agent_steps(result, transcript)]
    final_metrics = _token_metrics(result.tokens, "total_") if result.tokens else {}
    if result.cost_usd is not None:
        final_metrics["total_cost_usd"] = result.cost_usd
    final_metrics["total_steps"] = len(steps)

    document: Json = {
        "schema_version": _ATIF_VERSION,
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
    step: Json = {"source": "agent", "message": ""}
    if turn:
        tokens = turn.tokens if result.mode == "live" else turn.tokens.inexact()
        step["message"] = turn.text
        step["model_name"] = turn.model
        step["llm_call_count"] = 1
        step["metrics"] = _token_metrics(tokens)
        if turn.subagent:
            step["extra"] = {"subagent": True}
    verdicts = {c.number: {"verdict": c.verdict, "reason": c.reason} for c in result.tool_calls}
    if calls:
        step["tool_calls"] = [
            {
                "tool_call_id": f"call_{number}",
                "function_name": call.own_name or call.name,
                "arguments": call.input,
                "extra": verdicts.get(number, {}),
            }
            for number, call in calls.items()
        ]
    replies = [
        {
            "source_call_id": f"call_{number}",
            "content": call.result,
            "extra": {"is_error": call.is_error},
        }
        for number, call in calls.items()
        if call.result is not None
    ]
    if replies:
        step["observation"] = {"results": replies}
    return step


def _token_metrics(tokens: Tokens, prefix: str = "") -> Json:
    """Return token counts under ATIF's names. Its prompt tokens include the cached ones."""
    return {
        f"{prefix}prompt_tokens": tokens.context,
        f"{prefix}completion_tokens": tokens.output,
        f"{prefix}cached_tokens": tokens.cache_read,
        "extra": {"cache_creation_input_tokens": tokens.cache_write, "exact": tokens.exact},
    }
