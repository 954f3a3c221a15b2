"""The sections that compare arms two at a time: the verdicts, and the ratios behind them."""

from collections.abc import Iterator

from ...analysis.comparison import OVERALL, Comparison
from ...analysis.pairs import LIKE_FOR_LIKE, Ratio
from ...analysis.summary import Summary
from .. import figures
from ..blocks import Block, Heading, Paragraph, Table
from ..verdict_text import grounds, short_finding, verdict_sentence
from .scopes import ALL_TASKS, pooled_scopes, scope_name


def verdicts(summary: Summary) -> Iterator[Block]:
    """Yield a live run's answers in full, each with what it rests on."""
    if not summary.comparisons or summary.settings.mode != "live":
        return
    yield Heading("Verdict, with its statistics")
    for comparison in summary.comparisons:
        yield Paragraph(verdict_sentence(comparison, summary))
        yield Paragraph(" ".join(grounds(comparison, summary.settings.looks)))
    count = len(summary.comparisons)
    where = f" in all {count} comparisons" if count > 1 else ""
    yield Paragraph(
        f"Intervals are widened so that success and tokens{where} hold together at 95%."
    )


def ratios(summary: Summary) -> Iterator[Block]:
    """Yield the tables of ratios, for every two arms that have a passed pair with tokens."""
    suffix = figures.estimate_suffix(summary)
    for comparison in summary.comparisons:
        verdict = comparison.verdict
        if not verdict.tokens.pairs:
            continue
        arms = f"{verdict.a} / {verdict.b}"
        level = figures.level(comparison.overall("dollars").level)
        intervals = figures.with_intervals(summary, level)
        yield Heading(f"Ratios, {arms}: passed pairs{intervals}{suffix}")
        rows = ratio_rows(summary, comparison)
        if verdict.like_for_like:
            yield _ratio_table(rows, [LIKE_FOR_LIKE])
        yield _ratio_table(rows, ["tokens", "dollars"])
        yield _ratio_table(rows, ["turns", "time"])
        yield Paragraph(
            '"of means" is the plain ratio of the means over passed trials, paired or not.'
        )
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


def _ratio_table(rows: dict[str, dict[str, Ratio]], metrics: list[str]) -> Table:
    """Return a table with the paired ratio and the ratio of means for each of these metrics."""
    header = ["task", "pairs"]
    for metric in metrics:
        header += [metric.replace("_", " "), "of means"]
    lines = []
    for name, row in rows.items():
        line = [name, str(row["tokens"].pairs)]
        for metric in metrics:
            line += [figures.ratio(row[metric]), figures.times(row[metric].ratio_of_means)]
        lines.append(line)
    return Table(header, lines, labels=1)


def _tier_table(comparison: Comparison) -> Table:
    """Return a table of each tier's own verdict."""
    overall = comparison.verdict
    tokens_column = "like for like" if overall.like_for_like else "tokens"
    header = ["tier", "verdict", f"{overall.a} passed", f"{overall.b} passed", tokens_column]
    rows = []
    for tier, verdict in comparison.tier_verdicts.items():
        passed = [figures.rate(rate) for rate in verdict.success.passed]
        rows.append([str(tier), short_finding(verdict), *passed, figures.ratio(verdict.leading)])
    return Table(header, rows)
