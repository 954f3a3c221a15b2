"""The work that must outlast any worker: progress, crashes, clean-up, reports, the exit code."""

import shlex
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from _clivsmcp_session import SERVER_THREADS, shared_folder

from .._util.logs import trial_log
from .._util.text import in_brief, one_line, plural
from ..analysis.results import by_task, checked, rate_of, without_errors
from ..records.base import SetupError
from ..records.result import Result
from ..records.run import RunSettings
from ..report import figures
from ..report.blocks import WIDTH, wrap
from ..report.document import Report, write_text
from ..run.limits import RunLimits
from ..run.loading import close_abandoned, load_run
from ..run.session_state import SessionState, SessionStateFile
from ..sandbox.ledger import sweep
from ..store.run_folder import RunFolder, read_if_whole
from . import compat
from .options import command_for, read_options
from .reports import (
    apply_result,
    carried_result,
    properties,
    skipped_itself,
    trial_outcome,
    was_held_by_budget,
)


class Controller:
    """A pytest plugin for the process that the user started."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = read_options(config)
        self._state_file = SessionStateFile(shared_folder(config))
        self._limits = RunLimits(self._state_file, budget=None)
        state = self._state_file.read()
        self._runs = [RunFolder(path) for path in state.runs]
        self._reports: list[Report] = []
        self._report_messages: list[str] = []
        # The results of trials whose worker crashed, by node id, until they are reported.
        self._crashed: dict[str, Result] = {}
        self._progress = _Progress(config, state)
        config.pluginmanager.register(self._progress, "clivsmcp-progress")
        self._min_clean = None
        if self._options.min_clean is not None:
            self._min_clean = _MinClean(self._options.min_clean, state.working_arms)
            config.pluginmanager.register(self._min_clean, "clivsmcp-min-clean")
        # This keeps the trials of a pair close in time.
        compat.hand_out_one_at_a_time(config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport, sched: Any) -> None:
        """Clean up after a worker that died, and store its trial as an error."""
        # xdist puts a dead worker's other trials last, long after the rest of their pairs.
        compat.restore_collection_order(sched)
        # If the worker was remote, the thread that served it must first unlock its trial.
        threads = self._config.stash.get(SERVER_THREADS, {})
        if thread := threads.get(compat.worker_of(report).gateway.id):
            thread.join(timeout=10)
        self._clean_up_after_dead_processes()
        for run in self._runs:
            close_abandoned(run, "the worker that ran the trial crashed")
        slot = self._state_file.slots.get(report.nodeid)
        if slot is None:  # an ordinary test
            return
        self._limits.mark_ended(slot)
        result = read_if_whole(slot.result)
        # With any other outcome the trial was over, and the crash came in its teardown.
        if result is not None and result.outcome == "error":
            self._limits.settle(result)
            apply_result(report, result)
            self._crashed[report.nodeid] = result
            reason_to_stop = self._limits.count_result(result, fatal=False)
            if reason_to_stop:
                compat.stop_distributing(self._config, reason_to_stop)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if skipped_itself(report):
            with suppress(OSError):  # on a full disk, the run stops anyway
                self._limits.mark_skipped(self._state_file.slots[report.nodeid])
        result = self._crashed.pop(report.nodeid, None)
        if result is None:
            return
        # junit takes the properties from the teardown report, which a dead worker never sent.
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
                try:
                    close_abandoned(run)
                except (OSError, SetupError) as error:  # the report counts the trial all the same
                    trial_log.warning("an unfinished trial could not be closed: %s", error)
                state = self._state_file.read().runs[run.path]
                if state.skipped:  # so that no report waits for their trials
                    run.join(state.add_skipped_to(run.settings()))
            self._reports = [Report(load_run(run.path)) for run in self._runs]
            self._write_reports()
        except (OSError, SetupError) as error:
            self._report_messages.append(f"could not write the report: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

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
        here = self._config.invocation_params.dir
        return path.relative_to(here) if path.is_relative_to(here) else path


class _Progress:
    """A pytest plugin that prints the run's header, and then a line for each trial."""

    def __init__(self, config: pytest.Config, state: SessionState) -> None:
        self.skips: Counter[str] = Counter()  # by reason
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
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            facts = reason.removeprefix("Skipped: ")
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


def _facts(result: Result, *, was_stored: bool) -> str:
    """Describe a result in a few words: its error, or else what it cost and what stands out."""
    if result.outcome == "error":
        return in_brief(result.error or "", WIDTH)
    about = "" if result.mode == "live" else "~"
    facts = [
        "tokens unknown" if result.tokens is None else f"{about}{result.tokens.total:,} tokens",
        "cost unknown" if result.cost_usd is None else f"{about}${result.cost_usd:.3f}",
    ]
    if result.seconds is not None:
        facts.append(f"{result.seconds:.1f} s")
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


class _MinClean:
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
        elif was_held_by_budget(report):
            self._budget_was_reached = True

    # Before the controller's, which fails the run if it cannot write a report.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        all_met = True
        for arm, results in self._results.items():
            is_met, findings = self._assess(results)
            all_met &= is_met
            verdict = "met" if is_met else "NOT MET"
            self.lines.append(f"min-clean {100 * self._least_rate:g}% {verdict}: {arm} {findings}")
        ended_normally = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if not ended_normally or not self._results:
            return
        if session.shouldfail or self._something_else_failed:
            return
        session.exitstatus = pytest.ExitCode.OK if all_met else pytest.ExitCode.TESTS_FAILED

    def _assess(self, results: list[Result]) -> tuple[bool, str]:
        """Return whether an arm meets --clivsmcp-min-clean, and what was found.

        An error counts as not clean, since nothing shows that the trial would have been.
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
