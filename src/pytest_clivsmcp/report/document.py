"""What a report says, and in what order."""

from collections.abc import Iterator, Sequence

from ..analysis.summary import Mean, Summary
from ..records.result import TrialKey
from ..records.text import plural
from .blocks import Block, Heading, Paragraph, Quote, Table

REHEARSAL_NOTICE = (
    "REHEARSAL: the agent and its tools were real, but the model was a script. Tokens and dollars "
    "are estimates from the size of the requests. Nothing here shows how a model behaves."
)
ALL_TASKS = "all tasks"


def document(summary: Summary) -> Iterator[Block]:
    yield from _opening(summary)
    if summary.cells:
        yield from _validity(summary)
        yield from _usage(summary)
        yield from _ratios(summary)
        yield from _incidents(summary)
    else:
        yield Paragraph("No trial has a result yet.")
    for problem in summary.problems:
        yield Paragraph(f"Left out: {problem}.")


def _opening(summary: Summary) -> Iterator[Block]:
    settings, agent = summary.settings, summary.settings.agent
    yield Heading(f"{settings.experiment}, run {settings.run} ({settings.mode})", level=1)
    eager = [name for name, arm in settings.arms.items() if not arm.tool_search]
    facts = [
        " ".join(filter(None, [agent.name, agent.version, "with", agent.model])),
        f"tool search off in {', '.join(eager)}" if eager else "tool search on",
        *(["one command a call"] if settings.single_cli_command else []),
        f"confinement: {', '.join(summary.confinements) or 'unknown'}",
    ]
    yield Paragraph("; ".join(facts) + ".")
    if settings.mode == "rehearsal":
        yield Paragraph(REHEARSAL_NOTICE)


def _validity(summary: Summary) -> Iterator[Block]:
    yield Heading("Validity")
    yield Table(
        ["task", "arm", "trials", "passed", "in surface", "clean", "timeouts", "errors"],
        [
            [
                *(cell.task or ALL_TASKS, cell.arm, str(cell.trials)),
                *(f"{count}/{cell.scored}" for count in (cell.passed, cell.in_surface, cell.clean)),
                *(str(cell.timeouts), str(cell.errors)),
            ]
            for cell in summary.cells
        ],
    )
    if summary.errors:
        yield Paragraph("Errors were not the agent's doing, and are in no rate or mean.")
    if summary.missing:
        yield Paragraph(f"Asked for but without a result: {plural(summary.missing, 'trial')}.")
    for arm, count in summary.skill_unused.items():
        yield Paragraph(f"{arm} had its skill but did not load it in {plural(count, 'trial')}.")
    if keys := summary.solved_without_tools:
        yield Paragraph(
            f"Solvable without tools, as an arm expected to fail passed: {_some(keys)}."
        )


def _usage(summary: Summary) -> Iterator[Block]:
    rehearsed = summary.settings.mode == "rehearsal"
    yield Heading("Tokens, cost and time: mean per trial" + _estimated(summary))
    rows = [
        [
            *(cell.task or ALL_TASKS, cell.arm),
            _figure(cell.tokens, "{:,.0f}"),
            _figure(cell.dollars, "${:.4f}"),
            _figure(cell.turns, "{:.1f}"),
            _figure(cell.seconds, "{:.1f} s"),
            _figure(cell.start_context, "{:,.0f}"),
            _figure(cell.peak_context, "{:,.0f}"),
        ]
        for cell in summary.cells
    ]
    yield Table(
        ["task", "arm", "tokens", "dollars", "turns", "time", "start ctx", "peak ctx"], rows
    )
    figures = "".join(figure for row in rows for figure in row[2:])
    if ">=" in figures:
        yield Paragraph(">= marks a lower bound: a trial was cut short.")
    if "*" in figures:
        yield Paragraph("* marks a mean that leaves out trials for which the figure is unknown.")
    if not rehearsed:
        spent = f"Spent: ${summary.spent:,.2f} in {plural(summary.attempts, 'attempt')}"
        unknown = summary.attempts_of_unknown_cost
        yield Paragraph(
            spent + (f", of which {unknown} cost an unknown sum more." if unknown else ".")
        )


def _ratios(summary: Summary) -> Iterator[Block]:
    if summary.ratios:
        yield Heading("Token ratios: clean trials only" + _estimated(summary))
        yield Table(
            ["task", "arms", "ratio of means", "clean trials"],
            [
                [
                    ratio.task or f"{ALL_TASKS} (geometric mean)",
                    f"{ratio.a} / {ratio.b}",
                    f"{ratio.value:.2f}x" if ratio.value else "none",
                    f"{ratio.clean_a} and {ratio.clean_b}",
                ]
                for ratio in summary.ratios
            ],
        )


def _incidents(summary: Summary) -> Iterator[Block]:
    yield Heading("Escapes")
    for escape in summary.escapes:
        yield Quote(f"{escape.tool} {escape.reason}, in {_some(escape.trials)}:", escape.quote)
    if not summary.escapes:
        yield Paragraph("No call left its arm's surface.")
    if summary.errors:
        yield Heading("Errors")
        for error, keys in summary.errors.items():
            yield Quote(f"{_some(keys)}:", error)


def _estimated(summary: Summary) -> str:
    return " (rehearsal estimates)" if summary.settings.mode == "rehearsal" else ""


def _figure(mean: Mean, style: str) -> str:
    if mean.value is None:
        return "unknown" if mean.unknown else "-"
    return f"{'>=' if mean.at_least else ''}{style.format(mean.value)}{'*' if mean.unknown else ''}"


def _some(keys: Sequence[TrialKey]) -> str:
    named = ", ".join(map(str, keys[:2]))
    return f"{named} and {len(keys) - 2} more" if len(keys) > 2 else named
