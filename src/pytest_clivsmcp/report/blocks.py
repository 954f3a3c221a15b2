"""The pieces that a report is made of. Their text is plain: each format escapes it.

Three places render them: `terminal.py`, `markdown.py` and `html/templates/blocks.html`.
The template tells them apart by the names of these classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.result import TrialKey

# Plain text and Markdown name this many of a block's trials, and count the rest.
MOST_TRIALS_NAMED = 3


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
    """A paragraph. A `lead` one is the one to read if no other is, and a `warning` the next.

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
