"""Playing a recorded trial as often as it takes, each time with fresh fixtures."""

import dataclasses
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from ..records.base import SetupError
from ..records.result import Result
from ..replay.comparison import Comparison
from ..store.run_folder import Slot
from ..trial.attempt import Attempt
from ..trial.faults import describe_exception, is_fault
from ..trial.spec import TrialSpec
from . import compat
from .items import ATTEMPT


def with_replay_result(
    item: pytest.Function, attempt: Attempt, result: Result, *, accepts: bool = False
) -> Result:
    """Complete a replay's result. If anything differs, play the trial again to see what varies."""
    comparison = attempt.compare(result)
    if result.replay == "broken":
        return _with_differences(result, comparison)
    count = 1
    while comparison.needs_more_than(count):
        count += 1
        with _played(item, attempt.spec, f"play{count}") as (again, its_result):
            if its_result.got_it_right:
                comparison.add(again.as_play(its_result))
    result = _with_differences(result, comparison)
    if not result.differences:
        return result.model_copy(update={"replay": "same"})
    if accepts:
        comparison.accept()
    return result.model_copy(update={"replay": "changed", "accepted": accepts})


def _with_differences(result: Result, comparison: Comparison) -> Result:
    differences = comparison.differences(stopped_early=result.replay == "broken")
    return result.model_copy(
        update={"differences": differences, "not_compared": comparison.not_compared}
    )


def keep_if_same(item: pytest.Function, spec: TrialSpec) -> None:
    """Before a trial is recorded again, replay it. If it is the same, copy it into the new run."""
    assert spec.replay and spec.replay.recorded
    with spec.slot.lock():
        if spec.slot.result.exists() or spec.slot.pending.exists() or spec.slot.attempt_files():
            return
        with _played(item, spec.replay, "replay") as (attempt, result):
            if (result.error or "").startswith("Skipped"):  # it will skip the live trial too
                return
            if result.outcome == "error":
                raise SetupError(f"{result.key} could not be replayed: {result.error}")
            if result.replay == "broken" or with_replay_result(item, attempt, result).differences:
                return
        recorded = spec.replay.recorded
        for part in ("files", "accepted", "transcript", "prompt"):
            source, target = getattr(recorded.slot, part), getattr(spec.slot, part)
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
            elif source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
        paid_in = recorded.result.paid_in or recorded.result.run
        spec.slot.write(
            recorded.result.model_copy(update={"run": spec.identity.run, "paid_in": paid_in})
        )


@contextmanager
def _played(item: pytest.Function, spec: TrialSpec, label: str) -> Iterator[tuple[Attempt, Result]]:
    """Run a copy of the test with fresh fixtures. Its files last until the block ends."""
    copy = compat.copy_of(item, label)
    try:
        compat.tear_down_all_but_fixtures_of(copy)
    except Exception as error:
        raise SetupError(f"a fixture's teardown failed: {describe_exception(error)}") from None
    with tempfile.TemporaryDirectory(prefix="clivsmcp-") as scratch:
        attempt = Attempt(dataclasses.replace(spec, slot=Slot(Path(scratch), spec.slot.key)))
        copy.stash[ATTEMPT] = attempt
        observer = _Observer(attempt)
        item.config.pluginmanager.register(observer)
        try:
            compat.run_unreported(copy, item)
        finally:
            item.config.pluginmanager.unregister(observer)
        yield attempt, observer.result


class _Observer:
    """A pytest plugin that concludes an unreported attempt, before its folder is removed."""

    result: Result

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._failure: str | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.excinfo is not None and call.when != "teardown":
            self._failure = describe_exception(call.excinfo.value)
            if is_fault(call.excinfo.value):
                self._attempt.add_error(self._failure)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self.result = self._attempt.keep_files(self._attempt.conclude(self._failure))
