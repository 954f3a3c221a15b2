"""Looking at part of a loaded run, or judging it more strictly. Nothing stored is changed."""

import dataclasses
from collections.abc import Collection

from ...records.base import SetupError
from ...records.result import Result
from ...scoring.outcome import outcome_of_a_pass
from .loaded import LoadedRun

_ONE_COMMAND_NOTE = "A shell call of more than one plain command counts as an escape here."
_CHAINED_CALL = {"verdict": "out", "reason": "is more than one plain command"}


def narrow_run(run: LoadedRun, tiers: Collection[int], *, single_cli_command: bool) -> LoadedRun:
    """Return the run as a report's options ask to see it.

    Args:
        tiers: Keep only the tasks of these tiers. If it is empty, keep all.
        single_cli_command: Count a shell call of more than one plain command as an escape.
    """
    if tiers:
        run = _only_tiers(run, tiers)
    if single_cli_command and not run.settings.single_cli_command:
        results = [_held_to_one_command(result) for result in run.results]
        run = dataclasses.replace(run, results=results, notes=[*run.notes, _ONE_COMMAND_NOTE])
    return run


def _only_tiers(run: LoadedRun, tiers: Collection[int]) -> LoadedRun:
    """Return the run without the results, attempts and planned trials of other tiers."""
    known_tiers = {result.tier for result in run.results if result.tier is not None}
    absent_tiers = set(tiers) - known_tiers
    if absent_tiers:
        known = _listed(known_tiers) or "none"
        raise SetupError(
            f"{run.folder.path} has no tier {min(absent_tiers)}: its tiers are {known}"
        )
    tasks = {name for name, task in run.settings.tasks.items() if task.tier in tiers}
    planned = {}
    for arm, counts in run.settings.planned.items():
        planned[arm] = {task: count for task, count in counts.items() if task in tasks}
    return dataclasses.replace(
        run,
        settings=run.settings.model_copy(update={"planned": planned}),
        results=[result for result in run.results if result.tier in tiers],
        earlier=[attempt for attempt in run.earlier if attempt and attempt.tier in tiers],
        notes=[*run.notes, f"Only tier {_listed(set(tiers))}."],
    )


def _listed(tiers: set[int]) -> str:
    """Return the tiers in order, as in "1, 3"."""
    return ", ".join(str(tier) for tier in sorted(tiers))


def _held_to_one_command(result: Result) -> Result:
    """Return the result as it would be if chained shell calls were out of surface."""
    if result.single_command is not False:
        return result
    outcome = result.outcome
    if result.got_it_right:
        outcome = outcome_of_a_pass(in_surface=False)
    calls = []
    for call in result.tool_calls:
        if call.verdict == "in":  # of such calls, a loaded run keeps only the chained ones
            calls.append(call.model_copy(update=_CHAINED_CALL))
        else:
            calls.append(call)
    return result.model_copy(update={"in_surface": False, "outcome": outcome, "tool_calls": calls})
