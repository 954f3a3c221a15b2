"""--clivsmcp-min-clean: an exit code that follows each working arm's rate of clean trials."""

from collections import Counter
from dataclasses import dataclass, field

import pytest

from .._util.text import plural
from ..analysis.statistics import Rate
from ..records.result import Result
from ..report import figures
from ..run.limits import BUDGET_REACHED
from .reports import carried_result


@dataclass
class _ArmTally:
    """One arm's outcomes, and for each of its tasks whether any trial was not an error."""

    outcomes: Counter[str] = field(default_factory=Counter)
    is_scored: dict[str, bool] = field(default_factory=dict)

    def add(self, result: Result) -> None:
        outcome = "clean" if result.still_passes else result.outcome
        self.outcomes[outcome] += 1
        self.is_scored.setdefault(result.task, False)
        if result.outcome != "error":
            self.is_scored[result.task] = True


class MinClean:
    """A pytest plugin that sets the exit code. Each of `arms` is written "EXPERIMENT ARM".

    Attributes:
        lines: What was found for each arm, once the session has finished.
    """

    def __init__(self, least_rate: float, arms: list[str]) -> None:
        self._least_rate = least_rate
        self._tallies = {arm: _ArmTally() for arm in arms}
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
            self._tallies[f"{result.experiment} {result.arm}"].add(result)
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
        for arm, tally in self._tallies.items():
            is_met, findings = self._assess(tally)
            verdict = "met"
            if not is_met:
                verdict = "NOT MET"
                all_met = False
            self.lines.append(f"min-clean {100 * self._least_rate:g}% {verdict}: {arm} {findings}")
        ended_normally = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if not ended_normally or not self._tallies:
            return
        if session.shouldfail or self._something_else_failed:
            return
        session.exitstatus = pytest.ExitCode.OK if all_met else pytest.ExitCode.TESTS_FAILED

    def _assess(self, tally: _ArmTally) -> tuple[bool, str]:
        """Return whether an arm meets the floor, and what was found.

        A rate says nothing about trials that did not happen, so an arm that lacks some fails too.
        """
        errors = tally.outcomes["error"]
        rate = Rate.of(tally.outcomes["clean"], tally.outcomes.total() - errors)
        if rate.value is None:
            return False, "has no scored trial"
        missing = []
        for task, is_scored in tally.is_scored.items():
            if not is_scored:
                missing.append(f"{task} has only errors")
        if self._budget_was_reached:
            missing.append("the budget cut the run short")
        findings = [f"was clean in {figures.rate(rate)}"]
        if errors:
            findings.append(plural(errors, "error"))
        is_high_enough = round(rate.value, 9) >= round(self._least_rate, 9)
        return is_high_enough and not missing, "; ".join(findings + missing)
