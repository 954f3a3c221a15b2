"""What the user sees and what must outlast a worker: progress, tables, crashes, clean-up."""

import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..analysis.summary import Summary
from ..logs import trial_log
from ..records.base import SetupError
from ..records.result import Result
from ..records.text import one_line
from ..report import summarise_run, write_markdown
from ..report.document import document
from ..report.terminal import WIDTH, terminal_lines, wrap
from ..revision import close_abandoned
from ..sandbox.ledger import Debt, Entry, sweep
from ..store.run_folder import RunFolder, read_if_whole
from .gate import Gate
from .options import Options, command_for
from .reports import apply_result, carried_result, explain, properties
from .shared import Shared

_COLOURS = {"clean": "green", "error": "yellow"}


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._options = config, Options.of(config)
        self._shared = Shared(config)
        self._state = self._shared.read()
        self._gate = Gate(self._shared, None)
        self._entry = Entry.open(
            Debt(owner=self._options.session, since=time.time(), folder=self._shared.folder)
        )
        config.add_cleanup(self._close)
        self._runs = [RunFolder(run.path) for run in self._state.runs.values()]
        self._summaries: list[Summary] = []
        self._closing: list[str] = []
        self._greeted = False
        self._done = 0
        self._skips: dict[str, int] = {}
        self._terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin(
            "terminalreporter"
        )
        self._own_progress = config.get_verbosity() in (-1, 0)
        if self._terminal and self._own_progress:
            self._terminal.showfspath = False
            self._terminal._show_progress_info = False
        # Small hand-outs keep a pair's trials close in time.
        self._distributor: Any = config.pluginmanager.get_plugin("dsession")
        if self._distributor and config.getoption("maxschedchunk") is None:
            self._distributor.sched.maxschedchunk = 1

    def _close(self) -> None:
        self._entry.settle()

    def _say(self, line: str, **markup: bool) -> None:
        if self._terminal:
            self._terminal.ensure_newline()
            if self._terminal._tw.width_of_current_line:  # the dots of ordinary tests
                self._terminal.line("")
            self._terminal.line(line, **markup)
            self._terminal.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        if not self._greeted:
            self._greeted = True
            for line in self._state.header:
                self._say(f"clivsmcp: {line}", bold=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        category, letter, word = yield
        if outcome := getattr(report, "clivsmcp_outcome", None):
            letter = "" if self._own_progress else letter
            if (
                isinstance(word, str)
                and self._config.get_verbosity() > 0
                and outcome != word.lower()
            ):
                word = f"{word} ({outcome})"
        return category, letter, word

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, "clivsmcp_outcome") or report.outcome not in (
            "passed",
            "failed",
            "skipped",
        ):
            return
        self._done += 1
        name = report.nodeid.rpartition("::")[2].removeprefix("test_")
        count = f"[{self._done:>{len(str(self._state.total))}}/{self._state.total}]"
        outcome = report.__dict__["clivsmcp_outcome"]
        if carried := carried_result(report):
            facts = _facts(*carried)
        else:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            facts = reason.removeprefix("Skipped: ")
            self._skips[facts] = self._skips.get(facts, 0) + 1
        if self._own_progress:
            colour = "yellow" if report.skipped else _COLOURS.get(outcome, "red")
            self._say(one_line(f"{count} {outcome:<8}{name:<32} {facts}", WIDTH), **{colour: True})
        if carried and getattr(report, "clivsmcp_crashed", False):
            self._send_teardown(report, carried[0])

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        self._sweep()
        for run in self._runs:
            close_abandoned(run, "the worker that ran the trial crashed")
        slot = self._shared.slot_of(report.nodeid)
        # With any other outcome the trial was over, and the crash came in its teardown.
        if slot and (result := read_if_whole(slot.result)) and result.outcome == "error":
            apply_result(report, result)
            report.__dict__["clivsmcp_crashed"] = True
            if reason := self._gate.note(result, fatal=False):
                self._distributor.shouldstop = reason

    def _send_teardown(self, crash: pytest.TestReport, result: Result) -> None:
        """junit takes a test's properties from its teardown, which a dead worker never sends."""
        teardown = pytest.TestReport(
            crash.nodeid,
            crash.location,
            {},
            "passed",
            None,
            "teardown",
            user_properties=properties(result),
        )
        teardown.__dict__["node"] = crash.__dict__["node"]
        self._config.hook.pytest_runtest_logreport(report=teardown)

    def pytest_keyboard_interrupt(self) -> None:
        self._gate.stop("it was interrupted")

    def _sweep(self) -> None:
        for name, problem in sweep(self._options.session):
            if problem:
                trial_log.warning("could not clean up %s (%s): run `clivsmcp clean`", name, problem)

    # After xdist has ended its workers.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._sweep()
        try:
            for run in self._runs:
                close_abandoned(run)
        except (OSError, SetupError) as error:
            self._closing.append(f"could not close an unfinished trial: {error}")
        try:
            self._summaries = [summarise_run(run) for run in self._runs]
            self._write_reports()
        except (OSError, SetupError) as error:
            self._closing.append(f"could not write the report: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def _write_reports(self) -> None:
        files: dict[Path, list[Summary]] = {}
        for run, summary in zip(self._runs, self._summaries, strict=True):
            # One that is there already would be out of date.
            if self._options.report or run.report_file.exists():
                files[run.report_file] = [summary]
        if self._options.report_path:
            files[self._options.report_path] = self._summaries
        for file, summaries in files.items():
            write_markdown(file, summaries)
            self._closing.append(f"report: {self._shown(file)}")

    def _shown(self, path: Path) -> Path:
        here = self._config.invocation_params.dir
        return path.relative_to(here) if path.is_relative_to(here) else path

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = [line for summary in self._summaries for line in terminal_lines(document(summary))]
        lines.append("")
        for reason, count in self._skips.items():
            lines += wrap(f"{count} skipped: {reason}")
        lines += [f"run: {self._shown(run.path)}" for run in self._runs] + self._closing
        for run, summary in zip(self._runs, self._summaries, strict=False):
            others = [arm for arm in summary.settings.arm_order if arm not in summary.settings.arms]
            if others and len(summary.settings.arms) == 1:
                lines += ["Arms are compared within one run. To add the others to this one:"]
                lines += [f"  {command_for(self._config, run.path.name, others)}"]
        for line in lines:
            terminalreporter.line(line)


def _facts(result: Result, stored: bool) -> str:
    if result.outcome == "error":
        return explain(result).removeprefix("error: ")
    about = "~" if result.mode == "rehearsal" else ""
    facts = [
        f"{about}{result.tokens.total:,} tokens" if result.tokens else "tokens unknown",
        "cost unknown" if result.cost_usd is None else f"{about}${result.cost_usd:.3f}",
        *([] if result.seconds is None else [f"{result.seconds:.1f} s"]),
        *(["expected"] if result.expect == "fail" and not result.passed else []),
        *(["stored"] if stored else []),
    ]
    return ", ".join(facts)
