"""Running a copy of a test that is neither reported nor stored.

Replays do so here, to see what varies from one play to the next. So does `task_check`.
"""

import dataclasses
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, cast

import pytest

from ..records.base import SetupError
from ..records.result import Result
from ..run.attempt import Attempt
from ..run.faults import describe_exception, is_fault
from ..run.plan import TrialSpec
from ..scoring.results import fill_in
from ..store.run_folder import Slot
from . import compat
from .items import ATTEMPT


class Unreported(Attempt):
    """The attempt of such a copy. As a pytest plugin, it hears what the task raises."""

    def __init__(self, spec: TrialSpec) -> None:
        super().__init__(spec)
        self.raised: list[BaseException] = []

    @classmethod
    @contextmanager
    def played(cls, item: pytest.Function, spec: TrialSpec, label: str) -> Iterator[Self]:
        """Run the copy, and keep its files until the block ends.

        It gets fresh fixtures, except those of its class, module and session.
        """
        copy = compat.copy_of(item, label)
        cls.before_setup(copy)
        with tempfile.TemporaryDirectory(prefix="clivsmcp-") as scratch:
            attempt = cls(dataclasses.replace(spec, slot=Slot(Path(scratch), spec.slot.key)))
            copy.stash[ATTEMPT] = cast(Attempt, attempt)
            item.config.pluginmanager.register(attempt)
            try:
                compat.run_unreported(copy, next_item=item)
            finally:
                item.config.pluginmanager.unregister(attempt)
            yield attempt

    @staticmethod
    def before_setup(copy: pytest.Function) -> None:
        pass

    def on_exception(self, error: BaseException) -> None:
        """Called while the task's fixtures are still set up."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.excinfo is not None and call.when != "teardown":
            self.raised.append(call.excinfo.value)
            self.on_exception(call.excinfo.value)
        return (yield)


class _Replay(Unreported):
    result: Result

    @staticmethod
    def before_setup(copy: pytest.Function) -> None:
        try:
            compat.tear_down_all_but_fixtures_of(copy)
        except Exception as error:
            raise SetupError(f"a fixture's teardown failed: {describe_exception(error)}") from None

    def on_exception(self, error: BaseException) -> None:
        if is_fault(error):
            self.add_error(describe_exception(error))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        """Conclude the attempt before its folder is removed."""
        failure = describe_exception(self.raised[-1]) if self.raised else None
        self.result = self.keep_files(self.conclude(failure))


def compare_replay(
    item: pytest.Function, attempt: Attempt, result: Result, *, accepts: bool = False
) -> Result:
    """Complete a replay's result. If anything differs, play the trial again to see what varies."""
    comparison = attempt.compare(result)
    is_broken = result.replay == "broken"
    count = 1
    while not is_broken and comparison.needs_more_than(count):
        count += 1
        with _Replay.played(item, attempt.spec, f"play{count}") as again:
            if again.result.got_it_right:
                comparison.add(again.as_play(again.result))
    differences = comparison.differences(stopped_early=is_broken)
    result = fill_in(result, differences=differences, not_compared=comparison.not_compared)
    if is_broken:
        return result
    if not differences:
        return fill_in(result, replay="same")
    if accepts:
        comparison.accept()
    return fill_in(result, replay="changed", accepted=accepts)


def keep_if_same(item: pytest.Function, spec: TrialSpec) -> None:
    """Before a trial is recorded again, replay it. If it is the same, copy it into the new run."""
    assert spec.replay and spec.replay.recorded
    with spec.slot.lock():
        if spec.slot.result.exists() or spec.slot.pending.exists() or spec.slot.attempt_files():
            return
        with _Replay.played(item, spec.replay, "replay") as attempt:
            result = attempt.result
            if any(isinstance(error, pytest.skip.Exception) for error in attempt.raised):
                return  # it will skip the live trial too
            if result.outcome == "error":
                raise SetupError(f"{result.key} could not be replayed: {result.error}")
            if result.replay == "broken" or compare_replay(item, attempt, result).differences:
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
        spec.slot.write(fill_in(recorded.result, run=spec.pending.run, paid_in=paid_in))
