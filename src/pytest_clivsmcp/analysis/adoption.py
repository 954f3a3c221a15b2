"""How often each arm's agent used the tool that it was given."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.base import Kind
from ..records.result import Result
from ..records.run import RunSettings
from .results import by_arm, without_errors
from .statistics import Rate

_OWN_SURFACES: dict[Kind, set[str]] = {
    "baseline": set(),
    "cli": {"cli"},
    "mcp": {"mcp"},
    "both": {"cli", "mcp"},
}
# What an agent with both surfaces can do, and the surfaces that it has then used.
_CHOICES: dict[str, set[str]] = {
    "cli": {"cli"},
    "mcp": {"mcp"},
    "both": {"cli", "mcp"},
    "neither": set(),
}


@dataclass(frozen=True)
class Adoption:
    """Which surfaces one arm's scored trials used.

    `used` is how many used the arm's own surface, and is None for a baseline.
    `chose` is how many made each choice, and is set only for an arm of the kind "both".
    `reached_other` is how many used another arm's surface.
    """

    arm: str
    kind: Kind
    used: Rate | None
    chose: dict[str, Rate] | None
    reached_other: int


def ignored_its_tool(settings: RunSettings, result: Result) -> bool:
    """Say whether a trial is known to have called no surface of its arm's, which has one."""
    if result.used is None or result.arm not in settings.arms:
        return False
    own = _OWN_SURFACES[settings.arms[result.arm].surface.kind]
    return bool(own) and own.isdisjoint(result.used)


def measure_adoption(settings: RunSettings, results: Sequence[Result]) -> list[Adoption]:
    """Return the adoption of each arm whose results record which surfaces they used."""
    recorded = [result for result in without_errors(results) if result.used is not None]
    adoptions = []
    for arm, trials in by_arm(recorded).items():
        if arm in settings.arms:
            uses = [set[str](trial.used or []) for trial in trials]
            adoptions.append(_adoption_of_arm(arm, settings.arms[arm].surface.kind, uses))
    return adoptions


def _adoption_of_arm(arm: str, kind: Kind, uses: list[set[str]]) -> Adoption:
    """Count one arm's uses. `uses` has, for each trial, the surfaces that it used."""
    own = _OWN_SURFACES[kind]
    used = None
    if own:
        used = Rate.of(sum(bool(surfaces & own) for surfaces in uses), len(uses))
    chose = None
    if kind == "both":
        chose = {}
        for choice, surfaces in _CHOICES.items():
            chose[choice] = Rate.of(uses.count(surfaces), len(uses))
    reached_other = sum(bool(surfaces - own) for surfaces in uses)
    return Adoption(arm, kind, used, chose, reached_other)
