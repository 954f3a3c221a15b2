"""The decisions of `clivsmcp improve`: what to hold back, what to test, and what is proved."""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self

from ..records.base import Record
from ..records.result import Result
from ..records.run import RunSettings
from .answer import FEWEST_PAIRS, Answers
from .pairs import Matching, Success, lone_passes, success_of
from .results import by_task, grouped
from .statistics import ALPHA
from .verdict import TESTS_PER_VERDICT

# With fewer, one side of the split would be a single task.
_FEWEST_TASKS_TO_HOLD_BACK = 4
_MOST_PROPOSALS = 3
_PAIRS_PER_PROPOSAL = 14
# The final test has this many times the pairs that each proposal is tried on.
_TEST_TO_TRY = 5
# What one proposal is expected to cost, in trials.
_TRIALS_PER_PROPOSAL = 3
# On the tasks that the proposer saw, a smaller lead in passes is taken for luck.
_NOTABLE_WINS = 3


@dataclass(frozen=True)
class Gain:
    """The changed arm's figure over the original's. For "success", that is the rate of passing."""

    metric: Literal["tokens", "dollars", "success"]
    ratio: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Conclusion:
    """What the one test of a change shows.

    Attributes:
        dollars: The changed arm's cost over the original's, which caching sets apart from tokens.
        wins: The pairs that only the changed arm passed. `losses` are the reverse.
        lost_tasks: The tasks that the original passed at times, and the changed arm never.
    """

    is_proved: bool
    gain: Gain
    dollars: float | None
    success: Success
    wins: int
    losses: int
    lost_tasks: list[str]


class Plan(Record):
    """What is fixed before anything is paid. Its counts of trials are for each task and arm."""

    seen: list[str]
    held_back: list[str]
    proposals_wanted: int
    try_trials: int
    test_trials: int

    @classmethod
    def of(
        cls, tasks: Collection[str], seed: str, pairs: int, markdown: Collection[str] = ()
    ) -> Self:
        """Plan a test of about this many pairs, on half of the tasks, or on all if they are few.

        One test's sizes and parameters follow its name after a dash, and stay on one side. Only
        the names of the `markdown` tasks can hold a dash themselves.
        """

        def test_of(task: str) -> str:
            names = [name for name in markdown if f"{task}-".startswith(f"{name}-")]
            return max(names, key=len, default=task.partition("-")[0])

        families = grouped(sorted(tasks), test_of)
        held_back = []
        if len(families) >= _FEWEST_TASKS_TO_HOLD_BACK:
            for family in random.Random(seed).sample(list(families.values()), len(families) // 2):
                held_back += family
        seen = sorted(set(tasks).difference(held_back))
        tested = len(held_back or seen)
        return cls(
            seen=seen,
            held_back=sorted(held_back),
            proposals_wanted=min(_MOST_PROPOSALS, math.ceil(pairs / _PAIRS_PER_PROPOSAL)),
            try_trials=math.ceil(pairs / _TEST_TO_TRY / len(seen)),
            # An interval needs two trials of a task.
            test_trials=max(2, pairs // tested, math.ceil(FEWEST_PAIRS / tested)),
        )

    @property
    def tested(self) -> list[str]:
        return self.held_back or self.seen

    def estimate(self, costs: Mapping[str, float]) -> float:
        """Return its dollars, from those of one trial of each task."""
        seen = sum(costs[task] for task in self.seen)
        proposing = self.proposals_wanted * _TRIALS_PER_PROPOSAL * seen / len(self.seen)
        trying = (self.proposals_wanted + 1) * self.try_trials * seen
        return proposing + trying + 2 * self.test_trials * sum(costs[task] for task in self.tested)


def best_proposal(original: str, results: Sequence[Result]) -> str | None:
    """Name the arm that did best on the seen tasks, unless none did better than the original."""
    scores = {}
    for arm in sorted({result.arm for result in results} - {original}):
        matching = Matching(arm, original, results)
        tokens = matching.ratio("tokens", ALPHA).ratio
        wins, losses = lone_passes(matching)
        if _lost_tasks(matching) or losses - wins >= _NOTABLE_WINS:
            continue
        if wins - losses >= _NOTABLE_WINS or (wins > losses and tokens is None):
            scores[arm] = (wins - losses, -(tokens or 1))
        elif tokens is not None and (tokens < 1 or wins > losses):
            scores[arm] = (0, -tokens)
    return max(scores, key=scores.__getitem__, default=None)


def conclude(
    settings: RunSettings, results: Sequence[Result], changed: str, original: str
) -> Conclusion:
    """Decide the test. The run's answer must favour the change, which may cost no passes."""
    answer = Answers(settings, results).overall()
    matching = Matching(changed, original, results)
    alpha = ALPHA / TESTS_PER_VERDICT
    success = success_of(matching, alpha)
    wins, losses = lone_passes(matching)
    lost_tasks = _lost_tasks(matching)
    is_proved = answer.arm == changed and losses <= wins and not lost_tasks
    if is_proved and answer.reason == "success":
        gain = _ratio_of_passes(success, wins + losses, alpha)
    else:
        metric: Literal["dollars", "tokens"] = "dollars" if answer.reason == "dollars" else "tokens"
        ratio = matching.ratio(metric, alpha)
        gain = Gain(metric, ratio.ratio, ratio.low, ratio.high)
    dollars = matching.ratio("dollars", alpha).ratio
    return Conclusion(is_proved, gain, dollars, success, wins, losses, lost_tasks)


def _lost_tasks(matching: Matching) -> list[str]:
    lost = []
    for task, results in by_task(matching.results()).items():
        if {result.arm for result in results if result.got_it_right} == {matching.b}:
            lost.append(task)
    return lost


def _ratio_of_passes(success: Success, discordant: int, alpha: float) -> Gain:
    """Return the Wald interval for the ratio of two paired rates. It has none if one is 0."""
    changed, original = (rate.count for rate in success.passed)
    if not original:
        return Gain("success", None, None, None)
    ratio = changed / original
    standard_error = math.sqrt(discordant / (changed * original))
    width = math.exp(NormalDist().inv_cdf(1 - alpha / 2) * standard_error)
    return Gain("success", ratio, ratio / width, ratio * width)
