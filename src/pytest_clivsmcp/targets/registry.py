"""The list of targets, and which of them an experiment uses."""

from collections.abc import Mapping

from ..config.experiment import Experiment
from .base import Target
from .browser import BrowserTarget
from .github.target import GitHubTarget

TARGETS: tuple[type[Target], ...] = (BrowserTarget, GitHubTarget)
TARGET_NAMES = tuple(target.name for target in TARGETS)


def is_used(target: type[Target], experiment: Experiment) -> bool:
    """Whether experiment.toml switches this target on."""
    return bool(getattr(experiment, target.name))


def targets_of(experiment: Experiment, choices: Mapping[str, str] | None = None) -> list[Target]:
    """Return the experiment's targets. `choices` has the values of their options, by name."""
    choices = choices or {}
    return [target(choices.get(target.name)) for target in TARGETS if is_used(target, experiment)]
