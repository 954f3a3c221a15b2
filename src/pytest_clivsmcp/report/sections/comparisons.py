"""The sections that compare arms two at a time: the verdicts, and the ratios behind them."""

from collections.abc import Iterator

from ..._util.text import plural
from ...analysis.comparison import OVERALL, Comparison
from ...analysis.pairs import Ratio
from ...analysis.summary import Summary
from ...analysis.verdict import Verdict
from .. import figures
from ..answer import decision
from ..blocks import Block, Heading, Paragraph, Table
from .scopes import ALL_TASKS, pooled_scopes, scope_name


def verdicts(summary: Summary) -> Iterator[Block]:
    """Yield the tests behind a live run's answer, for every two arms."""
    if summary.settings.mode != "live":
        return
    for comparison in summary.comparisons:
        verdict = comparison.verdict
        level = figures.level(verdict.success.level)
        yield Heading(f"Verdict, {verdict.a} / {verdict.b}, with {level} intervals")
        if set(comparison.answer.arms) != set(summary.answer.arms):
            yield Paragraph(decision(comparison.answer, summary).sentence)
        rows = list(_tests(comparison))
        if rows:
            yield Table(["test", "pairs", "result"], rows, labels=1)
        yield Paragraph(" ".join(_grounds(verdict, summary.settings.looks)))


def _tests(comparison: Comparison) -> Iterator[list[str]]:
    """Yield a row for success, and one for each ratio of tokens that adds something."""
    verdict = comparison.verdict
    success = verdict.success
    if success.low is not None and success.high is not None:
        points = f"{100 * (success.difference or 0):+.0f} points"
        bounds = f"({100 * success.low:+.0f} to {100 * success.high:+.0f})"
        yield [f"right, {verdict.a} less {verdict.b}", f"{success.pairs:,}", f"{points} {bounds}"]
    ratios = {"tokens, where both passed": verdict.tokens, "like for like": verdict.like_for_like}
    if verdict.all_pairs.pairs > verdict.tokens.pairs:
        ratios["tokens, with the failed pairs"] = verdict.all_pairs
        ratios["like for like, with the failed pairs"] = verdict.all_pairs_like_for_like
    if any(verdict.escaped):
        ratios["without the escapes"] = comparison.overall(verdict.leading.metric, clean=True)
    for name, ratio in ratios.items():
        if ratio and ratio.ratio:
            yield [name, f"{ratio.pairs:,}", figures.ratio(ratio)]


def _grounds(verdict: Verdict, looks: int) -> Iterator[str]:
    """Yield what a verdict's tests leave out, and what a pass cost."""
    yield "A ratio is that of the typical pair, so it can differ from the ratio of the means."
    if verdict.dropped:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in verdict.dropped.items())
        yield f"Dropped from the pairs that both passed ({reasons})."
    if verdict.never_clean_tasks:
        yield f"With no such pair: {figures.some(verdict.never_clean_tasks, 5)}."
    if verdict.timeouts:
        yield "A timeout counts at its lower bound."
    if verdict.unpartnered:
        yield f"Without a partner: {plural(verdict.unpartnered, 'trial')}."
    if verdict.unshared_tasks:
        yield f"Not run by both arms: {figures.some(verdict.unshared_tasks, 5)}."
    if looks > 1:
        yield f"The intervals are widened for the stop rule's {looks} looks."
    known = [cost for cost in verdict.cost_per_pass if cost.tokens or cost.dollars]
    in_dollars = all(cost.dollars for cost in known)
    amounts = []
    for cost in known:
        amount = (
            figures.cost(cost.dollars or 0) if in_dollars else f"{cost.tokens or 0:,.0f} tokens"
        )
        amounts.append(f"{'at least ' if cost.at_least else ''}{amount} in {cost.arm}")
    if amounts:
        yield f"A passed task cost {' and '.join(amounts)}, failures included."


def ratios(summary: Summary) -> Iterator[Block]:
    """Yield the table of ratios, for every two arms that have a passed pair with tokens."""
    suffix = figures.estimate_suffix(summary)
    for comparison in summary.comparisons:
        verdict = comparison.verdict
        if not verdict.tokens.pairs:
            continue
        arms = f"{verdict.a} / {verdict.b}"
        level = figures.level(comparison.overall("dollars").level)
        intervals = figures.with_intervals(summary, level)
        yield Heading(f"Ratios, {arms}: passed pairs{intervals}{suffix}")
        rows = []
        for name, row in ratio_rows(summary, comparison).items():
            bounded = [figures.ratio(row[metric]) for metric in (verdict.leading.metric, "dollars")]
            plain = [figures.times(row[metric].ratio) for metric in ("turns", "time")]
            rows.append([name, str(row["tokens"].pairs), *bounded, *plain])
        tokens = "tokens, like for like" if verdict.like_for_like else "tokens"
        yield Table(["task", "pairs", tokens, "dollars", "turns", "time"], rows, labels=1)
        if len(comparison.tier_verdicts) > 1:
            yield Heading(f"Crossover by tier, {arms}{suffix}")
            yield _tier_table(comparison)


def ratio_rows(summary: Summary, comparison: Comparison) -> dict[str, dict[str, Ratio]]:
    """Return the ratios to show, by the name of their row and then by metric."""
    scopes = pooled_scopes(summary)
    # The stop rule widens the overall interval for tokens, so that row is shown with its level.
    has_stop_rule = summary.settings.looks > 1
    if has_stop_rule:
        scopes.add(OVERALL)
    rows: dict[str, dict[str, Ratio]] = {}
    for ratio in comparison.ratios:
        if ratio.task or (None, ratio.tier) in scopes:
            name = scope_name(summary, ratio.task, ratio.tier)
            if name == ALL_TASKS and has_stop_rule:
                name += f" (tokens at {figures.level(comparison.overall('tokens').level)})"
            rows.setdefault(name, {})[ratio.metric] = ratio
    return rows


def _tier_table(comparison: Comparison) -> Table:
    """Return a table of each tier's own verdict."""
    overall = comparison.verdict
    tokens_column = "like for like" if overall.like_for_like else "tokens"
    header = ["tier", "verdict", f"{overall.a} passed", f"{overall.b} passed", tokens_column]
    rows = []
    for tier, verdict in comparison.tier_verdicts.items():
        passed = [figures.rate(rate) for rate in verdict.success.passed]
        finding = figures.short_finding(verdict)
        rows.append([str(tier), finding, *passed, figures.ratio(verdict.leading)])
    return Table(header, rows)
