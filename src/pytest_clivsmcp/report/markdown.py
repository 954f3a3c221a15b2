"""Render blocks as Markdown, in which text from agents and users cannot act as markup."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib import parse

from .._util.text import printable
from ..records.result import TrialKey
from ..store.run_folder import Slot
from .blocks import MOST_TRIALS_NAMED, Block, Decision, Heading, Paragraph, Quote, Table
from .figures import some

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


def markdown(blocks: Iterable[Block]) -> str:
    """Return the blocks as a Markdown document."""
    return "\n\n".join(map(_render, blocks)) + "\n"


def _render(block: Block) -> str:
    """Return one block as Markdown."""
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
            return _table(block)
        case Quote():
            return _quote(block)


def _links_to(trials: Sequence[TrialKey]) -> str:
    """Return links from a report in the run's folder to the first trials' transcripts."""
    links = []
    for trial in trials:
        transcript = Slot(Path(), trial).transcript
        links.append(f"[{_escape(str(trial))}]({parse.quote(transcript.as_posix())})")
    return some(links, MOST_TRIALS_NAMED)


def _table(table: Table) -> str:
    """Return a table, with its figures aligned right."""
    alignments = []
    for column in range(len(table.header)):
        alignments.append("---" if column < table.labels else "--:")
    lines = [[_escape(name) for name in table.header], alignments]
    for row in table.rows:
        lines.append([_escape(cell) for cell in row])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _quote(quote: Quote) -> str:
    """Return a quote as a code block, in a fence that is too long for its text to close."""
    longest_backticks = max(map(len, re.findall("`+", quote.text)), default=0)
    fence = "`" * max(3, longest_backticks + 1)
    caption = f"{_escape(quote.caption)} {_links_to(quote.trials)}".rstrip() + ":"
    return f"{caption}\n\n{fence}text\n{printable(quote.text)}\n{fence}"


def _escape(text: str) -> str:
    """Put text on one line, with a backslash before anything that Markdown would act on."""
    one_line = " ".join(printable(text).split())
    return _MARKUP.sub(r"\\\g<0>", one_line)
