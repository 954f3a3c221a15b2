"""Turning each task into one test for each arm and trial number, and choosing which ones run."""

import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Generator, Sequence
from pathlib import Path
from typing import TypeVar

import pytest

from _clivsmcp_session import is_worker

from .._util.text import for_terminal, suggest
from ..config.experiment import load_experiment
from ..records.base import SetupError
from ..run.options import Shard
from ..run.plan import PlannedTrial, RunPlan
from ..run.prepare_arms import suited_to_model
from . import is_asked_for, own_shared_folder, start_controller, start_process, use_variables_of
from .items import GoneTrial, Trials, read_marker, trials_among
from .markdown import task_file_of
from .options import check_options, flag, read_options

_TRIALS_LIMIT = 10_000
# With any of these, pytest only shows what it would run.
_LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test", "setupplan")

Member = TypeVar("Member")


class Collector:
    """A pytest plugin that collects trials, and at the end of collection starts the worker.

    Attributes:
        problems: Mistakes in the user's files. The first is reported when collection ends, where
            it makes one message and no traceback.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.problems: list[str] = []
        self._config = config
        self._options = read_options(config)
        self._plans: dict[Path, RunPlan] = {}  # by the experiment's folder

    def plan(self, folder: Path) -> RunPlan:
        """Return the plan, as yet without trials, for the experiment in this folder."""
        resolved = folder.resolve()
        if resolved in self._plans:
            return self._plans[resolved]
        options = self._options
        check_options(options, self._config)
        use_variables_of(self._config, folder)
        run = options.run_of(resolved)
        stored = run.settings() if run.settings_file.exists() else None
        if options.continues and stored:
            options = options.continuing(stored)
        recording = options.recording_of(resolved)
        if recording is not None:
            options = options.replaying(recording.settings)
        default_design = stored.design if stored else "isolated"
        proposed = options.proposals.arms if options.proposals else None
        experiment = load_experiment(folder, options.design, default_design, proposed)
        continued = stored if options.continues and is_asked_for(self._config, resolved) else None
        if continued and continued.shards and not options.shard:
            raise SetupError(f"{run.path} is a shard: give its --clivsmcp-shard and --run")
        experiment = suited_to_model(experiment, options.agent, options.model)
        plan = RunPlan(experiment, options, run, self._config.rootpath, continued, recording)
        self._plans[resolved] = plan
        return plan

    def parametrize(self, metafunc: pytest.Metafunc, folder: Path) -> None:
        """Parametrize a task's `trial` fixture over the sizes, arms and trial numbers."""
        try:
            trials = _trials_of_task(metafunc.definition, self.plan(folder))
        except SetupError as error:
            self.problems.append(str(error))
            return
        cases = []
        for trial in trials:
            mark = pytest.mark.trial(arm=trial.arm.name, number=trial.number)
            cases.append(pytest.param(trial, id=repr(trial), marks=mark))
        metafunc.parametrize("trial", cases, indirect=True)

    # The outermost wrapper, so that the order is ours whatever other plugins shuffle.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        try:
            original_positions = {item: position for position, item in enumerate(items)}
            collected = trials_among(items)
            self._check(collected)
            items += self._gone_trials(session, collected)
            yield  # -k, -m and other plugins choose here
            trials = self._deselect_unwanted(items)
            as_collected = sorted(trials, key=lambda item: original_positions.get(item, 0))
            trials = _fair_order({item: trials[item] for item in as_collected})
            _remove(items, trials)
            items += trials  # after the ordinary tests
            to_run = self._skip_unless_asked_for(trials)
            if to_run and self._will_run_tests(session):
                self._start_worker(to_run, [item for item in items if isinstance(item, GoneTrial)])
        except (SetupError, OSError) as error:
            items.clear()  # or xdist may hand them to this worker as it ends, and crash
            raise pytest.UsageError(for_terminal(str(error))) from None

    def _check(self, trials: Trials) -> None:
        """Raise `SetupError` for the first mistake in the files or on the command line."""
        if self.problems:
            raise SetupError(self.problems[0])
        experiments = [plan.experiment for plan in self._plans.values()]
        known_arms = [arm for experiment in experiments for arm in experiment.arms]
        for name in self._options.arms:
            if name not in known_arms:
                files = ", ".join(str(experiment.file) for experiment in experiments)
                raise SetupError(
                    f"{flag(self._config, 'arm')} {name!r} is not an arm in {files}: "
                    f"{suggest(name, known_arms)}"
                )
        if len({plan.run.path for plan in self._plans.values()}) < len(self._plans):
            raise SetupError(
                "two experiments have one name, so they would share a folder in --clivsmcp-dir: "
                "rename one, or run them apart"
            )
        _check_task_names(trials)
        for item in trials:
            # The marks of a `pytest.param` come too late to be read.
            if any(mark.name == "trial" and "size" in mark.kwargs for mark in item.callspec.marks):
                raise SetupError(
                    f"{item.nodeid}: a parameter cannot have a size: put "
                    "pytest.mark.trial(size=[5, 50]) on the function, and read trial.size"
                )
        if trials and not any(map(self._fits_replay, trials.values())):
            raise SetupError(f"{self._options.replay} has no passed trial of these tasks and arms")

    def _gone_trials(self, session: pytest.Session, trials: Trials) -> list[GoneTrial]:
        """Return a failing test for each recorded trial that was chosen, and has no task now."""
        options = self._options
        ignores_files = self._config.getoption("ignore") or self._config.getoption("ignore_glob")
        if options.mode != "replay" or ignores_files:
            return []
        named = [(options.started_in / argument).resolve() for argument in self._config.args]
        gone = []
        for folder, plan in self._plans.items():
            assert plan.recording is not None
            is_whole = any(map(folder.is_relative_to, named))
            is_its_own = len(self._plans) == 1 or plan.recording.settings.experiment == folder.name
            if not (is_whole and is_its_own and is_asked_for(self._config, folder)):
                continue
            collected = {each.key for each in trials.values() if each.experiment.folder == folder}
            for key, recorded in plan.recording.trials.items():
                is_chosen = (
                    key.arm in (options.arms or [key.arm])
                    and (not options.tiers or recorded.result.tier in options.tiers)
                    and key.number <= (options.trials or key.number)
                )
                if is_chosen and key not in collected:
                    node_id = f"{os.path.relpath(folder, self._config.rootpath)}::test_{key}"
                    item = GoneTrial.from_parent(session, name=f"test_{key}", nodeid=node_id)
                    item.path, item.key = folder, key
                    gone.append(item)
        return gone

    def _deselect_unwanted(self, items: list[pytest.Item]) -> Trials:
        """Remove the trials that our options leave out, and return the others."""
        options = self._options
        trials = trials_among(items)
        wanted = {item: trial for item, trial in trials.items() if self._fits_tiers(trial)}
        if trials and not wanted and not options.tiers:
            raise SetupError(
                "these tasks are in `optional_tiers`, which run only when asked for: "
                f"add {flag(self._config, 'tier')} {next(iter(trials.values())).tier}"
            )
        if options.shard:
            wanted = _in_shard(wanted, options.shard)
        for item, trial in list(wanted.items()):
            fits_arms = not options.arms or trial.arm.name in options.arms
            if not (fits_arms and self._fits_continued_run(trial) and self._fits_replay(trial)):
                del wanted[item]
        unwanted = [item for item in trials if item not in wanted]
        if unwanted:
            self._config.hook.pytest_deselected(items=unwanted)
            _remove(items, set(unwanted))
        return wanted

    def _fits_tiers(self, trial: PlannedTrial) -> bool:
        if self._options.proposals:
            return trial.task in self._options.proposals.tasks
        if self._options.tiers:
            return trial.tier in self._options.tiers
        if trial.tier not in trial.experiment.optional_tiers or self._options.findings_file:
            return True
        # An optional tier stays in a run that is continued or replayed, if it began with it.
        plan = self._plans[trial.experiment.folder]
        earlier = plan.recording.settings if plan.recording else plan.continued
        return earlier is not None and trial.task in earlier.tasks

    def _fits_continued_run(self, trial: PlannedTrial) -> bool:
        """Whether --lf allows this trial. It adds to a run only what --arm or --trials asks for."""
        stored = self._plans[trial.experiment.folder].continued
        if stored is None:
            return True
        # An arm that is named now gets the tasks and counts of all the run's arms.
        arms = stored.planned if self._options.arms else [trial.arm.name]
        planned = max((stored.planned.get(arm, {}).get(trial.task, 0) for arm in arms), default=0)
        return planned > 0 and trial.number <= (self._options.trials or planned)

    def _fits_replay(self, trial: PlannedTrial) -> bool:
        """Whether --replay allows this trial, which it does only if it passed in the recording."""
        recording = self._plans[trial.experiment.folder].recording
        if recording is None:
            return True
        # An experiment may have been renamed, but among several only the name tells which it is.
        if len(self._plans) > 1 and recording.settings.experiment != trial.experiment.name:
            return False
        return trial.key in recording.trials

    def _skip_unless_asked_for(self, trials: Trials) -> Trials:
        """Skip the trials that a bare `pytest` only came across, and return the others."""
        asked_for = {folder for folder in self._plans if is_asked_for(self._config, folder)}
        to_run = {}
        for item, trial in trials.items():
            if trial.experiment.folder in asked_for:
                to_run[item] = trial
            else:
                reason = f"trials cost money, so name {trial.experiment.name}'s folder to run them"
                item.add_marker(pytest.mark.skip(reason=reason))
        return to_run

    def _will_run_tests(self, session: pytest.Session) -> bool:
        config = self._config
        if any(config.getoption(name, False) for name in _LISTING_OPTIONS):
            return False
        # An xdist worker goes on after an error in collection, as it does with that option.
        if is_worker(config) or config.getoption("continue_on_collection_errors"):
            return True
        return not session.testsfailed

    def _start_worker(self, trials: Trials, gone: list[GoneTrial]) -> None:
        # Imported here, so that listing tests does not wait for all that runs them.
        from .planning import start_runs, write_task_findings
        from .worker import Worker

        config = self._config
        plans = []
        for folder in dict.fromkeys(trial.experiment.folder for trial in trials.values()):
            gone_keys = [item.key for item in gone if item.path == folder]
            plans.append(dataclasses.replace(self._plans[folder], gone=gone_keys))
        start_process(config)
        if self._options.findings_file:
            write_task_findings(config, plans[0], trials, self._options.findings_file)
            pytest.exit("the tasks were only tried", pytest.ExitCode.OK)
        own_shared_folder(config)
        store_client, specs = start_runs(config, plans, trials)
        config.pluginmanager.register(Worker(store_client, specs), "clivsmcp-worker")
        if not is_worker(config):
            start_controller(config)


def _trials_of_task(test: pytest.Item, plan: RunPlan) -> list[PlannedTrial]:
    experiment = plan.experiment
    marker = read_marker(test, experiment)
    markdown_task = task_file_of(test)
    count = _trial_count(plan)
    sizes = marker.size if isinstance(marker.size, list) else [marker.size]
    trials = []
    for size, arm in itertools.product(sizes, experiment.arms.values()):
        if marker.arms is not None and {arm.name, *arm.lineage}.isdisjoint(marker.arms):
            continue
        for number in range(1, min(count, arm.max_trials or count) + 1):
            trial = PlannedTrial(
                experiment=experiment,
                arm=arm,
                number=number,
                tier=marker.tier,
                size=size,
                timeout=plan.options.timeout or marker.timeout or experiment.timeout,
                max_cost=marker.max_cost or experiment.max_cost,
                has_other_sizes=isinstance(marker.size, list),
                may_do_nothing=marker.may_do_nothing,
                self_reported=markdown_task is not None and not markdown_task.checks,
                task_file=test.path,
            )
            trials.append(trial)
    return trials


def _trial_count(plan: RunPlan) -> int:
    """Return --trials, or the most that a continued or replayed run has, or else 1."""
    earlier_counts: list[int] = []
    if plan.continued is not None:
        for by_task in plan.continued.planned.values():
            earlier_counts += by_task.values()
    if plan.recording is not None:
        earlier_counts += [key.number for key in plan.recording.trials]
    count = plan.options.trials or max(earlier_counts, default=1)
    if count > _TRIALS_LIMIT:
        raise SetupError(f"--trials {count} is over the limit of {_TRIALS_LIMIT:,}")
    return count


def _check_task_names(trials: Trials) -> None:
    """Refuse two tasks whose results would share a folder, even where names ignore case."""
    first_users: dict[tuple[Path, str], tuple[str, str]] = {}
    for trial in trials.values():
        test = trial.node_id.partition("[")[0]
        folder = (trial.experiment.folder, trial.task.lower())
        first_test, first_task = first_users.setdefault(folder, (test, trial.task))
        if (first_test, first_task) != (test, trial.task):
            raise SetupError(f"{first_test} and {test} are both the task {trial.task}: rename one")


def _fair_order(trials: Trials) -> Trials:
    """Order the trials by number and then by task, so that the arms of a pair run side by side.

    The arms take turns to go first, so that neither the time of day nor a warm cache favours one.
    """
    task_positions: dict[tuple[Path, str], int] = {}
    pairs: dict[tuple[int, int], list[pytest.Function]] = defaultdict(list)
    for item, trial in trials.items():
        task = (trial.experiment.folder, trial.task)
        position = task_positions.setdefault(task, len(task_positions))
        pairs[trial.number, position].append(item)
    ordered = []
    for number, position in sorted(pairs):
        pair = pairs[number, position]
        compared = [item for item in pair if trials[item].arm.expect != "fail"]
        baselines = [item for item in pair if trials[item].arm.expect == "fail"]
        turn = number - 1 + position
        ordered += in_turn(compared, turn) + in_turn(baselines, turn)
    return {item: trials[item] for item in ordered}


def in_turn(members: Sequence[Member], turn: int) -> list[Member]:
    """Return the members in the order for this turn.

    Over successive turns each leads equally often, and comes before each other one as often as
    after it.
    """
    if not members:
        return []
    lap, start = divmod(turn, len(members))
    first, *rest = [*members[start:], *members[:start]]
    if lap % 2:
        rest.reverse()
    return [first, *rest]


def _in_shard(trials: Trials, shard: Shard) -> Trials:
    """Return this shard's share of the trials.

    Whole pairs are dealt out like cards, one trial number after another. Each deal starts one task
    later, so that no shard always gets the same tasks. Asking for more trials moves none.
    """
    tasks = sorted({(trial.experiment.name, trial.task) for trial in trials.values()})
    task_positions = {task: position for position, task in enumerate(tasks)}
    share = {}
    for item, trial in trials.items():
        deal = trial.number - 1
        position = task_positions[trial.experiment.name, trial.task]
        card = deal * len(tasks) + (position + deal) % len(tasks)
        if card % shard.out_of == shard.number - 1:
            share[item] = trial
    return share


def _remove(items: list[pytest.Item], unwanted: Collection[pytest.Item]) -> None:
    items[:] = [item for item in items if item not in unwanted]
