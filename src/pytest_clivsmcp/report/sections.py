"""The sections of the full report that follow its overview, apart from `causes` and `tools`.

Each yields its own heading and content, or nothing. `document.SECTIONS` puts them in order.
"""

from collections.abc import Iterable, Iterator

from .._util.text import plural
from ..analysis.cells import OTHER_TASKS, Cell, Crossover, Series
from ..analysis.pairs import Ratio
from ..analysis.results import grouped
from ..analysis.summary import OVERALL, Comparison, Scope, Summary
from ..analysis.verdict import Verdict, are_opposed
from ..records.result import TrialKey
from ..records.run import Opinion
from ..targets.registry import TARGET_NAMES
from . import figures
from .answer import decision
from .blocks import Block, Heading, Paragraph, Quote, Table
from .notices import cache_warnings

_ALL_TASKS = "all tasks"

# Why no arm is the cheaper one at a size, in words to follow "At 50".
_WITHOUT_A_CHEAPER_ARM = {
    "same": "they are within 10%",
    "undecided": "it is too early to say",
    "set_up": "their built-in tools decide, so use --design deployed",
    "disagreement": "it depends on whether the failures are counted",
    "dropout": "no trial passed in both",
}
_DESIGNS = {
    "isolated": "Isolated design: each arm has only its own surface, and the tools that it needs.",
    "deployed": "Deployed design: every arm has the same built-in tools, plus the tool under test.",
}


def sizes(summary: Summary) -> Iterator[Block]:
    """Yield each sized task's crossover and figures. The HTML report puts charts between them."""
    for series in summary.sizes:
        yield size_heading(summary, series)
        yield from size_findings(summary, series)
        yield from size_tables(summary, series)


def size_heading(summary: Summary, series: Series) -> Heading:
    return Heading(f"By size: {series.task}{figures.estimate_suffix(summary)}")


def size_findings(summary: Summary, series: Series) -> Iterator[Block]:
    for crossover in series.crossovers:
        sentences = [_on_the_change(crossover), *_on_each_size(crossover)]
        for size, verdict in crossover.verdicts.items():
            if verdict.right_more_often and summary.settings.mode == "live":
                sentences.append(f"At {size:,}, {verdict.right_more_often} is right more often.")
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
    costlier_at = []
    for size in crossover.cheaper:
        if are_opposed(verdicts[size].leading.ratio, crossover.dollars[size].ratio):
            costlier_at.append(size)
    if costlier_at:
        yield f"At {_listed(costlier_at)}, the arm with fewer tokens cost more in dollars."


def size_tables(summary: Summary, series: Series) -> Iterator[Block]:
    rows = []
    for point in series.points:
        tokens = figures.mean(point.tokens)
        dollars = figures.mean(point.dollars, figures.cost)
        rates = map(figures.rate, (point.passed, point.claimed))
        rows.append([f"{point.size:,}", point.arm, *rates, tokens, dollars])
    yield Table(["size", "arm", "right", "claimed", "tokens", "cost"], rows).without_zero_columns()
    for crossover in series.crossovers:
        rows = []
        for size, verdict in crossover.verdicts.items():
            ratios = [figures.ratio(verdict.leading), figures.ratio(crossover.dollars[size])]
            rows.append([f"{size:,}", _short_finding(verdict), *ratios])
        is_adjusted = any(verdict.like_for_like for verdict in crossover.verdicts.values())
        tokens_column = "tokens, like for like" if is_adjusted else "tokens"
        yield Table(["size", f"{crossover.a} / {crossover.b}", tokens_column, "dollars"], rows)


def _between(changes: Iterable[tuple[int, int]]) -> str:
    return ", and again ".join(f"between sizes {low:,} and {high:,}" for low, high in changes)


def _listed(sizes: Iterable[int]) -> str:
    return figures.listed(f"{size:,}" for size in sizes)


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
        yield [f"right, {verdict.a} minus {verdict.b}", f"{success.pairs:,}", f"{points} {bounds}"]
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
    yield "A ratio is the geometric mean over pairs, so it can differ from the ratio of the means."
    if verdict.dropped:
        yield f"Some pairs did not pass in both arms ({figures.counts(verdict.dropped)})."
    if verdict.never_clean_tasks:
        yield f"Tasks with no pair that passed: {figures.some(verdict.never_clean_tasks, 5)}."
    if verdict.timeouts:
        yield "A trial that timed out counts with the tokens that it had used by then."
    if verdict.unpartnered:
        yield f"Without a partner in the other arm: {plural(verdict.unpartnered, 'trial')}."
    if verdict.unshared_tasks:
        yield f"Not run by both arms: {figures.some(verdict.unshared_tasks, 5)}."
    if looks > 1:
        yield f"The intervals are widened, since the stop rule may test the result {looks} times."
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


def _short_finding(verdict: Verdict) -> str:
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


def ratios(summary: Summary) -> Iterator[Block]:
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
            yield _table_of_tiers(comparison)


def ratio_rows(summary: Summary, comparison: Comparison) -> dict[str, dict[str, Ratio]]:
    """Return the ratios to show, by the name of their row and then by metric."""
    scopes = _pooled_scopes(summary)
    # The stop rule widens the overall interval for tokens, so that row is shown with its level.
    has_stop_rule = summary.settings.looks > 1
    if has_stop_rule:
        scopes.add(OVERALL)
    rows: dict[str, dict[str, Ratio]] = {}
    for ratio in comparison.ratios:
        if ratio.task or (None, ratio.tier) in scopes:
            name = _scope_name(summary, ratio.task, ratio.tier)
            if name == _ALL_TASKS and has_stop_rule:
                name += f" (tokens at {figures.level(comparison.overall('tokens').level)})"
            rows.setdefault(name, {})[ratio.metric] = ratio
    return rows


def _table_of_tiers(comparison: Comparison) -> Table:
    tokens_column = "like for like" if comparison.verdict.like_for_like else "tokens"
    rows = [
        {
            "tier": str(tier),
            "verdict": _short_finding(verdict),
            f"{verdict.a} passed": figures.rate(verdict.success.passed[0]),
            f"{verdict.b} passed": figures.rate(verdict.success.passed[1]),
            tokens_column: figures.ratio(verdict.leading),
        }
        for tier, verdict in comparison.tier_verdicts.items()
    ]
    return Table.of(rows)


def validity(summary: Summary) -> Iterator[Block]:
    yield Heading("Validity" + figures.with_intervals(summary))
    rows = [
        {
            "task": _scope_name(summary, cell.task, cell.tier),
            "arm": cell.arm,
            "trials": str(cell.trials),
            "passed": figures.rate(cell.passed),
            "claimed": figures.rate(cell.claimed),
            "in surface": figures.rate(cell.in_surface),
            "clean": figures.rate(cell.clean),
            "timeouts": str(cell.timeouts),
            "errors": str(cell.errors),
        }
        for cell in _shown_cells(summary)
    ]
    yield Table.of(rows).without_zero_columns()
    if summary.errors:
        yield Paragraph("An error has no score, so it is in no rate or mean.")
    if summary.unpooled:
        tasks = figures.some(summary.unpooled, 5)
        yield Paragraph(
            f"Left out of tiers and totals, since not every working arm has a score: {tasks}."
        )


def adoption(summary: Summary) -> Iterator[Block]:
    uses = {each.arm: each.used for each in summary.adoption if each.used}
    if uses:
        yield Heading("Use of the tool" + figures.with_intervals(summary))
        rows = [[arm, figures.rate(used)] for arm, used in uses.items()]
        yield Table(["arm", "used its tool"], rows, labels=1)
    if any(used.count < used.total for used in uses.values()):
        yield Paragraph("A trial that ignored its tool stays in the comparison.")

    choices = {each.arm: each.chose for each in summary.adoption if each.chose}
    if choices:
        rows = [[arm, *map(figures.rate, chose.values())] for arm, chose in choices.items()]
        yield Table(["arm", "chose the CLI", "chose MCP", "both", "neither"], rows, labels=1)

    for arm, count in summary.skill_unused.items():
        yield Paragraph(f"{arm} had its skill but did not load it in {plural(count, 'trial')}.")


def claims(summary: Summary) -> Iterator[Block]:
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
    yield Heading("Tokens, cost and time: mean per trial" + figures.estimate_suffix(summary))
    rows = [
        {
            "task": _scope_name(summary, cell.task, cell.tier),
            "arm": cell.arm,
            "tokens": figures.mean(cell.tokens),
            "side": figures.mean(cell.side_tokens),
            "dollars": figures.mean(cell.dollars, figures.small_dollars),
            **figures.turns_and_time(cell),
            "start ctx": figures.mean(cell.start_context),
            "peak ctx": figures.mean(cell.peak_context),
            "per clean": figures.mean(cell.dollars_per_clean, figures.cost),
        }
        for cell in _shown_cells(summary)
    ]
    table = Table.of(rows).without_zero_columns()
    yield table
    means = [mean for row in table.rows for mean in row[table.labels :]]
    legend = ['"per clean" is the cost, failures included, divided by the number of clean trials.']
    if "side" in table.header:
        legend.append('"side" is the part of the tokens that models other than the main one used.')
    if any(">=" in mean for mean in means):
        legend.append(">= marks a lower bound: a trial was cut short.")
    if any("*" in mean for mean in means):
        legend.append(figures.PARTIAL_MEAN)
    yield Paragraph(" ".join(legend))
    if summary.settings.mode == "live":
        yield from cache_warnings(summary.caches)


def totals(summary: Summary) -> Iterator[Block]:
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
            figures.mean(arm_totals.tokens),
            figures.mean(arm_totals.side_tokens),
            figures.mean(arm_totals.dollars, figures.dollars),
            figures.mean(arm_totals.time, lambda seconds: f"{seconds / 60:,.1f} min"),
        ]
        rows.append(row)
    if rows:
        yield Heading("Totals of scored trials" + figures.estimate_suffix(summary))
        header = ["arm", "trials", "passed", "claimed", "tokens", "side", "dollars", "time"]
        yield Table(header, rows, labels=1).without_zero_columns()


def opinions(summary: Summary) -> Iterator[Block]:
    if not summary.opinions:
        return
    yield Heading("A model's opinion")
    authors = dict.fromkeys(
        shown.opinion.agent.model
        if shown.opinion.mode == "live"
        else "a rehearsal's script (no model)"
        for shown in summary.opinions
    )
    introduction = (
        f"This is not a measurement, and it changes no outcome. It is what {' and '.join(authors)} "
        "made of the transcripts."
    )
    if costs := summary.judge_costs:
        spent = figures.spent(sum(filter(None, costs)), len(costs), "call", costs.count(None))
        introduction += f" Judging cost {spent}."
    yield Paragraph(introduction)

    for shown in summary.opinions:
        opinion = shown.opinion
        yield Heading(f"Opinion: {summary.label(opinion.task)}, {opinion.arm or 'ranked'}", level=3)
        if shown.outdated:
            yield Paragraph("The trials have changed since: run `clivsmcp judge` again.")
        yield from _statements(opinion)


def _statements(opinion: Opinion) -> Iterator[Paragraph]:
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


def _cited(arm: str, task: str, numbers: list[int]) -> list[TrialKey]:
    return [TrialKey(arm, task, number) for number in sorted(set(numbers))]


def set_up(summary: Summary) -> Iterator[Block]:
    yield Heading("Set-up")
    yield Paragraph("; ".join(_facts_of_run(summary)) + ".")
    yield Paragraph(_DESIGNS[summary.settings.design])


def _facts_of_run(summary: Summary) -> Iterator[str]:
    settings = summary.settings
    agent = settings.agent
    yield " ".join(word for word in (agent.name, agent.version, "with", agent.model) if word)
    if settings.arms:  # an imported run did not record them
        fixed = dict.fromkeys(tool for arm in settings.arms.values() for tool in arm.fixed_tools)
        if fixed:
            yield f"tools that cannot be removed: {', '.join(fixed)}"
        if agent.model in agent.prices:
            yield "dollars at the experiment's own prices"
        without_search = ", ".join(
            name for name, arm in settings.arms.items() if not arm.tool_search
        )
        yield f"tool search off in {without_search}" if without_search else "tool search on"
    for name, version in settings.tool_versions.items():
        if name not in TARGET_NAMES:  # a target is the same in every arm, and is not under test
            yield f"{name} {version}"
    if settings.replay_of:
        yield f"recorded in the run {settings.replay_of.run}"
    if settings.backend:
        yield f"back end {settings.backend}"
    if settings.single_cli_command:
        yield "one command a call"
    if summary.confinements:
        yield f"confinement: {', '.join(summary.confinements)}"


def _scope_name(summary: Summary, task: str | None, tier: int | None) -> str:
    if task:
        return summary.label(task)
    if tier is None:
        return _ALL_TASKS
    return f"tier {tier}"


def _pooled_scopes(summary: Summary) -> set[Scope]:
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


def _shown_cells(summary: Summary) -> list[Cell]:
    scopes = _pooled_scopes(summary)
    return [cell for cell in summary.cells if cell.task or (None, cell.tier) in scopes]
