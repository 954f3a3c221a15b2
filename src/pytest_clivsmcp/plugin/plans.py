"""What a collected trial is: an arm, a task and a number, in a fair order."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import pytest

from ..records.arm import Arm
from ..records.experiment import Experiment
from ..records.result import TrialKey

Member = TypeVar("Member")


@dataclass(frozen=True)
class Plan:
    """The parameter of the `trial` fixture."""

    experiment: Experiment
    arm: Arm
    number: int
    tier: int | None
    timeout: float

    def __repr__(self) -> str:
        return f"{self.arm.name}-{self.number}"


def plan_of(item: pytest.Item) -> Plan | None:
    callspec = getattr(item, "callspec", None)
    plan = callspec.params.get("trial") if callspec else None
    return plan if isinstance(plan, Plan) else None


def key_of(item: pytest.Function, plan: Plan) -> TrialKey:
    """A user's own parametrize ids join the task's name, which must suit a folder."""
    others = f"-{item.callspec.id}-".replace(f"-{plan!r}-", "-", 1)[1:-1]
    name = "-".join(filter(None, [item.originalname.removeprefix("test_"), others]))
    plain = re.sub(r"[^\w.-]+|^[.-]|^$", "_", name)[:80]
    if plain != name:
        plain += "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
    return TrialKey(plan.arm.name, plain, plan.number)


def in_turn(members: Sequence[Member], turn: int) -> list[Member]:
    """The order for one pair. Over successive turns each member leads equally often, and
    comes before each other one as often as after it."""
    if not members:
        return []
    lap, start = divmod(turn, len(members))
    first, *rest = [*members[start:], *members[:start]]
    return [first, *(reversed(rest) if lap % 2 else rest)]
