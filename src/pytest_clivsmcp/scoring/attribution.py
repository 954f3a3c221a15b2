"""Working out where a trial's tokens went, from the growth of its context between turns.

Whatever enters the context is paid for again by every later turn. So a part, such as the skill or
one tool's output, is charged the tokens that it added, times the turns that carried them.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..config.servers import tool_prefix
from ..records.result import Parts
from ..records.surface import Surface
from ..records.transcript import Tokens, ToolCall, Transcript, Turn, saved_output_in
from .surface.errors import NotSimple
from .surface.skill_files import skill_in
from .surface.syntax import Command, simple_commands

# A shell call is named after its first few commands, as in "git log + head".
_MOST_NAMES = 3
_LONGEST_PROGRAM_NAME = 40
_SUBCOMMAND = re.compile(r"[a-z][a-z_-]{0,30}")


class _Tool(NamedTuple):
    """The part that holds one tool's output. Its name is a key of `Parts.tools`."""

    name: str


# What tokens are charged to: a tool, or the name of another field of `Parts`.
_Part = _Tool | str


@dataclass
class _MainTurn:
    """A turn of the agent itself, not of a subagent, with its calls and the part of each."""

    turn: Turn
    calls: list[tuple[ToolCall, _Part]]


def attribute(transcript: Transcript, surface: Surface) -> Parts | None:
    """Split a trial's tokens into parts, or return None if its turns have no token counts."""
    turns = [turn for turn in transcript.turns if not turn.aside]
    if transcript.tokens is None or not any(turn.tokens.context for turn in turns):
        return None
    main_turns = _main_turns(transcript, surface)
    side_tokens = _side_tokens(transcript, turns)
    outputs = _output_of_each_turn(main_turns, transcript.tokens.output - side_tokens.output)

    totals: dict[_Part, float] = defaultdict(float)
    totals["side"] = side_tokens.total
    totals["output"] = sum(outputs)

    # How much of the current turn's context belongs to each part.
    context: dict[_Part, float] = defaultdict(float)
    context["start"] = turns[0].tokens.context
    for index, turn in enumerate(turns):
        if index > 0:
            previous = main_turns[index - 1]
            growth = turn.tokens.context - previous.turn.tokens.context
            if growth < 0:
                _shrink_context(context, turn.tokens.context)
            else:
                _grow_context(context, growth, outputs[index - 1], previous.calls)
        for part, size in context.items():
            totals[part] += size

    totals["remainder"] += transcript.tokens.total - sum(totals.values())
    return _rounded_parts(totals, transcript.tokens.total)


def _main_turns(transcript: Transcript, surface: Surface) -> list[_MainTurn]:
    """Return the agent's own turns, each with the calls that it made."""
    calls_by_turn = defaultdict(list)
    for call, part in _calls_with_parts(transcript.tool_calls, surface):
        calls_by_turn[call.turn].append((call, part))
    main_turns = []
    for number, turn in enumerate(transcript.turns):
        if not turn.aside:
            main_turns.append(_MainTurn(turn, calls_by_turn[number]))
    return main_turns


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


def _side_tokens(transcript: Transcript, main_turns: Sequence[Turn]) -> Tokens:
    """Add up the tokens of subagents, and of the models that have none of the agent's own turns.

    Such a model's total counts, and not its turns, since the stream shows only some of them.
    """
    main_models = {turn.model for turn in main_turns}
    side_models = {
        model: usage for model, usage in transcript.models.items() if model not in main_models
    }
    if side_models and len(side_models) == len(transcript.models):
        # The agent's totals have another name for the main model than its stream has.
        # Take the main model to be the one that is nearest in size.
        main_size = Tokens.sum(turn.tokens for turn in main_turns).context
        del side_models[min(side_models, key=lambda m: abs(side_models[m].context - main_size))]
    side_usage = list(side_models.values())
    for turn in transcript.turns:
        if turn.aside and turn.model not in side_models:
            side_usage.append(turn.tokens)
    return Tokens.sum(side_usage)


def _output_of_each_turn(main_turns: Sequence[_MainTurn], total_output: int) -> list[float]:
    """Return each turn's output tokens.

    A stream may give a turn only a placeholder count. The output that no turn accounts for is
    shared among such turns, by how much each visibly wrote.
    """
    counts = [main_turn.turn.tokens.output for main_turn in main_turns]
    weights = [_weight_for_missing_output(main_turn) for main_turn in main_turns]
    missing_output = max(0, total_output - sum(counts))
    tokens_per_weight = missing_output / (sum(weights) or 1)
    return [
        count + tokens_per_weight * weight for count, weight in zip(counts, weights, strict=True)
    ]


def _weight_for_missing_output(main_turn: _MainTurn) -> int:
    """Return about how many characters the turn wrote, or 0 if its token count is exact."""
    if main_turn.turn.tokens.exact:
        return 0
    call_characters = sum(len(json.dumps(call.input)) for call, _ in main_turn.calls)
    return 1 + len(main_turn.turn.text) + call_characters


def _grow_context(
    context: dict[_Part, float], growth: int, output: float, calls: list[tuple[ToolCall, _Part]]
) -> None:
    """Charge growth to the previous turn's output first, and the rest to its calls' results."""
    from_output = min(output, growth)
    context["output"] += from_output
    from_results = growth - from_output

    weights: Counter[_Part] = Counter()
    for call, part in calls:
        weights[part] += call.result_size or 1
    if not weights:
        weights["remainder"] = 1
    total_weight = weights.total() or 1
    for part, weight in weights.items():
        context[part] += from_results * weight / total_weight


def _shrink_context(context: dict[_Part, float], new_size: int) -> None:
    """Account for a compaction, which takes from all parts but `start` in proportion."""
    start = min(context.pop("start"), new_size)
    share_kept = (new_size - start) / (sum(context.values()) or 1)
    for part in context:
        context[part] *= share_kept
    context["start"] = start


def _calls_with_parts(
    calls: Sequence[ToolCall], surface: Surface
) -> Iterator[tuple[ToolCall, _Part]]:
    """Yield each call with the part that its result is charged to.

    Reading one of the skill's files is charged to the skill. Reading a long output that the agent
    saved to a file is charged to the tool that gave the output.
    """
    saved_outputs: dict[str, _Part] = {}
    for call in calls:
        part = _part_of(call, surface)
        if call.name == "Read":
            path = str(call.input.get("file_path") or call.input.get("filePath"))
            if surface.skill is not None and skill_in(path) == surface.skill:
                part = "skill"
            elif path in saved_outputs:
                part = saved_outputs[path]
        else:
            saved_path = saved_output_in(call.result or "")
            if saved_path:
                saved_outputs[saved_path] = part
        yield call, part


def _part_of(call: ToolCall, surface: Surface) -> _Part:
    """Return the part that a call belongs to, going by that call alone."""
    if call.skill is not None and call.command is None:
        return "skill"
    if call.name == "ToolSearch" or call.loads_schemas:
        return "schemas"
    if call.command is None:
        if len(surface.servers) == 1:
            return _Tool(call.name.removeprefix(tool_prefix(surface.servers[0])))
        return _Tool(call.name)

    names = _command_names(call.command, surface)
    if call.skill is None:
        label = " + ".join(names[:_MOST_NAMES])
        return _Tool(label or f"{call.name} (a script)")

    # The agent loaded the skill through its shell, and may have run the CLI in the same call.
    cli_names = [name for name in names if name.partition(" ")[0] in surface.commands]
    if not cli_names:
        return "skill"
    names = ["the skill", *cli_names]
    return _Tool(" + ".join(names[:_MOST_NAMES]))


def _command_names(shell_text: str, surface: Surface) -> list[str]:
    """Name the commands of a shell call, without repeats. A script gives no names."""
    try:
        commands = simple_commands(shell_text)
    except NotSimple:
        return []
    names = [_command_name(command, surface) for command in commands if command.words]
    return list(dict.fromkeys(names))


def _command_name(command: Command, surface: Surface) -> str:
    """Return the command's program, with its subcommand if it is one of the arm's CLIs."""
    program, *arguments = [word.text for word in command.words]
    if program not in surface.commands:
        return program[:_LONGEST_PROGRAM_NAME]
    return f"{program} {_guess_subcommand(arguments)}".strip()


def _guess_subcommand(arguments: Sequence[str]) -> str:
    """Return the argument that is most likely the subcommand, or "" if none looks like one.

    Only the first two words that are not options are considered. A word that follows an option may
    be its value, as "repo" is in `git -C repo log`, so it is the last choice.
    """
    candidates: list[str] = []
    follows_option = False
    for argument in arguments:
        if argument.startswith("-"):
            follows_option = "=" not in argument
            continue
        if not follows_option:
            candidates.insert(0, argument)
            break
        candidates.append(argument)
        if len(candidates) == 2:
            break
        follows_option = False

    for candidate in candidates:
        if _SUBCOMMAND.fullmatch(candidate):
            return candidate
    return ""
