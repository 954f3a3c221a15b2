"""How often each arm's agent used the tool that it was given."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.base import Kind
from ..records.result import Result
from ..records.run import RunSettings
from .pairs import grouped
from .statistics import Rate

_OWN_SURFACES: dict[Kind, set[str]] = {
    "baseline": set(),
    "cli": {"cli"},
    "mcp": {"mcp"},
    "both": {"cli", "mcp"},
}
CHOICES = {"cli": ["cli"], "mcp": ["mcp"], "both": ["cli", "mcp"], "neither": []}


@dataclass(frozen=True)
class Adoption:
    """Over one arm's scored trials. A baseline has no `used`, and only an arm of the kind "both"
    has `chose`. `reached_other` counts the trials that got at another arm's surface."""

    arm: str
    kind: Kind
    used: Rate | None
    chose: dict[str, Rate] | None
    reached_other: int


def adoption(settings: RunSettings, results: Sequence[Result]) -> list[Adoption]:
    """For each arm whose results say what they used."""
    known = [r for r in results if r.outcome != "error" and r.used is not None]
    found = []
    for arm, trials in grouped(known, lambda result: result.arm).items():
        if arm in settings.arms:
            uses = [set[str](trial.used or []) for trial in trials]
            found.append(_adoption(arm, settings.arms[arm].surface.kind, uses))
    return found


def _adoption(arm: str, kind: Kind, uses: list[set[str]]) -> Adoption:
    own = _OWN_SURFACES[kind]
    used = chose = None
    if own:
        used = Rate.of(sum(bool(use & own) for use in uses), len(uses))
    if kind == "both":
        chose = {}
        for name, surfaces in CHOICES.items():
            chose[name] = Rate.of(uses.count(set(surfaces)), len(uses))
    return Adoption(arm, kind, used, chose, sum(bool(use - own) for use in uses))
