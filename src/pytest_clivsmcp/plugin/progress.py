"""A line in the terminal for each trial as it ends."""

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from .._util.text import in_brief, one_line
from ..records.result import Result
from ..report.terminal import WIDTH
from ..run.session_state import SessionState
from . import compat
from .reports import carried_result, trial_outcome


class Progress:
    """A pytest plugin that prints the run's header, and then a line for each trial.

    Attributes:
        skips: How many trials were skipped, by reason.
    """

    def __init__(self, config: pytest.Config, state: SessionState) -> None:
        self.skips: Counter[str] = Counter()
        self._config = config
        self._unprinted_header = list(state.header)
        self._total = state.total
        self._done = 0
        self._terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin(
            "terminalreporter"
        )
        verbosity = config.get_verbosity()
        self._is_verbose = verbosity > 0
        # With -v pytest has a line for each test, and with -qq the user wants none.
        self._prints_own_lines = verbosity in (-1, 0)
        if self._terminal and self._prints_own_lines:
            compat.hide_progress(self._terminal)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        while self._unprinted_header:
            self._print(f"clivsmcp: {self._unprinted_header.pop(0)}", bold=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        """Drop a trial's dot if it gets a line. With -v, add our outcome to pytest's word."""
        category, letter, word = yield
        outcome = trial_outcome(report)
        if outcome is None:
            return category, letter, word
        if self._prints_own_lines:
            letter = ""
        if self._is_verbose and isinstance(word, str):
            if outcome != word.lower():
                word += f" ({outcome})"
            if ("self_reported", "true") in report.user_properties:
                word += " (self-reported)"
        return category, letter, word

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        outcome = trial_outcome(report)
        if outcome is None:
            return
        self._done += 1
        carried = carried_result(report)
        if carried is None:
            facts = _skip_reason(report)
            self.skips[facts] += 1
        else:
            facts = _facts(carried.result, was_stored=carried.was_stored)
        is_a_claim = carried and carried.result.self_reported and outcome == "clean"
        if self._prints_own_lines:
            name = report.nodeid.rpartition("::")[2].removeprefix("test_")
            label = "claimed" if is_a_claim else outcome
            done = str(self._done).rjust(len(str(self._total)))
            line = f"[{done}/{self._total}] {label:<8}{name:<32} {facts}"
            self._print(one_line(line, WIDTH), **{_colour(report, outcome): True})

    def _print(self, line: str, **markup: bool) -> None:
        if self._terminal is None:
            return
        self._terminal.ensure_newline()
        if self._config.get_terminal_writer().width_of_current_line:  # ordinary tests' dots
            self._terminal.line("")
        self._terminal.line(line, **markup)
        self._terminal.flush()


def _colour(report: pytest.TestReport, outcome: str) -> str:
    if report.skipped or outcome == "error":
        return "yellow"
    if outcome in ("clean", "same"):
        return "green"
    return "red"


def _skip_reason(report: pytest.TestReport) -> str:
    if not isinstance(report.longrepr, tuple):
        return ""
    _path, _line, reason = report.longrepr
    return reason.removeprefix("Skipped: ")


def _facts(result: Result, *, was_stored: bool) -> str:
    """Describe a result in a few words: its error, or else what it cost and what stands out."""
    if result.outcome == "error":
        return in_brief(result.error or "", WIDTH)
    facts = _costs(result)
    if result.expect == "fail" and not result.passed:
        facts.append("expected")
    if result.design == "deployed" and result.expect == "pass" and result.used == []:
        facts.append("tool unused")
    if result.self_reported:
        facts.append("self-reported")
    if result.claim == "success" and not result.passed:
        facts.append("claimed success")
    if result.gaps:
        facts.append("met a gap")
    if was_stored:
        facts.append("stored")
    return ", ".join(facts)


def _costs(result: Result) -> list[str]:
    about = "" if result.mode == "live" else "~"
    costs = []
    if result.tokens is None:
        costs.append("tokens unknown")
    else:
        costs.append(f"{about}{result.tokens.total:,} tokens")
    if result.cost_usd is None:
        costs.append("cost unknown")
    else:
        costs.append(f"{about}${result.cost_usd:.3f}")
    if result.seconds is not None:
        costs.append(f"{result.seconds:.1f} s")
    return costs
