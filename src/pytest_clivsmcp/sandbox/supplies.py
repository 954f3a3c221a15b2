"""What a target, such as GitHub or the browser, adds to an arm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ConfigFile:
    """A file that is written for each trial. The environment variable `variable` gets its path."""

    name: str
    text: str
    variable: str


@dataclass(frozen=True)
class Supplies:
    """Everything that an arm needs in order to reach a target.

    Attributes:
        folders: Folders to put first on PATH.
        programs: Programs that a confined agent must be able to run.
        files: Further files that it must be able to read.
        hosts: What it must be able to reach, in the form of the key `hosts`.
        start_check: A command that shows whether the target's program starts under Seatbelt.
        env: Environment variables.
        config_files: Files to write for each trial.
        versions: Versions to store with the run, by program name.
    """

    folders: Sequence[Path] = ()
    programs: Sequence[str] = ()
    files: Sequence[Path] = ()
    hosts: Sequence[str] = ()
    start_check: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    config_files: Sequence[ConfigFile] = ()
    versions: Mapping[str, str] = field(default_factory=dict)

    def combined_with(self, other: "Supplies") -> "Supplies":
        """Return the supplies of two targets together."""
        return Supplies(
            folders=[*self.folders, *other.folders],
            programs=[*self.programs, *other.programs],
            files=[*self.files, *other.files],
            hosts=[*self.hosts, *other.hosts],
            start_check=self.start_check or other.start_check,
            env={**self.env, **other.env},
            config_files=[*self.config_files, *other.config_files],
            versions={**self.versions, **other.versions},
        )
