"""All that is checked and settled before the first trial, by the first worker to get here."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import pytest

from ..agents.equipment import Kits, distinct, equip
from ..agents.hooks import PREFIX, Hooks, import_plugins
from ..agents.launch import Preparation, Readiness
from ..attempt import Assignment
from ..records.base import SetupError
from ..records.experiment import DEFAULT_AGENT
from ..records.result import Result, derive_seed, is_compared
from ..records.run import ArmSettings, RunSettings, TaskSettings
from ..sandbox import bubblewrap
from ..sandbox.kit import private_paths
from ..store.digests import arm_digests, task_file_digest
from ..store.run_folder import RunFolder
from ..store.task_digest import task_digest
from ..targets.github.account import choose, token_variable
from .collection import Chosen
from .desk import Desk, LocalDesk
from .enrolment import Enrolment, enrol
from .markdown import task_file_of
from .options import Options, channel_of
from .plans import key_of
from .rounds import FIRST_LOOK
from .shared import PreparedAgent, Shared


def prepare(
    config: pytest.Config, options: Options, chosen: Chosen, runs: Mapping[Path, RunFolder]
) -> tuple[Desk, dict[pytest.Item, Assignment]]:
    by_experiment: dict[Path, Chosen] = defaultdict(list)
    for item, plan in chosen:
        by_experiment[plan.experiment.folder].append((item, plan))
    remote = None
    if channel := channel_of(config):
        from .remote.link import RemoteDesk

        remote = RemoteDesk(config, channel, options.session)
        runs = {
            key: RunFolder(remote.scratch / str(number) / run.path.name)
            for number, (key, run) in enumerate(runs.items())
        }
    parts = [_Part(config, options, trials, runs[key]) for key, trials in by_experiment.items()]
    if remote:
        remote.enrol(entries := [part.entry() for part in parts])
        agents = [entry.agent for entry in entries]
    else:
        agents = _prepare_once(Shared(config), parts)
    assignments: dict[pytest.Item, Assignment] = {}
    for part, agent in zip(parts, agents, strict=True):
        assignments |= part.assignments(agent)
    return remote or LocalDesk(Shared(config)), assignments


def _prepare_once(shared: Shared, parts: list["_Part"]) -> list[PreparedAgent]:
    with shared.edit() as state:
        if not (state.agents or state.problem):
            try:
                enrol(shared, state, entries := [part.entry() for part in parts])
                state.agents = [entry.agent for entry in entries]
            except (SetupError, OSError) as error:
                state.problem = str(error)
    if state.problem:
        raise SetupError(state.problem)
    return state.agents


class _Part:
    """One experiment's share of the command."""

    def __init__(
        self, config: pytest.Config, options: Options, trials: Chosen, run: RunFolder
    ) -> None:
        self.trials, self.run = trials, run
        self.experiment = trials[0][1].experiment
        self._earlier = run.settings() if run.settings_file.exists() else None
        self._config, self.options = config, options.continuing(self._earlier)
        self._hooks_by_folder: dict[Path, Hooks] = {}

    @cached_property
    def _plugins(self) -> list[object]:
        return list(import_plugins(self.experiment.plugins, self.experiment.folder))

    @cached_property
    def _kits(self) -> Kits:
        options, experiment = self.options, self.experiment
        tasks = {item.path for item, _ in self.trials}
        runs = options.folder or options.runs_of(experiment.folder)
        hidden = private_paths(self._config.rootpath, experiment, tasks) | {
            runs.resolve(),
            self.run.path,
        }
        tiers: dict[str, dict[int | None, None]] = defaultdict(dict)
        for _, plan in self.trials:
            tiers[plan.arm.name][plan.tier] = None
        return equip(
            experiment,
            tiers,
            options.confine,
            hidden,
            single_cli_command=options.single_cli_command,
        )

    @cached_property
    def _backend(self) -> str | None:
        return f"github:{choose(self.options.github)}" if self.experiment.github else None

    def _check_github(self) -> None:
        from ..targets.github.preflight import check_account
        from ..targets.github.programs import schema_file

        if self._backend == "github:local":
            schema_file()
        elif self._stored < len(self.trials):
            tokens = sorted({token_variable(plan.tier) for _, plan in self.trials})
            check_account(
                tokens, self.options.session, self.experiment.folder, self._config.rootpath
            )

    def _hooks(self, item: pytest.Item) -> Hooks:
        """pytest knows which conftests apply to the item."""
        if item.path.parent not in self._hooks_by_folder:
            names = [name for name in dir(self._config.hook) if name.startswith(PREFIX)]
            found = [i.plugin for name in names for i in getattr(item.ihook, name).get_hookimpls()]
            in_order = (plugin for _, plugin in self._config.pluginmanager.list_name_plugin())
            plugins = [plugin for plugin in in_order if any(plugin is other for other in found)]
            self._hooks_by_folder[item.path.parent] = Hooks([*self._plugins, *plugins])
        return self._hooks_by_folder[item.path.parent]

    @cached_property
    def _stored(self) -> int:
        return self.run.count_finished(key_of(item, plan) for item, plan in self.trials)

    def entry(self) -> Enrolment:
        settings = self._settings(readiness := self._ready_agent())
        return Enrolment(
            experiment=self.experiment.folder,
            run=self.run.path,
            settings=settings,
            trials={item.nodeid: key_of(item, plan) for item, plan in self.trials},
            until_decided=self.options.until_decided,
            notices=list(self._notices(readiness)),
            agent=PreparedAgent(
                agent=settings.agent,
                deny_rules=readiness.deny_rules,
                tool_search=readiness.tool_search,
                first_requests=dict(readiness.first_requests),
            ),
        )

    def _looks(self) -> int:
        if not self.options.until_decided:
            return 1
        stored = self._earlier.arms if self._earlier else {}
        expectations = {name: arm.expect for name, arm in stored.items()}
        expectations |= {plan.arm.name: plan.arm.expect for _, plan in self.trials}
        arms = [
            expect for expect in expectations.values() if is_compared(expect, self.options.mode)
        ]
        ceiling = max(plan.number for _, plan in self.trials)
        if len(arms) < 2 or ceiling <= FIRST_LOOK:
            raise SetupError(
                "--clivsmcp-until-decided needs two working arms to compare, and a ceiling of "
                f"at least {FIRST_LOOK + 1} in --trials"
            )
        return ceiling - FIRST_LOOK + 1

    def _ready_agent(self) -> Readiness:
        self._looks()
        options, kits = self.options, distinct(self._kits)
        for kit in kits:
            kit.check()
        preparation = Preparation.of(
            options.agent or DEFAULT_AGENT,
            self.experiment,
            kits,
            model=options.model,
            pays=options.mode == "live" and self._stored < len(self.trials),
            executable=options.claude,
            owner=options.session,
        )
        readiness = self._hooks(self.trials[0][0]).prepare(preparation)
        for arm, fault in readiness.faults.items():
            file = next((kit.arm.file for kit in kits if kit.label == arm), self.experiment.file)
            raise SetupError(f"{file}: arm {arm} cannot start: {fault}")
        if self._backend:
            self._check_github()
        return readiness

    def _notices(self, readiness: Readiness) -> Iterator[str]:
        yield from (notice for kit in distinct(self._kits) for notice in kit.notices())
        yield from readiness.notices
        for key in ("max_turns", "tool_search"):
            values = {getattr(arm, key) for arm in self.experiment.arms.values()}
            if self.experiment.terms.is_deployed and len(values) > 1:
                yield f"the arms differ in `{key}`, which can tilt the comparison"
        if self.options.confine == "auto" and (reason := bubblewrap.why_unavailable()):
            yield (
                f"{reason}, so only the agent's deny rules keep it from your files, "
                "and a program that it starts can get past them"
                if readiness.deny_rules
                else f"{reason}, so nothing keeps the agent from your files"
            )

    def _settings(self, readiness: Readiness) -> RunSettings:
        planned: dict[str, dict[str, int]] = defaultdict(dict)
        tasks = {}
        for item, plan in self.trials:
            arm, task, number = key_of(item, plan)
            planned[arm][task] = max(number, planned[arm].get(task, 0))
            if task not in tasks:
                tasks[task] = TaskSettings(
                    tier=plan.tier, timeout=plan.timeout, code=self._code(item)
                )
        versions = {"pytest-clivsmcp": version("pytest-clivsmcp"), "pytest": pytest.__version__}
        for kit in distinct(self._kits):
            versions |= kit.supplies.versions
        judges = (self._hooks(item).plugins_of("parse", "classify") for item, _ in self.trials)
        return RunSettings(
            experiment=self.experiment.name,
            run=self.run.path.name,
            mode=self.options.mode,
            design=self.experiment.terms.design,
            setup_version=self.experiment.terms.setup_version,
            agent=readiness.record(self.experiment.prices),
            single_cli_command=self.options.single_cli_command,
            npm=self.experiment.npm,
            backend=self._backend,
            arms=_arm_settings(self._kits, readiness),
            arm_order=list(self.experiment.arms),
            tasks=tasks,
            planned=planned,
            versions=versions,
            plugins=self.experiment.plugins,
            conftest_hooks=any(p not in self._plugins for plugins in judges for p in plugins),
            shards=[str(self.options.shard)] if self.options.shard else [],
            looks=self._looks(),
            budget=self.options.budget,
            updated_at=datetime.now(UTC),
        )

    def _code(self, item: pytest.Function) -> str:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        functions = [
            item.function,
            *(each.func for definitions in fixtures for each in definitions),
        ]
        parameters = {k: v for k, v in item.callspec.params.items() if k != "trial"}
        rehearsed = self.options.mode == "rehearsal"
        if task := task_file_of(item):
            parameters["tasks/"] = task_file_digest(task, rehearsed=rehearsed)
        root = self._config.rootpath
        root = root if self.experiment.folder.is_relative_to(root) else self.experiment.folder
        return task_digest(functions, parameters, root, rehearsed=rehearsed)

    def assignments(self, prepared: PreparedAgent) -> dict[pytest.Item, Assignment]:
        assignments: dict[pytest.Item, Assignment] = {}
        for item, plan in self.trials:
            key, kit = key_of(item, plan), self._kits[plan.arm.name, plan.tier]
            task = task_file_of(item)
            blank = Result(
                experiment=self.experiment.name,
                run=self.run.path.name,
                arm=key.arm,
                task=key.task,
                tier=plan.tier,
                trial=key.number,
                seed=derive_seed(self.experiment.name, self.run.path.name, key.task, key.number),
                mode=self.options.mode,
                backend=self._backend,
                outcome="error",
                agent=prepared.agent,
                design=self.experiment.terms.design,
                used=[],
                first_request=prepared.first_requests.get(kit.label),
                expect=plan.arm.expect,
                self_reported=task is not None and not task.checks,
                tool_search=plan.arm.tool_search and prepared.tool_search,
                confinement=kit.confinement
                if prepared.deny_rules or kit.confinement == "bubblewrap"
                else "none",
            )
            assignments[item] = Assignment(
                blank=blank,
                agent=self.options.agent or DEFAULT_AGENT,
                kit=kit,
                hooks=self._hooks(item),
                slot=self.run.slot(key),
                timeout=plan.timeout,
                executable=self.options.claude,
                owner=self.options.session,
            )
        return assignments


def _arm_settings(kits: Kits, readiness: Readiness) -> dict[str, ArmSettings]:
    settings: dict[str, ArmSettings] = {}
    for kit in distinct(kits):
        earlier = settings.get(kit.arm.name)
        if earlier and earlier.surface != kit.surface:
            raise SetupError(
                f"{kit.arm.file}: the configs of {kit.arm.name} must name the same servers"
            )
        settings[kit.arm.name] = ArmSettings(
            surface=kit.surface,
            tool_search=kit.arm.tool_search and readiness.tool_search,
            max_turns=kit.arm.max_turns,
            expect=kit.arm.expect,
            secrets=kit.arm.secrets,
            fixed_tools=offer.fixed if (offer := readiness.offers.get(kit.label)) else [],
            digests=arm_digests(kit),
        )
    return settings
