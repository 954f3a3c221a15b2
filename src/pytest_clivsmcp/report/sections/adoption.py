"""The section on whether agents used the tools that they were given."""

from collections.abc import Iterator

from ..._util.text import plural
from ...analysis.summary import Summary
from .. import figures
from ..blocks import Block, Heading, Paragraph, Table


def adoption(summary: Summary) -> Iterator[Block]:
    """Yield how often each arm used its tool, which it chose, and whether it reached another's."""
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
