"""The judge's two passes over each task: notes on each arm, and then a ranking of the arms."""

from collections.abc import Callable, Mapping, Sequence

from ..agents.hooks import Hooks
from ..analysis.results import by_arm, by_task
from ..records.opinion import Notes, Opinion, is_judged, outcomes_of
from ..records.result import Result
from ..store.run_folder import RunFolder
from .evidence import chosen_trials, evidence, figures_of, prompt_of
from .questions import Question

# The most trials of each arm whose figures are shown for a ranking.
FIGURES_LIMIT = 100


def judge_run(run: RunFolder, hooks: Hooks, ask: Callable[[Question], Opinion]) -> bool:
    """Ask about every task in a run. Return whether every question got a valid answer.

    An invalid answer does not keep the other tasks from being judged.
    """
    results, _ = run.results()
    all_answered = True
    for task_results in by_task(filter(is_judged, results)).values():
        if not _judge_task(run, hooks, task_results, ask):
            all_answered = False
    return all_answered


def _judge_task(
    run: RunFolder, hooks: Hooks, results: Sequence[Result], ask: Callable[[Question], Opinion]
) -> bool:
    """Ask for notes on each arm, and then for a ranking. Return whether all answers were valid."""
    arms = by_arm(results)
    notes_by_arm = {}
    for arm, trials in arms.items():
        opinion = ask(_notes_question(run, hooks, trials))
        if opinion.notes:
            notes_by_arm[arm] = opinion.notes
    if len(notes_by_arm) < len(arms):
        return False  # a ranking needs the notes on every arm
    if len(arms) < 2:
        return True
    ranking = ask(_ranking_question(results, notes_by_arm))
    return ranking.problem is None


def _notes_question(run: RunFolder, hooks: Hooks, results: Sequence[Result]) -> Question:
    """Build the question about one arm's trials of one task."""
    shown = chosen_trials(results)
    first = shown[0]
    data = {
        "task": first.task,
        "arm": first.arm,
        f"prompt_of_trial_{first.trial}": prompt_of(run.slot(first.key)),
        "trials_left_out": len(results) - len(shown),
        "trials": [evidence(result, run.slot(result.key), hooks) for result in shown],
    }
    citable = {first.arm: [result.trial for result in shown]}
    return Question(first.task, first.arm, data, citable, outcomes_of(results))


def _ranking_question(results: Sequence[Result], notes_by_arm: Mapping[str, Notes]) -> Question:
    """Build the question that ranks the arms in one task, from their figures and their notes."""
    task = results[0].task
    arms = {}
    citable = {}
    for arm, trials in by_arm(results).items():
        clean = sum(result.outcome == "clean" for result in trials)
        arms[arm] = {
            "clean": f"{clean} of {len(trials)}",
            "trials": [figures_of(result) for result in trials[:FIGURES_LIMIT]],
            "review": notes_by_arm[arm].model_dump(),
        }
        citable[arm] = [result.trial for result in trials]
    return Question(task, None, {"task": task, "arms": arms}, citable, outcomes_of(results))
