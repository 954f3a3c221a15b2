"""The sections for a tool's owner: what to fix, and the table of tools behind that."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from .._util.text import plural
from ..analysis.findings import LEAST_SHARE, Finding
from ..analysis.results import grouped, without_errors
from ..analysis.summary import Summary
from ..analysis.tools import MeanCost, ToolRow
from ..records.tools import Cost
from . import figures
from .blocks import Block, Heading, Paragraph, Table

# How many findings of each group a report lists. The JSON report has them all.
_MOST_OF_A_GROUP = 4
_FIRST_FIXES = 3
# An arm with more unused tools than this has one row for them all.
_MOST_UNUSED_ROWS = 5


def what_to_fix(summary: Summary) -> Iterator[Block]:
    listed = listed_findings(summary)
    if not listed:
        return
    yield Heading("What to fix" + figures.estimate_suffix(summary))
    for number, finding in enumerate(listed, 1):
        place = f"See call {finding.call} of" if finding.call else "See"
        text = f"({number}) {describe(finding)} {place}"
        yield Paragraph(text, trials=[finding.trial], call=finding.call)
    notes = []
    left_out = len(_merged(summary.findings)) - len(listed)
    if left_out:
        notes.append(f"The JSON report has {left_out} more.")
    if any(finding.bound for finding in listed):
        notes.append('"Up to" assumes a perfect fix. Savings can overlap, so do not add them up.')
    if summary.settings.mode == "rehearsal":
        notes.append("A script chose these calls, and a model may choose others.")
    if notes:
        yield Paragraph(" ".join(notes))


def listed_findings(summary: Summary) -> list[Finding]:
    """Return the first findings of each group, and every description that is cut off."""
    listed = []
    counts: Counter[str] = Counter()
    for finding in _merged(summary.findings):
        counts[finding.group] += 1
        if counts[finding.group] <= _MOST_OF_A_GROUP or finding.kind == "truncated_description":
            listed.append(finding)
    return listed


def first_fixes(summary: Summary) -> Iterator[Paragraph]:
    means = {cell.arm: cell.tokens.value for cell in summary.cells if cell.task is None}
    first = [
        finding
        for finding in listed_findings(summary)
        if finding.kind != "unused" or finding.tokens >= LEAST_SHARE * (means.get(finding.arm) or 0)
    ]
    for number, finding in enumerate(first[:_FIRST_FIXES], 1):
        text = f"({number}) {finding.arm}: {finding.advice} {_saving(finding, 'trial')}".strip()
        yield Paragraph(text, trials=[finding.trial], call=finding.call)


def describe(finding: Finding, unit: str = "trial") -> str:
    """Say what to change, why, and what that would save."""
    return f"{finding.arm}: {finding.advice} {finding.evidence} {_saving(finding, unit)}".strip()


def _saving(finding: Finding, unit: str) -> str:
    """Say what a fix would save, or return "" if it saves nothing."""
    if not round(finding.tokens):
        return ""
    saving = f"{finding.tokens:,.0f} tokens"
    if round(finding.dollars or 0, 4):
        saving += f" ({figures.small_dollars(finding.dollars)})"
    return f"Saves {'up to' if finding.bound else 'about'} {saving} a {unit}."


def _merged(findings: Sequence[Finding]) -> list[Finding]:
    """Merge an arm's findings on unused tools into one, and those on large definitions too."""

    def cause(finding: Finding) -> Hashable:
        is_of_a_tool = (
            finding.kind in ("unused", "large_definition") and finding.tool != "the skill"
        )
        if is_of_a_tool:
            return finding.arm, finding.advice.removesuffix(f"{finding.tool}.")
        return finding

    others = [finding for finding in findings if finding.group != "size"]
    of_size = [finding for finding in findings if finding.group == "size"]
    sizes = map(_as_one, grouped(of_size, cause).values())
    worth = [each for each in sizes if round(each.tokens) or each.kind == "truncated_description"]
    return others + sorted(worth, key=lambda finding: -finding.tokens)


def _as_one(findings: Sequence[Finding]) -> Finding:
    """Return one finding for several tools that get the same advice."""
    first = findings[0]
    if len(findings) == 1:
        return first
    saving = MeanCost()
    for finding in findings:
        saving.add(Cost(tokens=finding.tokens, dollars=finding.dollars), 1)
    names = figures.some([finding.tool for finding in findings], 3)
    advice = first.advice.removesuffix(f"{first.tool}.") + f"{names}."
    evidence = first.evidence.replace("It takes", "The first takes", 1)
    return replace(
        first, advice=advice, evidence=evidence, tokens=saving.tokens, dollars=saving.dollars
    )


def table_of_tools(summary: Summary) -> Iterator[Block]:
    scored = without_errors(summary.results)
    uncounted = [result for result in scored if result.tool_use is None and result.turns]
    is_missing_some = bool(uncounted) and bool(summary.settings.arms)
    if not (summary.tools or is_missing_some):
        return
    yield Heading("Tools: mean per trial" + figures.estimate_suffix(summary))
    if summary.tools:
        yield from _table(summary.tools)
    if is_missing_some:
        yield Paragraph(
            f"{plural(len(uncounted), 'trial')} stored no count by tool: "
            "`clivsmcp recompute` adds it."
        )


def _table(tools: Sequence[ToolRow]) -> Iterator[Block]:
    rows: list[list[str]] = []
    notes = []
    for arm, of_arm in grouped(tools, lambda row: row.arm).items():
        unused = [row for row in of_arm if row.kind in ("mcp", "cli") and not row.calls]
        if len(unused) <= _MOST_UNUSED_ROWS:
            rows += map(_cells, of_arm)
            continue
        rows += [_cells(row) for row in of_arm if row not in unused]
        rows.append(_cells(_one_row_for(unused)))
        names = ", ".join(row.tool for row in unused)
        notes.append(Paragraph(f"Never called in {arm}: {names}."))
    header = ["arm", "tool", "calls", "failed", "one reply", "definition", "replies", "dollars"]
    yield Table(header, rows).without_zero_columns()
    yield Paragraph(
        'Sizes are in tokens. "definition" and "replies" are counted again in each turn that sends '
        'them, and "dollars" is the cost of both. No row has the text that the agent itself adds '
        "for having a server or a skill."
    )
    yield from notes


def _one_row_for(unused: Sequence[ToolRow]) -> ToolRow:
    total = MeanCost()
    sizes = [row.definition for row in unused if row.definition is not None]
    for size in sizes:
        total.add(size, 1)
    definition = total.cost() if sizes else None
    return replace(unused[0], tool=f"{len(unused)} never called", definition=definition)


def _cells(row: ToolRow) -> list[str]:
    """Write one row. Text such as a skill is not called, so it has only a size."""
    name = row.tool if row.exists else f"{row.tool} (does not exist)"
    is_text = row.kind in ("skill", "text")
    definition = "unknown" if row.kind else "-"
    if row.definition is not None:
        definition = f"{row.definition.tokens:,.0f}"
    return [
        row.arm,
        name,
        "-" if is_text else f"{row.calls:.2f}",
        f"{row.failed:.2f}" if row.calls else "-",
        "-" if row.reply_size is None else f"{row.reply_size:,.0f}",
        definition,
        f"{row.replies.tokens:,.0f}" if row.calls else "-",
        figures.small_dollars(row.cost.dollars) if row.cost.tokens else "-",
    ]
