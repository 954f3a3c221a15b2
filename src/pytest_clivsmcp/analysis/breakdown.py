"""Where an arm's tokens went, on average."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..records.result import Result
from .pairs import grouped

PARTS = ("start", "skill", "schemas", "tools", "output", "side", "remainder")


@dataclass(frozen=True)
class Breakdown:
    """Tokens per trial, with tasks weighted equally. `tools` splits that part, costliest first."""

    arm: str
    trials: int
    parts: dict[str, float]
    tools: dict[str, float]

    @property
    def total(self) -> float:
        return sum(self.parts.values())


def breakdown(results: Iterable[Result]) -> Breakdown | None:
    known = [result for result in results if result.parts]
    if not known:
        return None
    tasks = grouped(known, lambda result: result.task)
    parts = dict.fromkeys(PARTS, 0.0)
    tools: dict[str, float] = defaultdict(float)
    for result in known:
        assert result.parts
        weight = 1 / len(tasks) / len(tasks[result.task])
        for part in PARTS:
            if part != "tools":
                parts[part] += weight * getattr(result.parts, part)
        for tool, tokens in result.parts.tools.items():
            tools[tool] += weight * tokens
    parts["tools"] = sum(tools.values())
    ranked = dict(sorted(tools.items(), key=lambda entry: (-entry[1], entry[0])))
    return Breakdown(known[0].arm, len(known), parts, ranked)
