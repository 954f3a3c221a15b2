"""The blocks that a report is made of, and how Markdown and the terminal show them.

A block's text is plain: each format escapes it. The third format, `html/templates/blocks.html`,
tells the blocks apart by the names of these classes.
"""

import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib import parse

from .._util.text import for_terminal, printable, without_ci_commands
from ..records.result import TrialKey
from ..store.run_folder import Slot
from .figures import some

# Plain text and Markdown name this many of a block's trials, and count the rest.
_MOST_TRIALS_NAMED = 3

WIDTH = 100
# The most lines that are shown of a quote.
_QUOTED_LINES = 8
_QUOTE_INDENT = "  | "
# A column of names is never squeezed to less than this.
_NARROWEST_LABEL = 4
_MARKUP = re.compile(
    r"""
    [\\`*\[\]<>|~&#$@]
    # An underscore at the edge of a word. Inside one it is not emphasis, and task names have many.
    | (?<![^\W_])_ | _(?![^\W_])
    # The start of a list.
    | ^[-+]
    # What would turn an address into a link.
    | :(?=//) | (?<=www)\.
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Heading:
    """A heading. Level 1 is the report's title, and level 2 starts a section."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class Decision:
    """An answer. `kind` is its `analysis.answer.Kind`, and `text` backs up the `headline`."""

    kind: str
    headline: str
    text: str

    @property
    def sentence(self) -> str:
        return f"{self.headline} {self.text}".strip()


@dataclass(frozen=True)
class Paragraph:
    """A paragraph. A `lead` is the most prominent, and a `warning` the next.

    Its `trials` follow the text, as links where the format has links, and end the sentence.
    With a `call`, a link leads to the call of that number.
    """

    text: str
    lead: bool = False
    warning: bool = False
    trials: Sequence[TrialKey] = ()
    call: int | None = None


@dataclass(frozen=True)
class Table:
    """A table. The first `labels` columns hold names. The rest hold figures, aligned right."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 2

    @classmethod
    def of(cls, rows: Sequence[dict[str, str]], labels: int = 2) -> "Table":
        """Make a table of one row or more, each of which has its cells by their column's name."""
        return cls(list(rows[0]), [list(row.values()) for row in rows], labels)

    def without_zero_columns(self) -> "Table":
        """Return the table less each column of figures that has only zeros and dashes."""
        kept = []
        for column in range(len(self.header)):
            has_content = any(row[column].strip("$0.-") for row in self.rows)
            if column < self.labels or has_content:
                kept.append(column)
        rows = [[row[column] for column in kept] for row in self.rows]
        return Table([self.header[column] for column in kept], rows, self.labels)


@dataclass(frozen=True)
class Quote:
    """An agent's own text, under a caption that ends with the trials that had it."""

    caption: str
    text: str
    trials: Sequence[TrialKey]


Block = Heading | Decision | Paragraph | Table | Quote


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown_block, blocks)) + "\n"


def _markdown_block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_escape(text)}"
        case Decision(_, headline, text):
            return f"**{_escape(headline)}** {_escape(text)}".strip()
        case Paragraph(text, trials=trials) if trials:
            return f"{_escape(text)} {_links_to(trials)}."
        case Paragraph(text, lead):
            return f"**{_escape(text)}**" if lead else _escape(text)
        case Table():
            return _markdown_table(block)
        case Quote():
            return _markdown_quote(block)


def _links_to(trials: Sequence[TrialKey]) -> str:
    """Return links from a report in the run's folder to the first trials' transcripts."""
    links = []
    for trial in trials:
        transcript = Slot(Path(), trial).transcript
        links.append(f"[{_escape(str(trial))}]({parse.quote(transcript.as_posix())})")
    return some(links, _MOST_TRIALS_NAMED)


def _markdown_table(table: Table) -> str:
    header, *rows = (list(map(_escape, row)) for row in (table.header, *table.rows))
    alignments = ["---" if column < table.labels else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, alignments, *rows))


def _markdown_quote(quote: Quote) -> str:
    """Return a quote as a code block, in a fence that is too long for its text to close."""
    longest_backticks = max(map(len, re.findall("`+", quote.text)), default=0)
    fence = "`" * max(3, longest_backticks + 1)
    caption = f"{_escape(quote.caption)} {_links_to(quote.trials)}".rstrip() + ":"
    return f"{caption}\n\n{fence}text\n{printable(quote.text)}\n{fence}"


def _escape(text: str) -> str:
    """Put text on one line, with a backslash before anything that Markdown would act on."""
    one_line = " ".join(printable(text).split())
    return _MARKUP.sub(r"\\\g<0>", one_line)


def terminal_text(blocks: Iterable[Block]) -> str:
    return "".join(f"{line}\n" for line in terminal_lines(blocks))


def terminal_lines(blocks: Iterable[Block]) -> Iterator[str]:
    """Yield the lines without newlines."""
    previous = None
    for block in blocks:
        is_lead = isinstance(block, Paragraph) and block.lead
        is_apart = is_lead or isinstance(block, Table | Decision) or isinstance(previous, Table)
        if is_apart and not isinstance(previous, Heading) and not isinstance(block, Heading):
            yield ""
        previous = block
        match block:
            case Heading(text, level):
                lines = wrap(text)
                underline = "=" if level == 1 else "-"
                yield from ("", *lines, underline * max(map(len, lines)))
            case Decision():
                yield from wrap(block.sentence)
            case Paragraph(text, trials=trials) if trials:
                yield from wrap(f"{text} {some(trials, _MOST_TRIALS_NAMED)}.")
            case Paragraph(text):
                yield from wrap(text)
            case Table():
                yield from _terminal_table(block)
            case Quote():
                yield from _terminal_quote(block)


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


def _terminal_quote(quote: Quote) -> Iterator[str]:
    yield from wrap(f"{quote.caption} {some(quote.trials, _MOST_TRIALS_NAMED)}".rstrip() + ":")
    lines = []
    for line in quote.text.split("\n"):
        lines += wrap(line, indent=_QUOTE_INDENT)
    yield from lines[:_QUOTED_LINES]
    if len(lines) > _QUOTED_LINES:
        yield f"{_QUOTE_INDENT}..."


def _terminal_table(table: Table) -> Iterator[str]:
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
            padded = (
                cell.ljust(width) if column < table.labels else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            )
            yield gap.join(padded).rstrip()


def _is_too_wide(widths: Sequence[int], gap: str) -> bool:
    return sum(widths) + len(gap) * (len(widths) - 1) > WIDTH
