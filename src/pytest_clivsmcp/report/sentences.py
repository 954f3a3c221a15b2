"""A comparison in words: the verdict, what it rests on, and what explains it."""

from collections.abc import Iterator, Sequence

from ..analysis.breakdown import Breakdown
from ..analysis.pairs import Ratio
from ..analysis.summary import Summary
from ..analysis.verdict import Comparison, Verdict
from ..records.text import plural
from . import figures
from .figures import times

PART_NAMES = {
    "start": "starting context",
    "skill": "skill text",
    "schemas": "loaded schemas",
    "tools": "tool results",
    "output": "the model's output",
    "side": "side models",
    "remainder": "remainder",
}


def verdict_sentence(comparison: Comparison, summary: Summary) -> str:
    label = "Rehearsal estimate: " if summary.settings.mode == "rehearsal" else ""
    verdict = comparison.verdict
    if verdict.kind == "unpaired":
        return f"{label}{verdict.a} and {verdict.b} have no pair of trials to compare."
    unchecked = {ratio.task for ratio in comparison.ratios} & set(summary.self_reported)
    caveat = f" (self-reported in {plural(len(unchecked), 'task')})" * bool(unchecked)
    return f"{label}{_finding(comparison)}; {_cleanliness(verdict)}{caveat}."


def _finding(comparison: Comparison) -> str:
    verdict = comparison.verdict
    a, b, tokens = verdict.a, verdict.b, verdict.tokens
    used = f"{a} used {times(tokens.ratio)}x the tokens of {b} ({_certainty(comparison)})"
    if (cost := comparison.overall("dollars")).ratio:
        used += f" and cost {times(cost.ratio)}x as much"
        used += f" in the {plural(cost.pairs, 'pair')} of known cost" * (cost.pairs < tokens.pairs)
    match verdict.kind:
        case "same":
            return f"no difference beyond 10% in tokens: {used}"
        case "undecided" if verdict.forecast:
            more = verdict.forecast
            cost_of_more = (
                "of unknown cost"
                if more.dollars is None
                else f"about {figures.dollars(more.dollars)}"
            )
            return (
                f"cannot tell yet: about {more.trials:,} more trials (--trials {more.per_task}), "
                f"{cost_of_more}; so far {used}"
            )
        case "undecided" if tokens.ratio:
            return f"cannot tell yet, with too few pairs to say how many more: so far {used}"
        case "undecided":
            return f"cannot tell, as no tokens are recorded for {a} and {b}"
        case "dropout":
            dropped = sum(verdict.dropped.values())
            return (
                f"no cheaper arm of {a} and {b} can be named, as {dropped} of "
                f"{plural(verdict.pairs, 'pair')} dropped out"
            )
        case "disagreement":
            return (
                f"no cheaper arm can be named, as {a} used {times(tokens.ratio)}x the tokens "
                f"of {b} in clean pairs but {times(verdict.all_pairs.ratio)}x in all pairs"
            )
    return used


def _certainty(comparison: Comparison) -> str:
    tokens = comparison.verdict.tokens
    tasks = [r.ratio for r in comparison.ratios if r.task and r.metric == "tokens" and r.ratio]
    if len(tasks) == 1:
        return f"{_interval(tokens)} on this task"
    ends = (
        f"{end:.1f}" if end >= 1 else f"{end:.2g}"
        for end in (min(tasks, default=0), max(tasks, default=0))
    )
    spread = f"which range from {' to '.join(ends)}"
    return f"{_interval(tokens)} on these {len(tasks)} tasks, {spread}"


def _interval(ratio: Ratio) -> str:
    if ratio.low is None:
        return "no interval from one pair each"
    return f"{figures.level(ratio.level)} interval {times(ratio.low)} to {times(ratio.high)}"


def _cleanliness(verdict: Verdict) -> str:
    (first, a), (second, b) = sorted(
        zip(verdict.clean, (verdict.a, verdict.b), strict=True),
        key=lambda side: -(side[0].value or 0),
    )
    if not first.total + second.total:
        return "every trial was an error"
    if first == second:
        return f"both were clean in {figures.out_of(first)}"
    if first.value == second.value or not second.total:
        return f"{a} was clean in {figures.out_of(first)} and {b} in {figures.out_of(second)}"
    return f"{a} was clean more often, in {figures.out_of(first)} against {figures.out_of(second)}"


def grounds(verdict: Verdict, looks: int) -> Iterator[str]:
    if verdict.dropped:
        reasons = "; ".join(f"{count} for {reason}" for reason, count in verdict.dropped.items())
        dropped = sum(verdict.dropped.values())
        yield f"{dropped} of {plural(verdict.pairs, 'pair')} dropped: {reasons}."
    elif verdict.pairs:
        yield f"No pair of {verdict.pairs:,} was dropped."
    if verdict.never_clean_tasks and verdict.tokens.ratio:
        tasks = figures.some(verdict.never_clean_tasks, 5)
        yield f"Not in the ratio, for want of a clean pair: {tasks}."
    paired, plain = verdict.tokens.ratio or 1, verdict.tokens.ratio_of_means or 1
    if verdict.cheaper and (paired - 1) * (plain - 1) < 0:
        yield (
            f"The plain ratio of means is {times(plain)}x, the other way: "
            f"{verdict.cheaper} uses more on the costliest tasks or trials."
        )
    if (everything := verdict.all_pairs).ratio:
        unknown = (
            verdict.pairs
            - everything.pairs
            - sum(n for why, n in verdict.dropped.items() if why.startswith("error"))
        )
        yield (
            f"Over all {plural(everything.pairs, 'pair')} without errors"
            f"{' and with known tokens' * bool(unknown)}, the ratio of tokens is "
            f"{times(everything.ratio)}x ({_interval(everything)})"
            + (", with each timeout at its lower bound." if verdict.timeouts else ".")
        )
    if verdict.unpartnered:
        yield f"Without a partner: {plural(verdict.unpartnered, 'trial')}."
    if verdict.unshared_tasks:
        yield f"Not run by both arms: {figures.some(verdict.unshared_tasks, 5)}."
    if looks > 1:
        yield f"The overall interval for tokens is widened for the stop rule's {looks} looks."


def short_finding(verdict: Verdict) -> str:
    return {
        "cheaper": f"{verdict.cheaper} uses fewer",
        "same": "within 10%",
        "undecided": "cannot tell yet",
        "dropout": "too many dropped",
        "disagreement": "pairs disagree",
        "unpaired": "no pairs",
    }[verdict.kind]


def gap_sentence(first: Breakdown, second: Breakdown) -> str:
    more, less = sorted((first, second), key=lambda side: -side.total)
    gaps = {part: more.parts[part] - less.parts[part] for part in PART_NAMES}
    largest = sorted((p for p in gaps if round(gaps[p])), key=lambda part: -abs(gaps[part]))[:3]
    if not largest:
        return f"{first.arm} and {second.arm} used their tokens alike."
    causes = ", ".join(f"{PART_NAMES[part]} {gaps[part]:+,.0f}" for part in largest)
    return (
        f"In {plural(more.trials, 'clean pair')}, {more.arm} used {more.total - less.total:,.0f} "
        f"more tokens a trial than {less.arm}. The largest differences: {causes}."
    )


def costliest_sentence(sides: Sequence[Breakdown]) -> str | None:
    outputs = [(size, tool, side.arm) for side in sides for tool, size in side.tools.items()]
    top = sorted((o for o in outputs if round(o[0])), key=lambda output: -output[0])[:3]
    named = "; ".join(f"{tool} in {arm}, {size:,.0f}" for size, tool, arm in top)
    return f"Costliest tool outputs, in tokens a trial: {named}." if top else None
