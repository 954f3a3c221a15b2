"""Working out where a trial's tokens went, from the growth of its context between turns.

Whatever enters the context is paid for again by every later turn. So a part, such as the skill or
one tool's output, is charged the tokens that it added, times the turns that carried them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..records.result import Parts
from ..records.surface import Surface
from ..records.transcript import ToolCall, Transcript, saved_output_in
from .surface.errors import NotSimple
from .surface.programs import programs_started_by
from .surface.skill_files import skill_in
from .surface.syntax import simple_commands
from .tool_names import command_name, mcp_tool_name
from .turns import main_turns, side_tokens

# A shell call that does not run the arm's CLI is named after its first few programs.
_MOST_NAMES = 3
_LONGEST_PROGRAM_NAME = 40


class _Tool(NamedTuple):
    """The part that holds one tool's output. Its name is a key of `Parts.tools`."""

    name: str


# What tokens are charged to: a tool, or the name of another field of `Parts`.
_Part = _Tool | str


def attribute(transcript: Transcript, surface: Surface) -> Parts | None:
    """Split a trial's tokens into parts, or return None if its turns have no token counts."""
    turns = main_turns(transcript)
    if transcript.tokens is None or not turns:
        return None
    parts_of_calls = list(_parts_of_each_call(transcript.tool_calls, surface))

    totals: dict[_Part, float] = defaultdict(float)
    totals["side"] = side_tokens(transcript).total
    totals["output"] = sum(turn.output for turn in turns)
    totals["start"] = turns[0].context

    # How much of the current turn's context belongs to each part.
    context: dict[_Part, float] = defaultdict(float)
    context["start"] = turns[0].context
    for previous, turn in pairwise(turns):
        if turn.context < previous.context:
            _shrink_context(context, turn.context)
        else:
            context["output"] += previous.kept_output
            context["remainder"] += previous.unexplained
            for index, size in previous.replies.items():
                for part in parts_of_calls[index]:
                    context[part] += size / len(parts_of_calls[index])
        for part, size in context.items():
            totals[part] += size

    totals["remainder"] += transcript.tokens.total - sum(totals.values())
    return _rounded_parts(totals, transcript.tokens.total)


def _rounded_parts(totals: Mapping[_Part, float], trial_total: int) -> Parts:
    """Round the parts to whole tokens. What rounding loses goes to `start`, so that they add up."""
    rounded = {part: round(size) for part, size in totals.items()}
    rounded["start"] += trial_total - sum(rounded.values())
    tools = {}
    other_fields = {}
    for part, size in rounded.items():
        if isinstance(part, _Tool):
            tools[part.name] = size
        else:
            other_fields[part] = size
    return Parts(tools=tools, **other_fields)


def _shrink_context(context: dict[_Part, float], new_size: int) -> None:
    """Account for a compaction, which takes from all parts but `start` in proportion."""
    start = min(context.pop("start"), new_size)
    share_kept = (new_size - start) / (sum(context.values()) or 1)
    for part in context:
        context[part] *= share_kept
    context["start"] = start


def _parts_of_each_call(calls: Sequence[ToolCall], surface: Surface) -> Iterator[list[_Part]]:
    """Yield the parts that share each call's result.

    Reading one of the skill's files is charged to the skill. Reading a long output that the agent
    saved to a file is charged to the tool that gave the output.
    """
    saved_outputs: dict[str, list[_Part]] = {}
    for call in calls:
        parts = _parts_of(call, surface)
        if call.name == "Read":
            path = str(call.input.get("file_path") or call.input.get("filePath"))
            if surface.skill is not None and skill_in(path) == surface.skill:
                parts = ["skill"]
            elif path in saved_outputs:
                parts = saved_outputs[path]
        else:
            saved_path = saved_output_in(call.result or "")
            if saved_path:
                saved_outputs[saved_path] = parts
        yield parts


def _parts_of(call: ToolCall, surface: Surface) -> list[_Part]:
    """Return the parts that a call belongs to, going by that call alone."""
    if call.name == "ToolSearch" or call.loads_schemas:
        return ["schemas"]
    if call.command is None:
        if call.skill is not None:
            return ["skill"]
        return [_Tool(mcp_tool_name(call.name, surface))]

    parts: list[_Part] = []
    if call.skill is not None:  # the agent loaded the skill through its shell
        parts.append("skill")
    for invocation in programs_started_by(call, surface):
        if invocation.name in surface.commands:
            arguments = [word.text for word in invocation.arguments]
            parts.append(_Tool(command_name(invocation.name, arguments, most_words=1)))
    if parts:
        return parts
    label = " + ".join(_program_names(call.command)[:_MOST_NAMES])
    return [_Tool(label or f"{call.name} (a script)")]


def _program_names(shell_text: str) -> list[str]:
    """Name the programs of a shell call, without repeats. A script gives no names."""
    try:
        commands = simple_commands(shell_text)
    except NotSimple:
        return []
    names = [command.words[0].text for command in commands if command.words]
    return list(dict.fromkeys(name[:_LONGEST_PROGRAM_NAME] for name in names))
