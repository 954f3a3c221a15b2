"""`clivsmcp merge`: join the shards of one run."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from .._util.text import plural
from ..config.experiment import EXPERIMENT_FILE
from ..records.base import SetupError
from ..records.result import TrialKey
from ..records.run import RunSettings
from ..store.files import write_record
from ..store.run_folder import RunFolder
from .arguments import open_run

_COPIED_FOLDERS = ("results", "transcripts", "attempts", "judge")

_RunAndSettings = tuple[RunFolder, RunSettings]


def merge(runs: Sequence[RunFolder], output: Path) -> RunFolder:
    """Copy the runs into one new folder, which appears whole or not at all."""
    _check_output(runs, output)
    _check_trials(runs)
    parts = [(run, run.settings()) for run in runs]
    _check_settings_agree(parts)
    settings = _joined_settings(parts, output)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".merging-") as scratch:
        draft = RunFolder(Path(scratch, "run"))
        for run in runs:
            _copy_trials(run, draft)
        write_record(draft.settings_file, settings)
        draft.path.replace(output)
    return RunFolder(output)


def _copy_trials(run: RunFolder, draft: RunFolder) -> None:
    """Add a run's results, transcripts, attempts and opinions to the new folder."""
    for name in _COPIED_FOLDERS:
        source = run.path / name
        if source.is_dir():
            shutil.copytree(source, draft.path / name, symlinks=True, dirs_exist_ok=True)


def _check_output(runs: Sequence[RunFolder], output: Path) -> None:
    """Refuse an output that holds something already, or that is inside one of the runs."""
    if output.exists():
        is_empty_folder = output.is_dir() and not any(output.iterdir())
        if not is_empty_folder:
            raise SetupError(f"{output} is in the way: name a new or empty folder")
    if any(output.is_relative_to(run.path) for run in runs):
        raise SetupError(f"{output} is inside one of the runs: name another place")


def _check_trials(runs: Sequence[RunFolder]) -> None:
    """Refuse a trial that is under way, damaged, or in two of the runs."""
    owners: dict[TrialKey, RunFolder] = {}
    for run in runs:
        under_way = next(run.pending(), None)
        if under_way:
            raise SetupError(f"{under_way.key} is under way in {run.path}: wait for it to end")
        results, damaged = run.results()
        if damaged:
            raise SetupError(f"{damaged[0]}: resume that run first")
        keys = {result.key for result in results}
        keys |= {attempt.key for attempt in run.earlier_attempts() if attempt}
        for key in keys:
            owner = owners.setdefault(key, run)
            if owner is not run:
                raise SetupError(f"{key} is in both {owner.path} and {run.path}: leave one out")


def _check_settings_agree(parts: Sequence[_RunAndSettings]) -> None:
    """Refuse runs whose trials were not done in the same way."""
    # In both orders, because `RunSettings.changes` looks only at what the first one has.
    for (run, settings), (other_run, other_settings) in permutations(parts, 2):
        mismatches = _mismatches(settings, other_settings)
        if mismatches:
            raise SetupError(f"from {run.path} to {other_run.path}, {'; '.join(mismatches)}")


def _mismatches(first: RunSettings, second: RunSettings) -> list[str]:
    """Describe each way in which the second run differs from the first."""
    # `changes` compares only what has finished trials, so pretend that all that was planned has.
    trials = []
    for arm, tasks in first.planned.items():
        for task in tasks:
            trials.append(TrialKey(arm, task, 1))
    if not trials:  # any trial makes it compare the settings of the whole run
        trials.append(TrialKey("", "", 1))
    mismatches = list(first.changes(second, trials))
    totals = {_shard_total(shard) for shard in first.shards + second.shards}
    if len(totals) > 1:
        mismatches.append(f"the shards are out of {' and of '.join(sorted(totals))}")
    return mismatches


def _shard_total(shard: str) -> str:
    """Return how many shards the run was split into: the 4 of "1/4"."""
    return shard.partition("/")[2]


def _joined_settings(parts: Sequence[_RunAndSettings], output: Path) -> RunSettings:
    """Return the settings of the merged run."""
    all_settings = [settings for _, settings in parts]
    joined = all_settings[0]
    for settings in all_settings[1:]:
        joined = joined.extended(settings)
    return joined.model_copy(
        update={
            "shards": _joined_shards(all_settings),
            "source": _path_to_experiment(parts, output),
            "conftest_hooks": any(settings.conftest_hooks for settings in all_settings),
            "budget": None,
        }
    )


def _joined_shards(all_settings: Sequence[RunSettings]) -> list[str]:
    """Return the shards that the merged folder holds, or none if together they are the run."""
    shards: set[str] = set()
    for settings in all_settings:
        shards.update(settings.shards)
    if shards and len(shards) == int(_shard_total(min(shards))):
        return []
    return sorted(shards)


def _path_to_experiment(parts: Sequence[_RunAndSettings], output: Path) -> str | None:
    """Return the path from the merged run to its experiment, if that can be found."""
    # Folders that were downloaded lie anywhere, but the new one may be in its experiment's runs/.
    candidates = [output.parent.parent]
    for run, settings in parts:
        if settings.source:
            candidates.append(run.path / settings.source)
    for folder in candidates:
        if (folder / EXPERIMENT_FILE).is_file():
            return os.path.relpath(folder, output)
    return None


SUMMARY = "join the folders of one run's shards in a new folder"
DESCRIPTION = (
    "Join the shards of one run in a new folder, so that one report covers them all. A shard is "
    "the share of a run that `pytest --clivsmcp-shard I/N` did."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp merge`."""
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a shard's folder")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the new run's folder"
    )


def main(arguments: argparse.Namespace) -> int:
    """Merge the shards, and say which the new run holds if it lacks some."""
    shards = [open_run(path) for path in arguments.runs]
    merged = merge(shards, arguments.output.resolve())
    trial_count = len(list(merged.slots()))
    print(f"merged {plural(trial_count, 'trial')} into {arguments.output}")
    shard_names = merged.settings().shards  # empty once the run is whole
    if shard_names:
        print(f"it holds only the shards {', '.join(shard_names)}")
    return 0
