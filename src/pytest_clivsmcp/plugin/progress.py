"""A line in the terminal for each trial as it ends."""

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from ..records.result import Result
from ..records.text import one_line
from ..report.terminal import WIDTH
from .reports import carried_result, trial_outcome
from .shared import State

_COLOURS = {"clean": "green", "error": "yellow"}


class Progress:
    """`skips` counts the skipped trials by their reason."""

    def __init__(self, config: pytest.Config, state: State) -> None:
        self.skips: Counter[str] = Counter()
        self._header, self._total, self._done = list(state.header), state.total, 0
        self._verbosity = config.get_verbosity()
        self._terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin(
            "terminalreporter"
        )
        # With -v pytest has a line for each test, and with -qq the user wants none.
        self._own_lines = self._verbosity in (-1, 0)
        if self._terminal and self._own_lines:
            self._terminal.showfspath = False
            self._terminal._show_progress_info = False

    def _say(self, line: str, **markup: bool) -> None:
        if self._terminal:
            self._terminal.ensure_newline()
            if self._terminal._tw.width_of_current_line:  # the dots of ordinary tests
                self._terminal.line("")
            self._terminal.line(line, **markup)
            self._terminal.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        while self._header:
            self._say(f"clivsmcp: {self._header.pop(0)}", bold=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        category, letter, word = yield
        if outcome := trial_outcome(report):
            letter = "" if self._own_lines else letter
            if self._verbosity > 0 and isinstance(word, str) and outcome != word.lower():
                word = f"{word} ({outcome})"
            if self._verbosity > 0 and ("self_reported", "true") in report.user_properties:
                word = f"{word} (self-reported)" if isinstance(word, str) else word
        return category, letter, word

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (outcome := trial_outcome(report)) is None:
            return
        self._done += 1
        if carried := carried_result(report):
            facts = _facts(*carried)
        else:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            facts = reason.removeprefix("Skipped: ")
            self.skips[facts] += 1
        if self._own_lines:
            name = report.nodeid.rpartition("::")[2].removeprefix("test_")
            count = f"[{self._done:>{len(str(self._total))}}/{self._total}]"
            colour = "yellow" if report.skipped else _COLOURS.get(outcome, "red")
            self._say(one_line(f"{count} {outcome:<8}{name:<32} {facts}", WIDTH), **{colour: True})


def _ignored_its_tool(result: Result) -> bool:
    return result.design == "deployed" and result.expect == "pass" and result.used == []


def _facts(result: Result, stored: bool) -> str:
    if result.outcome == "error":
        return result.error or ""
    about = "~" if result.mode == "rehearsal" else ""
    facts = [
        f"{about}{result.tokens.total:,} tokens" if result.tokens else "tokens unknown",
        "cost unknown" if result.cost_usd is None else f"{about}${result.cost_usd:.3f}",
        *([] if result.seconds is None else [f"{result.seconds:.1f} s"]),
        *(["expected"] if result.expect == "fail" and not result.passed else []),
        *(["tool unused"] if _ignored_its_tool(result) else []),
        *(["self-reported"] if result.self_reported else []),
        *(["claimed success"] if result.claim == "success" and not result.passed else []),
        *(["met a gap"] if result.gaps else []),
        *(["stored"] if stored else []),
    ]
    return ", ".join(facts)
