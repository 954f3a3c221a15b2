"""Put a verdict into words: in full, in a few words for a table, and with its grounds."""

from collections.abc import Iterator

from .._util.text import plural
from ..analysis.comparison import Comparison
from ..analysis.forecast import Forecast
from ..analysis.pairs import Ratio
from ..analysis.success import CostPerPass
from ..analysis.summary import Summary
from ..analysis.verdict import Verdict, are_opposed
from . import figures
from .figures import times


def verdict_sentence(comparison: Comparison, summary: Summary) -> str:
    """State a live run's verdict: success first, then the cost of a passed task, then tokens."""
    verdict = comparison.verdict
    if verdict.kind == "unpaired":
        return f"{verdict.a} and {verdict.b} have no pair of trials to compare."
    if not verdict.success.pairs:
        return f"Every pair of {verdict.a} and {verdict.b} had an error."

    success = _on_success(verdict)
    unchecked_tasks = {ratio.task for ratio in comparison.ratios} & set(summary.self_reported)
    if unchecked_tasks:
        success += f" (self-reported in {plural(len(unchecked_tasks), 'task')})"
    # These have no full stops yet.
    sentences = [success, *_on_cost(verdict), *_on_tokens(comparison), *_on_escapes(verdict)]
    if verdict.kind == "set_up" and summary.settings.design == "isolated":
        sentences.append("Run with --design deployed to give every arm the same built-in tools")
    return " ".join(f"{sentence}." for sentence in sentences)


def short_finding(verdict: Verdict) -> str:
    """State the verdict in a few words, for a table."""
    if verdict.right_more_often:
        return f"{verdict.right_more_often} right more often"
    findings = {
        "cheaper": f"{verdict.cheaper} uses fewer",
        "same": "within 10%",
        "undecided": "cannot tell yet",
        "set_up": "built-in tools decide",
        "disagreement": "pairs disagree",
        "dropout": "no pair passed",
        "unpaired": "no pairs",
    }
    return findings[verdict.kind]


def _on_success(verdict: Verdict) -> str:
    """Say how often each arm was right, and whether the difference could be chance."""
    a, b = verdict.a, verdict.b
    passed_a, passed_b = map(figures.out_of, verdict.success.passed)
    if verdict.right_more_often == a:
        return f"{a} was right more often than {b}, in {passed_a} against {passed_b}"
    if verdict.right_more_often == b:
        return f"{b} was right more often than {a}, in {passed_b} against {passed_a}"
    if passed_a == passed_b:
        return f"{a} and {b} were each right in {passed_a}"
    counts = f"{a} was right in {passed_a} and {b} in {passed_b}, which could be chance"
    if verdict.success.is_open and verdict.forecast:
        return f"{counts}; to tell would take {more_trials(verdict.forecast)}"
    return counts


def more_trials(forecast: Forecast) -> str:
    """Say how many more trials are needed, and what they would cost."""
    trials = f"about {forecast.trials:,} more trials (--trials {forecast.per_task})"
    if forecast.dollars is None:
        return f"{trials}, of unknown cost"
    if forecast.dollars == 0:
        return f"{trials}, at no cost"
    return f"{trials}, about {figures.dollars(forecast.dollars)}"


def _on_cost(verdict: Verdict) -> Iterator[str]:
    """Say what a passed task cost: in dollars, or in tokens if the model is free or unpriced."""
    known = [cost for cost in verdict.cost_per_pass if cost.tokens or cost.dollars]
    if not known:
        return
    in_dollars = all(cost.dollars for cost in known)
    amounts = " and ".join(f"{_amount(cost, in_dollars)} in {cost.arm}" for cost in known)
    if verdict.like_for_like:
        amounts += " as measured"
    sentence = f"A passed task cost {amounts}, failures included"
    for arm, passed in zip((verdict.a, verdict.b), verdict.success.passed, strict=True):
        if passed.count == 0:
            sentence += f"; {arm} passed nothing for what it spent"
    yield sentence


def _amount(cost: CostPerPass, in_dollars: bool) -> str:
    """Write one arm's cost of a passed task."""
    bound = "at least " if cost.at_least else ""
    if in_dollars:
        return f"{bound}${cost.dollars:.3f}"
    return f"{bound}{cost.tokens or 0:,.0f} tokens"


def _on_tokens(comparison: Comparison) -> Iterator[str]:
    """Say what the tokens show, and how different built-in tools bear on that."""
    verdict = comparison.verdict
    if verdict.kind == "dropout":
        yield "Tokens are not compared, as no pair passed in both arms"
    elif verdict.leading.ratio is None:
        yield "Tokens are not compared, as none are recorded"
    elif verdict.like_for_like:
        yield f"Like for like, {_finding_on_tokens(comparison)}"
        measured = times(verdict.tokens.ratio)
        sentence = f"As measured, with different built-in tools, it used {measured}x"
        if verdict.kind == "set_up":
            sentence += ", so no cheaper arm can be named"
        yield sentence
    else:
        yield f"Where both passed, {_finding_on_tokens(comparison)}"
        if comparison.unmeasured_tools:
            yield (
                "The arms' built-in tools differed, which can be the whole of that gap, and this "
                "run did not record by how much"
            )


def _finding_on_tokens(comparison: Comparison) -> str:
    """Give the ratio of tokens that the verdict goes by, and say what follows from it."""
    verdict = comparison.verdict
    leading = verdict.leading
    used = f"{verdict.a} used {times(leading.ratio)}x the tokens of {verdict.b}"
    in_full = f"{used} ({_interval_and_tasks(comparison)})"
    cost = comparison.overall("dollars")
    if cost.ratio and not verdict.like_for_like:
        in_full += f" and cost {times(cost.ratio)}x as much"
        if cost.pairs < leading.pairs:
            in_full += f" in the {plural(cost.pairs, 'pair')} of known cost"

    if verdict.kind == "same":
        return f"there is no difference beyond 10% in tokens: {in_full}"
    if verdict.kind == "disagreement":
        with_failed = times(verdict.leading_over_all_pairs.ratio)
        return f"{used}, but {with_failed}x with the failed pairs, so no cheaper arm can be named"
    if verdict.kind != "undecided":
        return in_full
    # While success is open, the forecast is for that, and has been given already.
    if verdict.forecast and not verdict.success.is_open:
        return f"tokens cannot tell yet: {more_trials(verdict.forecast)}; so far {in_full}"
    return f"tokens cannot tell yet: so far {in_full}"


def _interval_and_tasks(comparison: Comparison) -> str:
    """Give the leading ratio's interval, and how far the ratio varies between the tasks."""
    leading = comparison.verdict.leading
    task_ratios = []
    for ratio in comparison.ratios:
        if ratio.task and ratio.metric == leading.metric and ratio.ratio:
            task_ratios.append(ratio.ratio)
    if len(task_ratios) == 1:
        return f"{_interval(leading)} on this task"
    spread = f"which range from {_roughly(min(task_ratios))} to {_roughly(max(task_ratios))}"
    return f"{_interval(leading)} on these {len(task_ratios)} tasks, {spread}"


def _roughly(ratio: float) -> str:
    """Write a ratio with one decimal, or with two significant digits if it is under 1."""
    return f"{ratio:.1f}" if ratio >= 1 else f"{ratio:.2g}"


def _interval(ratio: Ratio) -> str:
    """Give a ratio's interval, or say why it has none."""
    if ratio.low is None:
        return "no interval from one pair each"
    return f"{figures.level(ratio.level)} interval {times(ratio.low)} to {times(ratio.high)}"


def _on_escapes(verdict: Verdict) -> Iterator[str]:
    """Say how many of the passed trials escaped, if any did."""
    counts = zip(verdict.escaped, (verdict.a, verdict.b), strict=True)
    escaped = [f"{plural(count, 'trial')} of {arm}" for count, arm in counts if count]
    if escaped:
        yield f"Counted as passed: {' and '.join(escaped)} that escaped"


def grounds(comparison: Comparison, looks: int) -> Iterator[str]:
    """Yield the sentences that follow a verdict: what it rests on, and what it leaves out."""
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
    yield from _on_dropped_pairs(verdict)
    if any(verdict.escaped):
        clean = comparison.overall(verdict.leading.metric, clean=True)
        if clean.ratio:
            pairs = plural(clean.pairs, "pair")
            yield f"Over the {pairs} with no escape, it is {times(clean.ratio)}x."
    ratio_of_means = verdict.leading.ratio_of_means
    if verdict.cheaper and are_opposed(verdict.leading.ratio, ratio_of_means):
        yield (
            f"The plain ratio of means is {times(ratio_of_means)}x, the other way: "
            f"{verdict.cheaper} uses more on the costliest tasks or trials."
        )
    if verdict.unpartnered:
        yield f"Without a partner: {plural(verdict.unpartnered, 'trial')}."
    if verdict.unshared_tasks:
        yield f"Not run by both arms: {figures.some(verdict.unshared_tasks, 5)}."
    if looks > 1:
        yield f"The verdict's intervals are widened for the stop rule's {looks} looks."


def _on_dropped_pairs(verdict: Verdict) -> Iterator[str]:
    """Say which pairs are not in the ratio of tokens, and what the ratio is with them."""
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
    if verdict.leading_over_all_pairs.ratio:
        yield _on_all_pairs(verdict)


def _on_all_pairs(verdict: Verdict) -> str:
    """Give the ratio of tokens with the failed pairs too."""
    ratio = verdict.leading_over_all_pairs
    pairs = f"{plural(ratio.pairs, 'pair')} without errors"
    if ratio.pairs < verdict.success.pairs:
        pairs += " and with known tokens"
    name = "ratio like for like" if verdict.like_for_like else "ratio"
    sentence = f"Over all {pairs}, the {name} is {times(ratio.ratio)}x ({_interval(ratio)})"
    if verdict.timeouts:
        sentence += ", with each timeout at its lower bound"
    return f"{sentence}."
