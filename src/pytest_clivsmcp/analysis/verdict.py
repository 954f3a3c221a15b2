"""The verdict on two arms: who is right more often, what a pass costs, who uses fewer tokens."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..records.result import Result, is_compared
from ..records.run import RunSettings
from .forecast import MARGIN, Forecast, forecast_for, rounds_done, to_decide, to_tell_success
from .pairs import (
    LIKE_FOR_LIKE,
    CostPerPass,
    Matching,
    Ratio,
    Success,
    costs_per_pass,
    success_of,
    with_every_built_in_tool,
)
from .results import clean_rate, without_errors
from .statistics import ALPHA, Rate

# One of success and one of tokens. They share the verdict's chance of a false alarm.
TESTS_PER_VERDICT = 2

# What the tokens show. Only the first names an arm.
Kind = Literal[
    "cheaper",  # one arm uses fewer
    "same",  # the interval is within the margin
    "undecided",  # the interval is too wide to tell
    "set_up",  # the ratio like for like and the measured one point different ways
    "disagreement",  # the ratios over passed pairs and over all pairs point different ways
    "dropout",  # no pair passed in both arms
    "unpaired",  # there is no pair
]


@dataclass(frozen=True)
class Verdict:
    """What a run shows about arms `a` and `b`. Each tuple has a's figure and then b's."""

    a: str
    b: str
    success: Success
    right_more_often: str | None
    cost_per_pass: tuple[CostPerPass, CostPerPass]
    kind: Kind
    cheaper: str | None
    # The ratio of tokens over the pairs that passed: as measured, and like for like. The second is
    # set only if the arms' built-in tools are known to differ.
    tokens: Ratio
    like_for_like: Ratio | None
    # The same two, over all the pairs without an error.
    all_pairs: Ratio
    all_pairs_like_for_like: Ratio | None
    clean: tuple[Rate, Rate]
    # How many trials escaped, in the pairs without an error.
    escaped: tuple[int, int]
    pairs: int
    # How many pairs did not pass in both arms, by reason.
    dropped: dict[str, int]
    unpartnered: int
    unshared_tasks: list[str]
    # The tasks that have pairs, but none that passed in both arms.
    never_clean_tasks: list[str]
    timeouts: int
    # What it would take to settle the verdict.
    forecast: Forecast | None

    @property
    def leading(self) -> Ratio:
        """The ratio of tokens that the verdict goes by."""
        return self.like_for_like or self.tokens


def arms_to_compare(settings: RunSettings, results: Sequence[Result]) -> dict[str, bool]:
    """Return whether each compared arm is a baseline, in order, with the working arms first."""
    expectations = {name: arm.expect for name, arm in settings.arms.items()}
    expectations |= {result.arm: result.expect for result in results}
    is_baseline = {}
    for arm in dict.fromkeys([*settings.arm_order, *sorted(expectations)]):
        if arm in expectations and is_compared(expectations[arm], settings.mode):
            is_baseline[arm] = expectations[arm] == "either"
    return dict(sorted(is_baseline.items(), key=lambda entry: entry[1]))


def matchings(settings: RunSettings, results: Sequence[Result]) -> dict[Matching, float]:
    """Return a matching for every two compared arms, with its chance of a false alarm.

    That is Bonferroni's share of `ALPHA`. A baseline is arm b. Its matchings come last, and share
    an `ALPHA` of their own, so that adding one changes nothing between the working arms.
    """
    is_baseline = arms_to_compare(settings, results)
    arm_pairs = list(itertools.combinations(is_baseline, 2))
    alphas = {}
    for with_baseline in (False, True):
        family = [(a, b) for a, b in arm_pairs if is_baseline[b] == with_baseline]
        arms = set(itertools.chain(*family))
        fullest = with_every_built_in_tool(result for result in results if result.arm in arms)
        for a, b in family:
            planned = [task for task in settings.wanted(a) if task in settings.wanted(b)]
            alphas[Matching(a, b, results, fullest, planned)] = ALPHA / len(family)
    return alphas


def compute_verdict(matching: Matching, alpha: float) -> Verdict:
    """Compute the verdict on two arms. `alpha` is the whole verdict's chance of a false alarm."""
    alpha /= TESTS_PER_VERDICT
    success = success_of(matching, alpha)

    tokens = matching.ratio("tokens", alpha)
    all_pairs = matching.ratio("tokens", alpha, pairs=matching.scored)
    like_for_like = None
    all_pairs_like_for_like = None
    if matching.leading_metric == LIKE_FOR_LIKE:
        like_for_like = matching.ratio(LIKE_FOR_LIKE, alpha)
        all_pairs_like_for_like = matching.ratio(LIKE_FOR_LIKE, alpha, pairs=matching.scored)
    leading = like_for_like or tokens
    kind = _kind(matching, tokens, leading, all_pairs_like_for_like or all_pairs)

    scored = without_errors(matching.results())
    scored_a = [result for result in scored if result.arm == matching.a]
    scored_b = [result for result in scored if result.arm == matching.b]
    escaped_a = sum(a.outcome == "escaped" for a, _ in matching.scored_pairs())
    escaped_b = sum(b.outcome == "escaped" for _, b in matching.scored_pairs())
    return Verdict(
        a=matching.a,
        b=matching.b,
        success=success,
        right_more_often=success.leader,
        cost_per_pass=costs_per_pass(matching),
        kind=kind,
        cheaper=leading.leaner if kind == "cheaper" else None,
        tokens=tokens,
        like_for_like=like_for_like,
        all_pairs=all_pairs,
        all_pairs_like_for_like=all_pairs_like_for_like,
        clean=(clean_rate(scored_a), clean_rate(scored_b)),
        escaped=(escaped_a, escaped_b),
        pairs=matching.count_pairs(),
        dropped=matching.count_dropped(),
        unpartnered=matching.count_unpartnered(),
        unshared_tasks=matching.unshared,
        never_clean_tasks=[
            t for t, some in matching.pairs.items() if some and not matching.passed[t]
        ],
        timeouts=sum(r.outcome == "timeout" and r.tokens is not None for r in scored),
        forecast=_trials_to_settle(matching, success, kind, alpha),
    )


def _kind(matching: Matching, measured: Ratio, leading: Ratio, all_pairs: Ratio) -> Kind:
    """Decide what the tokens show. `all_pairs` is the `leading` ratio with the failed pairs too."""
    if matching.count_pairs() == 0:
        return "unpaired"
    if not any(matching.passed.values()):
        return "dropout"
    opposed = are_opposed(leading.ratio, all_pairs.ratio)
    # Two ratios that are both about 1 do not disagree.
    all_pairs_about_one = not side_of(all_pairs.ratio or 1)
    if _within_margin(leading) and (all_pairs_about_one or not opposed):
        return "same"
    if opposed and (is_decisive(leading) or not all_pairs_about_one):
        return "disagreement"
    if not _excludes_one(leading):
        return "undecided"
    if are_opposed(leading.ratio, measured.ratio):
        return "set_up"
    return "cheaper"


def is_decisive(ratio: Ratio) -> bool:
    """Say whether the ratio's interval shows a difference, or shows that there is none."""
    return _within_margin(ratio) or _excludes_one(ratio)


def _within_margin(ratio: Ratio) -> bool:
    if not (ratio.low and ratio.high):
        return False
    return ratio.low >= 1 / MARGIN and ratio.high <= MARGIN


def _excludes_one(ratio: Ratio) -> bool:
    if ratio.low is None or ratio.high is None:
        return False
    return not ratio.low <= 1 <= ratio.high


def side_of(ratio: float) -> int:
    """Return 1 for a ratio that is notably over 1, -1 for one notably under, and otherwise 0."""
    return (ratio > MARGIN) - (ratio < 1 / MARGIN)


def are_opposed(first: float | None, second: float | None) -> bool:
    """Say whether one ratio is over 1 and the other under it."""
    if not (first and second):
        return False
    return (first - 1) * (second - 1) < 0


def _trials_to_settle(
    matching: Matching, success: Success, kind: Kind, alpha: float
) -> Forecast | None:
    """Forecast at least one more round, if the trials so far leave success or tokens open."""
    forecast = None
    if success.is_open:
        forecast = to_tell_success(matching, alpha)
    elif kind == "undecided" and success.leader is None:
        forecast = to_decide(matching, alpha)
    if forecast is None:
        return None
    per_task = max(forecast.per_task, rounds_done(matching) + 1)
    return forecast_for(matching, per_task, forecast.settles)
