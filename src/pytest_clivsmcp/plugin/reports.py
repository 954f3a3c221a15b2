"""A result as a pytest report: its outcome, its message and its junit properties."""

import re
from pathlib import Path
from traceback import extract_tb
from typing import Any, NamedTuple

import pytest

from .._util.text import for_terminal, one_line, shorten
from ..records.result import Result
from ..report.notices import CHANGED_ADVICE
from ..run.limits import Hold
from ..store.redaction import Redactor
from . import compat

# The attributes that we add to a report. xdist carries them to the controller.
_OUTCOME = "clivsmcp_outcome"
_RESULT = "clivsmcp_result"
_STORED = "clivsmcp_stored"
_HELD_BACK = "clivsmcp_held_back"
_BY_BUDGET = "clivsmcp_by_budget"

_MOST_DIFFS = 5
_OUR_PROGRESS = re.compile(r"INFO +pytest_clivsmcp")
# A message that quotes a shorter answer quotes it whole.
_LONG_ANSWER = 150
# A quote of a long answer is known by this many of its first and last characters.
_TELLING_LENGTH = 20
# The line in which pytest traces a value back to `trial.run`, and the deeper lines below it.
_TRACING = re.compile(r"\n( *\+ +)(?:where|and) .*(?:<Transcript: |\.Trial object).*(?:\n\1 .*)*")


class CarriedResult(NamedTuple):
    """A result that came with a report. `was_stored` means that an earlier command made it."""

    result: Result
    was_stored: bool


def apply_result(
    report: pytest.TestReport, result: Result, *, traceback: str = "", was_stored: bool = False
) -> None:
    """Make a report show a result. pytest has fewer outcomes, so ours starts the message."""
    outcome = "error" if result.outcome == "error" else result.replay or result.outcome
    setattr(report, _OUTCOME, outcome)
    setattr(report, _RESULT, result.model_dump_json())  # xdist can send only plain values
    setattr(report, _STORED, was_stored)
    users_xfail_reason = compat.remove_xfail(report)
    report.sections = [section for section in report.sections if not _is_our_progress(*section)]
    report.outcome = "failed"
    report.longrepr = for_terminal(f"{_explain(result)}\n\n{traceback}").strip()
    if result.outcome == "error":
        report.when = "setup"  # the only way to an error, not a failure, in junit and the summary
    elif _passed_unexpectedly(result) or result.awaits_acceptance:
        pass  # it stays a failure
    elif result.still_passes:
        report.outcome = "passed"
        report.longrepr = None
    elif result.expect == "either":
        compat.mark_xfailed(report, f"{result.arm} may pass or fail")
    elif result.expect == "fail" or users_xfail_reason is not None:
        compat.mark_xfailed(report, users_xfail_reason or f"{result.arm} is expected to fail")


def _is_our_progress(title: str, text: str) -> bool:
    """Whether a report's section is a log that says only when the trial began and ended."""
    lines = text.splitlines()
    return title.startswith("Captured log") and all(map(_OUR_PROGRESS.match, lines))


def apply_skip(report: pytest.TestReport, item: pytest.Item, reason: str) -> None:
    """Make a report show a skip, located at the task and not in our code."""
    compat.remove_xfail(report)
    line_number = (item.location[1] or 0) + 1
    report.outcome = "skipped"
    report.longrepr = (str(item.path), line_number, reason)


def apply_hold(report: pytest.TestReport, item: pytest.Item, hold: Hold) -> None:
    apply_skip(report, item, f"Skipped: {hold.reason}")
    setattr(report, _HELD_BACK, True)
    setattr(report, _BY_BUDGET, hold.by_budget)


def was_held_by_budget(report: pytest.TestReport) -> bool:
    return getattr(report, _BY_BUDGET, False)


def skipped_itself(report: pytest.TestReport) -> bool:
    """Whether a trial was skipped for a reason of its task's own, such as a mark."""
    return trial_outcome(report) == "skipped" and not hasattr(report, _HELD_BACK)


def label_if_skipped(report: pytest.TestReport) -> None:
    """Mark the report of a skipped trial as ours, so that it is counted in the progress."""
    if report.skipped and not hasattr(report, _OUTCOME):
        setattr(report, _OUTCOME, "skipped")


def _passed_unexpectedly(result: Result) -> bool:
    return result.expect == "fail" and bool(result.passed)


def _explain(result: Result) -> str:
    """Say why a trial was not clean."""
    if result.outcome == "error":
        return f"error: {result.error}"
    diffs = [f"{each.caption}\n{each.diff}" for each in result.differences[:_MOST_DIFFS]]
    if len(result.differences) > _MOST_DIFFS:
        diffs.append(f"and {len(result.differences) - _MOST_DIFFS} more")
    if result.awaits_acceptance:
        return "changed: " + "\n".join([*diffs, CHANGED_ADVICE])
    if result.replay == "broken":
        differs = ["This differs, though some of it may do so on every run:"] if diffs else []
        return "\n".join([f"broken: {result.detail}", *differs, *diffs])
    lines = [f"{call.name} {call.reason}: {one_line(call.quote, 300)}" for call in result.escapes]
    if _passed_unexpectedly(result):
        cause = f"the task is solvable without tools: {result.arm} passed, and is expected to fail"
        return "\n".join([cause, *lines])
    if result.detail:
        escapes = [f"and left the surface: {line}" for line in lines]
        lines = [result.detail, *escapes]
    label: str = result.outcome
    if result.self_reported:
        label += " (self-reported)"
    return f"{label}: " + "\n".join(lines)


def properties(result: Result) -> list[tuple[str, Any]]:
    """Return the trial's properties for junit XML."""
    tokens = result.tokens
    values = {
        "arm": result.arm,
        "task": result.task,
        "trial": result.trial,
        "outcome": result.outcome,
        "mode": result.mode,
        "turns": result.turns,
        "seconds": result.seconds,
        "cost_usd": result.cost_usd,
        "tokens": None if tokens is None else tokens.total,
        "tokens_exact": None if tokens is None else str(tokens.exact).lower(),
        "claim": result.claim,
        "design": result.design,
        "used": None if result.used is None else ",".join(result.used),
        "self_reported": str(result.self_reported).lower(),
    }
    if result.replay is not None:
        values["replay"] = result.replay
    return [(name, "unknown" if value is None else value) for name, value in values.items()]


def trial_outcome(report: pytest.TestReport) -> str | None:
    """Return our outcome, or "skipped", if this is the report that ends a trial."""
    if report.outcome not in ("passed", "failed", "skipped"):  # a rerun plugin will try again
        return None
    return getattr(report, _OUTCOME, None)


def carried_result(report: pytest.TestReport) -> CarriedResult | None:
    """Return the result, if this report ends a trial that has one."""
    if trial_outcome(report) is None or not hasattr(report, _RESULT):
        return None
    result = Result.model_validate_json(getattr(report, _RESULT))
    return CarriedResult(result, getattr(report, _STORED))


def redact_report(report: pytest.TestReport, redactor: Redactor) -> None:
    """Remove secrets and control codes from a report's captured output and traceback."""
    report.sections = [(name, for_terminal(redactor.text(text))) for name, text in report.sections]
    is_skip = isinstance(report.longrepr, tuple)
    if report.longrepr and not is_skip:
        original = report.longreprtext
        redacted = for_terminal(redactor.text(original))
        if redacted != original:  # otherwise pytest's own object, with its colours, can stay
            report.longrepr = redacted


def without_tracing(message: str) -> str:
    """Take out of an assertion's message the lines that only repeat the answer and the prompt."""
    return _TRACING.sub("", message)


def failing_line(exception: BaseException, folder: Path) -> str:
    """Give the place and text of the last line in a folder through which an exception passed."""
    for frame in reversed(extract_tb(exception.__traceback__)):
        if Path(frame.filename).is_relative_to(folder):
            return f"{Path(frame.filename).relative_to(folder)}:{frame.lineno}: {frame.line}"
    return ""


def with_answer_once(message: str, answer: str) -> str:
    """Add the agent's answer to a message, in the place of any shortened quote of it."""
    answer = answer.strip()
    if not answer:
        return f"{message}\nThe agent gave no answer."
    if repr(answer) in message:
        return message
    if len(answer) >= _LONG_ANSWER:
        start = re.escape(answer[:_TELLING_LENGTH].splitlines()[0])
        end = re.escape(answer[-_TELLING_LENGTH:].splitlines()[-1])
        message = re.sub(rf"""(['"]){start}.*?(?:{end}|\.\.\.)\1""", "<the answer>", message)
    return f"{message}\nThe agent's answer: {for_terminal(shorten(answer, 2000))}"
