"""Match two arms' trials by task and number, and compare their figures and their pass rates.

Arms can have different built-in tools, which every request carries. So tokens are also compared
"like for like": as if each arm had the built-in tools of all.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from ..records.result import FirstRequest, Result, tokens_per_estimated_token
from .results import METRICS, Figure, by_task, known_values, was_cut_short, without_errors
from .statistics import Rate, paired_difference, ratio_bounds, stratified

# The results of arms a and b for the same task and trial number.
Pair = tuple[Result, Result]

# One more metric: the tokens, if every arm had carried every arm's built-in tools.
LIKE_FOR_LIKE = "tokens_like_for_like"

# A pair that did not pass in both arms is dropped for the first of these outcomes that it has.
_DROP_ORDER = ("error", "timeout", "failed")

# A larger gap in pass rates is worth more trials, even if the ratio of tokens is already clear.
NOTABLE_GAP = 0.1

# What a starting context is made of. "tool" is the tool under test.
START_PARTS = ("agent", "built_in_tools", "tool", "task")


@dataclass(frozen=True)
class Ratio:
    """Arm a's figure over arm b's: for one task, for one tier, or overall if both are None.

    `ratio` is the geometric mean over the pairs, and `low` and `high` bound it at `level`.
    `ratio_of_means` is over each arm's passed trials, paired or not.
    """

    task: str | None
    a: str
    b: str
    metric: str
    pairs: int
    ratio: float | None
    low: float | None
    high: float | None
    ratio_of_means: float | None
    level: float
    tier: int | None = None

    @property
    def leaner(self) -> str:
        """The arm whose figure is the smaller. If neither's is, that is arm a."""
        return self.b if (self.ratio or 1) > 1 else self.a


class Matching:
    """The trials of arms `a` and `b`, matched in pairs.

    These attributes have an entry for each task that both arms ran:

    - `trials`: a's results and b's results, paired or not.
    - `pairs`: all the pairs.
    - `scored`: the pairs without an error.
    - `passed`: the pairs that both arms passed.

    `unshared` lists the tasks that only one of the arms ran. `begun` is like `trials`, but also has
    the tasks that were planned for both, and that one or both have yet to start.
    """

    def __init__(
        self,
        a: str,
        b: str,
        results: Iterable[Result],
        fullest: FirstRequest | None = None,
        planned: Iterable[str] = (),
    ) -> None:
        """Match the results.

        `fullest` has the built-in tools of every arm that is compared in the run.
        By default, only these two arms' tools count. `planned` are the tasks that both should run.
        """
        self.a = a
        self.b = b
        self.trials: dict[str, tuple[list[Result], list[Result]]] = {}
        self.pairs: dict[str, list[Pair]] = {}
        self.unshared: list[str] = []
        self.begun: dict[str, tuple[list[Result], list[Result]]] = {t: ([], []) for t in planned}
        of_either_arm = [result for result in results if result.arm in (a, b)]
        for task, task_results in by_task(of_either_arm).items():
            of_a = [result for result in task_results if result.arm == a]
            of_b = [result for result in task_results if result.arm == b]
            if (of_a and of_b) or task in self.begun:
                self.begun[task] = (of_a, of_b)
            if of_a and of_b:
                self.trials[task] = (of_a, of_b)
                partners = {result.trial: result for result in of_b}
                self.pairs[task] = [(r, partners[r.trial]) for r in of_a if r.trial in partners]
            else:
                self.unshared.append(task)
        self.passed = self._pairs_where_both(lambda result: result.got_it_right)
        self.scored = self._pairs_where_both(lambda result: result.outcome != "error")
        self._fullest = fullest or with_every_built_in_tool(of_either_arm)

    def _pairs_where_both(self, holds: Callable[[Result], bool]) -> dict[str, list[Pair]]:
        kept = {}
        for task, pairs in self.pairs.items():
            kept[task] = [pair for pair in pairs if holds(pair[0]) and holds(pair[1])]
        return kept

    def results(self) -> list[Result]:
        """Return both arms' results for the tasks that they share."""
        return [result for of_a, of_b in self.trials.values() for result in of_a + of_b]

    def scored_pairs(self) -> list[Pair]:
        return all_pairs(self.scored)

    def checked_pairs(self) -> list[Pair]:
        return [pair for pair in self.scored_pairs() if not pair[0].self_reported]

    def count_pairs(self) -> int:
        return sum(len(pairs) for pairs in self.pairs.values())

    def count_unpartnered(self) -> int:
        """Count the trials of shared tasks whose number the other arm has not run."""
        return len(self.results()) - 2 * self.count_pairs()

    def count_dropped(self) -> dict[str, int]:
        """Count the pairs that did not pass in both arms, by reason, the commonest first."""
        reasons = filter(None, map(_reason_to_drop, all_pairs(self.pairs)))
        return dict(Counter(reasons).most_common())

    def in_tier(self, tier: int) -> "Matching":
        return self.among(result for result in self.results() if result.tier == tier)

    def in_tasks(self, tasks: Iterable[str]) -> "Matching":
        return self.among(r for task in tasks for side in self.trials[task] for r in side)

    def among(self, results: Iterable[Result]) -> "Matching":
        return Matching(self.a, self.b, results, self._fullest)

    def without_escapes(self) -> "Matching":
        """Return a matching in which an escaped trial counts as failed: this one, if none did."""
        results = self.results()
        if not any(result.outcome == "escaped" for result in results):
            return self
        for index, result in enumerate(results):
            if result.outcome == "escaped":
                results[index] = result.model_copy(update={"outcome": "failed"})
        return self.among(results)

    @cached_property
    def knows_built_in_tools(self) -> bool:
        """Whether every scored trial recorded the sizes of its built-in tools."""
        scored = without_errors(self.results())
        return bool(scored) and all(result.first_request for result in scored)

    @cached_property
    def leading_metric(self) -> str:
        """The metric that the verdict goes by: like for like if the built-in tools differ."""
        if not self.knows_built_in_tools:
            return "tokens"
        for result in self.results():
            request = result.first_request
            if request and request.built_in_tools.keys() != self._fullest.built_in_tools.keys():
                return LIKE_FOR_LIKE
        return "tokens"

    def figure(self, metric: str) -> Figure:
        if metric != LIKE_FOR_LIKE:
            return METRICS[metric]
        if not self.knows_built_in_tools:
            return lambda result: None
        return lambda result: tokens_with(result, self._fullest)

    def ratio(
        self,
        metric: str,
        alpha: float,
        *,
        task: str | None = None,
        tier: int | None = None,
        pairs: Mapping[str, list[Pair]] | None = None,
    ) -> Ratio:
        """Estimate a metric's ratio over one task, one tier or all tasks.

        The method is a paired t interval on the log ratios, stratified by task. It uses the pairs
        that passed, unless other `pairs` are given.
        """
        tasks = [task] if task else list(self.trials)
        if tier is not None:
            tasks = [name for name in tasks if self.trials[name][0][0].tier == tier]
        pairs_by_task = pairs or self.passed
        strata = log_ratios([pairs_by_task[name] for name in tasks], self.figure(metric))
        ratio = None
        log_bounds = None
        if strata:
            estimate = stratified(strata)
            ratio = math.exp(estimate.mean)
            log_bounds = estimate.interval(alpha)
        if metric == "turns" and log_bounds and log_bounds[0] == log_bounds[1]:
            log_bounds = None  # whole numbers can tie by chance, so no spread is not certainty
        low, high = ratio_bounds(log_bounds)
        return Ratio(
            task=task,
            tier=tier,
            a=self.a,
            b=self.b,
            metric=metric,
            pairs=sum(map(len, strata)),
            ratio=ratio,
            low=low,
            high=high,
            ratio_of_means=self._ratio_of_means(metric, tasks),
            level=1 - alpha,
        )

    def _ratio_of_means(self, metric: str, tasks: Sequence[str]) -> float | None:
        """Return a's mean over b's, in the passed trials of the tasks that both have passed."""
        figure = self.figure(metric)
        total_a = 0.0
        total_b = 0.0
        for task in tasks:
            of_a, of_b = self.trials[task]
            values_a = known_values((r for r in of_a if r.got_it_right), figure)
            values_b = known_values((r for r in of_b if r.got_it_right), figure)
            if values_a and values_b:
                total_a += fmean(values_a)
                total_b += fmean(values_b)
        return total_a / total_b if total_b else None


def all_pairs(pairs_by_task: Mapping[str, list[Pair]]) -> list[Pair]:
    return [pair for pairs in pairs_by_task.values() for pair in pairs]


def log_ratios(tasks: Iterable[list[Pair]], figure: Figure) -> list[list[float]]:
    """Return log(a / b) for each pair, in one list for each task that has any.

    A pair is left out if either figure is unknown or zero.
    """
    strata = []
    for pairs in tasks:
        logs = []
        for result_a, result_b in pairs:
            value_a = figure(result_a)
            value_b = figure(result_b)
            if value_a and value_b:
                logs.append(math.log(value_a / value_b))
        if logs:
            strata.append(logs)
    return strata


def _reason_to_drop(pair: Pair) -> str | None:
    """Say why a pair is not in the ratio, as "timeout in mcp", or return None if it passed."""
    outcomes = (pair[0].outcome, pair[1].outcome)
    for outcome in _DROP_ORDER:
        if outcome in outcomes:
            arms = [result.arm for result in pair if result.outcome == outcome]
            return f"{outcome} in {' and '.join(arms)}"
    return None


@dataclass(frozen=True)
class Success:
    """The pass rate of arm a less that of arm b, over the checked pairs without an error.

    `low` and `high` bound the `difference` at `level`. `passed` has a's rate and b's.
    """

    a: str
    b: str
    pairs: int
    difference: float | None
    low: float | None
    high: float | None
    level: float
    passed: tuple[Rate, Rate]

    @property
    def leader(self) -> str | None:
        """The arm that is shown to be right more often, if either is."""
        if self.low is not None and self.low > 0:
            return self.a
        if self.high is not None and self.high < 0:
            return self.b
        return None

    @property
    def is_open(self) -> bool:
        """Whether there is a notable gap that could still be chance."""
        gap = round(abs(self.difference or 0), 9)
        return self.leader is None and gap > NOTABLE_GAP


@dataclass(frozen=True)
class CostPerPass:
    """All that an arm spent in the checked pairs without an error, over those that it passed.

    A figure is None if nothing passed, or if no trial recorded it.
    `at_least` means that the figures are lower bounds.
    """

    arm: str
    dollars: float | None
    tokens: float | None
    at_least: bool


def lone_passes(matching: Matching) -> tuple[int, int]:
    """Count the pairs that only arm a passed, and those that only arm b passed."""
    pairs = matching.checked_pairs()
    only_a = sum(a.got_it_right and not b.got_it_right for a, b in pairs)
    only_b = sum(b.got_it_right and not a.got_it_right for a, b in pairs)
    return only_a, only_b


def success_of(matching: Matching, alpha: float) -> Success:
    """Compare the two arms' pass rates, with Bonett and Price's interval for paired rates."""
    pairs = matching.checked_pairs()
    difference = low = high = None
    if pairs:
        only_a, only_b = lone_passes(matching)
        difference = (only_a - only_b) / len(pairs)
        low, high = paired_difference(only_a, only_b, len(pairs), alpha)
    passed_a = Rate.of(sum(a.got_it_right for a, _ in pairs), len(pairs))
    passed_b = Rate.of(sum(b.got_it_right for _, b in pairs), len(pairs))
    return Success(
        a=matching.a,
        b=matching.b,
        pairs=len(pairs),
        difference=difference,
        low=low,
        high=high,
        level=1 - alpha,
        passed=(passed_a, passed_b),
    )


def costs_per_pass(matching: Matching) -> tuple[CostPerPass, CostPerPass]:
    """Divide what each arm's checked pairs cost by the number of them that it passed."""
    pairs = matching.checked_pairs()
    return (
        _cost_per_pass(matching.a, [a for a, _ in pairs]),
        _cost_per_pass(matching.b, [b for _, b in pairs]),
    )


def _cost_per_pass(arm: str, results: Sequence[Result]) -> CostPerPass:
    passes = sum(result.got_it_right for result in results)
    dollars = known_values(results, METRICS["dollars"])
    tokens = known_values(results, METRICS["tokens"])
    is_partly_known = any(0 < len(known) < len(results) for known in (dollars, tokens))
    return CostPerPass(
        arm=arm,
        dollars=sum(dollars) / passes if passes and dollars else None,
        tokens=sum(tokens) / passes if passes and tokens else None,
        at_least=is_partly_known or any(map(was_cut_short, results)),
    )


def turns_carried(result: Result) -> float | None:
    """Return how many requests carried the starting context. A subagent's carry their own."""
    if result.parts is None or not result.start_context:
        return None
    return result.parts.start / result.start_context


def start_parts(result: Result) -> dict[str, float] | None:
    """Split the tokens that the trial paid for its starting context, over all its turns."""
    request = result.first_request
    scale = _tokens_paid_per_estimated_token(result)
    if request is None or scale is None or result.parts is None:
        return None
    agent = scale * request.agent
    built_in_tools = scale * sum(request.built_in_tools.values())
    task = scale * request.task
    tool = result.parts.start - agent - built_in_tools - task
    return {"agent": agent, "built_in_tools": built_in_tools, "tool": tool, "task": task}


def with_every_built_in_tool(results: Iterable[Result]) -> FirstRequest:
    """Return the agent's part of a first request that has the built-in tools of all these trials.

    An agent's prompt has advice on each tool that it is given, so the longest prompt is taken.
    """
    sizes: dict[str, int] = {}
    longest_prompt = 0
    for result in results:
        if result.first_request:
            sizes.update(result.first_request.built_in_tools)
            longest_prompt = max(longest_prompt, result.first_request.agent)
    return FirstRequest(agent=longest_prompt, built_in_tools=sizes, tool=None)


def tokens_with(result: Result, fullest: FirstRequest) -> float | None:
    """Return the trial's tokens if each request had carried the built-in tools of `fullest`."""
    own = result.first_request
    if result.tokens is None or own is None:
        return None
    lacked = [
        size for name, size in fullest.built_in_tools.items() if name not in own.built_in_tools
    ]
    if not lacked:
        return result.tokens.total
    scale = _tokens_paid_per_estimated_token(result) or 0
    return result.tokens.total + (sum(lacked) + fullest.agent - own.agent) * scale


def _tokens_paid_per_estimated_token(result: Result) -> float | None:
    """Return what one estimated token of the starting context cost, over all the trial's turns.

    The sizes in `first_request` are estimates from bytes. This scales them so that they add up to
    the count that the model's server gave for that request.
    """
    turns = turns_carried(result)
    if result.first_request is None or turns is None:
        return None
    return turns * tokens_per_estimated_token(result)
