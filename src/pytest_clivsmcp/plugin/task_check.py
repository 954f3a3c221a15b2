"""Finding out, before a task is paid for, whether its result would mean anything."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from traceback import extract_tb

import pytest

from .._util.text import in_brief
from ..model.script import Script
from ..records.base import Mode, SetupError
from ..records.result import Result
from ..records.transcript import Transcript
from ..run.faults import describe_exception
from ..run.plan import TrialSpec
from ..run.trial import Trial
from ..store.run_folder import RunFolder, read_if_whole
from . import compat
from .items import is_skip
from .unreported import Unreported


@dataclass
class TaskFindings:
    """What is wrong with some tasks, in sentences for the user.

    Attributes:
        tried: How many tasks got as far as a stand-in.
        refusals: Tasks whose trials would be paid for and mean nothing.
        broken: Tasks that fail before the agent starts, so that their trials cost nothing.
    """

    tried: int = 0
    refusals: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Idle(Unreported):
    """An attempt whose agent does and says nothing."""

    repeats_prompt = False
    was_asked = False
    bug: BaseException | None = None

    def run(self, prompt: str, script: Script | None) -> Transcript:
        self.was_asked = True
        return Transcript(answer=prompt if self.repeats_prompt else "", ending="completed")

    def on_exception(self, error: BaseException) -> None:
        if self.was_asked and _is_a_bug(error, self.resources.folder.work):
            self.bug = error

    @property
    def passed(self) -> bool:
        return self.was_asked and not self.raised and all(check.ok for check in self.checks)

    def describe(self, error: BaseException) -> str:
        return in_brief(self.resources.redactor().text(describe_exception(error)), 300)


class _Echo(_Idle):
    repeats_prompt = True


class _LateTeardown:
    """A pytest plugin that ends the fixtures which a try left, once a test does not share them.

    A try cannot know which test comes next: xdist has yet to hand them out.
    """

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        with suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
            compat.tear_down_all_but_fixtures_of(item)


def try_tasks(specs: Mapping[pytest.Function, TrialSpec]) -> TaskFindings:
    """Try each task with both stand-ins, in the first of its trials that reaches the agent."""
    findings = TaskFindings()
    reached: set[str] = set()
    broken: dict[str, str] = {}
    if specs:
        next(iter(specs)).config.pluginmanager.register(_LateTeardown())
    for item, spec in specs.items():
        task = spec.trial.task
        if task in reached:
            continue
        with _Idle.played(item, spec, "idle") as idle:
            error = idle.raised[0] if idle.raised else None
        if idle.was_asked:
            reached.add(task)
            with _Echo.played(item, spec, "echo") as echo:
                _add_findings(findings, task, idle, echo)
        elif not is_skip(error):
            cause = idle.describe(error) if error else "it never called trial.run"
            broken.setdefault(task, f"the task {task} does not get as far as the agent: {cause}")
    findings.tried = len(reached)
    findings.broken = list(broken.values())
    return findings


def _add_findings(findings: TaskFindings, task: str, idle: _Idle, echo: _Echo) -> None:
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
    """Whether a check would raise this whatever the agent had done."""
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


def scored_tasks(run: RunFolder) -> set[str]:
    tasks = {folder.name for folder in run.path.glob("results/*/*")}
    return {task for task in tasks if any(r.outcome != "error" for r in _results(run, task))}


def passed_tasks(
    runs_folders: Iterable[Path], tasks: Collection[str]
) -> dict[str, set[tuple[Mode, str]]]:
    """Return, for each task, the mode and hash of code of every run in which a trial passed it."""
    passed: dict[str, set[tuple[Mode, str]]] = {task: set() for task in tasks}
    for folder in runs_folders if tasks else ():
        for settings_file in folder.glob("*/run.json"):
            run = RunFolder(settings_file.parent)
            with suppress(SetupError):  # a run that cannot be read shows nothing
                settings = run.settings()
                for task in settings.tasks.keys() & passed.keys():
                    if any(result.got_it_right for result in _results(run, task)):
                        passed[task].add((settings.mode, settings.tasks[task].code))
    return passed


def _results(run: RunFolder, task: str) -> Iterator[Result]:
    """Read a task's results one by one, since the first often tells."""
    return filter(None, map(read_if_whole, run.path.glob(f"results/*/{task}/*.json")))
