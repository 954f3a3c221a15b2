"""What a report says, and in what order. Each section is a run of blocks."""

from collections.abc import Iterable, Iterator, Sequence

from .._util.text import plural
from ..analysis.breakdown import PARTS, Breakdown, Gap
from ..analysis.pairs import LIKE_FOR_LIKE, Ratio
from ..analysis.summary import Cell, Summary
from ..analysis.verdict import Comparison
from ..records.result import Result
from ..targets.registry import TARGET_NAMES
from . import figures, sentences, verdict_text
from .adoption import adoption
from .blocks import Block, Heading, Paragraph, Quote, Table
from .opinions import opinions

REHEARSAL_NOTICE = (
    "REHEARSAL: the agent and its tools were real, but the model was a script. Tokens and dollars "
    "are estimates from the size of the requests. Nothing here shows how a model behaves."
)
_DESIGNS = {
    "isolated": "Isolated design: each arm has only its own surface, and the tools that it needs.",
    "deployed": "Deployed design: every arm has the same built-in tools, plus the tool under test.",
}


def blocks(summary: Summary) -> Iterator[Block]:
    for section in (
        opening,
        verdicts,
        validity,
        adoption,
        claims,
        usage,
        totals,
        ratios,
        causes,
        incidents,
        opinions,
    ):
        if summary.results or section is opening:
            yield from section(summary)


def opening(summary: Summary) -> Iterator[Block]:
    settings, agent = summary.settings, summary.settings.agent
    yield Heading(f"{settings.experiment}, run {settings.run} ({settings.mode})", level=1)
    facts = [" ".join(filter(None, [agent.name, agent.version, "with", agent.model]))]
    if settings.arms:
        fixed = dict.fromkeys(tool for arm in settings.arms.values() for tool in arm.fixed_tools)
        facts += [f"tools that cannot be removed: {', '.join(fixed)}"] * bool(fixed)
        facts += ["dollars at the experiment's own prices"] * (agent.model in agent.prices)
        eager = [name for name, arm in settings.arms.items() if not arm.tool_search]
        facts += [f"tool search off in {', '.join(eager)}" if eager else "tool search on"]
    for name, version in settings.tool_versions.items():
        if name not in TARGET_NAMES:  # a target is the same in every arm, and is not under test
            facts.append(f"{name} {version}")
    facts += [f"back end {settings.backend}"] * bool(settings.backend)
    facts += ["one command a call"] * settings.single_cli_command
    facts += [f"confinement: {', '.join(summary.confinements)}"] * bool(summary.confinements)
    yield Paragraph("; ".join(facts) + ".")
    yield Paragraph(_DESIGNS[settings.design])
    if settings.mode == "rehearsal":
        yield Paragraph(REHEARSAL_NOTICE)
    if flagged := {key for keys in summary.gaps.values() for key in keys}:
        yield Paragraph(
            f"{plural(len(flagged), 'trial')} asked the back end for something that it lacks, "
            "so the figures may differ from the real service's: see Gaps."
        )
    yield from self_reported(summary.results)
    yield from map(Paragraph, summary.notes)
    yield from (Paragraph(f"Left out: {problem}.") for problem in summary.problems)
    if not summary.results:
        yield Paragraph("No trial has a result yet.")


def self_reported(results: Iterable[Result]) -> Iterator[Block]:
    if tasks := list({result.task: None for result in results if result.self_reported}):
        yield Paragraph(
            f"Self-reported, since no check tests the agent's word: {figures.some(tasks, 8)}."
        )


def verdicts(summary: Summary) -> Iterator[Block]:
    if summary.comparisons:
        yield Heading("Verdict")
    for comparison in summary.comparisons:
        yield Paragraph(verdict_text.verdict_sentence(comparison, summary), lead=True)
        yield Paragraph(" ".join(verdict_text.grounds(comparison, summary.settings.looks)))
    if count := len(summary.comparisons):
        where = f" in all {count} comparisons" if count > 1 else ""
        yield Paragraph(
            f"Intervals are widened so that success and tokens{where} hold together at 95%."
        )


def shown_scopes(summary: Summary) -> set[tuple[str | None, int | None]]:
    """Tiers and the total, less those that would repeat another row."""
    tasks = {(cell.task, cell.tier) for cell in summary.cells if cell.task}
    tasks = {(task, tier) for task, tier in tasks if task not in summary.unpooled}
    tiers = {tier for _, tier in tasks}
    scopes: set[tuple[str | None, int | None]] = {(None, None)} if len(tasks) > 1 else set()
    return scopes | {(None, tier) for tier in tiers if len(tiers) > 1}


def _cells(summary: Summary) -> list[Cell]:
    scopes = shown_scopes(summary)
    return [cell for cell in summary.cells if cell.task or (None, cell.tier) in scopes]


def validity(summary: Summary) -> Iterator[Block]:
    yield Heading("Validity, with 95% intervals")
    yield Table(
        ["task", "arm", "trials", "passed", "in surface", "clean", "timeouts", "errors"],
        [
            [
                *(figures.scope(summary, cell.task, cell.tier), cell.arm, str(cell.trials)),
                *map(figures.rate, (cell.passed, cell.in_surface, cell.clean)),
                *(str(cell.timeouts), str(cell.errors)),
            ]
            for cell in _cells(summary)
        ],
    )
    if summary.errors:
        yield Paragraph("Errors were not the agent's doing, and are in no rate or mean.")
    if summary.unpooled:
        tasks = figures.some(summary.unpooled, 5)
        yield Paragraph(
            f"In no tier or total, since not every working arm has a scored trial: {tasks}."
        )
    if summary.missing:
        why = (
            "Not run under the ceiling"
            if summary.settings.looks > 1
            else "Asked for but without a result"
        )
        yield Paragraph(f"{why}: {plural(summary.missing, 'trial')}.")
    if keys := summary.solved_without_tools:
        yield Paragraph(
            f"Solvable without tools, as an arm expected to fail passed: {figures.some(keys)}."
        )


def claims(summary: Summary) -> Iterator[Block]:
    if not any(arm.false_claims.total for arm in summary.totals):
        return
    yield Heading("Claims of success, against the checks")
    yield Table(
        ["arm", "claimed success", "but failed"],
        [[a.arm, str(a.false_claims.total), figures.rate(a.false_claims)] for a in summary.totals],
        labels=1,
    )
    if summary.false_claims:
        yield Paragraph(f"Claimed, but failed: {figures.some(summary.false_claims, 5)}.")


def usage(summary: Summary) -> Iterator[Block]:
    yield Heading("Tokens, cost and time: mean per trial" + estimated(summary))
    rows = [
        [
            *(figures.scope(summary, cell.task, cell.tier), cell.arm),
            figures.mean(cell.tokens, "{:,.0f}"),
            figures.mean(cell.side_tokens, "{:,.0f}"),
            figures.mean(cell.dollars, "${:.4f}"),
            figures.mean(cell.turns, "{:.1f}"),
            figures.mean(cell.time, "{:.1f} s"),
            figures.mean(cell.start_context, "{:,.0f}"),
            figures.mean(cell.peak_context, "{:,.0f}"),
            figures.mean(cell.dollars_per_clean, "${:.3f}"),
        ]
        for cell in _cells(summary)
    ]
    header = ["tokens", "side", "dollars", "turns", "time", "start ctx", "peak ctx", "per clean"]
    yield Table(["task", "arm", *header], rows)
    shown = "".join(figure for row in rows for figure in row[2:])
    legend = ['"side" is the part of the tokens that side models used.']
    legend += ['"per clean" is all the spend, failures included, for each clean pass.']
    legend += [">= marks a lower bound: a trial was cut short."] * (">=" in shown)
    legend += ["* marks a figure that leaves out trials for which it is unknown."] * ("*" in shown)
    yield Paragraph(" ".join(legend))
    if summary.settings.mode == "live":
        spent = f"Spent: ${summary.spent:,.2f} in {plural(summary.attempts, 'attempt')}"
        unknown = summary.attempts_of_unknown_cost
        yield Paragraph(
            spent + (f", of which {unknown} cost an unknown sum more." if unknown else ".")
        )


def totals(summary: Summary) -> Iterator[Block]:
    if not (arms := [arm for arm in summary.totals if arm.passed.total]):
        return
    yield Heading("Totals of scored trials" + estimated(summary))
    yield Table(
        ["arm", "trials", "passed", "tokens", "side", "dollars", "time"],
        [
            [
                *(arm.arm, str(arm.passed.total), f"{arm.passed.value:.0%}"),
                *(figures.mean(tokens, "{:,.0f}") for tokens in (arm.tokens, arm.side_tokens)),
                figures.mean(arm.dollars, "${:,.2f}"),
                figures.mean(arm.time, "{:,.1f} min", unit=60),
            ]
            for arm in arms
        ],
        labels=1,
    )


def ratio_rows(summary: Summary, comparison: Comparison) -> dict[str, dict[str, Ratio]]:
    """Each scope's ratios, by metric."""
    scopes = shown_scopes(summary) | ({(None, None)} if summary.settings.looks > 1 else set())
    rows: dict[str, dict[str, Ratio]] = {}
    for ratio in comparison.ratios:
        if ratio.task or (None, ratio.tier) in scopes:
            name = figures.scope(summary, ratio.task, ratio.tier)
            if name == figures.ALL_TASKS and summary.settings.looks > 1:
                name += f" (tokens at {figures.level(comparison.overall('tokens').level)})"
            rows.setdefault(name, {})[ratio.metric] = ratio
    return rows


def ratios(summary: Summary) -> Iterator[Block]:
    for comparison in (c for c in summary.comparisons if c.verdict.tokens.pairs):
        verdict, rows = comparison.verdict, ratio_rows(summary, comparison)
        level = figures.level(comparison.overall("dollars").level)
        arms = f"{verdict.a} / {verdict.b}"
        yield Heading(f"Ratios, {arms}: passed pairs, with {level} intervals{estimated(summary)}")
        if verdict.like_for_like:
            yield _ratio_table(rows, [LIKE_FOR_LIKE])
        yield _ratio_table(rows, ["tokens", "dollars"])
        yield _ratio_table(rows, ["turns", "time"])
        yield Paragraph(
            '"of means" is the plain ratio of the means over passed trials, paired or not.'
        )
        if len(comparison.tier_verdicts) > 1:
            tokens = "like for like" if verdict.like_for_like else "tokens"
            yield Heading(f"Crossover by tier, {arms}{estimated(summary)}")
            yield Table(
                ["tier", "verdict", f"{verdict.a} passed", f"{verdict.b} passed", tokens],
                [
                    [
                        str(tier),
                        verdict_text.short_finding(each),
                        *map(figures.rate, each.success.passed),
                        figures.ratio(each.leading),
                    ]
                    for tier, each in comparison.tier_verdicts.items()
                ],
            )


def _ratio_table(rows: dict[str, dict[str, Ratio]], metrics: list[str]) -> Table:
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


def explained(summary: Summary) -> list[tuple[Sequence[Breakdown], Gap | None]]:
    """The breakdowns that are shown together: two with their gap, or one arm's alone."""
    together = [(c.breakdowns, c.gap) for c in summary.comparisons if c.breakdowns]
    return [*together, *(([alone], None) for alone in summary.breakdowns)]


def causes(summary: Summary) -> Iterator[Block]:
    for sides, gap in explained(summary):
        yield causes_heading(summary, sides)
        yield from cause_details(sides, gap)


def causes_heading(summary: Summary, sides: Sequence[Breakdown]) -> Heading:
    arms = " and ".join(side.arm for side in sides)
    return Heading(f"Where the tokens went, {arms}{estimated(summary)}")


def cause_details(sides: Sequence[Breakdown], gap: Gap | None) -> Iterator[Block]:
    paired = len(sides) == 2
    if paired:
        yield Paragraph(sentences.gap_sentence(*sides))
    if gap:
        yield Paragraph(sentences.causes_sentence(sides[0], sides[1], gap))
    sizes = {}
    starts = [side.start_parts for side in sides if side.start_parts]
    for part in PARTS:
        sizes[sentences.PART_NAMES[part]] = [side.parts[part] for side in sides]
        if part == "start" and len(starts) == len(sides):
            for piece, name in sentences.START_PART_NAMES.items():
                sizes[f"of which {name}"] = [start[piece] for start in starts]
    sizes["total"] = [side.total for side in sides]
    yield Table(
        ["tokens a trial", *(side.arm for side in sides), *["difference"] * paired],
        [
            [
                name,
                *(f"{round(size):,}" for size in row),
                *[f"{round(row[0] - row[-1]):+,}"] * paired,
            ]
            for name, row in sizes.items()
        ],
        labels=1,
    )
    if costliest := sentences.costliest_sentence(sides):
        yield Paragraph(costliest)


def incidents(summary: Summary) -> Iterator[Block]:
    yield Heading("Escapes")
    for escape in summary.escapes:
        yield Quote(
            f"{escape.tool} {escape.reason}, in {figures.some(escape.trials)}:", escape.quote
        )
    if not summary.escapes:
        yield Paragraph("No call left its arm's surface.")
    for title, found in (("Errors", summary.errors), ("Gaps", summary.gaps)):
        if found:
            yield Heading(title)
            yield from (Quote(f"{figures.some(keys)}:", text) for text, keys in found.items())


def estimated(summary: Summary) -> str:
    return " (rehearsal estimates)" if summary.settings.mode == "rehearsal" else ""
