"""The sections that compare arms two at a time: the verdicts, and the ratios behind them."""

from collections.abc import Iterable, Iterator, Sequence

from .._util.text import plural
from ..analysis.breakdown import CacheState, caches_differ
from ..analysis.cells import OTHER_TASKS, Cell, Crossover, Series
from ..analysis.pairs import Ratio
from ..analysis.results import grouped, was_cut_short
from ..analysis.summary import OVERALL, Comparison, Scope, Summary
from ..analysis.verdict import Verdict, are_opposed
from ..records.result import TrialKey
from ..records.run import Opinion
from . import figures
from .answer import decision
from .blocks import Block, Heading, Paragraph, Quote, Table

ALL_TASKS = "all tasks"


def scope_name(summary: Summary, task: str | None, tier: int | None) -> str:
    """Return the name of the row for a task, for a tier, or for all tasks."""
    if task:
        return summary.label(task)
    if tier is None:
        return ALL_TASKS
    return f"tier {tier}"


def pooled_scopes(summary: Summary) -> set[Scope]:
    """Return the tiers and the total, less those that would only repeat another row."""
    tasks = set()
    for cell in summary.cells:
        if cell.task and cell.task not in summary.unpooled:
            tasks.add((cell.task, cell.tier))
    tiers = {tier for _, tier in tasks}
    scopes: set[Scope] = set()
    if len(tasks) > 1:
        scopes.add(OVERALL)
    if len(tiers) > 1:
        scopes.update((None, tier) for tier in tiers)
    return scopes


def shown_cells(summary: Summary) -> list[Cell]:
    """Return the cells that have a row: those of every task, and of the `pooled_scopes`."""
    scopes = pooled_scopes(summary)
    return [cell for cell in summary.cells if cell.task or (None, cell.tier) in scopes]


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


def validity(summary: Summary) -> Iterator[Block]:
    """Yield how often each arm passed and stayed in its surface, and what the rates leave out."""
    yield Heading("Validity" + figures.with_intervals(summary))
    columns = ["trials", "passed", "claimed", "in surface", "clean", "timeouts", "errors"]
    rows = []
    for cell in shown_cells(summary):
        row = [
            scope_name(summary, cell.task, cell.tier),
            cell.arm,
            str(cell.trials),
            figures.rate(cell.passed),
            figures.rate(cell.claimed),
            figures.rate(cell.in_surface),
            figures.rate(cell.clean),
            str(cell.timeouts),
            str(cell.errors),
        ]
        rows.append(row)
    yield Table(["task", "arm", *columns], rows).without_zero_columns()

    if summary.errors:
        yield Paragraph("An error has no score, so it is in no rate or mean.")
    if summary.unpooled:
        tasks = figures.some(summary.unpooled, 5)
        yield Paragraph(
            f"In no tier or total, since not every working arm has a scored trial: {tasks}."
        )


def claims(summary: Summary) -> Iterator[Block]:
    """Yield how often each arm claimed a success that the checks did not find."""
    if not any(totals.false_claims.total for totals in summary.totals):
        return
    yield Heading("Claims of success, against the checks")
    rows = []
    for totals in summary.totals:
        false_claims = totals.false_claims
        rows.append([totals.arm, str(false_claims.total), figures.rate(false_claims)])
    yield Table(["arm", "claimed success", "but failed"], rows, labels=1)


def incidents(summary: Summary) -> Iterator[Block]:
    """Quote each escape, each error and each gap in the back end, with the trials that had it."""
    if summary.escapes:
        yield Heading("Escapes")
    for escape in summary.escapes:
        yield Quote(f"{escape.tool} {escape.reason}, in", escape.quote, escape.trials)

    for title, trials_by_text in (("Errors", summary.errors), ("Gaps", summary.gaps)):
        if trials_by_text:
            yield Heading(title)
        for text, trials in trials_by_text.items():
            yield Quote("In", text, trials)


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


def opinions(summary: Summary) -> Iterator[Block]:
    """Yield the judge's ranking and notes for each task, marked as opinion."""
    if not summary.opinions:
        return
    yield Heading("A model's opinion")
    authors = dict.fromkeys(_author(shown.opinion) for shown in summary.opinions)
    introduction = (
        f"This is not a measurement, and it changes no outcome. It is what {' and '.join(authors)} "
        "made of the transcripts."
    )
    if summary.judge_costs:
        introduction += f" {_cost_sentence(summary.judge_costs)}"
    yield Paragraph(introduction)

    for shown in summary.opinions:
        opinion = shown.opinion
        yield Heading(f"Opinion: {summary.label(opinion.task)}, {opinion.arm or 'ranked'}", level=3)
        if shown.outdated:
            yield Paragraph("The trials have changed since: run `clivsmcp judge` again.")
        yield from _statements(opinion)


def _statements(opinion: Opinion) -> Iterator[Paragraph]:
    """Yield a paragraph for each place in a ranking, or for each finding in notes."""
    for rank, place in enumerate(opinion.ranking or [], 1):
        trials = _cited(place.arm, opinion.task, place.trials)
        yield Paragraph(f"({rank}) {place.arm}: {place.reason} See", trials=trials)
    notes = opinion.notes
    if notes:
        labelled = {"Worked": notes.worked, "Failed": notes.failed, "To improve": notes.improve}
        for label, findings in labelled.items():
            for finding in findings:
                trials = _cited(opinion.arm or "", opinion.task, finding.trials)
                yield Paragraph(f"{label}: {finding.text} See", trials=trials)


def _author(opinion: Opinion) -> str:
    """Name what wrote an opinion."""
    if opinion.mode == "live":
        return opinion.agent.model
    return "a rehearsal's script (no model)"


def _cost_sentence(costs: Sequence[float | None]) -> str:
    """Say what the calls to the judge cost. None stands for a call of unknown cost."""
    known_total = sum(cost for cost in costs if cost)
    sentence = f"Judging cost ${known_total:,.2f} in {plural(len(costs), 'call')}"
    if None in costs:
        sentence += f", of which {costs.count(None)} cost an unknown sum more"
    return f"{sentence}."


def _cited(arm: str, task: str, numbers: list[int]) -> list[TrialKey]:
    """Return the trials that the judge cited by their numbers."""
    return [TrialKey(arm, task, number) for number in sorted(set(numbers))]
