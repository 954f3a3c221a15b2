"""The sections for a tool's owner: what to fix, and the table of tools behind that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._util.text import plural
from ...analysis.findings import Finding, Kind
from ...analysis.results import grouped, without_errors
from ...analysis.summary import Summary
from ...analysis.tools import MeanCost, ToolRow
from ...records.tools import Cost
from .. import figures
from ..blocks import Block, Heading, Paragraph, Table

# How many savings a report lists. The JSON report has them all.
MOST_FINDINGS = 6
_FIRST_FIXES = 3
# An arm with more unused tools than this has one row for them all.
_MOST_UNUSED_ROWS = 5
# A saving of less than this share of a trial's tokens is not among the first things to fix.
_LEAST_SHARE = 0.005

_ADVICE: dict[Kind, str] = {
    "large_reply": "Shorten the replies of {}, or let the model ask for a part.",
    "unused": "Drop what was never used, unless other tasks need it: {}.",
    "failed_call": "Make {} work at the first try, or say in its description how.",
    "repeated_help": "Teach {} in the skill.",
    "repeated_call": "Let {} take many items in one call.",
    "truncated_description": "Shorten the description of {}, or put what matters first.",
}


def what_to_fix(summary: Summary) -> Iterator[Block]:
    """Yield the largest savings, and every description that is cut off."""
    savings, truncated = _worth_listing(summary.findings)
    if not (savings or truncated):
        return
    yield Heading("What to fix" + figures.estimate_suffix(summary))
    for number, finding in enumerate(savings[:MOST_FINDINGS] + truncated, 1):
        text = f"({number}) {_describe(finding)}"
        yield Paragraph(text, trials=[finding.trial], call=finding.call)
    notes = []
    if len(savings) > MOST_FINDINGS:
        notes.append(f"The JSON report has {len(savings) - MOST_FINDINGS} more.")
    if any(finding.bound for finding in savings[:MOST_FINDINGS]):
        notes.append('"Up to" supposes a perfect fix. Savings can overlap, so do not add them up.')
    if summary.settings.mode == "rehearsal":
        notes.append("A script chose these calls, and a model may choose others.")
    if notes:
        yield Paragraph(" ".join(notes))


def listed_findings(summary: Summary) -> list[Finding]:
    """Return the findings that a report shows, in the section or among the first fixes."""
    savings, truncated = _worth_listing(summary.findings)
    return [*savings[:MOST_FINDINGS], *truncated, *_first_findings(summary)]


def first_fixes(summary: Summary) -> Iterator[Paragraph]:
    """Yield the first few findings in brief."""
    for number, finding in enumerate(_first_findings(summary), 1):
        text = f"({number}) {_advice(finding)} {_saving(finding)}".strip()
        yield Paragraph(text, trials=[finding.trial], call=finding.call)


def _first_findings(summary: Summary) -> list[Finding]:
    savings, truncated = _worth_listing(summary.findings)
    means = {cell.arm: cell.tokens.value for cell in summary.cells if cell.task is None}
    savings = [each for each in savings if each.tokens >= _LEAST_SHARE * (means.get(each.arm) or 0)]
    return [*savings, *truncated][:_FIRST_FIXES]


def _worth_listing(all_findings: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Return the findings that save tokens, and the descriptions that are cut off."""
    findings = _with_unused_together(all_findings)
    savings = [finding for finding in findings if round(finding.tokens)]
    truncated = [finding for finding in findings if finding.kind == "truncated_description"]
    return savings, truncated


def _advice(finding: Finding) -> str:
    """Say what to change."""
    advice = _ADVICE[finding.kind]
    is_a_subcommand = " " in finding.tool
    if finding.kind == "repeated_call" and is_a_subcommand:
        advice = "Let {} take many items, or show in the skill how to chain it."
    return f"{finding.arm}: {advice.format(finding.tool)}"


def _saving(finding: Finding) -> str:
    """Say what a fix would save, or return "" if it saves nothing."""
    if not round(finding.tokens):
        return ""
    saving = f"{finding.tokens:,.0f} tokens"
    if round(finding.dollars or 0, 4):
        saving += f" ({figures.small_dollars(finding.dollars)})"
    return f"Saves {'up to' if finding.bound else 'about'} {saving} a trial."


def _describe(finding: Finding) -> str:
    """Say what to change, why, and what that would save."""
    place = f"See call {finding.call} of" if finding.call else "See"
    sentences = [_advice(finding), finding.evidence, _saving(finding), place]
    return " ".join(filter(None, sentences))


def _with_unused_together(findings: Sequence[Finding]) -> list[Finding]:
    """Make one finding of each arm's unused tools, and sort by saving again."""
    unused = []
    combined = []
    for finding in findings:
        if finding.kind == "unused" and finding.tool != "the skill":
            unused.append(finding)
        else:
            combined.append(finding)
    for of_arm in grouped(unused, lambda finding: finding.arm).values():
        combined.append(of_arm[0] if len(of_arm) == 1 else _as_one(of_arm))
    return sorted(combined, key=lambda finding: -finding.tokens)


def _as_one(unused: Sequence[Finding]) -> Finding:
    """Return one finding for several unused tools."""
    saving = MeanCost()
    for finding in unused:
        saving.add(Cost(tokens=finding.tokens, dollars=finding.dollars), 1)
    names = figures.some([finding.tool for finding in unused], 3)
    return replace(
        unused[0],
        tool=names,
        tokens=saving.tokens,
        dollars=saving.dollars,
    )


def table_of_tools(summary: Summary) -> Iterator[Block]:
    """Yield a row for each MCP tool and subcommand of each arm."""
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
    """Yield the table, the names of the unused tools that share a row, and a legend."""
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
        'Sizes are in tokens. "definition" and "replies" count again for each turn that carries '
        "them, and the dollars are for both. The agent's own notes on having a server or a skill "
        "are in no row."
    )
    yield from notes


def _one_row_for(unused: Sequence[ToolRow]) -> ToolRow:
    """Return a row with the sum of these tools' definitions."""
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
