"""Whether a new run is worse than an old one.

Two live runs are independent samples, and are tested for more than chance explains. A rehearsal or
a replay has no model to make it noisy, so it is compared directly, task by task.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from ..records.result import Result
from ..records.run import RunSettings
from .results import METRICS, Figure, grouped, known_values, without_errors
from .statistics import ALPHA, Rate, chance_of_so_few, difference, ratio_bounds
from .tools import tool_tokens

# Ports, ids and times differ in length between attempts, so a smaller rise is never a regression.
LEAST_RISE = 0.01
LEAST_RISE_IN_TOKENS = 25
# Each arm is tested for its tokens, its tool's tokens and its clean rate.
_TESTS_OF_AN_ARM = 3


class Side(NamedTuple):
    """One of the two runs. `token_scale` turns its tokens into the new run's, for the same text."""

    settings: RunSettings
    results: Sequence[Result]
    token_scale: float = 1

    def tool_tokens(self, result: Result) -> float | None:
        """Return what the tool itself brought to a trial, in the new run's tokens."""
        tokens = tool_tokens(self.settings, result)
        return tokens and tokens * self.token_scale


@dataclass(frozen=True)
class TaskTrials:
    """One arm's scored trials of one task, in the old run and in the new. `sound` were clean."""

    task: str
    old: list[Result]
    new: list[Result]
    sound_old: list[Result]
    sound_new: list[Result]

    @property
    def clean(self) -> tuple[Rate, Rate]:
        """The old and the new rate of clean trials."""
        return (
            Rate.of(len(self.sound_old), len(self.old)),
            Rate.of(len(self.sound_new), len(self.new)),
        )

    @property
    def for_figures(self) -> tuple[list[Result], list[Result]]:
        """The old and new trials whose figures are compared: none, unless both runs have some."""
        if not (self.sound_old and self.sound_new):
            return [], []
        if self.new[0].mode == "live":
            return self.sound_old, self.sound_new
        numbers = {r.trial for r in self.sound_old} & {r.trial for r in self.sound_new}
        return (
            [result for result in self.sound_old if result.trial in numbers],
            [result for result in self.sound_new if result.trial in numbers],
        )


@dataclass(frozen=True)
class Rise:
    """A figure of the new run over the old one's. It is None where no task has it in both.

    Attributes:
        low: With `high`, bounds the ratio of two live runs.
        is_tested: Whether a rise could have been found.
        is_too_high: Whether it rose by more than is allowed.
        by_task: In a direct comparison, the ratio in each task that rose by more than is allowed.
    """

    ratio: float | None
    low: float | None
    high: float | None
    is_tested: bool
    is_too_high: bool
    by_task: dict[str, float]

    def untested(self) -> "Rise":
        """Return the same figure, for show only."""
        return replace(self, is_tested=False, is_too_high=False, by_task={})


@dataclass(frozen=True)
class Fall:
    """A rate of clean trials in the old run and in the new.

    Attributes:
        chance: That of so few in a new live run, if nothing had changed.
        is_tested: Whether a fall could have been found.
        is_shown: Whether one was.
    """

    rates: tuple[Rate, Rate]
    chance: float | None
    is_tested: bool
    is_shown: bool


@dataclass(frozen=True)
class Change:
    """How one arm changed, on the tasks that it has in both runs.

    Attributes:
        level: That of the intervals, or None in a direct comparison.
        clean: In the tasks that have a check.
        claimed: In those that have none.
        fallen_tasks: In a direct comparison, the tasks with a trial that is no longer clean. In
            live runs, those that fell from always clean, at least twice, to a quarter or less.
    """

    arm: str
    tasks: list[TaskTrials]
    tokens: Rise
    tool_tokens: Rise
    dollars: Rise
    level: float | None
    clean: Fall
    claimed: Fall
    fallen_tasks: list[str]

    @property
    def clean_fell(self) -> bool:
        return self.clean.is_shown or self.claimed.is_shown

    @property
    def is_worse(self) -> bool:
        """Whether this is a regression. Dollars depend on the cache, and so do not count."""
        return self.tokens.is_too_high or self.tool_tokens.is_too_high or self.clean_fell

    @property
    def tests_tokens(self) -> bool:
        """Whether a rise in the total tokens or the tool's could have been found."""
        return self.tokens.is_tested or self.tool_tokens.is_tested

    @property
    def is_tested(self) -> bool:
        """Whether any regression could have been found."""
        return self.tests_tokens or self.clean.is_tested or self.claimed.is_tested


def regressions(old: Side, new: Side, allowed: float, *, tests_totals: bool = True) -> list[Change]:
    """Test each working arm that is in both runs for more tokens and for fewer clean trials.

    `allowed` is the rise in tokens that is accepted: 0.1 for 10%. Without `tests_totals`, only the
    tool's own tokens can rise too far.
    """
    arms = _tasks_by_arm(old.results, new.results)
    if not arms:
        return []
    alpha = None
    if new.settings.mode == "live":
        # Bonferroni's correction: all the one-sided tests share one chance of a false alarm.
        alpha = ALPHA / _TESTS_OF_AN_ARM / len(arms)
    tool_figures = (old.tool_tokens, new.tool_tokens)
    changes = [_test_arm(arm, tasks, tool_figures, allowed, alpha) for arm, tasks in arms.items()]
    if tests_totals:
        return changes
    return [replace(change, tokens=change.tokens.untested()) for change in changes]


def _tasks_by_arm(old: Sequence[Result], new: Sequence[Result]) -> dict[str, list[TaskTrials]]:
    """Group the trials of the tasks that each working arm has in both runs."""
    before = _scored_by_arm_and_task(old)
    arms: dict[str, list[TaskTrials]] = {}
    for (arm, task), new_trials in _scored_by_arm_and_task(new).items():
        old_trials = before.get((arm, task), [])
        mode = new_trials[0].mode
        if mode != "live":
            numbers = {r.trial for r in old_trials} & {r.trial for r in new_trials}
            old_trials = [result for result in old_trials if result.trial in numbers]
            new_trials = [result for result in new_trials if result.trial in numbers]
        if not old_trials:
            continue
        sound_old = [result for result in old_trials if result.still_passes]
        if mode == "replay" and old_trials[0].mode == "live":
            # A replay repeats the model's escapes, and they are not the tool's doing.
            sound_old = [result for result in old_trials if result.got_it_right]
        sound_new = [result for result in new_trials if result.still_passes]
        trials = TaskTrials(task, old_trials, new_trials, sound_old, sound_new)
        arms.setdefault(arm, []).append(trials)
    return arms


def _scored_by_arm_and_task(results: Sequence[Result]) -> dict[tuple[str, str], list[Result]]:
    """Group the scored results of the arms that are expected to pass."""
    working = [result for result in without_errors(results) if result.expect == "pass"]
    return grouped(working, lambda result: (result.arm, result.task))


def _test_arm(
    arm: str,
    tasks: list[TaskTrials],
    tool_figures: tuple[Figure, Figure],
    allowed: float,
    alpha: float | None,
) -> Change:
    """Test one arm: directly if there is no `alpha`.

    Otherwise tokens get a Welch t interval, and the clean rate Fisher's exact test. Both are
    one-sided at `alpha`, and stratified by task.
    """
    with_checks = [trials for trials in tasks if not trials.new[0].self_reported]
    without_checks = [trials for trials in tasks if trials.new[0].self_reported]
    alpha_of_a_rate = alpha / 2 if alpha and with_checks and without_checks else alpha
    has_fallen = _has_lost_a_trial if alpha is None else _has_collapsed
    return Change(
        arm=arm,
        tasks=tasks,
        tokens=_rise(tasks, (METRICS["tokens"], METRICS["tokens"]), allowed, alpha),
        tool_tokens=_rise(tasks, tool_figures, allowed, alpha),
        dollars=_rise(tasks, (METRICS["dollars"], METRICS["dollars"]), math.inf, alpha),
        level=None if alpha is None else 1 - 2 * alpha,
        clean=_fall(with_checks, alpha_of_a_rate),
        claimed=_fall(without_checks, alpha_of_a_rate),
        fallen_tasks=[trials.task for trials in tasks if has_fallen(trials)],
    )


def _fall(tasks: list[TaskTrials], alpha: float | None) -> Fall:
    rates = (
        Rate.of(sum(len(t.sound_old) for t in tasks), sum(len(t.old) for t in tasks)),
        Rate.of(sum(len(t.sound_new) for t in tasks), sum(len(t.new) for t in tasks)),
    )
    if alpha is None or not tasks:
        return Fall(rates, None, rates[0].count > 0, any(map(_has_lost_a_trial, tasks)))
    chance = chance_of_so_few(trials.clean for trials in tasks)
    if_none_were_clean = [(trials.clean[0], Rate.of(0, len(trials.new))) for trials in tasks]
    return Fall(rates, chance, chance_of_so_few(if_none_were_clean) < alpha, chance < alpha)


def _has_lost_a_trial(trials: TaskTrials) -> bool:
    """Say whether a trial that was clean is no longer."""
    still_clean = {result.trial for result in trials.sound_new}
    return any(result.trial not in still_clean for result in trials.sound_old)


def _has_collapsed(trials: TaskTrials) -> bool:
    """Say whether a task was always clean and now seldom is, in two trials or more of each."""
    if min(len(trials.old), len(trials.new)) < 2:
        return False
    return len(trials.sound_old) == len(trials.old) and 4 * len(trials.sound_new) <= len(trials.new)


def _rise(
    tasks: list[TaskTrials], figures: tuple[Figure, Figure], allowed: float, alpha: float | None
) -> Rise:
    """Compare one figure. `figures` read it from an old result and from a new one."""
    old_figure, new_figure = figures
    values = {}
    for trials in tasks:
        old, new = trials.for_figures
        old_values = [value for value in known_values(old, old_figure) if value > 0]
        new_values = [value for value in known_values(new, new_figure) if value > 0]
        if old_values and new_values:
            values[trials.task] = (old_values, new_values)
    if not values:
        return Rise(None, None, None, is_tested=False, is_too_high=False, by_task={})
    estimate = difference(
        [list(map(math.log, new)) for _, new in values.values()],
        [list(map(math.log, old)) for old, _ in values.values()],
    )
    ratio = math.exp(estimate.mean)
    if alpha is not None:
        low, high = ratio_bounds(estimate.interval(2 * alpha))
        is_too_high = low is not None and round(low, 9) > 1 + allowed
        return Rise(ratio, low, high, low is not None, is_too_high, by_task={})
    by_task = {}
    for task, (old_values, new_values) in values.items():
        before = fmean(old_values)
        after = fmean(new_values)
        is_beyond_noise = after - before > max(LEAST_RISE * before, LEAST_RISE_IN_TOKENS)
        if is_beyond_noise and round(after / before, 9) > 1 + allowed:
            by_task[task] = after / before
    return Rise(ratio, None, None, is_tested=True, is_too_high=bool(by_task), by_task=by_task)
