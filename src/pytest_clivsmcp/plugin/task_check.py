"""Catching a bad task before it is paid for, by running it with a stand-in for the agent."""

import dataclasses
import itertools
import tempfile
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path

import pytest

from .._util.text import in_brief
from ..agents.rehearsal.actions import Script
from ..records.transcript import Transcript
from ..store.run_folder import Slot
from ..trial.attempt import Attempt
from ..trial.faults import describe_exception
from ..trial.spec import TrialSpec
from . import compat
from .items import ATTEMPT

_ERROR_LIMIT = 300


@dataclasses.dataclass
class TaskFindings:
    """What is wrong with some tasks. Each list has sentences for the user.

    Attributes:
        tried: How many tasks the stand-ins ran.
        refusals: Tasks whose trials would be paid for and mean nothing.
        broken: Tasks that fail before the agent starts, so that their trials cost nothing.
    """

    tried: int
    refusals: list[str] = dataclasses.field(default_factory=list)
    broken: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


class _StandIn(Attempt):
    """An attempt whose agent does nothing. It says nothing too, or only repeats the prompt.

    It is a pytest plugin as well, which hears what the task and its subtests raise.
    """

    def __init__(self, spec: TrialSpec, item: pytest.Function, *, repeats_prompt: bool) -> None:
        super().__init__(spec)
        self.item = compat.copy_of(item, "echo" if repeats_prompt else "idle")
        self.was_asked = False
        self.raised: list[BaseException] = []
        self._repeats_prompt = repeats_prompt

    def play(self, next_item: pytest.Function | None) -> None:
        """Run the task. The fixtures that the next test shares stay set up."""
        plugins = self.item.config.pluginmanager
        self.item.stash[ATTEMPT] = self
        plugins.register(self)
        try:
            compat.run_unreported(self.item, next_item)
        finally:
            plugins.unregister(self)

    def run(self, prompt: str, script: Script | None) -> Transcript:
        self.was_asked = True
        return Transcript(answer=prompt if self._repeats_prompt else "", ending="completed")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.excinfo is not None and call.when != "teardown":
            self.raised.append(call.excinfo.value)
        return (yield)

    @property
    def passed(self) -> bool:
        return self.was_asked and not self.raised and all(check.ok for check in self.checks)


def check_tasks(specs: Mapping[pytest.Function, TrialSpec]) -> TaskFindings:
    """Try each of these trials with both stand-ins. Nothing is stored or reported."""
    stand_ins = []
    with tempfile.TemporaryDirectory(prefix="clivsmcp-") as scratch:
        for item, spec in specs.items():
            unstored = dataclasses.replace(spec, slot=Slot(Path(scratch), spec.slot.key))
            stand_ins.append(_StandIn(unstored, item, repeats_prompt=False))
            stand_ins.append(_StandIn(unstored, item, repeats_prompt=True))
        for stand_in, following in itertools.zip_longest(stand_ins, stand_ins[1:]):
            stand_in.play(following.item if following else None)

    findings = TaskFindings(tried=len(specs))
    for idle, echo in zip(stand_ins[::2], stand_ins[1::2], strict=True):
        task = idle.spec.slot.key.task
        if idle.passed:
            findings.refusals.append(
                f"the task {task} passes when the agent does and says nothing, so it is already "
                "true or checks nothing. Give it a check that only the work can meet. If doing "
                "nothing is right, set `may_do_nothing` in its mark or front matter"
            )
        elif echo.passed:
            findings.warnings.append(
                f"the task {task} passes when the agent only repeats the prompt, which may give "
                "the answer away"
            )
        findings.broken += _why_never_asked(idle)
    return findings


def _why_never_asked(stand_in: _StandIn) -> Iterator[str]:
    """Say why a task did not reach `trial.run`, unless it did, or skipped itself."""
    error = stand_in.raised[0] if stand_in.raised else None
    if stand_in.was_asked or isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        return
    cause = describe_exception(error) if error else "it never called trial.run"
    cause = in_brief(stand_in.resources.redactor().text(cause), _ERROR_LIMIT)
    yield f"the task {stand_in.spec.slot.key.task} does not get as far as the agent: {cause}"
