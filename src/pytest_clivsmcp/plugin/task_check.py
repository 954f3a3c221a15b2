"""Catching a bad task before it is paid for, by running it with a stand-in for the agent."""

import dataclasses
import sys
import tempfile
from collections.abc import Generator, Mapping
from contextlib import suppress
from pathlib import Path
from traceback import extract_tb

import pytest

from .._util.text import in_brief
from ..agents.rehearsal.actions import Script
from ..records.transcript import Transcript
from ..store.run_folder import Slot
from ..trial.attempt import Attempt
from ..trial.faults import describe_exception
from ..trial.spec import TrialSpec
from ..trial.trial import Trial
from . import compat
from .items import ATTEMPT

_ERROR_LIMIT = 300


@dataclasses.dataclass
class TaskFindings:
    """What is wrong with some tasks. Each list has sentences for the user.

    Attributes:
        tried: How many tasks got as far as a stand-in.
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
        self._original = item
        self.item = compat.copy_of(item, "echo" if repeats_prompt else "idle")
        self.was_asked = False
        self.raised: list[BaseException] = []
        self.bug: BaseException | None = None
        self._repeats_prompt = repeats_prompt

    def play(self) -> None:
        """Run the task. The fixtures of its class, module and session stay set up."""
        plugins = self.item.config.pluginmanager
        self.item.stash[ATTEMPT] = self
        plugins.register(self)
        try:
            compat.run_unreported(self.item, next_item=self._original)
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
            if self.was_asked and _is_a_bug(call.excinfo.value, self.resources.folder.work):
                self.bug = call.excinfo.value
        return (yield)

    @property
    def passed(self) -> bool:
        return self.was_asked and not self.raised and all(check.ok for check in self.checks)

    def describe(self, error: BaseException) -> str:
        return in_brief(self.resources.redactor().text(describe_exception(error)), _ERROR_LIMIT)


class _LateTeardown:
    """A pytest plugin that ends the fixtures which a try left, once a test does not share them.

    A try cannot know which test comes next: xdist has yet to hand them out.
    """

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        with suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
            compat.tear_down_all_but_fixtures_of(item)


def check_tasks(specs: Mapping[pytest.Function, TrialSpec]) -> TaskFindings:
    """Try each task with both stand-ins, in the first of its trials that reaches the agent.

    Nothing is stored or reported.
    """
    findings = TaskFindings(tried=0)
    reached: set[str] = set()
    broken: dict[str, str] = {}
    if specs:
        next(iter(specs)).config.pluginmanager.register(_LateTeardown())
    for item, spec in specs.items():
        task = spec.slot.key.task
        if task in reached:
            continue
        idle = _played(item, spec, repeats_prompt=False)
        if idle.was_asked:
            reached.add(task)
            _add_findings(findings, idle, _played(item, spec, repeats_prompt=True))
        elif cause := _why_never_asked(idle):
            broken.setdefault(task, f"the task {task} does not get as far as the agent: {cause}")
    findings.tried = len(reached)
    findings.broken = list(broken.values())
    return findings


def _played(item: pytest.Function, spec: TrialSpec, *, repeats_prompt: bool) -> _StandIn:
    with tempfile.TemporaryDirectory(prefix="clivsmcp-") as scratch:
        unstored = dataclasses.replace(spec, slot=Slot(Path(scratch), spec.slot.key))
        stand_in = _StandIn(unstored, item, repeats_prompt=repeats_prompt)
        stand_in.play()
    return stand_in


def _add_findings(findings: TaskFindings, idle: _StandIn, echo: _StandIn) -> None:
    task = idle.spec.slot.key.task
    if bug := idle.bug or echo.bug:
        findings.refusals.append(f"the task {task} has a bug in its checks: {idle.describe(bug)}")
    elif idle.passed:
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


def _is_a_bug(error: BaseException, workdir: Path) -> bool:
    """Say whether a check would raise this whatever the agent had done."""
    if isinstance(error, AttributeError):
        return isinstance(error.obj, Trial | Transcript)
    # A variable may be bound only when the agent has left something to find.
    if not isinstance(error, NameError | ImportError) or isinstance(error, UnboundLocalError):
        return False
    # A check may evaluate or import what the agent wrote.
    files = [frame.filename for frame in extract_tb(error.__traceback__)]
    return not files[-1].startswith("<") and not any(
        Path(place).resolve().is_relative_to(workdir) for place in [*files, *sys.path]
    )


def _why_never_asked(stand_in: _StandIn) -> str | None:
    """Say why a task did not reach `trial.run`, unless it skipped itself."""
    error = stand_in.raised[0] if stand_in.raised else None
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        return None
    return stand_in.describe(error) if error else "it never called trial.run"
