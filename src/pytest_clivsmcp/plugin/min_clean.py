"""--clivsmcp-min-clean: an exit code that follows each working arm's clean rate."""

from collections import Counter

import pytest

from ..analysis.statistics import Rate
from ..records.text import plural
from ..report import figures
from .gate import BUDGET_REACHED
from .reports import carried_result


class MinClean:
    """`arms` are the working arms of the command, each as "EXPERIMENT ARM"."""

    def __init__(self, least: float, arms: list[str]) -> None:
        self._least = least
        self._outcomes: dict[str, Counter[str]] = {arm: Counter() for arm in arms}
        self._scored_tasks: dict[tuple[str, str], bool] = {}
        self._other_failures = self._out_of_budget = False
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        carried = carried_result(report)
        if carried and (result := carried[0]).expect == "pass":
            arm = f"{result.experiment} {result.arm}"
            self._outcomes[arm][result.outcome] += 1
            scored = self._scored_tasks.get((arm, result.task), False)
            self._scored_tasks[arm, result.task] = scored or result.outcome != "error"
        elif report.failed:  # an ordinary test, or a baseline that solved its task
            self._other_failures |= not carried or carried[0].outcome != "error"
        elif report.skipped and BUDGET_REACHED in str(report.longrepr):
            self._out_of_budget = True

    def _verdict(self, arm: str) -> tuple[bool, str]:
        """A rate says little of trials that did not happen, so those fail the floor too."""
        outcomes = self._outcomes[arm]
        rate = Rate.of(outcomes["clean"], outcomes.total() - outcomes["error"])
        if rate.value is None:
            return False, "has no scored trial"
        doubts = [
            f"{task} has only errors"
            for (a, task), ok in self._scored_tasks.items()
            if a == arm and not ok
        ]
        doubts += ["the budget cut the run short"] * self._out_of_budget
        errors = [plural(outcomes["error"], "error")] * bool(outcomes["error"])
        enough = round(rate.value, 9) >= round(self._least, 9) and not doubts
        return enough, "; ".join([f"was clean in {figures.rate(rate)}", *errors, *doubts])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._other_failures |= report.failed

    # Before the controller's, which fails the run if it cannot write a report.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        met = True
        for arm in self._outcomes:
            enough, found = self._verdict(arm)
            met &= enough
            word = "met" if enough else "NOT MET"
            self._lines.append(f"min-clean {100 * self._least:g}% {word}: {arm} {found}")
        ended = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if ended and self._outcomes and not (session.shouldfail or self._other_failures):
            session.exitstatus = pytest.ExitCode.OK if met else pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._lines:
            terminalreporter.line(line, bold=True)
