"""A run in memory."""

from dataclasses import dataclass, field

from ...records.opinion import Opinion
from ...records.result import Result
from ...records.run import RunSettings
from ...store.run_folder import RunFolder


@dataclass(frozen=True)
class LoadedRun:
    """What a report needs of a run.

    Attributes:
        results: Each keeps only those of its calls that were not in surface, or were chained.
        earlier: Attempts that were done again. None stands for one whose file is damaged.
        problems: What was left out, and why.
        notes: What a reader must know about the rest.
        opinions: Every call to the judge. None stands for one whose file is damaged.
    """

    folder: RunFolder
    settings: RunSettings
    results: list[Result]
    earlier: list[Result | None] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    opinions: list[Opinion | None] = field(default_factory=list)
