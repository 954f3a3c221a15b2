"""A result as a pytest report: its outcome, its message and its junit properties."""

from typing import Any

import pytest

from ..records.result import Result
from ..records.text import one_line, printable
from ..store.redaction import Redactor

_PROPERTIES = ("arm", "task", "trial", "outcome", "mode", "turns", "seconds", "cost_usd")


def apply_result(
    report: pytest.TestReport, result: Result, *, traceback: str = "", stored: bool = False
) -> None:
    """pytest has three outcomes, so ours go in the message. `stored` marks an earlier result."""
    # One JSON string: xdist dies on anything that it cannot serialise.
    report.__dict__.update(clivsmcp_result=result.model_dump_json(), clivsmcp_stored=stored)
    report.__dict__["clivsmcp_outcome"] = result.outcome
    marked_xfail = report.__dict__.pop("wasxfail", None)
    message = printable(explain(result))
    report.outcome, report.longrepr = "failed", f"{message}\n\n{traceback}".strip()
    if result.outcome == "error":
        report.when = "setup"  # the only way to an error, not a failure, in junit and the summary
    elif result.expect == "fail" and result.passed:
        pass
    elif result.outcome == "clean":
        report.outcome, report.longrepr = "passed", None
    elif result.expect == "either":
        report.outcome = "skipped"
        report.wasxfail = f"{result.arm} may pass or fail"
    elif result.expect == "fail" or marked_xfail is not None:
        report.outcome = "skipped"
        report.wasxfail = marked_xfail or f"{result.arm} is expected to fail"


def explain(result: Result) -> str:
    if result.outcome == "error":
        return f"error: {result.error}"
    lines = [f"{c.name} {c.reason}: {one_line(c.quote, 300)}" for c in result.escapes]
    if result.expect == "fail" and result.passed:
        verdict = (
            f"the task is solvable without tools: {result.arm} passed, and is expected to fail"
        )
        return "\n".join([verdict, *lines])
    if result.detail:
        lines = [result.detail, *(f"and left the surface: {line}" for line in lines)]
    label = " (self-reported)" * result.self_reported
    return f"{result.outcome}{label}: " + "\n".join(lines)


def properties(result: Result) -> list[tuple[str, Any]]:
    values = {name: getattr(result, name) for name in _PROPERTIES}
    values["tokens"] = result.tokens and result.tokens.total
    values["tokens_exact"] = result.tokens and str(result.tokens.exact).lower()
    values["claim"] = result.claim
    values["design"] = result.design
    values["used"] = None if result.used is None else ",".join(result.used)
    values["self_reported"] = str(result.self_reported).lower()
    return [(name, "unknown" if value is None else value) for name, value in values.items()]


def trial_outcome(report: pytest.TestReport) -> str | None:
    """Ours, or "skipped", for the one report that ends a trial. A rerun's first tries have none."""
    is_final = report.outcome in ("passed", "failed", "skipped")
    return getattr(report, "clivsmcp_outcome", None) if is_final else None


def carried_result(report: pytest.TestReport) -> tuple[Result, bool] | None:
    if trial_outcome(report) and (text := getattr(report, "clivsmcp_result", None)):
        return Result.model_validate_json(text), report.__dict__["clivsmcp_stored"]
    return None


def redact_report(report: pytest.TestReport, redactor: Redactor) -> None:
    report.sections = [(name, printable(redactor.text(text))) for name, text in report.sections]
    if report.longrepr and not isinstance(report.longrepr, tuple):
        text = report.longreprtext
        if (cleaned := printable(redactor.text(text))) != text:
            report.longrepr = cleaned
