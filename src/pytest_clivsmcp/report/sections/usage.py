"""The sections on each arm's tokens, cost and time: per trial, and in total."""

from collections.abc import Iterator

from ..._util.text import plural
from ...analysis.cache import CacheState, caches_differ
from ...analysis.results import was_cut_short
from ...analysis.summary import Summary
from .. import figures
from ..blocks import Block, Heading, Paragraph, Table
from .scopes import scope_name, shown_cells


def usage(summary: Summary) -> Iterator[Block]:
    """Yield the means per trial, and what bears on a live run's dollars."""
    yield Heading("Tokens, cost and time: mean per trial" + figures.estimate_suffix(summary))
    columns = ["tokens", "side", "dollars", "turns", "time", "start ctx", "peak ctx", "per clean"]
    rows = []
    all_means = []
    for cell in shown_cells(summary):
        means = [
            figures.mean(cell.tokens, "{:,.0f}"),
            figures.mean(cell.side_tokens, "{:,.0f}"),
            figures.mean(cell.dollars, "${:.4f}"),
            figures.mean(cell.turns, "{:.1f}"),
            figures.mean(cell.time, "{:.1f} s"),
            figures.mean(cell.start_context, "{:,.0f}"),
            figures.mean(cell.peak_context, "{:,.0f}"),
            figures.mean(cell.dollars_per_clean, figures.cost),
        ]
        rows.append([scope_name(summary, cell.task, cell.tier), cell.arm, *means])
        all_means += means
    table = Table(["task", "arm", *columns], rows).without_zero_columns()
    yield table
    yield Paragraph(_legend(table.header, all_means))
    if summary.settings.mode == "live":
        yield from cache_warnings(summary.caches)


def _legend(columns: list[str], means: list[str]) -> str:
    """Explain the less obvious columns, and the marks that appear on these means."""
    sentences = ['"per clean" is all the spend, failures included, for each clean pass.']
    if "side" in columns:
        sentences.append('"side" is the part of the tokens that side models used.')
    if any(">=" in mean for mean in means):
        sentences.append(">= marks a lower bound: a trial was cut short.")
    if any("*" in mean for mean in means):
        sentences.append(
            "* marks a figure that leaves out some trials, as it is unknown in an arm."
        )
    return " ".join(sentences)


def cache_warnings(states: list[CacheState]) -> Iterator[Block]:
    """Yield what a reader must know about the prompt cache before trusting the dollars."""
    if caches_differ(states):
        shares = ", ".join(f"{state.warm_share:.0%} in {state.arm}" for state in states)
        yield Paragraph(
            "The arms' prompt caches differed, which changes dollars but not tokens. "
            f"Already cached, of a trial's first request: {shares}.",
            warning=True,
        )
    if any(state.hour_share for state in states):
        shares = ", ".join(f"{state.hour_share:.0%} in {state.arm}" for state in states)
        yield Paragraph(
            "Writing to the one-hour cache, as a subscription login does, costs more than writing "
            f"to the five-minute one. Trials that did: {shares}."
        )


def spent_sentence(summary: Summary) -> str:
    """Say what all the run's attempts cost."""
    at_least = "at least " if any(map(was_cut_short, summary.results)) else ""
    sentence = f"Spent: {at_least}${summary.spent:,.2f} in {plural(summary.attempts, 'attempt')}"
    if summary.attempts_of_unknown_cost:
        sentence += f", of which {summary.attempts_of_unknown_cost} cost an unknown sum more"
    return f"{sentence}."


def totals(summary: Summary) -> Iterator[Block]:
    """Yield each arm's sums over its scored trials."""
    rows = []
    for arm_totals in summary.totals:
        rates = (arm_totals.passed, arm_totals.claimed)
        trials = sum(rate.total for rate in rates)
        if not trials:
            continue
        row = [
            arm_totals.arm,
            str(trials),
            *(f"{rate.value:.0%}" if rate.total else "-" for rate in rates),
            figures.mean(arm_totals.tokens, "{:,.0f}"),
            figures.mean(arm_totals.side_tokens, "{:,.0f}"),
            figures.mean(arm_totals.dollars, "${:,.2f}"),
            figures.mean(arm_totals.time, "{:,.1f} min", unit=60),
        ]
        rows.append(row)
    if rows:
        yield Heading("Totals of scored trials" + figures.estimate_suffix(summary))
        header = ["arm", "trials", "passed", "claimed", "tokens", "side", "dollars", "time"]
        yield Table(header, rows, labels=1).without_zero_columns()
