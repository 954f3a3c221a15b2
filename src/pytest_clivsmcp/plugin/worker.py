"""Running trials as tests. Each is reported from the store, skipped, or attempted and stored."""

import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import pytest

from .._util.logs import trial_log
from .._util.signals import interrupts_delayed
from .._util.text import shorten
from ..agents.commands import run_setup_command
from ..config.experiment import load_experiment
from ..records.base import SetupError
from ..records.result import Result
from ..run.attempt import Attempt
from ..run.faults import describe_exception, full_disk_fault, is_fault
from ..run.limits import Hold, StoreClient
from ..run.plan import TrialSpec
from ..run.trial import Trial
from ..scoring.results import INTERRUPTED, error_outcome, fill_in
from . import compat, use_variables_of
from .items import ATTEMPT, is_skip
from .reports import (
    apply_hold,
    apply_result,
    apply_skip,
    failing_line,
    label_if_skipped,
    properties,
    redact_report,
    with_answer_once,
    without_tracing,
)
from .unreported import compare_replay, keep_if_same

_NO_SCRIPT = (
    "the task has no rehearsal script: give one as `rehearsal`, to trial.run or in its front matter"
)

# While a trial is claimed, its item has one of these two, or else an `ATTEMPT`.
_STORED_RESULT = pytest.StashKey[Result]()
_HOLD = pytest.StashKey[Hold]()

Value = TypeVar("Value")


class Worker:
    """A pytest plugin that takes each trial through pytest's set-up, call and teardown."""

    def __init__(self, store_client: StoreClient, specs: Mapping[pytest.Item, TrialSpec]) -> None:
        self._store_client = store_client
        self._specs = specs
        self._in_test_body = False
        # Undoes what claiming the current trial did to its item.
        self._claim = ExitStack()
        # The attempt that has begun and has no stored result yet.
        self._unfinished: Attempt | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Make sure that an attempt gets a result and is released, even after Ctrl-C."""
        spec = self._specs.get(item)
        if spec is None:
            return (yield)
        try:
            self._store_client.wait_for_turn(spec.slot)
            self._replay_first(item, spec)
            return (yield)
        except BaseException as error:
            if self._unfinished is not None:
                self._unfinished.add_error(describe_exception(error))
                self._conclude_and_store(item, self._unfinished)
            raise
        finally:
            self._claim.close()
            if item.session.shouldstop:
                # If the trial filled the disk, there was no room to tell the others until now.
                with suppress(OSError):
                    self._store_client.stop(str(item.session.shouldstop))
            self._store_client.release(spec.slot)

    def _replay_first(self, item: pytest.Item, spec: TrialSpec) -> None:
        """Under --clivsmcp-rerecord, find out at no cost whether the trial must be paid for."""
        if spec.replay is None:
            return
        assert isinstance(item, pytest.Function)
        use_variables_of(item.config, spec.prepared_arm.experiment.folder)
        try:
            keep_if_same(item, spec)
        except (SetupError, OSError) as error:
            item.session.shouldstop = str(error)
            self._store_client.stop(str(error))

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Claim the trial. pytest calls this after it has read skip marks, and before fixtures."""
        spec = self._specs.get(item)
        if spec is None:
            return
        self._claim.close()  # a rerun plugin comes here again within one protocol
        use_variables_of(item.config, spec.prepared_arm.experiment.folder)
        surface = spec.prepared_arm.surface
        found = self._store_client.claim(spec.slot, surface, spec.hooks)
        if isinstance(found, Hold):
            self._stash_while_claimed(item, _HOLD, found)
            pytest.skip(found.reason)
        elif isinstance(found, Result):
            self._stash_while_claimed(item, _STORED_RESULT, found)
            self._claim.enter_context(compat.without_fixtures_or_body(item))
        else:
            attempt = Attempt(spec, partial(self._store_client.spend, spec.slot))
            self._store_client.begin(spec.slot)
            self._unfinished = attempt
            self._stash_while_claimed(item, ATTEMPT, attempt)

    def _stash_while_claimed(
        self, item: pytest.Item, key: pytest.StashKey[Value], value: Value
    ) -> None:
        item.stash[key] = value
        self._claim.callback(item.stash.__delitem__, key)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self._in_test_body = True
        try:
            return (yield)
        finally:
            self._in_test_body = False

    # The outermost wrapper, so that no xfail mark hides an error.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        spec = self._specs.get(item)
        if spec is None:
            return report
        if self._in_test_body:  # only a subtest makes a report from there
            self._add_subtest_as_check(call, report)
        else:
            self._report_on_phase(item, spec, call, report)
            label_if_skipped(report)
        if ATTEMPT in item.stash and (report.sections or report.longrepr):
            redact_report(report, item.stash[ATTEMPT].resources.redactor())
        if call.when == "teardown" and item.session.shouldfail:
            self._store_client.stop(str(item.session.shouldfail))
        return report

    def _add_subtest_as_check(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        attempt = self._unfinished
        if attempt is None or report.skipped:
            return
        name = f"subtest {len(attempt.checks) + 1}"
        if call.excinfo is not None:
            name += f": {_redacted_message(attempt, call.excinfo.value)}"
        attempt.add_check(name, ok=call.excinfo is None)

    def _report_on_phase(
        self,
        item: pytest.Item,
        spec: TrialSpec,
        call: pytest.CallInfo[None],
        report: pytest.TestReport,
    ) -> None:
        """Put the trial's result in the report, if this phase of the test ends the trial."""
        exception = call.excinfo.value if call.excinfo else None
        is_setup = call.when == "setup"
        if _STORED_RESULT in item.stash:
            if call.when == "call":
                _show_result(item, report, item.stash[_STORED_RESULT], was_stored=True)
        elif _HOLD in item.stash:
            if is_setup:
                apply_hold(report, item, item.stash[_HOLD])
        elif self._unfinished is not None:
            if not is_setup or exception is not None:
                self._finish(item, self._unfinished, exception, report)
        elif is_setup and report.failed and exception is not None:
            # Claiming the trial failed, as it does on a full disk.
            error = _describe_write_failure(spec, exception)
            result = fill_in(spec.pending, error_outcome(error), agent_started=False)
            _show_result(item, report, result)
            item.session.shouldstop = error

    def _finish(
        self,
        item: pytest.Item,
        attempt: Attempt,
        exception: BaseException | None,
        report: pytest.TestReport,
    ) -> None:
        """End the attempt, given what the task or its fixtures raised."""
        skipped = is_skip(exception)
        never_called = report.when == "teardown"  # as under --setup-only
        if not attempt.agent_started and (skipped or attempt.lacks_script or never_called):
            self._unfinished = None
            attempt.withdraw()
            if attempt.lacks_script:
                apply_skip(report, item, _NO_SCRIPT)
            return
        if skipped:
            attempt.add_error("the task skipped after trial.run: skip before it, at no cost")
        failure = None
        if exception is not None:
            failure = _redacted_message(attempt, exception)
            if is_fault(exception):
                attempt.add_error(failure)
        result = self._conclude_and_store(item, attempt, failure)
        if result.was_cut_by_budget:
            reason = f"{result.error}: cut short, to run again on resuming"
            apply_hold(report, item, Hold(reason, by_budget=True))
            return
        traceback = ""
        # If the agent was stopped, the traceback is of our code and tells the user nothing.
        was_stopped = attempt.error or attempt.timed_out or attempt.replay_failure
        if exception is not None and not was_stopped:
            traceback = report.longreprtext
            if isinstance(exception, AssertionError | pytest.fail.Exception):
                traceback = failing_line(exception, item.path.parent)
        _show_result(item, report, result, traceback=traceback)
        if result.outcome == "failed" and attempt.agent_run and not was_stopped:
            answer = attempt.resources.redactor().text(attempt.agent_run.transcript.answer)
            report.longrepr = with_answer_once(str(report.longrepr), answer)

    def _conclude_and_store(
        self, item: pytest.Item, attempt: Attempt, failure: str | None = None
    ) -> Result:
        """Store the attempt's result, and stop the run if that calls for it."""
        spec = attempt.spec
        result = None
        try:
            # The result is saved before the files are copied, since that is slow and can fail.
            with interrupts_delayed():
                self._unfinished = None
                result = attempt.conclude(failure)
                if spec.recorded is None:  # a replay has yet to be compared
                    with suppress(OSError):  # `_store` meets the error again, and reports it
                        self._store_client.write_pending(spec.slot, result)
            result = attempt.keep_files(result)
            if spec.recorded is not None and result.outcome != "error":
                assert isinstance(item, pytest.Function)
                played = result
                result = _as_error(played, INTERRUPTED)  # stored if Ctrl-C ends the comparison
                try:
                    result = compare_replay(item, attempt, played, accepts=spec.options.accept)
                except (SetupError, OSError) as error:
                    result = _as_error(played, _redacted_message(attempt, error))
        finally:
            if result is not None:
                with interrupts_delayed():
                    result = self._store(item, attempt, result)
        return result

    def _store(self, item: pytest.Item, attempt: Attempt, result: Result) -> Result:
        """Store and count a result. Return it, or an error if it could not be stored."""
        spec = attempt.spec
        fatal = attempt.agent_run is not None and attempt.agent_run.fatal
        try:
            self._store_client.store(spec.slot, result)
        except OSError as error:
            fatal = True
            message = f"cannot write {spec.slot.result}: {error.strerror}"
            # The error quotes the result, so that it is not lost.
            result = _as_error(result, f"{message}\nIt would have held: {result.model_dump_json()}")
        else:
            if result.was_cut_by_budget:
                return result
            try:
                spec.hooks.announce(result)
            except Exception:  # a bug in a user's plugin
                trial_log.exception("pytest_clivsmcp_result failed for %s", result.key)
        try:
            reason_to_stop = self._store_client.count_result(result, fatal=fatal)
        except OSError as error:
            reason_to_stop = _describe_write_failure(spec, error)
        if reason_to_stop:
            item.session.shouldstop = reason_to_stop
        return result


@contextmanager
def open_trial(item: pytest.Item, experiment_folder: Path | None) -> Iterator[Trial]:
    """Set up and tear down the `trial` fixture."""
    if ATTEMPT not in item.stash:
        pytest.fail(_why_not_a_trial(experiment_folder), pytrace=False)
    attempt = item.stash[ATTEMPT]
    try:
        trial = Trial(attempt)
        if attempt.spec.prepared_arm.arm.setup:
            run_setup_command(attempt.resources.launch())
        try:
            yield trial
        finally:
            attempt.resources.run_deferred()
    finally:
        attempt.resources.close(agent_started=attempt.agent_started)


def _why_not_a_trial(experiment_folder: Path | None) -> str:
    """Explain why a test that asks for the `trial` fixture was not collected as a task."""
    if experiment_folder is not None:
        try:
            load_experiment(experiment_folder)
        except SetupError as error:
            return str(error)
    return (
        "a test that uses `trial` must take it as an argument, and lie in an experiment: "
        "a folder with an experiment.toml"
    )


def _describe_write_failure(spec: TrialSpec, error: BaseException) -> str:
    """Name the disk that is full, or else say what went wrong."""
    disk_fault = full_disk_fault(spec.slot.run, Path(tempfile.gettempdir()))
    if isinstance(error, SetupError):
        return disk_fault or str(error)
    return disk_fault or f"cannot write the run's files: {_message_of(error)}"


def _as_error(result: Result, message: str) -> Result:
    return fill_in(result, outcome="error", error=message)


def _show_result(
    item: pytest.Item,
    report: pytest.TestReport,
    result: Result,
    *,
    traceback: str = "",
    was_stored: bool = False,
) -> None:
    """Put a result in the report, and its properties where junit XML will find them."""
    apply_result(report, result, traceback=traceback, was_stored=was_stored)
    ours = properties(result)
    our_names = {name for name, _ in ours}
    others = [entry for entry in item.user_properties if entry[0] not in our_names]
    # junit reads them from the teardown report, which copies the item's.
    item.user_properties[:] = others + ours
    report.user_properties = list(item.user_properties)


def _message_of(exception: BaseException) -> str:
    """Describe an exception. An assertion's own message needs no type in front."""
    if isinstance(exception, AssertionError) and str(exception):
        return without_tracing(str(exception))
    return describe_exception(exception)


def _redacted_message(attempt: Attempt, exception: BaseException) -> str:
    return shorten(attempt.resources.redactor().text(_message_of(exception)), 2000)
