"""Turning each task into one test for each arm and trial number, and choosing which ones run."""

import itertools
import os
from collections import defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TypeVar

import pytest

from _clivsmcp_session import is_worker

from .._util.text import for_terminal, suggest
from ..config.experiment import Experiment, load_experiment
from ..records.base import SetupError
from ..records.run import RunSettings
from ..replay.playback import Recording
from ..run.prepare_arms import suited_to_model
from ..store.run_folder import RunFolder
from . import is_asked_for, own_shared_folder, start_controller, start_process, use_variables_of
from .items import (
    GoneTrial,
    TrialItem,
    TrialParameter,
    read_marker,
    refuse_size_in_a_parameter,
    trials_among,
)
from .options import Options, Shard, flag

Member = TypeVar("Member")


def fair_order(trials: Sequence[TrialItem]) -> list[TrialItem]:
    """Order the trials by number and then by task, so that the arms of a pair run side by side.

    The arms take turns to go first, so that neither the time of day nor a warm cache favours one.
    """
    task_positions: dict[tuple[Path, str], int] = {}
    pairs: dict[tuple[int, int], list[TrialItem]] = defaultdict(list)
    for trial in trials:
        task = (trial.experiment.folder, trial.key.task)
        position = task_positions.setdefault(task, len(task_positions))
        pairs[trial.key.number, position].append(trial)
    ordered = []
    for number, position in sorted(pairs):
        pair = pairs[number, position]
        compared = [trial for trial in pair if trial.parameter.arm.expect != "fail"]
        baselines = [trial for trial in pair if trial.parameter.arm.expect == "fail"]
        turn = number - 1 + position
        ordered += in_turn(compared, turn)
        ordered += in_turn(baselines, turn)
    return ordered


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


def in_shard(trials: Sequence[TrialItem], shard: Shard) -> list[TrialItem]:
    """Return this shard's share of the trials.

    Whole pairs are dealt out like cards, one trial number after another. Each deal starts one task
    later, so that no shard always gets the same tasks. Asking for more trials moves none.
    """
    tasks = sorted({(trial.experiment.name, trial.key.task) for trial in trials})
    task_positions = {task: position for position, task in enumerate(tasks)}
    share = []
    for trial in trials:
        deal = trial.key.number - 1
        position = task_positions[trial.experiment.name, trial.key.task]
        card = deal * len(tasks) + (position + deal) % len(tasks)
        if card % shard.out_of == shard.number - 1:
            share.append(trial)
    return share


TRIALS_LIMIT = 10_000

# With any of these, pytest only shows what it would run.
_LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test", "setupplan")


class Collector:
    """A pytest plugin that collects trials, and at the end of collection starts the worker.

    Attributes:
        problems: Mistakes in the user's files. The first is reported when collection ends, where
            it makes one message and no traceback.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.problems: list[str] = []
        self._config = config
        self._options = Options.of(config)
        # These are by the experiment's folder.
        self._experiments: dict[Path, Experiment] = {}
        self._runs: dict[Path, RunFolder] = {}
        self._continued_runs: dict[Path, RunSettings] = {}
        self._recordings: dict[Path, Recording] = {}

    def parametrize(self, metafunc: pytest.Metafunc, folder: Path) -> None:
        """Parametrize a task's `trial` fixture over the arms and trial numbers."""
        try:
            parameters = self._parameters(metafunc, self.experiment(folder))
        except SetupError as error:
            self.problems.append(str(error))
            return
        cases = []
        for parameter in parameters:
            mark = pytest.mark.trial(arm=parameter.arm.name, number=parameter.number)
            cases.append(pytest.param(parameter, id=repr(parameter), marks=mark))
        metafunc.parametrize("trial", cases, indirect=True)

    def experiment(self, folder: Path) -> Experiment:
        """Return the experiment in this folder, which is read once."""
        if folder not in self._experiments:
            self._experiments[folder] = self._load(folder)
        return self._experiments[folder]

    def _load(self, folder: Path) -> Experiment:
        """Read an experiment. If its run exists, that run's design is the default."""
        self._options.check(self._config)
        use_variables_of(self._config, folder)
        run = self._options.run_of(folder.resolve())
        self._runs[folder.resolve()] = run
        stored = run.settings() if run.settings_file.exists() else None
        recording = self._options.recording_of(folder.resolve())
        options = self._options.continuing(stored).replaying(recording)
        if recording is not None:
            self._recordings[folder.resolve()] = recording
        default_design = stored.design if stored else "isolated"
        proposed = options.proposals.arms if options.proposals else None
        experiment = load_experiment(folder, options.design, default_design, proposed)
        if options.continues and stored and is_asked_for(self._config, experiment.folder):
            self._continued_runs[experiment.folder] = stored
            if stored.shards and not options.shard:
                raise SetupError(f"{run.path} is a shard: give its --clivsmcp-shard and --run")
        return suited_to_model(experiment, options.agent, options.model)

    def _parameters(
        self, metafunc: pytest.Metafunc, experiment: Experiment
    ) -> list[TrialParameter]:
        marker = read_marker(metafunc.definition, experiment)
        count = self._trial_count(experiment)
        timeout = self._options.timeout or marker.timeout or experiment.timeout
        has_other_sizes = isinstance(marker.size, list)
        sizes = marker.size if isinstance(marker.size, list) else [marker.size]
        parameters = []
        for size, arm in itertools.product(sizes, experiment.arms.values()):
            if marker.arms is not None and {arm.name, *arm.lineage}.isdisjoint(marker.arms):
                continue
            last_number = min(count, arm.max_trials or count)
            for number in range(1, last_number + 1):
                parameter = TrialParameter(
                    experiment,
                    arm,
                    number,
                    marker.tier,
                    timeout,
                    marker.max_cost or experiment.max_cost,
                    size,
                    has_other_sizes,
                    marker.may_do_nothing,
                )
                parameters.append(parameter)
        return parameters

    def _trial_count(self, experiment: Experiment) -> int:
        """Return --trials, or the most that a continued or replayed run has, or else 1."""
        planned_counts: list[int] = []
        if experiment.folder in self._continued_runs:
            for by_task in self._continued_runs[experiment.folder].planned.values():
                planned_counts += by_task.values()
        if experiment.folder in self._recordings:
            planned_counts += [key.number for key in self._recordings[experiment.folder].trials]
        count = self._options.trials or max(planned_counts, default=1)
        if count > TRIALS_LIMIT:
            raise SetupError(f"--trials {count} is over the limit of {TRIALS_LIMIT:,}")
        return count

    # The outermost wrapper, so that the order is ours whatever other plugins shuffle.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        try:
            original_positions = {item: position for position, item in enumerate(items)}
            self._check(trials_among(items))
            items += self._gone_trials(session, trials_among(items))
            yield  # -k, -m and other plugins choose here
            trials = self._deselect_unwanted(items)
            trials.sort(key=lambda trial: original_positions.get(trial.item, 0))
            trials = fair_order(trials)
            _put_last(items, trials)
            to_run = self._skip_unless_asked_for(trials)
            if to_run and self._will_run_tests(session):
                self._start_worker(to_run, [item for item in items if isinstance(item, GoneTrial)])
        except (SetupError, OSError) as error:
            items.clear()  # or xdist may hand them to this worker as it ends, and crash
            raise pytest.UsageError(for_terminal(str(error))) from None

    def _check(self, trials: list[TrialItem]) -> None:
        """Raise `SetupError` for the first mistake in the files or on the command line."""
        if self.problems:
            raise SetupError(self.problems[0])
        self._check_arm_names()
        run_folders = {run.path for run in self._runs.values()}
        if len(run_folders) < len(self._runs):
            raise SetupError(
                "two experiments have one name, so they would share a folder in --clivsmcp-dir: "
                "rename one, or run them apart"
            )
        _check_task_names(trials)
        for trial in trials:
            refuse_size_in_a_parameter(trial.item)
        if self._recordings and trials and not any(map(self._is_recorded, trials)):
            raise SetupError(f"{self._options.replay} has no passed trial of these tasks and arms")

    def _gone_trials(self, session: pytest.Session, trials: list[TrialItem]) -> list[GoneTrial]:
        """Return a failing test for each recorded trial that was chosen, and has no task now."""
        options = self._options
        named = [(options.started_in / argument).resolve() for argument in self._config.args]
        ignores_files = self._config.getoption("ignore") or self._config.getoption("ignore_glob")
        gone = []
        for folder, recording in self._recordings.items():
            is_whole = any(map(folder.is_relative_to, named)) and not ignores_files
            is_its_own = len(self._recordings) == 1 or recording.settings.experiment == folder.name
            if options.rerecord or not (
                is_whole and is_its_own and is_asked_for(self._config, folder)
            ):
                continue
            collected = {trial.key for trial in trials if trial.experiment.folder == folder}
            for key, recorded in recording.trials.items():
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

    def _check_arm_names(self) -> None:
        experiments = self._experiments.values()
        known: list[str] = []
        for experiment in experiments:
            known += experiment.arms
        for name in self._options.arms:
            if name not in known:
                files = ", ".join(str(experiment.file) for experiment in experiments)
                raise SetupError(
                    f"{flag(self._config, 'arm')} {name!r} is not an arm in {files}: "
                    f"{suggest(name, known)}"
                )

    def _deselect_unwanted(self, items: list[pytest.Item]) -> list[TrialItem]:
        """Remove the trials that our options leave out, and return the others."""
        options = self._options
        trials = trials_among(items)
        wanted = [trial for trial in trials if self._is_in_a_chosen_tier(trial)]
        if trials and not wanted and not options.tiers:
            raise SetupError(
                "these tasks are in `optional_tiers`, which run only when asked for: "
                f"add {flag(self._config, 'tier')} {trials[0].parameter.tier}"
            )
        if options.shard:
            wanted = in_shard(wanted, options.shard)
        if options.arms:
            wanted = [trial for trial in wanted if trial.key.arm in options.arms]
        wanted = [trial for trial in wanted if self._fits_continued_run(trial)]
        if self._recordings:
            wanted = [trial for trial in wanted if self._is_recorded(trial)]
        wanted_items = {trial.item for trial in wanted}
        unwanted = [trial.item for trial in trials if trial.item not in wanted_items]
        if unwanted:
            self._config.hook.pytest_deselected(items=unwanted)
            _remove(items, unwanted)
        return wanted

    def _is_in_a_chosen_tier(self, trial: TrialItem) -> bool:
        """Whether --tier allows this trial. Without that option, most tiers run."""
        tier = trial.parameter.tier
        if self._options.proposals:
            return trial.key.task in self._options.proposals.tasks
        if self._options.tiers:
            return tier in self._options.tiers
        if tier not in trial.experiment.optional_tiers or self._options.findings_file:
            return True
        # It was asked for when the run that is now continued or replayed began.
        folder = trial.experiment.folder
        if folder in self._recordings:
            return trial.key.task in self._recordings[folder].settings.tasks
        if folder in self._continued_runs:
            return trial.key.task in self._continued_runs[folder].tasks
        return False

    def _is_recorded(self, trial: TrialItem) -> bool:
        """Whether the run that is replayed has this trial, and it passed."""
        recording = self._recordings[trial.experiment.folder]
        # An experiment may have been renamed, but among several only the name tells which it is.
        if len(self._experiments) > 1 and recording.settings.experiment != trial.experiment.name:
            return False
        return trial.key in recording.trials

    def _fits_continued_run(self, trial: TrialItem) -> bool:
        """Whether --lf allows this trial. It adds to a run only what --arm or --trials asks for."""
        stored = self._continued_runs.get(trial.experiment.folder)
        if stored is None:
            return True
        # An arm that is named now gets the tasks and counts of all the run's arms.
        arms = list(stored.planned) if self._options.arms else [trial.key.arm]
        planned_count = 0
        for arm in arms:
            planned_count = max(planned_count, stored.planned.get(arm, {}).get(trial.key.task, 0))
        if planned_count == 0:
            return False
        return trial.key.number <= (self._options.trials or planned_count)

    def _skip_unless_asked_for(self, trials: list[TrialItem]) -> list[TrialItem]:
        """Skip the trials that a bare `pytest` only came across, and return the others."""
        experiments = self._experiments.values()
        asked_for = {each.folder for each in experiments if is_asked_for(self._config, each.folder)}
        to_run = []
        for trial in trials:
            if trial.experiment.folder in asked_for:
                to_run.append(trial)
            else:
                reason = f"trials cost money, so name {trial.experiment.name}'s folder to run them"
                trial.item.add_marker(pytest.mark.skip(reason=reason))
        return to_run

    def _will_run_tests(self, session: pytest.Session) -> bool:
        config = self._config
        if any(config.getoption(name, False) for name in _LISTING_OPTIONS):
            return False
        # An xdist worker goes on after an error in collection, as it does with that option.
        if is_worker(config) or config.getoption("continue_on_collection_errors"):
            return True
        return not session.testsfailed

    def _start_worker(self, trials: list[TrialItem], gone: list[GoneTrial]) -> None:
        # Imported here, so that listing tests does not wait for all that runs them.
        from .preparation import prepare, write_task_findings
        from .worker import Worker

        start_process(self._config)
        if self._options.findings_file:
            write_task_findings(self._config, self._options, trials, self._runs)
            pytest.exit("the tasks were only tried", pytest.ExitCode.OK)
        own_shared_folder(self._config)
        store_client, specs = prepare(self._config, self._options, trials, self._runs, gone)
        worker = Worker(store_client, specs, accepts=self._options.accept)
        self._config.pluginmanager.register(worker, "clivsmcp-worker")
        if not is_worker(self._config):
            start_controller(self._config)


def _check_task_names(trials: list[TrialItem]) -> None:
    """Refuse two tasks whose results would share a folder, even where names ignore case."""
    first_users: dict[tuple[Path, str], tuple[str, str]] = {}
    for trial in trials:
        task = trial.key.task
        test = trial.item.nodeid.partition("[")[0]
        folder = (trial.experiment.folder, task.lower())
        first_test, first_task = first_users.setdefault(folder, (test, task))
        if (first_test, first_task) != (test, task):
            raise SetupError(f"{first_test} and {test} are both the task {task}: rename one")


def _remove(items: list[pytest.Item], unwanted: list[pytest.Function]) -> None:
    to_remove = set(unwanted)
    items[:] = [item for item in items if item not in to_remove]


def _put_last(items: list[pytest.Item], trials: list[TrialItem]) -> None:
    """Put the trials after the ordinary tests, in the order given."""
    trial_items = [trial.item for trial in trials]
    _remove(items, trial_items)
    items.extend(trial_items)
