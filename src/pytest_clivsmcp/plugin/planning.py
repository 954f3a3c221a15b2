"""From the chosen tests to the `TrialSpec` of each, adding what only pytest knows about them."""

import dataclasses
import json
from pathlib import Path

import pytest

from _clivsmcp_session import channel_to_controller, shared_folder

from ..agents.hooks import HOOK_PREFIX, Hooks, import_plugins
from ..records.base import Mode, SetupError
from ..records.result import Agent
from ..report import figures
from ..run.digests import task_file_digest
from ..run.limits import LocalStoreClient, StoreClient
from ..run.plan import RunPlan, TrialSpec
from ..run.session_state import PreparedAgent, SessionStateFile
from ..run.start import RunRegistration, check_plan, register_runs
from ..run.task_digest import task_digest
from ..sandbox.gateway import note_earlier_servers
from . import compat, use_variables_of
from .items import Trials
from .markdown import task_file_of
from .task_check import TaskFindings, passed_tasks, scored_tasks, try_tasks

_STAND_IN = PreparedAgent(
    agent=Agent(name="stand-in", model=""), deny_rules=False, tool_search=False, first_requests={}
)


def start_runs(
    config: pytest.Config, plans: list[RunPlan], trials: Trials
) -> tuple[StoreClient, dict[pytest.Item, TrialSpec]]:
    """Check and register the runs. Return this worker's way to the store, and each trial's spec."""
    note_earlier_servers()
    store_client: StoreClient
    channel = channel_to_controller(config)
    if channel is None:
        experiments = [_ExperimentTests(config, plan, trials) for plan in plans]
        state_file = SessionStateFile(shared_folder(config))
        agents = _start_once(state_file, experiments)
        store_client = LocalStoreClient(state_file)
    else:
        from .remote import RemoteStoreClient

        store_client = RemoteStoreClient(config, channel)
        experiments = []
        for number, plan in enumerate(plans):
            in_scratch = dataclasses.replace(plan, run=store_client.scratch_run(number, plan.run))
            experiments.append(_ExperimentTests(config, in_scratch, trials))
        registrations = [experiment.check() for experiment in experiments]
        store_client.register(registrations)
        agents = [registration.agent for registration in registrations]
    specs: dict[pytest.Item, TrialSpec] = {}
    for experiment, agent in zip(experiments, agents, strict=True):
        specs.update(experiment.specs(experiment.trials, agent).items())
    return store_client, specs


def write_task_findings(config: pytest.Config, plan: RunPlan, trials: Trials, file: Path) -> None:
    """Check an experiment's tasks for `clivsmcp doctor`, which cannot collect them itself."""
    findings = _ExperimentTests(config, plan, trials).check_tasks()
    file.write_text(json.dumps(vars(findings)))


def _start_once(
    state_file: SessionStateFile, experiments: list["_ExperimentTests"]
) -> list[PreparedAgent]:
    """Start the runs if this worker is the first. The others wait, and read what it found."""
    with state_file.edit() as state:
        is_first = not (state.agents or state.problem)
        if is_first:
            try:
                registrations = [experiment.check() for experiment in experiments]
                register_runs(state_file, state, registrations)
                state.agents = [registration.agent for registration in registrations]
            except (SetupError, OSError) as error:
                state.problem = str(error)
    if state.problem:
        raise SetupError(state.problem)
    return state.agents


class _ExperimentTests:
    """The chosen tests of one experiment, with their hooks and the hashes of their code."""

    def __init__(self, config: pytest.Config, plan: RunPlan, trials: Trials) -> None:
        folder = plan.experiment.folder
        use_variables_of(config, folder)
        self.trials = {item: t for item, t in trials.items() if t.experiment.folder == folder}
        self._config = config
        self._plan = dataclasses.replace(plan, trials=list(self.trials.values()))
        self._own_plugins = import_plugins(plan.experiment.plugins, folder)
        self._hooks_by_folder: dict[Path, Hooks] = {}
        for item in self.trials:
            if item.path.parent not in self._hooks_by_folder:
                plugins = [*self._own_plugins, *_pytest_plugins_with_our_hooks(item)]
                self._hooks_by_folder[item.path.parent] = Hooks(plugins)

    def check(self) -> RunRegistration:
        """Check the arms, the agent and the tasks, and return what to add to the run."""
        use_variables_of(self._config, self._plan.experiment.folder)
        mode = self._plan.options.mode
        digests = {}
        for item, trial in self.trials.items():
            if trial.task not in digests:
                digests[trial.task] = self._task_digest(item, mode)
        all_hooks = list(self._hooks_by_folder.values())
        scorers = [each for hooks in all_hooks for each in hooks.plugins_of("parse", "classify")]
        conftest_hooks = any(plugin not in self._own_plugins for plugin in scorers)
        registration = check_plan(self._plan, all_hooks[0], digests, conftest_hooks=conftest_hooks)
        if mode == "live" and not self._config.getoption("setuponly", False):
            findings = self.check_tasks()
            if findings.refusals:
                raise SetupError(".\n".join(findings.refusals))
            registration.notices += findings.warnings
        return registration

    def check_tasks(self) -> TaskFindings:
        """Check each task that has no scored trial in the run yet, in the working arms."""
        plan = self._plan
        paid_for = scored_tasks(plan.run)
        # A try would make and remove real things there, such as repositories.
        has_real_target = any(target.is_real for target in plan.targets)
        first_items: dict[str, pytest.Function] = {}
        to_try: dict[tuple[str, str], pytest.Function] = {}
        for item, trial in self.trials.items():
            if trial.task in paid_for or trial.arm.expect != "pass":
                continue
            first_items.setdefault(trial.task, item)
            if not (has_real_target or trial.may_do_nothing or trial.self_reported):
                to_try.setdefault((trial.task, trial.arm.name), item)
        findings = try_tasks(self.specs({i: self.trials[i] for i in to_try.values()}, _STAND_IN))

        passed = passed_tasks({plan.runs_folder, plan.run.path.parent}, first_items)
        unproven = []
        for task, item in first_items.items():
            if not any(self._task_digest(item, mode) == code for mode, code in passed[task]):
                unproven.append(task)
        if unproven:
            findings.warnings.append(
                f"no rehearsal has shown that these tasks can be done: {figures.some(unproven, 8)}"
            )
        return findings

    def specs(self, trials: Trials, agent: PreparedAgent) -> dict[pytest.Function, TrialSpec]:
        use_variables_of(self._config, self._plan.experiment.folder)
        return {
            item: self._plan.spec_for(trial, self._hooks_by_folder[item.path.parent], agent)
            for item, trial in trials.items()
        }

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


def _pytest_plugins_with_our_hooks(item: pytest.Item) -> list[object]:
    """List those that apply to this test, such as the conftests above it, in pytest's order."""
    plugin_ids = set()
    for name in dir(item.config.hook):
        if name.startswith(HOOK_PREFIX):
            for implementation in getattr(item.ihook, name).get_hookimpls():
                plugin_ids.add(id(implementation.plugin))
    registered = item.config.pluginmanager.list_name_plugin()
    return [plugin for _, plugin in registered if id(plugin) in plugin_ids]
