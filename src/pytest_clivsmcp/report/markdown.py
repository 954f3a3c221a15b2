"""A report as Markdown, in which text from agents and users stays text."""

import re
from collections.abc import Iterable

from .._util.text import printable
from .blocks import Block, Heading, Paragraph, Quote, Table

# An underscore inside a word is not emphasis, and task names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$@]|(?<![^\W_])_|_(?![^\W_])|^[-+]|:(?=//)|(?<=www)\.")


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_escape(text)}"
        case Paragraph(text, lead):
            return f"**{_escape(text)}**" if lead else _escape(text)
        case Table(header, rows, labels):
            rule = ["---" if index < labels else "--:" for index in range(len(header))]
            lines = [map(_escape, header), rule, *(map(_escape, row) for row in rows)]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)
        case Quote(caption, text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{_escape(caption)}\n\n{fence}text\n{printable(text)}\n{fence}"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
