"""What `clivsmcp audit` says of a tool's use in logs: one screen, or JSON."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from .._util.text import for_terminal, plural
from ..agents.logs import Logs
from ..analysis.observed import UNIT, Observation
from ..analysis.results import grouped
from ..store.redaction import Redactor
from . import figures
from .blocks import Block, Heading, Paragraph, Table
from .sections.tools import describe
from .terminal import terminal_lines, wrap

CAVEAT = (
    "This is observed use, and no fair comparison: each surface had its own tasks, and a log does "
    "not show whether a result was right."
)
# The surfaces that were used share these equally.
_MOST_ROWS = 12
_MOST_FINDINGS = 4
_LABELS = {"cli": "The CLI", "mcp": "The server"}


def screen(observation: Observation, logs: Logs) -> Iterator[str]:
    """Yield the lines of the screen."""
    yield from terminal_lines(_overview(observation, logs))
    if not observation.tools:
        return
    yield from terminal_lines(_table(observation))
    yield from terminal_lines([Heading("What to fix")])
    by_arm = grouped(observation.findings, lambda pair: pair[0].arm)
    listed = [pair for own in by_arm.values() for pair in own[: _MOST_FINDINGS // len(by_arm)]]
    for number, (finding, place) in enumerate(listed, 1):
        text = f"({number}) {describe(finding, UNIT)}"
        yield from wrap(text if place.quote in text else f"{text} See `{place.quote}`.")
        where = f":{place.line}" if place.line else f", call {finding.call}"
        # A path is not wrapped, so that it can be copied.
        yield for_terminal(f"    {place.file}{where}").replace("\n", "\\n")
    if not listed:
        yield "No waste was found that is a pattern."
        return
    note = '"Up to" supposes a perfect fix. Savings can overlap, so do not add them up.'
    left_out = len(observation.findings) - len(listed)
    yield from wrap(f"--json has {left_out} more. {note}" if left_out else note)


def _overview(observation: Observation, logs: Logs) -> Iterator[Block]:
    sentences = [f"Read {plural(observation.conversations, UNIT)} in {plural(logs.read, 'file')}."]
    if logs.unreadable:
        sentences.append(f"Could not open {plural(len(logs.unreadable), 'file')}.")
    if logs.unknown:
        sentences.append(
            f"Could not read {plural(len(logs.unknown), 'file')} as a log or transcript."
        )
    if logs.broken_lines:
        sentences.append(f"Skipped {plural(logs.broken_lines, 'broken line')}.")
    yield Paragraph(" ".join(sentences))
    for arm, use in observation.surfaces.items():
        name = f"{_LABELS[arm]} ({', '.join(use.names)})"
        if use.calls:
            calls = f"{plural(use.calls, 'call')} in {plural(use.conversations, UNIT)}"
            yield Paragraph(f"{name} got {calls}, and {use.failed:,} of the calls failed.")
        elif arm == "mcp" and observation.similar_servers:
            similar = ",".join(observation.similar_servers)
            yield Paragraph(f"{name} was never used by that name: try --server {similar}")
        else:
            yield Paragraph(f"{name} was never used.")
    if observation.tools:
        yield Paragraph(CAVEAT)


def _table(observation: Observation) -> Iterator[Block]:
    """Yield the costliest tools of each surface, with their totals."""
    by_arm = grouped(observation.tools, lambda row: row.arm)
    rows = []
    for arm, of_arm in by_arm.items():
        count = observation.surfaces[arm].conversations
        for row in of_arm[: _MOST_ROWS // len(by_arm)]:
            replies = row.replies.times(count)
            cells = [
                arm,
                row.tool if row.exists else f"{row.tool} (does not exist)",
                f"{row.calls * count:,.0f}",
                f"{row.failed * count:,.0f}",
                "-" if row.reply_size is None else f"{row.reply_size:,.0f}",
                f"{replies.tokens:,.0f}",
                figures.small_dollars(replies.dollars) if replies.tokens else "-",
            ]
            rows.append(cells)
    yield Heading("Tools: totals")
    yield Table(["surface", "tool", "calls", "failed", "one reply", "replies", "dollars"], rows)
    legend = (
        'Sizes are in tokens. "replies" count again for each turn that carries them, and the '
        "dollars are their list price."
    )
    left_out = len(observation.tools) - len(rows)
    yield Paragraph(f"{legend} --json has {plural(left_out, 'more tool')}." if left_out else legend)


def to_data(observation: Observation, logs: Logs, redactor: Redactor) -> Any:
    """Return all of it as JSON values. `tools` and `findings` have the keys of the report's."""
    findings = [
        vars(finding) | {"trial": None} | place._asdict() for finding, place in observation.findings
    ]
    document = {
        "note": CAVEAT,
        "files_read": logs.read,
        "files_unknown": len(logs.unknown),
        "files_unreadable": [redactor.text(str(file)) for file in logs.unreadable],
        "broken_lines": logs.broken_lines,
        "conversations": observation.conversations,
        "surfaces": observation.surfaces,
        "similar_servers": observation.similar_servers,
        "tools": observation.tools,
        "findings": findings,
    }
    return to_jsonable_python(document)
