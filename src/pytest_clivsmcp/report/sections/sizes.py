"""The section on tasks that come in several sizes."""

from collections.abc import Iterable, Iterator

from ...analysis.results import grouped
from ...analysis.sizes import OTHER_TASKS, Crossover, Series
from ...analysis.summary import Summary
from ...analysis.verdict import are_opposed
from .. import figures
from ..blocks import Block, Heading, Paragraph, Table

# Why no arm is the cheaper one at a size, in words to follow "At 50".
_WITHOUT_A_CHEAPER_ARM = {
    "same": "they are within 10%",
    "undecided": "it is too early to say",
    "set_up": "their built-in tools decide, so use --design deployed",
    "disagreement": "it depends on whether the failures are counted",
    "dropout": "no trial passed in both",
}


def sizes(summary: Summary) -> Iterator[Block]:
    """Yield each sized task's crossover and figures. The HTML report puts charts between them."""
    for series in summary.sizes:
        yield heading(summary, series)
        yield from findings(summary, series)
        yield from tables(summary, series)


def heading(summary: Summary, series: Series) -> Heading:
    return Heading(f"By size: {series.task}{figures.estimate_suffix(summary)}")


def findings(summary: Summary, series: Series) -> Iterator[Block]:
    """Yield a paragraph for every two arms, on where the cheaper one changes."""
    for crossover in series.crossovers:
        sentences = [
            _on_the_change(crossover),
            *_on_each_size(crossover),
            *_on_success(crossover, is_live=summary.settings.mode == "live"),
        ]
        yield Paragraph(" ".join(sentences))
    if series.task == OTHER_TASKS:
        yield Paragraph("These are different tasks, so more than their size may set them apart.")


def _on_the_change(crossover: Crossover) -> str:
    arms = f"Of {crossover.a} and {crossover.b}, the cheaper arm"
    if crossover.between:
        return f"{arms} changes {_between(crossover.between)}."
    changes_by_doubt = {
        "like for like, but not as measured": crossover.leans_between("set_up"),
        "as measured, but not like for like": crossover.leans_between("set_up", as_measured=True),
        "but that could be chance": crossover.leans_between("undecided"),
    }
    for doubt, changes in changes_by_doubt.items():
        if changes:
            return f"{arms} may change {_between(changes)}, {doubt}."
    if len(crossover.cheaper) == len(crossover.verdicts):
        return f"{arms} is the same at every size."
    return f"{arms} is not shown to change."


def _on_each_size(crossover: Crossover) -> Iterator[str]:
    """Say which arm uses fewer tokens at each size, or why none does."""
    verdicts = crossover.verdicts
    for arm, at in grouped(crossover.cheaper, crossover.cheaper.__getitem__).items():
        yield f"At {_listed(at)}, {arm} uses fewer tokens."
    for kind, at in grouped(verdicts, lambda size: verdicts[size].kind).items():
        if kind in _WITHOUT_A_CHEAPER_ARM:
            yield f"At {_listed(at)}, {_WITHOUT_A_CHEAPER_ARM[kind]}."
    dearer_at = []
    for size in crossover.cheaper:
        if are_opposed(verdicts[size].leading.ratio, crossover.dollars[size].ratio):
            dearer_at.append(size)
    if dearer_at:
        yield f"At {_listed(dearer_at)}, the arm with fewer tokens cost more in dollars."


def _on_success(crossover: Crossover, *, is_live: bool) -> Iterator[str]:
    """Name each size at which an arm is shown to be right more often."""
    for size, verdict in crossover.verdicts.items():
        if verdict.right_more_often and is_live:
            yield f"At {size:,}, {verdict.right_more_often} is right more often."


def tables(summary: Summary, series: Series) -> Iterator[Block]:
    """Yield each arm's figures at each size, and then the ratios between the arms."""
    rows = []
    for point in series.points:
        tokens = figures.mean(point.tokens, "{:,.0f}")
        dollars = figures.mean(point.dollars, figures.cost)
        rates = map(figures.rate, (point.passed, point.claimed))
        rows.append([f"{point.size:,}", point.arm, *rates, tokens, dollars])
    yield Table(["size", "arm", "right", "claimed", "tokens", "cost"], rows).without_zero_columns()
    for crossover in series.crossovers:
        rows = []
        for size, verdict in crossover.verdicts.items():
            ratios = [figures.ratio(verdict.leading), figures.ratio(crossover.dollars[size])]
            rows.append([f"{size:,}", figures.short_finding(verdict), *ratios])
        is_adjusted = any(verdict.like_for_like for verdict in crossover.verdicts.values())
        tokens_column = "tokens, like for like" if is_adjusted else "tokens"
        yield Table(["size", f"{crossover.a} / {crossover.b}", tokens_column, "dollars"], rows)


def _between(changes: Iterable[tuple[int, int]]) -> str:
    return ", and again ".join(f"between sizes {low:,} and {high:,}" for low, high in changes)


def _listed(sizes: Iterable[int]) -> str:
    """Write sizes as "5, 50 and 500"."""
    return figures.listed(f"{size:,}" for size in sizes)
