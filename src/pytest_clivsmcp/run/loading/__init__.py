"""Reading a run's folder for analysis, whether ours or the TypeScript cli-vs-mcp harness's."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from ...agents.hooks import Hooks
from ...records.base import SetupError
from ...records.result import Result
from ...records.run import RunSettings
from ...scoring.outcome import outcome_of_a_pass
from ...store.run_folder import RunFolder
from ..abandoned import close_abandoned
from .loaded import LoadedRun
from .typescript import is_typescript_run, load_typescript_run

__all__ = ["LoadedRun", "kind_of", "load_run", "narrowed"]


def load_run(path: Path) -> LoadedRun:
    if not (path / "run.json").is_file() and is_typescript_run(path):
        return load_typescript_run(RunFolder(path.resolve()), Hooks())
    folder = RunFolder.open(path)
    settings = folder.settings()
    problems = []
    try:
        close_abandoned(folder)
    except (OSError, SetupError) as error:
        problems.append(f"an unfinished trial, which could not be closed: {error}")
    results, damaged = folder.results(_for_analysis)
    problems += damaged
    problems += [
        f"{result.key} is a {kind_of(result)} result in a {kind_of(settings)} run"
        for result in results
        if kind_of(result) != kind_of(settings)
    ]
    results = [result for result in results if kind_of(result) == kind_of(settings)]
    notes = [f"Part of a run: only shard {', '.join(settings.shards)}."] * bool(settings.shards)
    return LoadedRun(
        folder, settings, results, folder.earlier_attempts(), problems, notes, folder.opinions()
    )


def kind_of(record: Result | RunSettings) -> str:
    """Figures of different kinds are never pooled or compared."""
    design = "deployed" if record.design == "deployed" else None
    return " ".join(filter(None, [record.mode, design, record.backend]))


def _for_analysis(result: Result) -> Result:
    """Calls that were in surface are most of a large run's memory, and no figure needs them."""
    calls = [call for call in result.tool_calls if call.verdict != "in" or not call.single]
    return result.model_copy(update={"tool_calls": calls, "checks": []})


def narrowed(run: LoadedRun, tiers: Collection[int], *, single_cli_command: bool) -> LoadedRun:
    """Only these tiers, if any are given, and with one command a call as part of validity."""
    settings = run.settings
    if tiers:
        known = sorted({result.tier for result in run.results if result.tier is not None})
        if absent := sorted(set(tiers) - set(known)):
            have = ", ".join(map(str, known)) or "none"
            raise SetupError(f"{run.folder.path} has no tier {absent[0]}: its tiers are {have}")
        tasks = {name for name, task in settings.tasks.items() if task.tier in tiers}
        planned = {
            arm: {task: count for task, count in counts.items() if task in tasks}
            for arm, counts in settings.planned.items()
        }
        run = dataclasses.replace(
            run,
            settings=settings.model_copy(update={"planned": planned}),
            results=[result for result in run.results if result.tier in tiers],
            earlier=[attempt for attempt in run.earlier if attempt and attempt.tier in tiers],
            notes=[*run.notes, f"Only tier {', '.join(map(str, sorted(set(tiers))))}."],
        )
    if single_cli_command and not settings.single_cli_command:
        note = "A shell call of more than one plain command counts as an escape here."
        results = list(map(_held_to_one_command, run.results))
        run = dataclasses.replace(run, results=results, notes=[*run.notes, note])
    return run


def _held_to_one_command(result: Result) -> Result:
    if result.single_command is not False:
        return result
    outcome = result.outcome
    if result.got_it_right:
        outcome = outcome_of_a_pass(in_surface=False)
    chained = {"verdict": "out", "reason": "is more than one plain command"}
    calls = [c.model_copy(update=chained) if c.verdict == "in" else c for c in result.tool_calls]
    return result.model_copy(update={"in_surface": False, "outcome": outcome, "tool_calls": calls})
