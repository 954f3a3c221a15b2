"""Joining the folders that the shards of one run were stored in."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from itertools import permutations
from pathlib import Path

from ..config.experiment import FILE_NAME
from ..records.base import SetupError
from ..records.result import TrialKey
from ..records.run import RunSettings
from ..store.run_folder import RunFolder, write_record

_PARTS = ("results", "transcripts", "attempts", "judge")


def merge(runs: Sequence[RunFolder], output: Path) -> RunFolder:
    """The new folder appears whole or not at all, and the others are left as they are."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise SetupError(f"{output} is in the way: name a new or empty folder")
    if any(output.is_relative_to(run.path) for run in runs):
        raise SetupError(f"{output} is inside one of the runs: name another place")
    _check_trials(runs)
    settings = _joined_settings(runs, output)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".merging-") as scratch:
        draft = RunFolder(Path(scratch, "run"))
        for source in (run.path / part for run in runs for part in _PARTS):
            if source.is_dir():
                shutil.copytree(source, draft.path / source.name, symlinks=True, dirs_exist_ok=True)
        write_record(draft.settings_file, settings)
        draft.path.replace(output)
    return RunFolder(output)


def _check_trials(runs: Sequence[RunFolder]) -> None:
    owners: dict[TrialKey, RunFolder] = {}
    for run in runs:
        if busy := next(run.pending(), None):
            raise SetupError(f"{busy.key} is under way in {run.path}: wait for it to end")
        results, damaged = run.results()
        for problem in damaged:
            raise SetupError(f"{problem}: resume that run first")
        for key in {*(r.key for r in results), *(a.key for a in run.earlier_attempts() if a)}:
            if (other := owners.setdefault(key, run)) is not run:
                raise SetupError(f"{key} is in both {other.path} and {run.path}: leave one out")


def _joined_settings(runs: Sequence[RunFolder], output: Path) -> RunSettings:
    each = [run.settings() for run in runs]
    for (run, settings), (other, others) in permutations(zip(runs, each, strict=True), 2):
        if mismatches := list(_mismatches(settings, others)):
            raise SetupError(f"from {run.path} to {other.path}, {'; '.join(mismatches)}")
    joined = each[0]
    for settings in each[1:]:
        joined = joined.extended(settings)
    shards = {shard for settings in each for shard in settings.shards}
    is_whole = not shards or len(shards) == int(min(shards).partition("/")[2])
    places = [run.path / s.source for run, s in zip(runs, each, strict=True) if s.source]
    # Folders that were downloaded lie anywhere, but the new one may be in its experiment's runs/.
    source = next((p for p in [output.parent.parent, *places] if (p / FILE_NAME).is_file()), None)
    return joined.model_copy(
        update={
            "shards": [] if is_whole else sorted(shards),
            "source": source and os.path.relpath(source, output),
            "conftest_hooks": any(settings.conftest_hooks for settings in each),
            "budget": None,
        }
    )


def _mismatches(first: RunSettings, second: RunSettings) -> Iterator[str]:
    planned = [TrialKey(arm, task, 1) for arm, tasks in first.planned.items() for task in tasks]
    yield from first.changes(second, planned or [TrialKey("", "", 1)])
    counts = {shard.partition("/")[2] for shard in (*first.shards, *second.shards)}
    if len(counts) > 1:
        yield f"the shards are out of {' and of '.join(sorted(counts))}"
