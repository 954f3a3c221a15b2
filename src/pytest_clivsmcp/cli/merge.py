"""`clivsmcp merge`: join the shards of one run."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Sequence
from functools import reduce
from itertools import permutations, product
from pathlib import Path

from .._util.text import plural
from ..config.experiment import EXPERIMENT_FILE
from ..records.base import SetupError
from ..records.result import TrialKey
from ..records.run import RunSettings
from ..store.files import write_record
from ..store.run_folder import RunFolder
from .arguments import open_run, refuse_unfinished

SUMMARY = "join the folders of one run's shards in a new folder"
DESCRIPTION = (
    "Join the shards of one run in a new folder, so that one report covers them all. A shard is "
    "the share of a run that `pytest --clivsmcp-shard I/N` did."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a shard's folder")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the new run's folder"
    )


def main(arguments: argparse.Namespace) -> int:
    runs = [open_run(path) for path in arguments.runs]
    output: Path = arguments.output.resolve()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise SetupError(f"{output} is in the way: name a new or empty folder")
    if any(output.is_relative_to(run.path) for run in runs):
        raise SetupError(f"{output} is inside one of the runs: name another place")
    _check_trials(runs)
    parts = [(run.path, run.settings()) for run in runs]
    # In both orders, because `RunSettings.changes` looks only at what the first one has.
    for (path, settings), (other_path, other_settings) in permutations(parts, 2):
        if mismatches := _mismatches(settings, other_settings):
            raise SetupError(f"from {path} to {other_path}, {'; '.join(mismatches)}")
    joined = _joined_settings(parts, output)

    # The new folder appears whole or not at all.
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".merging-") as scratch:
        draft = RunFolder(Path(scratch, "run"))
        for run, name in product(runs, ("results", "transcripts", "attempts", "judge")):
            if (run.path / name).is_dir():
                shutil.copytree(
                    run.path / name, draft.path / name, symlinks=True, dirs_exist_ok=True
                )
        write_record(draft.settings_file, joined)
        draft.path.replace(output)

    trials = list(RunFolder(output).slots())
    print(f"merged {plural(len(trials), 'trial')} into {arguments.output}")
    if joined.shards:
        print(f"it holds only the shards {', '.join(joined.shards)}")
    return 0


def _check_trials(runs: Sequence[RunFolder]) -> None:
    """Refuse a trial that is under way, damaged, or in two of the runs."""
    owners: dict[TrialKey, RunFolder] = {}
    for run in runs:
        refuse_unfinished(run)
        results, damaged = run.results()
        if damaged:
            raise SetupError(f"{damaged[0]}: resume that run first")
        keys = {result.key for result in results}
        keys |= {attempt.key for attempt in run.earlier_attempts() if attempt}
        for key in keys:
            owner = owners.setdefault(key, run)
            if owner is not run:
                raise SetupError(f"{key} is in both {owner.path} and {run.path}: leave one out")


def _mismatches(first: RunSettings, second: RunSettings) -> list[str]:
    # `changes` compares only what has finished trials, so pretend that all that was planned has.
    trials = [TrialKey(arm, task, 1) for arm, tasks in first.planned.items() for task in tasks]
    if not trials:  # any trial makes it compare the settings of the whole run
        trials.append(TrialKey("", "", 1))
    mismatches = list(first.changes(second, trials))
    totals = {_shard_total(shard) for shard in first.shards + second.shards}
    if len(totals) > 1:
        mismatches.append(f"the shards are out of {' and of '.join(sorted(totals))}")
    return mismatches


def _shard_total(shard: str) -> str:
    """Return the 4 of "1/4"."""
    return shard.partition("/")[2]


def _joined_settings(parts: Sequence[tuple[Path, RunSettings]], output: Path) -> RunSettings:
    all_settings = [settings for _, settings in parts]
    shards = sorted({shard for settings in all_settings for shard in settings.shards})
    if shards and len(shards) == int(_shard_total(shards[0])):
        shards = []  # together they are the whole run

    # Folders that were downloaded lie anywhere, but the new one may be in its experiment's runs/.
    candidates = [output.parent.parent]
    candidates += [path / settings.source for path, settings in parts if settings.source]
    experiments = [folder for folder in candidates if (folder / EXPERIMENT_FILE).is_file()]
    return reduce(RunSettings.extended, all_settings).model_copy(
        update={
            "shards": shards,
            "source": os.path.relpath(experiments[0], output) if experiments else None,
            "conftest_hooks": any(settings.conftest_hooks for settings in all_settings),
            "budget": None,
        }
    )
