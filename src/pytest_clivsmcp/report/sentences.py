"""Where the tokens went, in words."""

from collections.abc import Sequence

from .._util.text import plural
from ..analysis.breakdown import Breakdown, Gap

START_PART_NAMES = {
    "agent": "the agent's own prompt",
    "built_in_tools": "built-in tools",
    "tool": "the tool under test",
    "task": "the task",
}
PART_NAMES = {
    "start": "starting context",
    "skill": "skill text",
    "schemas": "loaded schemas",
    "tools": "tool results",
    "output": "the model's output",
    "side": "side models",
    "remainder": "remainder",
}


def gap_sentence(first: Breakdown, second: Breakdown) -> str:
    more, less = sorted((first, second), key=lambda side: -side.total)
    gaps = {part: more.parts[part] - less.parts[part] for part in PART_NAMES}
    largest = sorted((p for p in gaps if round(gaps[p])), key=lambda part: -abs(gaps[part]))[:3]
    if not largest:
        return f"{first.arm} and {second.arm} used their tokens alike."
    causes = ", ".join(f"{PART_NAMES[part]} {gaps[part]:+,.0f}" for part in largest)
    return (
        f"In {plural(more.trials, 'passed pair')}, {more.arm} used {more.total - less.total:,.0f} "
        f"more tokens a trial than {less.arm}. The largest differences: {causes}."
    )


def causes_sentence(first: Breakdown, second: Breakdown, gap: Gap) -> str:
    causes = []
    if gap.built_in_tools and round(gap.built_in_tools):
        causes.append(f"{round(gap.built_in_tools):+,} from having different built-in tools")
    turns = f"{first.turns:.1f} turns against {second.turns:.1f}"
    causes.append(f"{round(gap.turns):+,} from taking {turns}")
    causes.append(f"{round(gap.turn_size):+,} from the size of a turn")
    whole = round(first.total - second.total)
    return f"{first.arm} less {second.arm} is {whole:+,}: {', '.join(causes)}."


def costliest_sentence(sides: Sequence[Breakdown]) -> str | None:
    outputs = [(size, tool, side.arm) for side in sides for tool, size in side.tools.items()]
    top = sorted((o for o in outputs if round(o[0])), key=lambda output: -output[0])[:3]
    named = "; ".join(f"{tool} in {arm}, {size:,.0f}" for size, tool, arm in top)
    return f"Costliest tool outputs, in tokens a trial: {named}." if top else None
