"""Turning the chosen pytest items into plain data, and having `run/` prepare them."""

import dataclasses
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from traceback import extract_tb

import pytest

from _clivsmcp_session import channel_to_controller, shared_folder

from .._util.text import in_brief
from ..agents.hooks import HOOK_PREFIX, Hooks, import_plugins
from ..model.script import Script
from ..records.base import Mode, SetupError
from ..records.result import Agent
from ..records.transcript import Transcript
from ..report import figures
from ..run.attempt import Attempt
from ..run.digests import task_file_digest
from ..run.faults import describe_exception
from ..run.limits import LocalStoreClient, StoreClient
from ..run.plan import PlannedTrial, RunPlan
from ..run.preparation import (
    RunRegistration,
    build_trial_specs,
    passed_tasks,
    prepare_run,
    register_runs,
    scored_tasks,
)
from ..run.session_state import PreparedAgent, SessionStateFile
from ..run.spec import TrialSpec
from ..run.task_digest import task_digest
from ..run.trial import Trial
from ..sandbox.gateway import note_earlier_servers
from ..store.run_folder import RunFolder, Slot
from . import compat, use_variables_of
from .items import ATTEMPT, GoneTrial, TrialItem
from .markdown import task_file_of
from .options import Options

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


_STAND_IN = PreparedAgent(
    agent=Agent(name="stand-in", model=""), deny_rules=False, tool_search=False, first_requests={}
)


def prepare(
    config: pytest.Config,
    options: Options,
    trials: list[TrialItem],
    runs: Mapping[Path, RunFolder],
    gone: Sequence[GoneTrial],
) -> tuple[StoreClient, dict[pytest.Item, TrialSpec]]:
    """Prepare the runs. Return this worker's way to the store, and the inputs of each trial.

    `runs` has the run of each experiment, by the experiment's folder.
    """
    note_earlier_servers()
    store_client: StoreClient
    channel = channel_to_controller(config)
    if channel is None:
        experiments = _by_experiment(config, options, trials, runs, gone)
        state_file = SessionStateFile(shared_folder(config))
        agents = _prepare_once(state_file, experiments)
        store_client = LocalStoreClient(state_file)
    else:
        from .remote import RemoteStoreClient

        store_client = RemoteStoreClient(config, channel, options.session)
        experiments = _by_experiment(config, options, trials, store_client.scratch_runs(runs), gone)
        registrations = [experiment.prepare() for experiment in experiments]
        store_client.register(registrations)
        agents = [registration.agent for registration in registrations]
    specs: dict[pytest.Item, TrialSpec] = {}
    for experiment, agent in zip(experiments, agents, strict=True):
        specs.update(experiment.trial_specs(agent))
    return store_client, specs


def write_task_findings(
    config: pytest.Config, options: Options, trials: list[TrialItem], runs: Mapping[Path, RunFolder]
) -> None:
    """Check the tasks of one experiment for `clivsmcp doctor`, which cannot collect them itself."""
    assert options.findings_file
    experiment, *_ = _by_experiment(config, options, trials, runs)
    options.findings_file.write_text(json.dumps(vars(experiment.task_findings())))


def _by_experiment(
    config: pytest.Config,
    options: Options,
    trials: list[TrialItem],
    runs: Mapping[Path, RunFolder],
    gone: Sequence[GoneTrial] = (),
) -> list["_ExperimentItems"]:
    groups: dict[Path, list[TrialItem]] = defaultdict(list)
    for trial in trials:
        groups[trial.experiment.folder].append(trial)
    return [
        _ExperimentItems(config, options, group, runs[folder], gone)
        for folder, group in groups.items()
    ]


def _prepare_once(
    state_file: SessionStateFile, experiments: list["_ExperimentItems"]
) -> list[PreparedAgent]:
    """Prepare the runs if this worker is the first. The others wait, and read what it found."""
    with state_file.edit() as state:
        is_first = not (state.agents or state.problem)
        if is_first:
            try:
                registrations = [experiment.prepare() for experiment in experiments]
                register_runs(state_file, state, registrations)
                state.agents = [registration.agent for registration in registrations]
            except (SetupError, OSError) as error:
                state.problem = str(error)
    if state.problem:
        raise SetupError(state.problem)
    return state.agents


class _ExperimentItems:
    """The chosen items of one experiment, with what only pytest knows about them."""

    def __init__(
        self,
        config: pytest.Config,
        options: Options,
        trials: list[TrialItem],
        run: RunFolder,
        gone: Sequence[GoneTrial],
    ) -> None:
        experiment = trials[0].experiment
        use_variables_of(config, experiment.folder)
        stored = run.settings() if run.settings_file.exists() else None
        recording = options.recording_of(experiment.folder)
        self._config = config
        self._trials = trials
        self._experiment_plugins = import_plugins(experiment.plugins, experiment.folder)
        self._hooks_by_folder: dict[Path, Hooks] = {}
        self._plan = RunPlan(
            experiment=experiment,
            trials=[self._planned(trial) for trial in trials],
            choices=options.continuing(stored).replaying(recording).run_choices(),
            run=run,
            stored_settings=stored,
            root=config.rootpath,
            runs_folder=options.folder or options.runs_of(experiment.folder),
            recording=recording,
            gone=[item.key for item in gone if item.path == experiment.folder],
        )

    def prepare(self) -> RunRegistration:
        """Check the arms and the agent, and return what must be added to the run."""
        use_variables_of(self._config, self._plan.experiment.folder)
        digests = {}
        for trial in self._trials:
            if trial.key.task not in digests:
                digests[trial.key.task] = self._task_digest(trial.item, self._plan.choices.mode)
        registration = prepare_run(
            self._plan, digests, conftest_hooks=self._is_scored_by_a_conftest()
        )
        if self._plan.choices.mode == "live" and not self._config.getoption("setuponly", False):
            findings = self.task_findings()
            if findings.refusals:
                raise SetupError(".\n".join(findings.refusals))
            registration.notices += findings.warnings
        return registration

    def task_findings(self) -> TaskFindings:
        """Check each task that has no scored trial in the run yet, in one working arm."""
        plan = self._plan
        paid_for = scored_tasks(plan.run)
        chosen: dict[str, tuple[TrialItem, PlannedTrial]] = {}
        in_each_arm: dict[tuple[str, str], tuple[TrialItem, PlannedTrial]] = {}
        for trial, planned in zip(self._trials, plan.trials, strict=True):
            if trial.key.task not in paid_for and planned.arm.expect == "pass":
                chosen.setdefault(trial.key.task, (trial, planned))
                in_each_arm.setdefault((trial.key.task, trial.key.arm), (trial, planned))
        to_try = []
        # A try would make and remove real things there, such as repositories.
        if not any(target.is_real for target in plan.targets):
            for trial, planned in in_each_arm.values():
                if not (trial.parameter.may_do_nothing or planned.self_reported):
                    to_try.append((trial.item, planned))
        specs = build_trial_specs(plan, _STAND_IN, [planned for _, planned in to_try])
        findings = check_tasks({item: spec for (item, _), spec in zip(to_try, specs, strict=True)})

        passed = passed_tasks({plan.runs_folder, plan.run.path.parent}, chosen)
        unproven = []
        for task, (trial, _) in chosen.items():
            if not any(self._task_digest(trial.item, mode) == code for mode, code in passed[task]):
                unproven.append(task)
        if unproven:
            findings.warnings.append(
                f"no rehearsal has shown that these tasks can be done: {figures.some(unproven, 8)}"
            )
        return findings

    def trial_specs(self, agent: PreparedAgent) -> dict[pytest.Item, TrialSpec]:
        """Return the inputs of each item."""
        use_variables_of(self._config, self._plan.experiment.folder)
        specs = build_trial_specs(self._plan, agent, self._plan.trials)
        return {trial.item: spec for trial, spec in zip(self._trials, specs, strict=True)}

    def _planned(self, trial: TrialItem) -> PlannedTrial:
        markdown_task = task_file_of(trial.item)
        return PlannedTrial(
            node_id=trial.item.nodeid,
            key=trial.key,
            arm=trial.parameter.arm,
            tier=trial.parameter.tier,
            size=trial.parameter.size,
            timeout=trial.parameter.timeout,
            max_cost=trial.parameter.max_cost,
            task_file=trial.item.path,
            hooks=self._hooks(trial.item),
            self_reported=markdown_task is not None and not markdown_task.checks,
        )

    def _hooks(self, item: pytest.Item) -> Hooks:
        """Return the hooks for an item: the experiment's plugins, and the conftests above it."""
        folder = item.path.parent
        if folder not in self._hooks_by_folder:
            plugins = [*self._experiment_plugins, *self._pytest_plugins_with_our_hooks(item)]
            self._hooks_by_folder[folder] = Hooks(plugins)
        return self._hooks_by_folder[folder]

    def _pytest_plugins_with_our_hooks(self, item: pytest.Item) -> list[object]:
        """List those that apply to this item, in the order in which pytest registered them."""
        plugin_ids = set()
        for name in dir(self._config.hook):
            if name.startswith(HOOK_PREFIX):
                for implementation in getattr(item.ihook, name).get_hookimpls():
                    plugin_ids.add(id(implementation.plugin))
        registered = self._config.pluginmanager.list_name_plugin()
        return [plugin for _, plugin in registered if id(plugin) in plugin_ids]

    def _is_scored_by_a_conftest(self) -> bool:
        """Whether transcripts are read or judged by a plugin that `clivsmcp` could not load."""
        for hooks in self._hooks_by_folder.values():
            for plugin in hooks.plugins_of("parse", "classify"):
                if plugin not in self._experiment_plugins:
                    return True
        return False

    def _task_digest(self, item: pytest.Function, mode: Mode) -> str:
        """Hash a task's code, fixtures and parameters, so that a resumed run notices a change."""
        functions = [item.function, *compat.fixture_functions(item)]
        parameters = dict(item.callspec.params)
        del parameters["trial"]
        rehearsed = mode == "rehearsal"
        markdown_task = task_file_of(item)
        if markdown_task is not None:
            parameters["tasks/"] = task_file_digest(markdown_task, rehearsed=rehearsed)
        root = self._config.rootpath
        if not self._plan.experiment.folder.is_relative_to(root):
            root = self._plan.experiment.folder
        return task_digest(functions, parameters, root, rehearsed=rehearsed)
