"""What must outlast a worker: crashes, clean-up, and the reports at the end."""

import time
from pathlib import Path
from typing import Any

import pytest

from ..loading import load_run
from ..logs import trial_log
from ..records.base import SetupError
from ..records.result import Result
from ..report import Report, write_text
from ..report.terminal import wrap
from ..revision import close_abandoned
from ..sandbox.ledger import Debt, Entry, sweep
from ..store.run_folder import RunFolder, read_if_whole
from .gate import Gate
from .min_clean import MinClean
from .options import Options, command_for
from .progress import Progress
from .reports import apply_result, properties
from .rounds import note_progress
from .shared import Shared


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._options = config, Options.of(config)
        self._shared = Shared(config)
        state = self._shared.read()
        self._gate = Gate(self._shared, None)
        debt = Debt(owner=self._options.session, since=time.time(), folder=self._shared.folder)
        self._entry = Entry.open(debt)
        config.add_cleanup(self._close)
        self._runs = [RunFolder(run.path) for run in state.runs.values()]
        self._reports: list[Report] = []
        self._closing: list[str] = []
        self._crashed: dict[str, Result] = {}
        self._progress = Progress(config, state)
        config.pluginmanager.register(self._progress, "clivsmcp-progress")
        if self._options.min_clean is not None:
            gate = MinClean(self._options.min_clean, state.working_arms)
            config.pluginmanager.register(gate, "clivsmcp-min-clean")
        # Small hand-outs keep a pair's trials close in time.
        self._distributor: Any = config.pluginmanager.get_plugin("dsession")
        if self._distributor and config.getoption("maxschedchunk") is None:
            self._distributor.sched.maxschedchunk = 1

    def _close(self) -> None:
        self._entry.settle()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        # xdist puts a dead worker's other trials last, long after their partners.
        if isinstance(queue := getattr(self._distributor.sched, "pending", None), list):
            queue.sort()
        if reception := getattr(report.__dict__["node"], "clivsmcp_reception", None):
            reception.join(timeout=10)  # it holds the trial's lock until it sees the worker gone
        self._sweep()
        for run in self._runs:
            close_abandoned(run, "the worker that ran the trial crashed")
        if (slot := self._shared.slots.get(report.nodeid)) is None:
            return
        note_progress(self._shared, slot, ended=True)
        # With any other outcome the trial was over, and the crash came in its teardown.
        if (result := read_if_whole(slot.result)) and result.outcome == "error":
            apply_result(report, result)
            self._crashed[report.nodeid] = result
            if reason := self._gate.note(result, fatal=False):
                self._distributor.shouldstop = reason

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """junit takes a test's properties from its teardown, which a dead worker never sends."""
        if result := self._crashed.pop(report.nodeid, None):
            teardown = pytest.TestReport(
                report.nodeid, report.location, {}, "passed", None, "teardown"
            )
            teardown.__dict__.update(
                node=report.__dict__["node"], user_properties=properties(result)
            )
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
            self._reports = [Report(load_run(run.path)) for run in self._runs]
            for report in self._reports:
                files = report.write_in_folder(self._options.reports)
                self._closing += [f"report: {self._shown(file)}" for file in files]
            if file := self._options.report_path:
                write_text(file, "\n".join(report.render("md") for report in self._reports))
                self._closing.append(f"report: {self._shown(file)}")
        except (OSError, SetupError) as error:
            self._closing.append(f"could not write the report: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def _shown(self, path: Path) -> Path:
        here = self._config.invocation_params.dir
        return path.relative_to(here) if path.is_relative_to(here) else path

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = [report.render("terminal") for report in self._reports]
        for reason, count in self._progress.skips.items():
            lines += wrap(f"{count} skipped: {reason}")
        lines += [f"run: {self._shown(run.path)}" for run in self._runs] + self._closing
        for settings in (report.run.settings for report in self._reports):
            others = [arm for arm in settings.arm_order if arm not in settings.arms]
            if others and len(settings.arms) == 1:
                lines += ["Arms are compared within one run. To add the others to this one:"]
                lines += [f"  {command_for(self._config, settings.run, others)}"]
                if self._options.budget is not None:
                    lines += ["--budget counts all that the run has spent, so raise it to match."]
        for line in lines:
            terminalreporter.line(line)
