"""Render blocks as plain lines that fit a terminal."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from .._util.text import for_terminal, printable, without_ci_commands
from .blocks import MOST_TRIALS_NAMED, Block, Decision, Heading, Paragraph, Quote, Table
from .figures import some

WIDTH = 100
# The most lines that are shown of a quote.
QUOTED_LINES = 8

_QUOTE_INDENT = "  | "
# A column of names is never squeezed to less than this.
_NARROWEST_LABEL = 4


def terminal_text(blocks: Iterable[Block]) -> str:
    """Return the blocks as one text, with a newline after every line."""
    return "".join(f"{line}\n" for line in terminal_lines(blocks))


def terminal_lines(blocks: Iterable[Block]) -> Iterator[str]:
    """Yield the blocks line by line, without newlines."""
    previous = None
    for block in blocks:
        is_apart = _stands_apart(block) or isinstance(previous, Table)
        if is_apart and not isinstance(previous, Heading) and not isinstance(block, Heading):
            yield ""
        previous = block
        match block:
            case Heading():
                yield from _heading(block)
            case Decision():
                yield from wrap(block.sentence)
            case Paragraph(text, trials=trials) if trials:
                yield from wrap(f"{text} {some(trials, MOST_TRIALS_NAMED)}.")
            case Paragraph(text):
                yield from wrap(text)
            case Table():
                yield from _table(block)
            case Quote():
                yield from _quote(block)


def wrap(text: str, *, indent: str = "", width: int = WIDTH) -> list[str]:
    """Make text safe to print, and break it into lines. Empty text gives no lines."""
    lines = textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )
    return [without_ci_commands(line) for line in lines]


def _stands_apart(block: Block) -> bool:
    """Say whether a block needs an empty line between it and the text above."""
    if isinstance(block, Paragraph):
        return block.lead
    return isinstance(block, Table | Decision)


def _heading(heading: Heading) -> Iterator[str]:
    """Yield an empty line, and then the heading, underlined."""
    lines = wrap(heading.text)
    underline = "=" if heading.level == 1 else "-"
    yield ""
    yield from lines
    yield underline * max(map(len, lines))


def _quote(quote: Quote) -> Iterator[str]:
    """Yield the caption, and then the first lines of the quote."""
    yield from wrap(f"{quote.caption} {some(quote.trials, MOST_TRIALS_NAMED)}".rstrip() + ":")
    lines = []
    for line in quote.text.split("\n"):
        lines += wrap(line, indent=_QUOTE_INDENT)
    yield from lines[:QUOTED_LINES]
    if len(lines) > QUOTED_LINES:
        yield f"{_QUOTE_INDENT}..."


def _table(table: Table) -> Iterator[str]:
    """Yield a table in aligned columns.

    The first column names a group of rows, and is shown only when it changes. A table that is too
    wide is narrowed in three steps, for as long as it needs.
    """
    rows = [list(map(for_terminal, row)) for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap = "  "

    # First, the name of each group moves to a line of its own.
    groups_on_own_lines = _is_too_wide(widths, gap)
    if groups_on_own_lines:
        widths[0] = 0
        rows[0][0] = ""
    # Second, the gaps between the columns narrow.
    if _is_too_wide(widths, gap):
        gap = " "
    # Third, the widest columns of names narrow, so that the names wrap.
    while _is_too_wide(widths, gap):
        widest = max(widths[: table.labels])
        if widest <= _NARROWEST_LABEL:
            break
        widths[widths.index(widest)] -= 1

    previous_group = ""
    for group, *cells in rows:
        name = "" if group == previous_group else group
        previous_group = group
        if groups_on_own_lines:
            yield from wrap(name)
            name = ""
        columns = [[name]]
        for cell, width in zip(cells, widths[1:], strict=True):
            columns.append(wrap(cell, width=width))
        for line in itertools.zip_longest(*columns, fillvalue=""):
            yield gap.join(_padded(line, widths, table.labels)).rstrip()


def _is_too_wide(widths: Sequence[int], gap: str) -> bool:
    """Say whether columns of these widths overflow a line."""
    return sum(widths) + len(gap) * (len(widths) - 1) > WIDTH


def _padded(cells: Sequence[str], widths: Sequence[int], labels: int) -> Iterator[str]:
    """Pad each cell to its width: the first `labels` to the left, and the rest to the right."""
    for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        if column < labels:
            yield cell.ljust(width)
        else:
            yield cell.rjust(width)
