"""A verdict in words, and what it rests on."""

from collections.abc import Iterator

from .._util.text import plural
from ..analysis.forecast import Forecast
from ..analysis.pairs import Ratio
from ..analysis.success import CostPerPass
from ..analysis.summary import Summary
from ..analysis.verdict import Comparison, Verdict
from . import figures
from .figures import times


def verdict_sentence(comparison: Comparison, summary: Summary) -> str:
    """Success first, then the cost of a passed task, then tokens."""
    label = "Rehearsal estimate: " if summary.settings.mode == "rehearsal" else ""
    verdict = comparison.verdict
    if verdict.kind == "unpaired":
        return f"{label}{verdict.a} and {verdict.b} have no pair of trials to compare."
    if not verdict.success.pairs:
        return f"{label}every pair of {verdict.a} and {verdict.b} had an error."
    success = _success(verdict)
    if unchecked := {ratio.task for ratio in comparison.ratios} & set(summary.self_reported):
        success += f" (self-reported in {plural(len(unchecked), 'task')})"
    sentences = [success, *_cost(verdict), *_tokens(comparison), *_escapes(verdict)]
    if verdict.kind == "set_up" and summary.settings.design == "isolated":
        sentences.append("Run with --design deployed to give every arm the same built-in tools")
    return label + " ".join(f"{sentence}." for sentence in sentences)


def _success(verdict: Verdict) -> str:
    a, b, success = verdict.a, verdict.b, verdict.success
    of_a, of_b = map(figures.out_of, success.passed)
    if verdict.right_more_often == a:
        return f"{a} was right more often than {b}, in {of_a} against {of_b}"
    if verdict.right_more_often == b:
        return f"{b} was right more often than {a}, in {of_b} against {of_a}"
    if of_a == of_b:
        return f"{a} and {b} were each right in {of_a}"
    counts = f"{a} was right in {of_a} and {b} in {of_b}, which could be chance"
    if success.is_open and verdict.forecast:
        return f"{counts}; to tell would take {_more(verdict.forecast)}"
    return counts


def _more(forecast: Forecast) -> str:
    trials = f"about {forecast.trials:,} more trials (--trials {forecast.per_task})"
    if forecast.dollars is None:
        return f"{trials}, of unknown cost"
    if forecast.dollars == 0:
        return f"{trials}, at no cost"
    return f"{trials}, about {figures.dollars(forecast.dollars)}"


def _cost(verdict: Verdict) -> Iterator[str]:
    """In dollars, or in tokens where the model is free or has no price."""
    known = [cost for cost in verdict.cost_per_pass if cost.tokens or cost.dollars]
    if not known:
        return
    in_dollars = all(cost.dollars for cost in known)
    amounts = " and ".join(f"{_amount(cost, in_dollars)} in {cost.arm}" for cost in known)
    measured = " as measured" if verdict.like_for_like else ""
    sentence = f"A passed task cost {amounts}{measured}, failures included"
    for arm, passed in zip((verdict.a, verdict.b), verdict.success.passed, strict=True):
        if passed.count == 0:
            sentence += f"; {arm} passed nothing for what it spent"
    yield sentence


def _amount(cost: CostPerPass, in_dollars: bool) -> str:
    bound = "at least " if cost.at_least else ""
    if in_dollars:
        return f"{bound}${cost.dollars:.3f}"
    return f"{bound}{cost.tokens or 0:,.0f} tokens"


def _tokens(comparison: Comparison) -> Iterator[str]:
    verdict = comparison.verdict
    if verdict.kind == "dropout":
        yield "Tokens are not compared, as no pair passed in both arms"
        return
    if verdict.leading.ratio is None:
        yield "Tokens are not compared, as none are recorded"
        return
    scope = "Like for like" if verdict.like_for_like else "Where both passed"
    yield f"{scope}, {_finding(comparison)}"
    if verdict.like_for_like:
        measured = (
            f"As measured, with different built-in tools, it used {times(verdict.tokens.ratio)}x"
        )
        if verdict.kind == "set_up":
            yield f"{measured}, so no cheaper arm can be named"
        else:
            yield measured
    elif comparison.unmeasured_tools:
        yield (
            "The arms' built-in tools differed, which can be the whole of that gap, and this run "
            "did not record by how much"
        )


def _finding(comparison: Comparison) -> str:
    verdict = comparison.verdict
    a, b, leading = verdict.a, verdict.b, verdict.leading
    used = f"{a} used {times(leading.ratio)}x the tokens of {b} ({_certainty(comparison)})"
    cost = comparison.overall("dollars")
    if cost.ratio and not verdict.like_for_like:
        used += f" and cost {times(cost.ratio)}x as much"
        if cost.pairs < leading.pairs:
            used += f" in the {plural(cost.pairs, 'pair')} of known cost"
    if verdict.kind == "same":
        return f"there is no difference beyond 10% in tokens: {used}"
    if verdict.kind == "disagreement":
        everything = verdict.all_pairs_like_for_like or verdict.all_pairs
        return (
            f"{a} used {times(leading.ratio)}x the tokens of {b}, but {times(everything.ratio)}x "
            "with the failed pairs, so no cheaper arm can be named"
        )
    if verdict.kind != "undecided":
        return used
    if verdict.forecast and not verdict.success.is_open:
        return f"tokens cannot tell yet: {_more(verdict.forecast)}; so far {used}"
    return f"tokens cannot tell yet: so far {used}"


def _escapes(verdict: Verdict) -> Iterator[str]:
    counts = zip(verdict.escaped, (verdict.a, verdict.b), strict=True)
    named = [f"{plural(count, 'trial')} of {arm}" for count, arm in counts if count]
    if named:
        yield f"Counted as passed: {' and '.join(named)} that escaped"


def _certainty(comparison: Comparison) -> str:
    leading = comparison.verdict.leading
    tasks = [
        r.ratio for r in comparison.ratios if r.task and r.metric == leading.metric and r.ratio
    ]
    if len(tasks) == 1:
        return f"{_interval(leading)} on this task"
    ends = (f"{end:.1f}" if end >= 1 else f"{end:.2g}" for end in (min(tasks), max(tasks)))
    spread = f"which range from {' to '.join(ends)}"
    return f"{_interval(leading)} on these {len(tasks)} tasks, {spread}"


def _interval(ratio: Ratio) -> str:
    if ratio.low is None:
        return "no interval from one pair each"
    return f"{figures.level(ratio.level)} interval {times(ratio.low)} to {times(ratio.high)}"


def grounds(comparison: Comparison, looks: int) -> Iterator[str]:
    """The sentences that follow a verdict."""
    verdict = comparison.verdict
    success = verdict.success
    if success.low is not None and success.high is not None:
        yield (
            f"The pass rate of {verdict.a} less that of {verdict.b} is "
            f"{100 * (success.difference or 0):+.0f} points ({figures.level(success.level)} "
            f"interval {100 * success.low:+.0f} to {100 * success.high:+.0f})."
        )
    if verdict.like_for_like:
        yield '"Like for like" is as if every arm had carried every arm\'s built-in tools.'
    yield from _what_the_ratio_leaves_out(verdict)
    if (
        any(verdict.escaped)
        and (clean := comparison.overall(verdict.leading.metric, clean=True)).ratio
    ):
        yield f"Over the {plural(clean.pairs, 'pair')} with no escape, it is {times(clean.ratio)}x."
    paired, plain = verdict.leading.ratio or 1, verdict.leading.ratio_of_means or 1
    if verdict.cheaper and (paired - 1) * (plain - 1) < 0:
        yield (
            f"The plain ratio of means is {times(plain)}x, the other way: "
            f"{verdict.cheaper} uses more on the costliest tasks or trials."
        )
    if verdict.unpartnered:
        yield f"Without a partner: {plural(verdict.unpartnered, 'trial')}."
    if verdict.unshared_tasks:
        yield f"Not run by both arms: {figures.some(verdict.unshared_tasks, 5)}."
    if looks > 1:
        yield f"The verdict's intervals are widened for the stop rule's {looks} looks."


def _what_the_ratio_leaves_out(verdict: Verdict) -> Iterator[str]:
    if not verdict.dropped:
        if verdict.pairs:
            yield f"No pair of {verdict.pairs:,} was dropped."
        return
    reasons = "; ".join(f"{count} for {reason}" for reason, count in verdict.dropped.items())
    dropped = sum(verdict.dropped.values())
    pairs = plural(verdict.pairs, "pair")
    yield f"From the ratio of tokens, {dropped} of {pairs} dropped: {reasons}."
    if verdict.never_clean_tasks and verdict.tokens.ratio:
        tasks = figures.some(verdict.never_clean_tasks, 5)
        yield f"Not in the ratio, for want of a pair that passed: {tasks}."
    everything = verdict.all_pairs_like_for_like or verdict.all_pairs
    if everything.ratio:
        which = "without errors"
        if everything.pairs < verdict.success.pairs:
            which += " and with known tokens"
        ending = ", with each timeout at its lower bound" if verdict.timeouts else ""
        ratio = "ratio like for like" if verdict.like_for_like else "ratio"
        yield (
            f"Over all {plural(everything.pairs, 'pair')} {which}, the {ratio} is "
            f"{times(everything.ratio)}x ({_interval(everything)}){ending}."
        )


def short_finding(verdict: Verdict) -> str:
    if verdict.right_more_often:
        return f"{verdict.right_more_often} right more often"
    return {
        "cheaper": f"{verdict.cheaper} uses fewer",
        "same": "within 10%",
        "undecided": "cannot tell yet",
        "set_up": "built-in tools decide",
        "disagreement": "pairs disagree",
        "dropout": "no pair passed",
        "unpaired": "no pairs",
    }[verdict.kind]
