"""What each of the agent's own turns added to its context.

No agent says how many tokens a tool's reply took. So the growth from one request to the next is
charged to the model's output first, and the rest to the turn's replies, by their size.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from ..records.models import USUAL_BYTES_PER_TOKEN, Price
from ..records.result import Agent, Parts
from ..records.surface import Surface
from ..records.tools import Cost
from ..records.transcript import Tokens, ToolCall, Transcript, Turn, saved_output_in
from .cost import price_of
from .shell_rule import programs_started_by
from .shell_syntax import NotSimple, simple_commands
from .skill_files import skill_in
from .tool_names import command_name, mcp_tool_name


@dataclass
class MainTurn:
    """A turn of the agent itself, not of a subagent.

    Attributes:
        output: The tokens that the model wrote.
        replies: The tokens that each call's reply added to the next request, by the call's index
            in the transcript.
        kept_output: How much of the output is in the next request.
        unexplained: Growth that is no call's reply.
    """

    turn: Turn
    output: float = 0
    replies: dict[int, float] = field(default_factory=dict)
    kept_output: float = 0
    unexplained: float = 0

    @property
    def context(self) -> int:
        """The tokens of this turn's request."""
        return self.turn.tokens.context


def main_turns(transcript: Transcript) -> list[MainTurn]:
    """Return the agent's own turns, or none if they have no token counts."""
    call_indexes = defaultdict(list)
    for index, call in enumerate(transcript.tool_calls):
        call_indexes[call.turn].append(index)
    turns = []
    for number, turn in enumerate(transcript.turns):
        if not turn.subagent:
            turns.append(MainTurn(turn, replies=dict.fromkeys(call_indexes[number], 0)))
    if transcript.tokens is None or not any(turn.context for turn in turns):
        return []
    own_output = transcript.tokens.output - side_tokens(transcript).output
    _share_output(turns, transcript.tool_calls, own_output)
    for earlier, later in pairwise(turns):
        _share_growth(earlier, transcript.tool_calls, max(0, later.context - earlier.context))
    return turns


def side_tokens(transcript: Transcript) -> Tokens:
    """Add up the tokens of subagents, and of the models that have none of the agent's own turns.

    Such a model's total counts, and not its turns, since the stream shows only some of them.
    """
    own_turns = [turn for turn in transcript.turns if not turn.subagent]
    main_models = {turn.model for turn in own_turns}
    side_models = {
        model: usage for model, usage in transcript.models.items() if model not in main_models
    }
    if side_models and len(side_models) == len(transcript.models):
        # The agent's totals have another name for the main model than its stream has.
        # Take the main model to be the one that is nearest in size.
        main_size = Tokens.sum(turn.tokens for turn in own_turns).context
        del side_models[min(side_models, key=lambda m: abs(side_models[m].context - main_size))]
    side_usage = list(side_models.values())
    for turn in transcript.turns:
        if turn.subagent and turn.model not in side_models:
            side_usage.append(turn.tokens)
    return Tokens.sum(side_usage)


def _share_output(turns: Sequence[MainTurn], calls: Sequence[ToolCall], total_output: int) -> None:
    """Set each turn's output tokens.

    A stream may give a turn only a placeholder count. The output that no turn accounts for is
    shared among such turns, by how much each visibly wrote.
    """
    weights = [_weight_for_missing_output(turn, calls) for turn in turns]
    counted_output = sum(turn.turn.tokens.output for turn in turns)
    tokens_per_weight = max(0, total_output - counted_output) / (sum(weights) or 1)
    for turn, weight in zip(turns, weights, strict=True):
        turn.output = turn.turn.tokens.output + tokens_per_weight * weight


def _weight_for_missing_output(turn: MainTurn, calls: Sequence[ToolCall]) -> int:
    """Return about how many characters the turn wrote, or 0 if its token count is exact."""
    if turn.turn.tokens.exact:
        return 0
    call_characters = sum(len(json.dumps(calls[index].input)) for index in turn.replies)
    return 1 + len(turn.turn.text) + call_characters


def _share_growth(turn: MainTurn, calls: Sequence[ToolCall], growth: int) -> None:
    """Charge the growth that follows a turn to its output, and the rest to its replies."""
    turn.kept_output = min(turn.output, growth)
    from_replies = growth - turn.kept_output
    if not turn.replies:
        turn.unexplained = from_replies
        return
    sizes = {index: calls[index].result_size or 1 for index in turn.replies}
    total_size = sum(sizes.values()) + turn.turn.other_input
    turn.unexplained = from_replies * turn.turn.other_input / total_size
    for index, size in sizes.items():
        turn.replies[index] = from_replies * size / total_size


# Working out where a trial's tokens went, from the growth of its context between turns.
#
# Whatever enters the context is paid for again by every later turn. So a part, such as the skill or
# one tool's output, is charged the tokens that it added, times the turns that carried them.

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


# What a trial would have saved if its context had been smaller, or some calls not been made.
#
# Whatever enters the context is paid for again by every later turn: at full price once, and then at
# the price of a cache read, as far as the trial's requests were really cached.

# How the kinds of token are usually priced against each other, for a model with no known price.
# Only the proportions are used, since they are scaled to the trial's own cost.
_USUAL_PROPORTIONS = Price(input=1, output=5, cache_read=0.1, cache_write=1.25)
_WITH_HOUR_CACHE = Price(input=1, output=5, cache_read=0.1, cache_write=2)


@dataclass(frozen=True)
class Cuts:
    """What is taken out of a trial. A negative number of tokens adds to it.

    Attributes:
        start: Tokens taken off the first request.
        replies: Tokens taken off each reply, by the call's index in the transcript.
        dropped: The calls that are not made. A turn that is left with no call goes too.
        batched: The calls that are made in an earlier turn. Their replies stay.
    """

    start: float = 0
    replies: Mapping[int, float] = field(default_factory=dict)
    dropped: Collection[int] = ()
    batched: Collection[int] = ()


class TurnCut(NamedTuple):
    """What one turn loses.

    Attributes:
        old: Tokens that an earlier request had carried already.
        new: Tokens that were new in this request.
        whole: Whether the turn goes altogether.
    """

    old: float
    new: float
    whole: bool


class _Rates(NamedTuple):
    """What one token of a turn's request cost, if it had been sent before and if not."""

    old: float
    new: float


class Savings:
    """Prices changes to one trial.

    Attributes:
        turns: The agent's own turns. If they have no token counts there are none.
        reply_tokens: The size of each reply, where it is known, by its call's index.
    """

    def __init__(self, transcript: Transcript, agent: Agent | None, dollars: float | None) -> None:
        self.turns = main_turns(transcript)
        self.reply_tokens: dict[int, float] = {}
        for turn in self.turns:
            self.reply_tokens |= turn.replies
        # No request carried the last turn's replies, so their size can only be estimated.
        rate = agent.bytes_per_token if agent else USUAL_BYTES_PER_TOKEN
        for index in self.turns[-1].replies if self.turns else ():
            call = transcript.tool_calls[index]
            if call.result is None:
                del self.reply_tokens[index]
            else:
                self.reply_tokens[index] = call.result_size / rate
        usual_price = _WITH_HOUR_CACHE if transcript.hour_cache else _USUAL_PROPORTIONS
        self._price = price_of(transcript, agent) or usual_price
        self._scale = None
        if dollars is not None:
            self._scale = dollars / (self._price.of(transcript.tokens or Tokens()) or 1)
        self._rates = []
        previous_context = 0
        for turn in self.turns:
            self._rates.append(self._rates_of(turn.turn.tokens, previous_context))
            previous_context = turn.context
        pairs = enumerate(pairwise(turn.context for turn in self.turns))
        self._compacted_after = {number for number, (before, after) in pairs if after < before}

    def of(self, cuts: Cuts) -> Cost:
        """Return what these cuts would have saved."""
        tokens = 0.0
        price = 0.0
        for number, cut in enumerate(self.by_turn(cuts)):
            rates = self._rates[number]
            tokens += cut.old + cut.new
            price += cut.old * rates.old + cut.new * rates.new
            if cut.whole:
                turn = self.turns[number]
                rest = turn.context - cut.old - cut.new
                tokens += rest + turn.output
                # The next request takes over the part that was new, so one re-reading is saved.
                price += rest * self._rates[number + 1].old
                price += turn.output * self._price.of(Tokens(output=1))
        if self._scale is None:
            return Cost(tokens=tokens)
        return Cost(tokens=tokens, dollars=price * self._scale)

    def by_turn(self, cuts: Cuts) -> list[TurnCut]:
        """Return what each turn would have lost."""
        turn_cuts = []
        old = 0.0
        new = cuts.start
        touched = {*cuts.replies, *cuts.dropped, *cuts.batched}
        for number, turn in enumerate(self.turns):
            if touched.isdisjoint(turn.replies):  # as most turns of a long conversation are
                whole, growth = False, 0.0
            else:
                is_emptied = all(i in cuts.dropped or i in cuts.batched for i in turn.replies)
                whole = is_emptied and number < len(self.turns) - 1
                growth = _cut_from_growth(turn, cuts, whole=whole)
            turn_cuts.append(TurnCut(old, new, whole))
            old += new
            new = growth
            if number in self._compacted_after:
                old = cuts.start + (old - cuts.start) * self._share_kept(number)
                new = 0
        return turn_cuts

    def _share_kept(self, number: int) -> float:
        """Return how much of all but the start is left after a turn whose context was compacted."""
        start = self.turns[0].context
        before = self.turns[number].context - start
        after = self.turns[number + 1].context - start
        if before <= 0 or after <= 0:
            return 0
        return after / before

    def _rates_of(self, request: Tokens, previous_context: int) -> _Rates:
        """Price a request's tokens. The cache holds a prefix, so it covers the old ones first."""
        uncached = Tokens(input=request.input, cache_write=request.cache_write)
        read_rate = self._price.of(Tokens(cache_read=1))
        uncached_rate = self._price.of(uncached) / (uncached.context or 1)

        def blended(size: int, cached: int) -> float:
            if size <= 0:
                return uncached_rate
            return (cached * read_rate + (size - cached) * uncached_rate) / size

        old_size = min(previous_context, request.context)
        old_cached = min(old_size, request.cache_read)
        return _Rates(
            old=blended(old_size, old_cached),
            new=blended(request.context - old_size, request.cache_read - old_cached),
        )


def _cut_from_growth(turn: MainTurn, cuts: Cuts, *, whole: bool) -> float:
    """Return how much less the turn would have added to the next request."""
    tokens = turn.kept_output if whole else 0.0
    for index, size in turn.replies.items():
        if index in cuts.dropped:
            tokens += size
        else:
            tokens += min(size, cuts.replies.get(index, 0))
    return tokens
