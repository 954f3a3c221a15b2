"""A report as plain lines that fit a terminal."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator

from .._util.text import printable
from .blocks import Block, Heading, Paragraph, Quote, Table

WIDTH = 100
QUOTED_LINES = 8


def terminal_lines(blocks: Iterable[Block]) -> Iterator[str]:
    previous = None
    for block in blocks:
        set_off = isinstance(block, Table) or (isinstance(block, Paragraph) and block.lead)
        if set_off and not isinstance(previous, Heading):
            yield ""
        previous = block
        match block:
            case Heading(text, level):
                yield ""
                yield from (lines := wrap(text))
                yield ("=" if level == 1 else "-") * max(map(len, lines))
            case Paragraph(text):
                yield from wrap(text)
            case Table():
                yield from _table(block)
            case Quote(caption, text):
                yield from wrap(caption)
                lines = [part for line in text.split("\n") for part in wrap(line, indent="  | ")]
                yield from lines[:QUOTED_LINES]
                yield from ["  | ..."] if len(lines) > QUOTED_LINES else []


def wrap(text: str, *, indent: str = "", width: int = WIDTH) -> list[str]:
    return textwrap.wrap(
        printable(text).replace("##[", "# #["),  # a CI runner would take it for a command
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def _table(table: Table) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    gap = "  "

    def too_wide() -> bool:
        return sum(widths) + len(gap) * (len(widths) - 1) > WIDTH

    # First the names of groups move to lines of their own; then the gaps narrow; then names wrap.
    own_lines = too_wide()
    if own_lines:
        widths[0], rows[0][0] = 0, ""
    if too_wide():
        gap = " "
    while too_wide() and max(widths[: table.labels]) > 4:
        widths[widths.index(max(widths[: table.labels]))] -= 1
    for above, (name, *rest) in zip([[""], *rows], rows, strict=False):
        name = "" if name == above[0] else name
        if own_lines:
            yield from wrap(name)
        cells = [[""] if own_lines else [name]]
        cells += [wrap(cell, width=width) for cell, width in zip(rest, widths[1:], strict=True)]
        for parts in itertools.zip_longest(*cells, fillvalue=""):
            yield gap.join(
                part.ljust(width) if index < table.labels else part.rjust(width)
                for index, (part, width) in enumerate(zip(parts, widths, strict=True))
            ).rstrip()
