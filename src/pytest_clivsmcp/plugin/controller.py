"""The work that must outlast any worker: crashes, clean-up, and the reports at the end."""

import shlex
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from _clivsmcp_session import SERVER_THREADS, shared_folder

from .._util.logs import trial_log
from ..records.base import SetupError
from ..records.result import Result
from ..records.run import RunSettings
from ..report import Report, write_text
from ..report.terminal import wrap
from ..run.abandoned import close_abandoned
from ..run.limits import RunLimits
from ..run.loading import load_run
from ..run.rounds import mark_ended, mark_skipped
from ..run.session_state import SessionStateFile
from ..sandbox.ledger import sweep
from ..store.run_folder import RunFolder, Slot, read_if_whole
from . import compat
from .min_clean import MinClean
from .options import Options, command_for
from .progress import Progress
from .reports import apply_result, properties, skipped_itself


class Controller:
    """A pytest plugin for the process that the user started."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = Options.of(config)
        self._state_file = SessionStateFile(shared_folder(config))
        self._limits = RunLimits(self._state_file, budget=None)
        state = self._state_file.read()
        self._runs = [RunFolder(run.path) for run in state.runs.values()]
        self._reports: list[Report] = []
        self._report_messages: list[str] = []
        # The results of trials whose worker crashed, by node id, until they are reported.
        self._crashed: dict[str, Result] = {}
        self._skipped: list[Slot] = []
        self._progress = Progress(config, state)
        config.pluginmanager.register(self._progress, "clivsmcp-progress")
        self._min_clean = None
        if self._options.min_clean is not None:
            self._min_clean = MinClean(self._options.min_clean, state.working_arms)
            config.pluginmanager.register(self._min_clean, "clivsmcp-min-clean")
        # This keeps the trials of a pair close in time.
        compat.hand_out_one_at_a_time(config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport, sched: Any) -> None:
        """Clean up after a worker that died, and store its trial as an error."""
        # xdist puts a dead worker's other trials last, long after the rest of their pairs.
        compat.restore_collection_order(sched)
        self._wait_for_server_thread(report)
        self._clean_up_after_dead_processes()
        for run in self._runs:
            close_abandoned(run, "the worker that ran the trial crashed")
        slot = self._state_file.slots.get(report.nodeid)
        if slot is None:  # an ordinary test
            return
        mark_ended(self._state_file, slot)
        result = read_if_whole(slot.result)
        # With any other outcome the trial was over, and the crash came in its teardown.
        if result is not None and result.outcome == "error":
            self._limits.settle(result)
            apply_result(report, result)
            self._crashed[report.nodeid] = result
            reason_to_stop = self._limits.count_result(result, fatal=False)
            if reason_to_stop:
                compat.stop_distributing(self._config, reason_to_stop)

    def _wait_for_server_thread(self, report: pytest.TestReport) -> None:
        """If the dead worker was remote, wait for the thread that served it to unlock its trial."""
        threads = self._config.stash.get(SERVER_THREADS, {})
        thread = threads.get(compat.worker_of(report).gateway.id)
        if thread is not None:
            thread.join(timeout=10)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Send the teardown report that a dead worker did not: junit takes properties from it."""
        if skipped_itself(report):
            self._skipped.append(self._state_file.slots[report.nodeid])
            with suppress(OSError):  # on a full disk, the run stops anyway
                mark_skipped(self._state_file, self._skipped[-1])
        result = self._crashed.pop(report.nodeid, None)
        if result is None:
            return
        teardown = pytest.TestReport(
            nodeid=report.nodeid,
            location=report.location,
            keywords={},
            outcome="passed",
            longrepr=None,
            when="teardown",
            user_properties=properties(result),
            node=compat.worker_of(report),
        )
        self._config.hook.pytest_runtest_logreport(report=teardown)

    def pytest_keyboard_interrupt(self) -> None:
        self._limits.stop("it was interrupted")

    def _clean_up_after_dead_processes(self) -> None:
        for name, problem in sweep(self._options.session):
            if problem:
                trial_log.warning("could not clean up %s (%s): run `clivsmcp clean`", name, problem)

    # Last, so that xdist has ended its workers.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._clean_up_after_dead_processes()
        try:
            for run in self._runs:
                self._close_abandoned(run)
                self._note_skipped_tasks(run)
            self._reports = [Report(load_run(run.path)) for run in self._runs]
            self._write_reports()
        except (OSError, SetupError) as error:
            self._report_messages.append(f"could not write the report: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def _close_abandoned(self, run: RunFolder) -> None:
        """Store what dead workers left. If that fails, the report counts it all the same."""
        try:
            close_abandoned(run)
        except (OSError, SetupError) as error:
            trial_log.warning("an unfinished trial could not be closed: %s", error)

    def _note_skipped_tasks(self, run: RunFolder) -> None:
        """Store which tasks skipped themselves, so that no report waits for their trials."""
        pairs = {(slot.key.arm, slot.key.task) for slot in self._skipped if slot.run == run.path}
        if not pairs:
            return
        settings = run.settings()
        skipped = {arm: list(tasks) for arm, tasks in settings.skipped.items()}
        for arm, task in sorted(pairs):
            skipped.setdefault(arm, []).append(task)
        run.join(settings.model_copy(update={"skipped": skipped}))

    def _write_reports(self) -> None:
        for report in self._reports:
            for file in report.write_in_folder(self._options.reports):
                self._report_messages.append(f"report: {self._short_path(file)}")
        report_path = self._options.report_path
        if report_path:
            write_text(report_path, "\n".join(report.render("md") for report in self._reports))
            self._report_messages.append(f"report: {self._short_path(report_path)}")

    # The outermost wrapper, so that pytest's list of failures does not push this off the screen.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        yield
        is_verbose = self._config.get_verbosity() > 0
        lines = []
        for report in self._reports:
            lines.append(report.render("terminal") if is_verbose else report.screen())
        for reason, count in self._progress.skips.items():
            lines += wrap(f"{count} skipped: {reason}")
        for run in self._runs:
            folder = shlex.quote(str(self._short_path(run.path)))
            label = "run:" if is_verbose else "full report: clivsmcp report"
            lines.append(f"{label} {folder}")
        lines += self._report_messages
        for report in self._reports:
            lines += self._advice_on_adding_arms(report.run.settings)
        for line in lines:
            terminalreporter.line(line)
        for line in self._min_clean.lines if self._min_clean else ():
            terminalreporter.line(line, bold=True)

    def _advice_on_adding_arms(self, settings: RunSettings) -> list[str]:
        """Say how to add the other arms, if the run has only one and so compares nothing."""
        others = [arm for arm in settings.arm_order if arm not in settings.arms]
        if len(settings.arms) != 1 or not others or settings.mode == "replay":
            return []
        lines = [
            "Arms are compared within one run. To add the others to this one:",
            f"  {command_for(self._config, settings.run, others)}",
        ]
        if self._options.budget is not None:
            lines.append("--budget counts all that the run has spent, so raise it to match.")
        return lines

    def _short_path(self, path: Path) -> Path:
        """Return the path relative to where pytest was started, if it is below there."""
        here = self._config.invocation_params.dir
        if path.is_relative_to(here):
            return path.relative_to(here)
        return path
