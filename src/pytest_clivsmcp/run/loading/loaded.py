"""A run in memory."""

from dataclasses import dataclass, field

from ...records.opinion import Opinion
from ...records.result import Result
from ...records.run import RunSettings
from ...store.run_folder import RunFolder


@dataclass(frozen=True)
class LoadedRun:
    """The results keep only their calls that were out of surface or chained. `problems` say
    what was left out, and `notes` what a reader must know of the rest."""

    folder: RunFolder
    settings: RunSettings
    results: list[Result]
    earlier: list[Result | None] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    opinions: list[Opinion | None] = field(default_factory=list)
