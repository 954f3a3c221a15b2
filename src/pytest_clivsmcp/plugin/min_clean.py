"""--clivsmcp-min-clean: an exit code that follows each working arm's rate of clean trials."""

import pytest

from .._util.text import plural
from ..analysis.results import by_task, checked, rate_of, without_errors
from ..records.result import BUDGET_REACHED, Result
from ..report import figures
from .reports import carried_result


class MinClean:
    """A pytest plugin that sets the exit code. Each of `arms` is written "EXPERIMENT ARM".

    Attributes:
        lines: What was found for each arm, once the session has finished.
    """

    def __init__(self, least_rate: float, arms: list[str]) -> None:
        self._least_rate = least_rate
        self._results: dict[str, list[Result]] = {arm: [] for arm in arms}
        self._something_else_failed = False
        self._budget_was_reached = False
        self.lines: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._something_else_failed = True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        carried = carried_result(report)
        result = carried.result if carried else None
        if result is not None and result.expect == "pass":
            # A large run's calls would fill the memory.
            without_calls = result.model_copy(update={"tool_calls": []})
            self._results[f"{result.experiment} {result.arm}"].append(without_calls)
        elif report.failed:
            # An ordinary test, or a baseline that solved its task. A baseline's error is let off.
            if result is None or result.outcome != "error":
                self._something_else_failed = True
        elif report.skipped and BUDGET_REACHED in str(report.longrepr):
            self._budget_was_reached = True

    # Before the controller's, which fails the run if it cannot write a report.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        all_met = True
        for arm, results in self._results.items():
            is_met, findings = self._assess(results)
            verdict = "met"
            if not is_met:
                verdict = "NOT MET"
                all_met = False
            self.lines.append(f"min-clean {100 * self._least_rate:g}% {verdict}: {arm} {findings}")
        ended_normally = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if not ended_normally or not self._results:
            return
        if session.shouldfail or self._something_else_failed:
            return
        session.exitstatus = pytest.ExitCode.OK if all_met else pytest.ExitCode.TESTS_FAILED

    def _assess(self, results: list[Result]) -> tuple[bool, str]:
        """Return whether an arm meets the floor, and what was found.

        A floor is never met on trials that it has not seen, so an error counts as not clean.
        """
        scored_tasks = {result.task for result in without_errors(results)}
        if not scored_tasks:
            return False, "has no scored trial"
        unchecked = [result for result in results if result.self_reported]
        findings = []
        is_high_enough = True
        for label, trials in (("was clean", checked(results)), ("claimed success", unchecked)):
            rate = rate_of(trials, lambda each: each.still_passes and not each.awaits_acceptance)
            if rate.value is not None:
                findings.append(f"{label} in {figures.rate(rate)}")
                is_high_enough &= round(rate.value, 9) >= round(self._least_rate, 9)
        errors = len(results) - len(without_errors(results))
        if errors:
            findings.append(f"{plural(errors, 'error')} counted against it")
        missing = [f"{t} has only errors" for t in by_task(results) if t not in scored_tasks]
        if self._budget_was_reached:
            missing.append("the budget cut the run short")
        return is_high_enough and not missing, "; ".join(findings + missing)
