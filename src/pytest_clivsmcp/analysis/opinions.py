"""Choose which of the judge's stored opinions to show, and tell whether they are out of date."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.opinion import Opinion, is_judged, outcomes_of
from ..records.result import Result
from .results import by_arm, by_task


@dataclass(frozen=True)
class ShownOpinion:
    """An opinion for the report. It is `outdated` if the trials have changed since it was given."""

    opinion: Opinion
    outdated: bool


def opinions_to_show(
    opinions: Sequence[Opinion | None], results: Sequence[Result]
) -> list[ShownOpinion]:
    """Return the latest valid opinions, task by task: the ranking, then the notes on each arm."""
    latest = _latest_valid(opinions)
    if not latest:
        return []
    shown = []
    for task, trials in by_task(filter(is_judged, results)).items():
        # A ranking has no arm, and is about all the task's trials.
        subjects = [(None, trials), *by_arm(trials).items()]
        for arm, judged in subjects:
            opinion = latest.get((task, arm))
            if opinion:
                outdated = opinion.outcomes != outcomes_of(judged)
                shown.append(ShownOpinion(opinion, outdated))
    return shown


def _latest_valid(opinions: Sequence[Opinion | None]) -> dict[tuple[str, str | None], Opinion]:
    """Return the latest valid opinion by task and arm. A rehearsal's never displaces a model's."""
    valid = [opinion for opinion in opinions if opinion and not opinion.problem]
    valid.sort(key=lambda opinion: (opinion.mode == "live", opinion.asked_at))
    return {(opinion.task, opinion.arm): opinion for opinion in valid}
