"""Turning the chosen pytest items into plain data, and having `run/` prepare them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from _clivsmcp_session import channel_to_controller, shared_folder

from ..agents.hooks import HOOK_PREFIX, Hooks, import_plugins
from ..records.base import Mode, SetupError
from ..records.result import Agent
from ..report import figures
from ..run.digests import task_file_digest
from ..run.history import passed_tasks, scored_tasks
from ..run.plan import PlannedTrial, RunPlan
from ..run.preparation import build_trial_specs, prepare_run
from ..run.registration import RunRegistration, register_runs
from ..run.session_state import PreparedAgent, SessionStateFile
from ..run.store_client import LocalStoreClient, StoreClient
from ..run.task_digest import task_digest
from ..sandbox.gateway import note_earlier_servers
from ..store.run_folder import RunFolder
from ..trial.spec import TrialSpec
from . import compat, use_variables_of
from .items import GoneTrial, TrialItem
from .markdown import task_file_of
from .options import Options
from .task_check import TaskFindings, check_tasks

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
        from .remote.client import RemoteStoreClient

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
