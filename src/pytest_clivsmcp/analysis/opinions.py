"""Which of the judge's stored opinions stand, and whether the run has moved on since."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.opinion import Opinion, is_judged, outcomes_of
from ..records.result import Result
from .pairs import grouped


@dataclass(frozen=True)
class Standing:
    opinion: Opinion
    outdated: bool


def standing(opinions: Sequence[Opinion | None], results: Sequence[Result]) -> list[Standing]:
    """The latest valid one on each subject, task by task, with the ranking first. A script's
    never displaces a model's."""
    valid = (opinion for opinion in opinions if opinion and not opinion.problem)
    latest = {
        (o.task, o.arm): o for o in sorted(valid, key=lambda o: (o.mode == "live", o.asked_at))
    }
    found = []
    for task, trials in grouped(
        filter(is_judged, results if latest else ()), lambda r: r.task
    ).items():
        subjects = [(None, trials), *grouped(trials, lambda result: result.arm).items()]
        for arm, judged in subjects:
            if opinion := latest.get((task, arm)):
                found.append(Standing(opinion, opinion.outcomes != outcomes_of(judged)))
    return found
