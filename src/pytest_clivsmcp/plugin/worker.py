"""Running trials as tests: claiming each, reporting it from the store or attempting it."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from ..agents.commands import set_up
from ..attempt import Assignment, Attempt, describe
from ..logs import trial_log
from ..records.base import SetupError
from ..records.result import Check, Result
from ..records.text import shorten
from ..trial import Trial
from .desk import Desk
from .reports import apply_result, properties, redact_report

DETAIL_LIMIT = 2000
NO_SCRIPT = (
    "the task has no rehearsal script: give one as `rehearsal`, to trial.run or in its front matter"
)

_ATTEMPT = pytest.StashKey[Attempt]()
_STORED = pytest.StashKey[Result]()


@contextmanager
def open_trial(item: pytest.Item) -> Iterator[Trial]:
    if _ATTEMPT not in item.stash:
        pytest.fail(
            "a test that uses `trial` must take it as an argument, and lie in an experiment: "
            "a folder with an experiment.toml",
            pytrace=False,
        )
    attempt = item.stash[_ATTEMPT]
    try:
        trial = Trial(attempt)
        if attempt.assignment.kit.arm.setup:
            set_up(attempt.launch())
        try:
            yield trial
        finally:
            trial._tear_down()
    finally:
        attempt.close()


class Worker:
    def __init__(self, desk: Desk, assignments: Mapping[pytest.Item, Assignment]) -> None:
        self._desk, self._assignments = desk, assignments
        self._in_body = False
        self._claim = ExitStack()
        self._open: Attempt | None = None  # begun, and not yet stored

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if (job := self._assignments.get(item)) is None:
            return (yield)
        try:
            self._desk.enter(job.slot)
            return (yield)
        except BaseException as error:
            if self._open:
                self._open.error = self._open.error or describe(error)
                self._store(item, self._open)
            raise
        finally:
            self._claim.close()
            self._desk.leave(job.slot)

    # After the skip marks are read, and before any fixture.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        job = self._assignments.get(item)
        if job is None:
            return
        self._claim.close()  # a rerun plugin comes here again within one protocol
        found = self._desk.claim(job.slot, job.blank, job.kit.surface, job.hooks)
        if isinstance(found, str):
            raise pytest.skip.Exception(found, _use_item_location=True)
        if found:
            self._hold(item, _STORED, found)
            self._claim.enter_context(_doing_nothing(item))
        else:
            attempt = Attempt(job)
            self._desk.begin(job.slot)
            self._open = attempt
            self._hold(item, _ATTEMPT, attempt)

    def _hold(self, item: pytest.Item, key: pytest.StashKey[Any], value: object) -> None:
        item.stash[key] = value
        self._claim.callback(item.stash.__delitem__, key)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self._in_body = True
        try:
            return (yield)
        finally:
            self._in_body = False

    # Outermost, so that no xfail mark hides an error.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (job := self._assignments.get(item)) is None:
            return report
        if self._in_body:  # a subtest's report: it is one check, and the task goes on
            if self._open and not report.skipped:
                name = f"subtest {len(self._open.checks) + 1}"
                name += f": {self._said(self._open, call)}" if call.excinfo else ""
                self._open.checks.append(Check(name=name, ok=call.excinfo is None))
        elif _STORED in item.stash:
            if call.when == "call":
                _report(item, report, item.stash[_STORED], stored=True)
        elif self._open and (call.when != "setup" or call.excinfo):
            self._finish(item, self._open, call, report)
        elif call.when == "setup" and report.failed:
            # The claim itself failed, as it does on a full disk.
            error = f"cannot write to the run's folder: {_last_error(call)}"
            _report(
                item, report, job.blank.model_copy(update={"error": error, "agent_started": False})
            )
            item.session.shouldstop = error
        if report.skipped and not self._in_body:
            report.__dict__.setdefault("clivsmcp_outcome", "skipped")
        if _ATTEMPT in item.stash and (report.sections or report.longrepr):
            redact_report(report, item.stash[_ATTEMPT].redactor())
        if call.when == "teardown" and item.session.shouldfail:
            self._desk.stop(str(item.session.shouldfail))
        return report

    def _finish(
        self,
        item: pytest.Item,
        attempt: Attempt,
        call: pytest.CallInfo[None],
        report: pytest.TestReport,
    ) -> None:
        raised = call.excinfo.value if call.excinfo else None
        skipped = isinstance(raised, pytest.skip.Exception | pytest.xfail.Exception)
        if attempt.transcript is None and (
            skipped or attempt.unrehearsed or call.when == "teardown"
        ):
            self._open = None
            attempt.assignment.slot.pending.unlink(missing_ok=True)
            if attempt.unrehearsed:
                report.__dict__.pop("wasxfail", None)
                report.outcome = "skipped"
                report.longrepr = (str(item.path), (item.location[1] or 0) + 1, NO_SCRIPT)
            return
        if skipped:
            attempt.error = attempt.error or "the task skipped after trial.run: skip before paying"
        said = self._said(attempt, call) if raised else None
        if isinstance(raised, SetupError):  # ours or a service's, even after an unmet check
            attempt.error = attempt.error or said
        failed = isinstance(raised, AssertionError | pytest.fail.Exception)
        result = self._store(
            item, attempt, failure=said if failed else None, crash=None if failed else said
        )
        # Where the agent was stopped, the traceback is ours and tells the user nothing.
        shows_task = raised and not (attempt.error or attempt.ending.timed_out)
        _report(item, report, result, traceback=report.longreprtext if shows_task else "")

    def _said(self, attempt: Attempt, call: pytest.CallInfo[None]) -> str:
        return shorten(attempt.redactor().text(_last_error(call)), DETAIL_LIMIT)

    def _store(self, item: pytest.Item, attempt: Attempt, **raised: str | None) -> Result:
        self._open = None
        job, result = attempt.assignment, attempt.conclude(**raised)
        try:
            self._desk.store(job.slot, result)
        except OSError as error:
            attempt.fatal = True
            lost = f"cannot write {job.slot.result}: {error.strerror}\nIt would have held: "
            result = result.model_copy(
                update={"outcome": "error", "error": lost + result.model_dump_json()}
            )
        else:
            try:
                job.hooks.announce(result)
            except Exception:
                trial_log.exception("pytest_clivsmcp_result failed for %s", result.key)
        try:
            reason = self._desk.note(result, fatal=attempt.fatal)
        except OSError as error:
            reason = f"cannot write {error.filename}: {error.strerror}"
        if reason:
            item.session.shouldstop = reason
        return result


def _report(item: pytest.Item, report: pytest.TestReport, result: Result, **how: Any) -> None:
    apply_result(report, result, **how)
    ours = properties(result)
    # junit reads them from the teardown report, which copies the item's.
    item.user_properties[:] = [p for p in item.user_properties if p[0] not in dict(ours)] + ours
    report.user_properties = list(item.user_properties)


def _last_error(call: pytest.CallInfo[None]) -> str:
    assert call.excinfo
    error = call.excinfo.value
    return str(error) if isinstance(error, AssertionError) and str(error) else describe(error)


@contextmanager
def _doing_nothing(item: pytest.Item) -> Iterator[None]:
    """Let pytest go through its motions with no fixture and no body."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item, "setup", lambda: None)
        patch.setattr(item, "runtest", lambda: None)
        yield
