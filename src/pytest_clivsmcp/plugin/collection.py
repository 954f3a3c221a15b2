"""Turning tasks into items over arm and trial, then choosing and ordering them."""

from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from pydantic import ConfigDict, ValidationError

from ..agents.equipment import suited_to_model
from ..records.arm import Seconds
from ..records.base import Record, SetupError
from ..records.experiment import Experiment, load_experiment
from ..records.text import suggest
from ..sandbox.environment import load_env_files
from ..store.run_folder import RunFolder
from . import start_controller, start_process
from .options import Options, flag
from .plans import Plan, in_turn, key_of, plan_of

TRIALS_LIMIT = 10_000

Chosen = list[tuple[pytest.Function, Plan]]


class _Marker(Record):
    model_config = ConfigDict(extra="forbid")

    tier: int | None = None
    arms: list[str] | None = None
    timeout: Seconds | None = None


class Collector:
    """Problems wait until collection ends, where they make one message and no traceback."""

    def __init__(self, config: pytest.Config) -> None:
        self.problems: list[str] = []
        self._config = config
        self._options = Options.of(config)
        self._experiments: dict[Path, Experiment] = {}
        self._runs: dict[Path, RunFolder] = {}
        self._continued: dict[Path, dict[str, dict[str, int]]] = {}

    def parametrize(self, metafunc: pytest.Metafunc, folder: Path) -> None:
        try:
            plans = self._plans(metafunc, self.experiment(folder))
        except SetupError as error:
            self.problems.append(str(error))
            return
        marked = [
            pytest.param(
                plan, id=repr(plan), marks=pytest.mark.trial(arm=plan.arm.name, number=plan.number)
            )
            for plan in plans
        ]
        metafunc.parametrize("trial", marked, indirect=True)

    def experiment(self, folder: Path) -> Experiment:
        if folder not in self._experiments:
            self._options.check(self._config)
            load_env_files(folder, self._config.rootpath)
            run = self._runs[folder.resolve()] = self._options.run_of(folder.resolve())
            stored = run.settings() if run.settings_file.exists() else None
            options = self._options.continuing(stored)
            experiment = load_experiment(folder, options.design, stored.terms if stored else None)
            if options.continues and stored:
                self._continued[experiment.folder] = stored.planned
                if stored.shards and not options.shard:
                    raise SetupError(f"{run.path} is a shard: give its --clivsmcp-shard and --run")
            self._experiments[folder] = suited_to_model(experiment, options.agent, options.model)
        return self._experiments[folder]

    def _plans(self, metafunc: pytest.Metafunc, experiment: Experiment) -> list[Plan]:
        marker = _read_marker(metafunc.definition, experiment)
        planned = self._continued.get(experiment.folder, {}).values()
        count = self._options.trials or max((n for t in planned for n in t.values()), default=1)
        if count > TRIALS_LIMIT:
            raise SetupError(f"--trials {count} is over the limit of {TRIALS_LIMIT:,}")
        timeout = self._options.timeout or marker.timeout or experiment.timeout
        return [
            Plan(experiment, arm, number, marker.tier, timeout)
            for arm in experiment.arms.values()
            if marker.arms is None or arm.name in marker.arms
            for number in range(1, min(count, arm.max_trials or count) + 1)
        ]

    # Outermost, so that the order is ours whatever other plugins shuffle.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        try:
            collected = {item: index for index, item in enumerate(items)}
            self._check(_trials(items))
            yield
            trials = _trials(items)
            ours = self._in_shard(trials)
            unwanted = {i: None for i, plan in trials if not (i in ours and self._wants(i, plan))}
            if unwanted:
                self._config.hook.pytest_deselected(items=list(unwanted))
                items[:] = [item for item in items if item not in unwanted]
            chosen = _ordered(sorted(_trials(items), key=lambda pair: collected.get(pair[0], 0)))
            items[:] = [i for i in items if plan_of(i) is None] + [item for item, _ in chosen]
            named = {e.folder for e in self._experiments.values() if self._is_asked_for(e)}
            for item, plan in chosen:
                if plan.experiment.folder not in named:
                    reason = (
                        f"trials cost money, so name {plan.experiment.name}'s folder to run them"
                    )
                    item.add_marker(pytest.mark.skip(reason=reason))
            asked = [(item, plan) for item, plan in chosen if plan.experiment.folder in named]
            if asked and self._will_run(session):
                self._start(asked)
        except (SetupError, OSError) as error:
            items.clear()  # or xdist may hand them to this worker as it ends, and crash
            raise pytest.UsageError(str(error)) from None

    def _check(self, trials: Chosen) -> None:
        if self.problems:
            raise SetupError(self.problems[0])
        experiments = self._experiments.values()
        arms = dict.fromkeys(name for experiment in experiments for name in experiment.arms)
        for name in self._options.arms:
            if name not in arms:
                files = ", ".join(str(experiment.file) for experiment in experiments)
                raise SetupError(
                    f"{flag(self._config, 'arm')} {name!r} is not an arm in {files}: "
                    f"{suggest(name, arms)}"
                )
        if len({run.path for run in self._runs.values()}) < len(self._runs):
            raise SetupError("two experiments have one name, and so one folder in --clivsmcp-dir")
        owners: dict[tuple[Path, str], tuple[str, str]] = {}
        for item, plan in trials:
            task = key_of(item, plan).task
            owner = (item.nodeid.partition("[")[0], task)
            if (other := owners.setdefault((plan.experiment.folder, task.lower()), owner)) != owner:
                raise SetupError(f"{other[0]} and {owner[0]} are both the task {task}: rename one")

    def _in_shard(self, trials: Chosen) -> set[pytest.Function]:
        """Whole pairs are dealt round by round, each round starting one task later, so that no
        shard keeps the same tasks and more trials move none."""
        options, pairs = self._options, {}
        for item, plan in trials:
            if options.shard and (not options.tiers or plan.tier in options.tiers):
                pairs[item] = (plan.experiment.name, key_of(item, plan).task), plan.number - 1
        if not options.shard:
            return {item for item, _ in trials}
        tasks = {task: n for n, task in enumerate(sorted({task for task, _ in pairs.values()}))}
        return {
            item
            for item, (task, lap) in pairs.items()
            if (lap * len(tasks) + (tasks[task] + lap) % len(tasks)) % options.shard.out_of
            == options.shard.number - 1
        }

    def _wants(self, item: pytest.Function, plan: Plan) -> bool:
        options = self._options
        if options.arms and plan.arm.name not in options.arms:
            return False
        if options.tiers and plan.tier not in options.tiers:
            return False
        if (planned := self._continued.get(plan.experiment.folder)) is None:
            return True
        # Continuing a run adds to it only what the command asks for by name.
        task = key_of(item, plan).task
        counts = planned.values() if options.arms else [planned.get(plan.arm.name, {})]
        count = max((tasks.get(task, 0) for tasks in counts), default=0)
        return count > 0 and plan.number <= (options.trials or count)

    def _is_asked_for(self, experiment: Experiment) -> bool:
        """Not if a bare `pytest` merely came across it."""
        config = self._config
        return (
            config.args_source is not config.ArgsSource.INVOCATION_DIR
            or config.invocation_params.dir.resolve().is_relative_to(experiment.folder)
            or experiment.folder in self._continued
            or any(v for name, v in vars(config.option).items() if name.startswith("clivsmcp_"))
        )

    def _will_run(self, session: pytest.Session) -> bool:
        option = self._config.getoption
        if any(
            option(name, False)
            for name in ("collectonly", "showfixtures", "show_fixtures_per_test", "setupplan")
        ):
            return False
        goes_on = option("continue_on_collection_errors") or hasattr(self._config, "workerinput")
        return goes_on or not session.testsfailed

    def _start(self, chosen: Chosen) -> None:
        from .preparation import prepare
        from .worker import Worker

        start_process(self._config)
        worker = Worker(*prepare(self._config, self._options, chosen, self._runs))
        self._config.pluginmanager.register(worker, "clivsmcp-worker")
        if not hasattr(self._config, "workerinput"):
            start_controller(self._config)


def _trials(items: list[pytest.Item]) -> Chosen:
    return [(i, plan) for i in items if isinstance(i, pytest.Function) and (plan := plan_of(i))]


def _read_marker(function: pytest.Item, experiment: Experiment) -> _Marker:
    keys: dict[str, Any] = {}
    for mark in reversed(list(function.iter_markers("trial"))):
        keys |= dict(mark.kwargs) | ({"a value without a name": None} if mark.args else {})
    where = f"{function.nodeid}: pytest.mark.trial"
    try:
        marker = _Marker.model_validate(keys)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        advice = (
            problem["msg"] if key in _Marker.model_fields else suggest(key, _Marker.model_fields)
        )
        raise SetupError(f"{where} cannot take {key} as given: {advice}") from None
    for arm in marker.arms or []:
        if arm not in experiment.arms:
            raise SetupError(
                f"{where} names the unknown arm {arm!r}: {suggest(arm, experiment.arms)}"
            )
    return marker


def _ordered(trials: Chosen) -> Chosen:
    """Round by round, with a pair's arms side by side, so that time and cache favour none."""
    tasks: dict[tuple[Path, str], int] = {}
    pairs: dict[tuple[int, int], Chosen] = defaultdict(list)
    for item, plan in trials:
        index = tasks.setdefault((plan.experiment.folder, key_of(item, plan).task), len(tasks))
        pairs[plan.number, index].append((item, plan))
    ordered: Chosen = []
    for (number, index), pair in sorted(pairs.items(), key=lambda entry: entry[0]):
        compared = [trial for trial in pair if trial[1].arm.expect != "fail"]
        others = [trial for trial in pair if trial[1].arm.expect == "fail"]
        ordered += in_turn(compared, number - 1 + index)
        ordered += in_turn(others, number - 1 + index)
    return ordered
