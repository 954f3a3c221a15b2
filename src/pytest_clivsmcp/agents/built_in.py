"""The agents that come with the package."""

from ..config.experiment import Experiment
from . import claude, codex, opencode
from .adapter import Adapter
from .pins import CLAUDE, CODEX

ADAPTERS: tuple[Adapter, ...] = (
    claude.ClaudeAdapter(),
    codex.CodexAdapter(),
    opencode.OpenCodeAdapter(),
)


def tool_pins(experiment: Experiment) -> dict[str, str]:
    """Return the experiment's npm packages and their versions, without those of agents.

    An agent's package is installed only when that agent is chosen. OpenCode's is not left out,
    because it can also be the program that a task works on.
    """
    pins = dict(experiment.npm)
    for package in (CLAUDE.package, CODEX.package):
        pins.pop(package, None)
    return pins
