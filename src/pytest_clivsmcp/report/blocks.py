"""The pieces that a report is made of. Their text is plain: each format escapes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    """A `lead` paragraph is the one to read if no other is."""

    text: str
    lead: bool = False


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are names; the rest are figures."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 2


@dataclass(frozen=True)
class Quote:
    """An agent's own text, under a caption."""

    caption: str
    text: str


Block = Heading | Paragraph | Table | Quote
