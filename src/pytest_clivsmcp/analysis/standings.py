"""The table under the answer, which counts each planned trial once, and the arms' use of tools."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..records.base import Expectation, Kind
from ..records.result import Result
from ..records.run import RunSettings
from .cells import Mean, cell_of, mean_of
from .pairs import tokens_with, with_every_built_in_tool
from .results import by_arm, by_task, missing_trials, without_errors
from .statistics import Rate
from .verdict import arms_to_compare

_OWN_SURFACES: dict[Kind, set[str]] = {
    "baseline": set(),
    "cli": {"cli"},
    "mcp": {"mcp"},
    "both": {"cli", "mcp"},
}
# What an agent with both surfaces can do, and the surfaces that it has then used.
_CHOICES: dict[str, set[str]] = {
    "cli": {"cli"},
    "mcp": {"mcp"},
    "both": {"cli", "mcp"},
    "neither": set(),
}


@dataclass(frozen=True)
class Standing:
    """One arm's row. Its rates and means are over the tasks that the compared arms share.

    Attributes:
        right: Of the scored trials that have a check.
        claimed: Of the scored trials that have none.
        left_out: The scored trials of the other tasks.
        unused: The trials that did not call the arm's tool.
        like_for_like: The tokens with all the rivals' built-in tools, if those differ.
    """

    arm: str
    expect: Expectation
    right: Rate
    claimed: Rate
    left_out: int
    errors: int
    missing: int
    escaped: int
    unused: int
    tokens: Mean
    like_for_like: Mean | None
    dollars: Mean
    turns: Mean
    time: Mean

    @property
    def leading_tokens(self) -> Mean:
        """The tokens that the answer goes by."""
        return self.like_for_like or self.tokens


def rivals(settings: RunSettings, results: Sequence[Result]) -> list[str]:
    """Return the arms that the answer is about: the working ones, or a lone one and a baseline."""
    is_baseline = arms_to_compare(settings, results)
    working = [arm for arm in is_baseline if not is_baseline[arm]]
    return working if len(working) > 1 else list(is_baseline)


def unpooled_tasks(arms: Collection[str], results: Sequence[Result]) -> list[str]:
    """Return the tasks in which one of these arms has no score, though it has some elsewhere."""
    present = {(r.task, r.arm) for r in without_errors(results) if r.arm in arms}
    scored_arms = {arm for _, arm in present}
    return [t for t in by_task(results) if any((t, arm) not in present for arm in scored_arms)]


def standings(
    settings: RunSettings, results: Sequence[Result], arms: Collection[str]
) -> dict[str, Standing]:
    """Return the row of each arm with a result or a planned trial, in the experiment's order.

    Every row is over the tasks that the `arms` share.
    """
    unpooled = unpooled_tasks(arms, results)
    beside = [r for r in without_errors(results) if r.arm in arms and r.task not in unpooled]
    missing: Counter[str] = Counter()
    for (arm, _), count in missing_trials(settings, results).items():
        missing[arm] += count
    results_by_arm = by_arm(results)
    rival_arms = rivals(settings, results)
    of_rivals = [result for result in without_errors(results) if result.arm in rival_arms]
    pooled_tasks = {result.task for result in beside}
    fullest = with_every_built_in_tool(of_rivals)
    requests = [result.first_request for result in of_rivals]
    tool_sets = {frozenset(request.built_in_tools) for request in requests if request}
    is_adjusted = all(requests) and len(tool_sets) > 1

    rows = {}
    for arm in dict.fromkeys([*settings.arm_order, *sorted({*results_by_arm, *missing})]):
        own = results_by_arm.get(arm, [])
        if not (own or missing[arm]):
            continue
        scored = without_errors(own)
        pooled = [result for result in scored if result.task not in unpooled]
        tasks = by_task(pooled)
        cell = cell_of(None, None, arm, pooled, beside)
        # Means over fewer tasks would not compare with the others' beside them.
        has_every_task = pooled_tasks <= tasks.keys()
        means = cell if has_every_task else cell_of(None, None, arm, [])
        like_for_like = None
        if is_adjusted and arm in rival_arms:
            like_for_like = mean_of(
                list(tasks.values()) if has_every_task else [],
                lambda result: tokens_with(result, fullest),
                at_least=cell.tokens.at_least,
                beside=beside,
            )
        expect = settings.arms[arm].expect if arm in settings.arms else "pass"
        rows[arm] = Standing(
            arm=arm,
            expect=own[0].expect if own else expect,
            right=cell.passed,
            claimed=cell.claimed,
            left_out=len(scored) - len(pooled),
            errors=len(own) - len(scored),
            missing=missing[arm],
            escaped=sum(result.outcome == "escaped" for result in pooled),
            unused=sum(ignored_its_tool(settings, result) for result in pooled),
            tokens=means.tokens,
            like_for_like=like_for_like,
            dollars=means.dollars,
            turns=means.turns,
            time=means.time,
        )
    return rows


@dataclass(frozen=True)
class Adoption:
    """Which surfaces one arm's scored trials used.

    `used` is how many used the arm's own surface, and is None for a baseline.
    `chose` is how many made each choice, and is set only for an arm of the kind "both".
    `reached_other` is how many used another arm's surface.
    """

    arm: str
    kind: Kind
    used: Rate | None
    chose: dict[str, Rate] | None
    reached_other: int


def ignored_its_tool(settings: RunSettings, result: Result) -> bool:
    """Say whether the trial's arm has a tool, and the trial is known not to have called it."""
    if result.used is None or result.arm not in settings.arms:
        return False
    own = _OWN_SURFACES[settings.arms[result.arm].surface.kind]
    return bool(own) and own.isdisjoint(result.used)


def measure_adoption(settings: RunSettings, results: Sequence[Result]) -> list[Adoption]:
    recorded = [r for r in without_errors(results) if r.used is not None and r.arm in settings.arms]
    adoptions = []
    for arm, trials in by_arm(recorded).items():
        kind = settings.arms[arm].surface.kind
        own = _OWN_SURFACES[kind]
        uses = [set[str](trial.used or []) for trial in trials]
        used = Rate.of(sum(bool(each & own) for each in uses), len(uses)) if own else None
        chose = None
        if kind == "both":
            chose = {name: Rate.of(uses.count(each), len(uses)) for name, each in _CHOICES.items()}
        reached_other = sum(bool(each - own) for each in uses)
        adoptions.append(Adoption(arm, kind, used, chose, reached_other))
    return adoptions
