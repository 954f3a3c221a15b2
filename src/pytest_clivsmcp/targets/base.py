"""What the rest of the package asks of a target."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from ..config.experiment import Experiment
from ..sandbox.prepared_arm import PreparedArm, Supplies


@dataclass(frozen=True)
class ComingRun:
    """What a target is told about a run that is about to start.

    Attributes:
        tiers: The tiers of the chosen tasks.
        versions: The versions of the programs that the targets give to the chosen arms.
        has_trials_left: False if every chosen trial is stored already.
        session: Identifies this pytest command in the clean-up ledger.
        root: pytest's root folder.
    """

    experiment: Experiment
    tiers: Collection[int | None]
    versions: Mapping[str, str]
    has_trials_left: bool
    session: str
    root: Path


class Target(Protocol):
    """Something that agents work on, which an experiment switches on with `NAME = true`.

    Inherit from this class, and override `supplies` and whatever else applies. Any method may
    raise `SetupError` to tell the user what is missing.
    """

    name: ClassVar[str]
    # The value of --clivsmcp-NAME, if there is such an option and the user gave it.
    choice: str | None

    def __init__(self, choice: str | None = None) -> None:
        self.choice = choice

    def supplies(self, prepared_arm: PreparedArm) -> Supplies:
        """Return what this arm needs in order to reach the target."""
        ...

    @property
    def backend(self) -> str | None:
        """Which version of the service is used, if it has several. Runs on two are not compared."""
        return None

    @property
    def is_real(self) -> bool:
        """Whether a task's fixtures act on a real service."""
        return False

    def lacks_python_extra(self) -> bool:
        """Whether pytest-clivsmcp[NAME] is needed, and is not installed."""
        return False

    def install(self, experiment: Experiment) -> list[str]:
        """Install what is missing, for `clivsmcp setup`. Return a line on each program.

        Raise `MissingPackage` for a system package. It is called again once that is installed.
        """
        return []

    def diagnose(self) -> str | None:
        """Say what this machine has, for `clivsmcp doctor`, or None to say nothing."""
        return None

    def check(self, run: ComingRun) -> None:
        """Make sure that the target works, once for each pytest command and before any trial."""
        return
