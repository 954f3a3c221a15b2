"""The pieces that a report is made of. Their text is plain: each format escapes it.

Three places render them: `terminal.py`, `markdown.py` and `html/templates/blocks.html`.
The template tells them apart by the names of these classes.
"""

from dataclasses import dataclass

from ..records.result import TrialKey


@dataclass(frozen=True)
class Heading:
    """A heading. Level 1 is the report's title, and level 2 starts a section."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    """A paragraph. A `lead` one stands out, as the one to read if no other is.

    If it has a `trial`, it ends with that trial's name, which is a link where the format has links.
    """

    text: str
    lead: bool = False
    trial: TrialKey | None = None


@dataclass(frozen=True)
class Table:
    """A table. The first `labels` columns hold names. The rest hold figures, aligned right."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 2


@dataclass(frozen=True)
class Quote:
    """An agent's own text, under a caption."""

    caption: str
    text: str


Block = Heading | Paragraph | Table | Quote
