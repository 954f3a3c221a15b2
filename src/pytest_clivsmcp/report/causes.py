"""The section on where the tokens went, and why one arm used more than another.

`sides` are the breakdowns that are shown together: those of two arms, or of one alone.
"""

from collections.abc import Iterator, Sequence

from .._util.text import plural
from ..analysis.breakdown import Breakdown, Gap
from ..analysis.standings import Standing
from ..analysis.summary import Summary
from . import figures
from .blocks import Block, Heading, Paragraph, Table

PART_NAMES = {
    "start": "starting context",
    "skill": "skill text",
    "schemas": "loaded schemas",
    "tools": "tool results",
    "output": "the model's output",
    "side": "side models",
    "remainder": "remainder",
}
_START_PART_NAMES = {
    "agent": "the agent's own prompt",
    "built_in_tools": "built-in tools",
    "tool": "the tool under test",
    "task": "the task",
}
# How many parts or tools a sentence names.
_MOST_NAMED = 3


def main_cause(summary: Summary, leaner: Standing, other: Standing) -> str | None:
    """Say in a clause why an arm used fewer tokens, if its breakdown has it using fewer too."""
    comparison = summary.comparison_of([leaner.arm, other.arm])
    if comparison is None or comparison.gap is None or comparison.unmeasured_tools:
        return None
    direction = 1 if leaner.arm == comparison.verdict.b else -1
    from_turns = direction * comparison.gap.turns
    from_turn_size = direction * comparison.gap.turn_size
    if from_turns + from_turn_size <= 0:
        return None
    if from_turns >= from_turn_size:
        has_fewer = (leaner.turns.value or 0) < (other.turns.value or 0)
        return "it took fewer turns" if has_fewer else None
    sides = {side.arm: _sizes_of_a_turn(side) for side in comparison.breakdowns}
    own_sizes, other_sizes = sides[leaner.arm], sides[other.arm]
    return max(own_sizes, key=lambda cause: other_sizes[cause] - own_sizes[cause])


def _sizes_of_a_turn(side: Breakdown) -> dict[str, float]:
    """Return the tokens of an average turn by part. A key is the clause for having fewer."""
    at_start = side.start_parts["tool"] if side.start_parts else side.parts["start"]
    sizes = {
        "describing its tool took fewer tokens": at_start
        + side.parts["skill"]
        + side.parts["schemas"],
        "its tool's replies were shorter": side.parts["tools"],
        "the model wrote less": side.parts["output"],
        "it used side models less": side.parts["side"],
    }
    return {cause: size / side.turns for cause, size in sizes.items()}


def causes(summary: Summary) -> Iterator[Block]:
    for sides, gap in breakdown_groups(summary):
        yield heading(summary, sides)
        yield from details(sides, gap)


def breakdown_groups(summary: Summary) -> list[tuple[Sequence[Breakdown], Gap | None]]:
    """Return the breakdowns that are shown together: two with their gap, or one alone."""
    pairs = [(each.breakdowns, each.gap) for each in summary.comparisons if each.breakdowns]
    return [*pairs, *(([breakdown], None) for breakdown in summary.breakdowns)]


def heading(summary: Summary, sides: Sequence[Breakdown]) -> Heading:
    arms = " and ".join(side.arm for side in sides)
    return Heading(f"Where the tokens went, {arms}{figures.estimate_suffix(summary)}")


def details(sides: Sequence[Breakdown], gap: Gap | None) -> Iterator[Block]:
    first = sides[0]
    trials = plural(first.trials, "trial")
    if len(sides) == 2:
        trials = plural(first.trials, "pair") + " that passed in both arms"
    yield Paragraph(f"Means over {trials}, in {figures.some(first.tasks, 6)}.")
    if len(sides) == 2:
        yield Paragraph(_largest_differences_sentence(first, sides[1]))
    if gap:
        yield Paragraph(_gap_sentence(first, sides[1], gap))
    yield _parts_table(sides)
    outputs = {
        f"{tool} in {side.arm}, {size:,.0f}": size
        for side in sides
        for tool, size in side.tools.items()
        if round(size)
    }
    if outputs:
        costliest = sorted(outputs, key=lambda text: -outputs[text])[:_MOST_NAMED]
        yield Paragraph(f"Costliest tool outputs, in tokens a trial: {'; '.join(costliest)}.")


def _parts_table(sides: Sequence[Breakdown]) -> Table:
    sizes_by_row = {}
    starts = [side.start_parts for side in sides if side.start_parts]
    for part, part_name in PART_NAMES.items():
        sizes_by_row[part_name] = [side.parts[part] for side in sides]
        if part == "start" and len(starts) == len(sides):
            for start_part, name in _START_PART_NAMES.items():
                sizes_by_row[f"of which {name}"] = [start[start_part] for start in starts]
    sizes_by_row["total"] = [side.total for side in sides]

    is_pair = len(sides) == 2
    header = ["tokens a trial", *(side.arm for side in sides)]
    if is_pair:
        header.append("difference")
    rows = []
    for name, sizes in sizes_by_row.items():
        if not any(map(round, sizes)):
            continue
        row = [name, *(f"{round(size):,}" for size in sizes)]
        if is_pair:
            row.append(f"{round(sizes[0] - sizes[1]):+,}")
        rows.append(row)
    return Table(header, rows, labels=1)


def _largest_differences_sentence(first: Breakdown, second: Breakdown) -> str:
    more, less = sorted((first, second), key=lambda side: -side.total)
    differences = {part: more.parts[part] - less.parts[part] for part in PART_NAMES}
    differing = [part for part in differences if round(differences[part])]
    if not differing:
        return f"{first.arm} and {second.arm} used their tokens alike."
    differing.sort(key=lambda part: -abs(differences[part]))
    largest = [f"{PART_NAMES[part]} {differences[part]:+,.0f}" for part in differing[:_MOST_NAMED]]
    return (
        f"{more.arm} used {more.total - less.total:,.0f} "
        f"more tokens a trial than {less.arm}. The largest differences: {', '.join(largest)}."
    )


def _gap_sentence(first: Breakdown, second: Breakdown, gap: Gap) -> str:
    shares = []
    if gap.built_in_tools and round(gap.built_in_tools):
        shares.append(f"{round(gap.built_in_tools):+,} from having different built-in tools")
    turns = f"{first.turns:.1f} turns against {second.turns:.1f}"
    shares.append(f"{round(gap.turns):+,} from taking {turns}")
    shares.append(f"{round(gap.turn_size):+,} from the size of a turn")
    whole = round(first.total - second.total)
    return f"{first.arm} minus {second.arm} is {whole:+,} tokens: {', '.join(shares)}."
