"""The judge's two passes: notes on each arm in each task, and then each task's ranking."""

from collections.abc import Callable, Sequence

from ..agents.hooks import Hooks
from ..analysis.pairs import grouped
from ..records.opinion import Opinion, is_judged, outcomes_of
from ..records.result import Result
from ..store.run_folder import RunFolder
from .evidence import chosen_trials, evidence, figures_of, prompt_of
from .questions import Question

FIGURES_LIMIT = 100


def judge_run(run: RunFolder, hooks: Hooks, ask: Callable[[Question], Opinion]) -> bool:
    """Whether every question got a valid answer."""
    tasks = grouped(filter(is_judged, run.results()[0]), lambda result: result.task)
    # A list, so that one invalid answer does not keep the other tasks from being judged.
    answered = [_judge_task(run, hooks, results, ask) for results in tasks.values()]
    return all(answered)


def _judge_task(
    run: RunFolder, hooks: Hooks, results: Sequence[Result], ask: Callable[[Question], Opinion]
) -> bool:
    task, arms = results[0].task, grouped(results, lambda result: result.arm)
    notes = {arm: ask(_about_arm(run, hooks, trials)).notes for arm, trials in arms.items()}
    if len(arms) < 2 or not all(notes.values()):
        return all(notes.values())
    data = {
        arm: {
            "clean": f"{sum(r.outcome == 'clean' for r in trials)} of {len(trials)}",
            "trials": list(map(figures_of, trials[:FIGURES_LIMIT])),
            "review": (said := notes[arm]) and said.model_dump(),
        }
        for arm, trials in arms.items()
    }
    citable = {arm: [result.trial for result in trials] for arm, trials in arms.items()}
    question = Question(task, None, {"task": task, "arms": data}, citable, outcomes_of(results))
    return ask(question).problem is None


def _about_arm(run: RunFolder, hooks: Hooks, results: Sequence[Result]) -> Question:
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
