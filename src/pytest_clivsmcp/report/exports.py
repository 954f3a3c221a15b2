"""A report for programs: JSON of the summary, and CSV of the trials."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import asdict

from pydantic_core import to_jsonable_python

from .._util.text import printable
from ..analysis.summary import Summary, side_tokens
from ..records.result import Result
from .verdict_text import verdict_sentence

_COLUMNS = (
    *("experiment", "run", "mode", "backend", "arm", "task", "tier", "trial"),
    *("outcome", "passed", "score", "claim", "self_reported"),
    *("in_surface", "single_command", "turns", "seconds", "cost_usd"),
    *("start_context", "peak_context"),
)
_TOKEN_COLUMNS = ("total", "input", "output", "cache_read", "cache_write", "exact")


def to_json(summary: Summary) -> str:
    return json.dumps(to_data(summary), indent=1) + "\n"


def to_data(summary: Summary) -> object:
    settings = summary.settings
    ratios = [ratio for comparison in summary.comparisons for ratio in comparison.clean_ratios]
    document = {
        **settings.model_dump(
            include={"format", "experiment", "run", "mode", "design", "backend", "agent", "looks"}
        ),
        "verdicts": [
            {
                "sentence": verdict_sentence(comparison, summary),
                **asdict(comparison.verdict),
                "ratios": comparison.ratios,
                "breakdowns": comparison.breakdowns,
                "gap": comparison.gap,
            }
            for comparison in summary.comparisons
        ],
        "success": [comparison.verdict.success for comparison in summary.comparisons],
        "adoption": summary.adoption,
        "comparisons": [ratio for ratio in ratios if ratio.tier is None],
        "tier_comparisons": [ratio for ratio in ratios if ratio.tier is not None],
        "cells": summary.cells,
        "totals": summary.totals,
        "self_reported": summary.self_reported,
        "false_claims": list(map(str, summary.false_claims)),
        "opinions": [
            each.opinion.model_dump(include={"task", "arm", "mode", "agent", "notes", "ranking"})
            | {"outdated": each.outdated}
            for each in summary.opinions
        ],
        "breakdowns": summary.breakdowns,
        "escapes": [{**vars(e), "trials": list(map(str, e.trials))} for e in summary.escapes],
        "errors": [
            {"error": e, "trials": list(map(str, keys))} for e, keys in summary.errors.items()
        ],
        "gaps": [
            {"gap": gap, "trials": list(map(str, keys))} for gap, keys in summary.gaps.items()
        ],
        "spent_usd": summary.spent,
        "attempts": summary.attempts,
        "attempts_of_unknown_cost": summary.attempts_of_unknown_cost,
        "notes": summary.notes,
        "problems": summary.problems,
    }
    return to_jsonable_python(document)


def to_csv(results: Iterable[Result]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    tokens = ["tokens", *(f"tokens_{kind}" for kind in _TOKEN_COLUMNS[1:])]
    others = ["tokens_side", "agent", "model", "error", "detail", "escapes", "design", "used"]
    writer.writerow([*_COLUMNS, *tokens, *others])
    writer.writerows(map(_cell, _row(result)) for result in results)
    return text.getvalue()


def _row(result: Result) -> list[object]:
    return [
        *(getattr(result, column) for column in _COLUMNS),
        *(result.tokens and getattr(result.tokens, kind) for kind in _TOKEN_COLUMNS),
        *(side_tokens(result), result.agent.name, result.agent.model),
        *(result.error, result.detail, "\n".join(call.quote for call in result.escapes)),
        *(result.design, " ".join(result.used or [])),
    ]


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet would run text that starts like a formula.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
