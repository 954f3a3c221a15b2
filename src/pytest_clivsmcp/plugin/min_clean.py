"""--clivsmcp-min-clean: an exit code that follows each working arm's clean rate."""

from collections import Counter

import pytest

from ..analysis.statistics import Rate
from ..report import figures
from .reports import carried_result


class MinClean:
    """`arms` are the working arms of the command, each as "EXPERIMENT ARM"."""

    def __init__(self, least: float, arms: list[str]) -> None:
        self._least = least
        self._outcomes: dict[str, Counter[str]] = {arm: Counter() for arm in arms}
        self._other_failures = False
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if carried := carried_result(report):
            result = carried[0]
            if result.expect == "pass" and result.outcome != "error":
                self._outcomes[f"{result.experiment} {result.arm}"][result.outcome] += 1
        elif report.failed:
            self._other_failures = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._other_failures |= report.failed

    # Before the controller's, which fails the run if it cannot write a report.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        met = True
        for arm, outcomes in self._outcomes.items():
            rate = Rate.of(outcomes["clean"], outcomes.total())
            enough = rate.value is not None and round(rate.value, 9) >= round(self._least, 9)
            met &= enough
            found = f"was clean in {figures.rate(rate)}" if rate.total else "has no scored trial"
            self._lines.append(
                f"min-clean {100 * self._least:g}% {'met' if enough else 'NOT MET'}: {arm} {found}"
            )
        ended = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if ended and not (session.shouldfail or self._other_failures):
            session.exitstatus = pytest.ExitCode.OK if met else pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._lines:
            terminalreporter.line(line, bold=True)
