"""Where a trial's tokens went, from the growth of its context between turns.

Whatever enters the context is paid for again by every later turn, so each part is what it
added, times the turns that carried it.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ..config.servers import tool_prefix
from ..records.result import Parts
from ..records.surface import Surface
from ..records.transcript import Tokens, ToolCall, Transcript, Turn, saved_output_in
from .surface.skill_files import skill_in
from .surface.syntax import Command, NotSimple, simple_commands

# A part is a field of Parts, or ("tool", its name).
_Part = str | tuple[str, str]


def attribute(transcript: Transcript, surface: Surface) -> Parts | None:
    numbered = [(number, turn) for number, turn in enumerate(transcript.turns) if not turn.aside]
    turns = [turn for _, turn in numbered]
    if transcript.tokens is None or not any(turn.tokens.context for turn in turns):
        return None
    by_turn = defaultdict(list)
    for call, part_of_call in _with_parts(transcript.tool_calls, surface):
        by_turn[call.turn].append((call, part_of_call))
    labelled = [by_turn[number] for number, _ in numbered]
    calls = [[call for call, _ in made] for made in labelled]
    side = _side_tokens(transcript, turns)
    outputs = _outputs(turns, calls, transcript.tokens.output - side.output)

    totals: dict[_Part, float] = defaultdict(float, {"side": side.total, "output": sum(outputs)})
    context: dict[_Part, float] = defaultdict(float, {"start": turns[0].tokens.context})
    for index, turn in enumerate(turns):
        if index:
            growth = turn.tokens.context - turns[index - 1].tokens.context
            if growth < 0:
                _shrink(context, turn.tokens.context)
            else:
                _grow(context, growth, outputs[index - 1], labelled[index - 1])
        for part, size in context.items():
            totals[part] += size
    totals["remainder"] += transcript.tokens.total - sum(totals.values())

    whole = {part: round(size) for part, size in totals.items()}
    whole["start"] += transcript.tokens.total - sum(whole.values())  # what rounding lost
    tools = {part[1]: size for part, size in whole.items() if isinstance(part, tuple)}
    return Parts(tools=tools, **{p: size for p, size in whole.items() if isinstance(p, str)})


def _side_tokens(transcript: Transcript, turns: Sequence[Turn]) -> Tokens:
    """Subagents' turns, and models that never spoke in the stream."""
    streamed = {turn.model for turn in transcript.turns}
    others = [usage for model, usage in transcript.models.items() if model not in streamed]
    if others and len(others) == len(transcript.models):
        # The report names the main model otherwise than the stream does: the nearest in size.
        main = Tokens.sum(turn.tokens for turn in turns).context
        others.remove(min(others, key=lambda usage: abs(usage.context - main)))
    return Tokens.sum([*others, *(turn.tokens for turn in transcript.turns if turn.aside)])


def _outputs(turns: Sequence[Turn], calls: Sequence[list[ToolCall]], total: int) -> list[float]:
    """Where the stream has only placeholders, the reported output is shared by visible size."""
    visible = [
        0 if turn.tokens.exact else 1 + len(turn.text) + sum(len(json.dumps(c.input)) for c in made)
        for turn, made in zip(turns, calls, strict=True)
    ]
    spare = max(0, total - sum(turn.tokens.output for turn in turns)) / (sum(visible) or 1)
    return [turn.tokens.output + spare * size for turn, size in zip(turns, visible, strict=True)]


def _grow(
    context: dict[_Part, float], growth: int, output: float, calls: list[tuple[ToolCall, _Part]]
) -> None:
    own = min(output, growth)
    context["output"] += own
    weights: Counter[_Part] = Counter()
    for call, part in calls:
        weights[part] += call.result_size or 1
    for part, weight in (weights or Counter({"remainder": 1})).items():
        context[part] += (growth - own) * weight / (weights.total() or 1)


def _shrink(context: dict[_Part, float], size: int) -> None:
    """Compaction takes from all but the starting context, in proportion."""
    start = min(context.pop("start"), size)
    share = (size - start) / (sum(context.values()) or 1)
    for part in context:
        context[part] *= share
    context["start"] = start


def _with_parts(calls: Sequence[ToolCall], surface: Surface) -> Iterator[tuple[ToolCall, _Part]]:
    """Reading the skill's files counts as skill text, and a saved output as its own tool's."""
    saved_outputs: dict[str, _Part] = {}
    for call in calls:
        part = _part_of(call, surface)
        if call.name == "Read":
            path = str(call.input.get("file_path") or call.input.get("filePath"))
            is_the_skills = surface.skill is not None and skill_in(path) == surface.skill
            part = "skill" if is_the_skills else saved_outputs.get(path, part)
        elif saved := saved_output_in(call.result or ""):
            saved_outputs[saved] = part
        yield call, part


def _part_of(call: ToolCall, surface: Surface) -> _Part:
    if call.skill is not None and call.command is None:
        return "skill"
    if call.name == "ToolSearch" or call.loads_schemas:
        return "schemas"
    if call.command is None:
        prefix = tool_prefix(surface.servers[0]) if len(surface.servers) == 1 else ""
        return "tool", call.name.removeprefix(prefix)
    try:
        names = dict.fromkeys(_name(c, surface) for c in simple_commands(call.command) if c.words)
    except NotSimple:
        names = {}
    if call.skill is not None:
        used = [name for name in names if name.partition(" ")[0] in surface.commands]
        return ("tool", " + ".join(["the skill", *used[:2]])) if used else "skill"
    return "tool", " + ".join(list(names)[:3]) or f"{call.name} (a script)"


def _name(command: Command, surface: Surface) -> str:
    program, *words = (word.text for word in command.words)
    if program not in surface.commands:
        return program[:40]
    # A word after an option may be its value, so one that is not comes first.
    candidates = [
        (before.startswith("-") and "=" not in before, position, word)
        for position, (before, word) in enumerate(zip(["", *words], words, strict=False))
        if not word.startswith("-")
    ][:2]
    if candidates and not candidates[0][0]:
        del candidates[1:]
    named = (word for _, _, word in sorted(candidates) if re.fullmatch(r"[a-z][a-z_-]{0,30}", word))
    return f"{program} {next(named, '')}".strip()
