"""The table of a trial's tokens by turn: where they went, and what a change would have saved.

No agent says how many tokens a tool's reply took. So the growth from one request to the next is
charged to the model's output first, and the rest to the turn's replies, by their size.

Whatever enters the context is paid for again by every later turn: at full price once, and then at
the price of a cache read, as far as the trial's requests were really cached.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ..records.models import USUAL_BYTES_PER_TOKEN, Price
from ..records.result import Agent, Parts
from ..records.surface import Surface
from ..records.tools import Cost
from ..records.transcript import Tokens, ToolCall, Transcript, Turn, saved_output_in
from .cost import main_model, price_of
from .shell_rule import programs_started_by
from .shell_syntax import NotSimple, simple_commands
from .skill_files import skill_in
from .tool_names import command_name, mcp_tool_name

# How the kinds of token are usually priced against each other, for a model with no known price.
# Only the proportions are used, since they are scaled to the trial's own cost.
_USUAL_PROPORTIONS = Price(input=1, output=5, cache_read=0.1, cache_write=1.25)
_WITH_HOUR_CACHE = Price(input=1, output=5, cache_read=0.1, cache_write=2)
# A shell call that does not run the arm's CLI is named after its first few programs.
_MOST_NAMES = 3
_LONGEST_PROGRAM_NAME = 40


@dataclass
class _Row:
    """A turn of the agent itself, not of a subagent, and what it added to the next request.

    Attributes:
        context: The tokens of its own request.
        replies: The tokens of each call's reply, by the call's index in the transcript.
        kept_output: How much of the model's `output` is in the next request.
        unexplained: Growth that is no call's reply.
        compacted: Whether the next request is smaller than this one.
    """

    turn: Turn
    context: int
    replies: dict[int, float]
    output: float = 0
    kept_output: float = 0
    unexplained: float = 0
    compacted: bool = False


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


class _TurnCut(NamedTuple):
    """What one request loses: `old` tokens that an earlier one had carried, and `new` ones."""

    old: float
    new: float
    whole_turn: bool


class TokenTable:
    """One trial's tokens by turn. `dollars` is what the trial cost, if savings are to be priced.

    Attributes:
        rows: The agent's own turns. If they have no token counts there are none.
        reply_tokens: The size of each reply, where it is known, by its call's index.
    """

    def __init__(
        self, transcript: Transcript, agent: Agent | None = None, dollars: float | None = None
    ) -> None:
        self._transcript = transcript
        self._agent = agent
        self._dollars = dollars
        self.rows = _rows(transcript, agent.bytes_per_token if agent else USUAL_BYTES_PER_TOKEN)
        self.reply_tokens = {i: size for row in self.rows for i, size in row.replies.items()}

    def saving(self, cuts: Cuts) -> Cost:
        """Return what these cuts would have saved."""
        tokens = 0.0
        price = 0.0
        for number, cut in enumerate(self._by_turn(cuts)):
            old_rate, new_rate = self._rates[number]
            tokens += cut.old + cut.new
            price += cut.old * old_rate + cut.new * new_rate
            if cut.whole_turn:
                row = self.rows[number]
                rest = row.context - cut.old - cut.new
                tokens += rest + row.output
                # The next request takes over the part that was new, so one re-reading is saved.
                next_old_rate, _ = self._rates[number + 1]
                price += rest * next_old_rate
                price += row.output * self._price.of(Tokens(output=1))
        if self._dollars is None:
            return Cost(tokens=tokens)
        scale = self._dollars / (self._price.of(self._transcript.tokens or Tokens()) or 1)
        return Cost(tokens=tokens, dollars=price * scale)

    def turns_saved(self, cuts: Cuts) -> int:
        return sum(cut.whole_turn for cut in self._by_turn(cuts))

    def transcript_after(self, cuts: Cuts) -> Transcript:
        """Return the transcript with the token counts that these cuts leave. Every turn stays."""
        transcript = self._transcript
        emptied = {index: self.reply_tokens.get(index, 0) for index in cuts.dropped}
        turn_cuts = iter(self._by_turn(Cuts(cuts.start, {**cuts.replies, **emptied})))
        turns = []
        for turn in transcript.turns:
            cut = None if turn.subagent else next(turn_cuts, None)
            tokens = turn.tokens if cut is None else _after_cut(turn.tokens, cut)
            turns.append(turn.model_copy(update={"tokens": tokens}))
        fields: dict[str, object] = {"turns": turns}
        if transcript.tokens is not None and transcript.models:
            before = Tokens.sum(turn.tokens for turn in transcript.turns)
            after = Tokens.sum(turn.tokens for turn in turns)
            model = main_model(transcript)
            of_model = Tokens.sum([transcript.models[model], after]).beyond(before)
            fields["tokens"] = Tokens.sum([transcript.tokens, after]).beyond(before)
            fields["models"] = transcript.models | {model: of_model}
        return transcript.model_copy(update=fields)

    def _by_turn(self, cuts: Cuts) -> Iterator[_TurnCut]:
        old = 0.0
        new = cuts.start
        touched = {*cuts.replies, *cuts.dropped, *cuts.batched}
        for number, row in enumerate(self.rows):
            whole_turn = False
            less_growth = 0.0
            if not touched.isdisjoint(row.replies):  # few turns of a long conversation are touched
                is_emptied = all(i in cuts.dropped or i in cuts.batched for i in row.replies)
                whole_turn = is_emptied and number < len(self.rows) - 1
                if whole_turn:
                    less_growth = row.kept_output
                for index, size in row.replies.items():
                    is_dropped = index in cuts.dropped
                    less_growth += size if is_dropped else min(size, cuts.replies.get(index, 0))
            yield _TurnCut(old, new, whole_turn)
            old += new
            new = less_growth
            if row.compacted:
                old = cuts.start + (old - cuts.start) * self._share_kept(number)
                new = 0

    def _share_kept(self, number: int) -> float:
        """Return how much of all but the start is left after a turn whose context was compacted."""
        start = self.rows[0].context
        before = self.rows[number].context - start
        after = self.rows[number + 1].context - start
        return after / before if after > 0 else 0

    @cached_property
    def _price(self) -> Price:
        usual = _WITH_HOUR_CACHE if self._transcript.hour_cache else _USUAL_PROPORTIONS
        return price_of(self._transcript, self._agent) or usual

    @cached_property
    def _rates(self) -> list[tuple[float, float]]:
        """For each row, the price of a token that had been sent before, and of a new one."""
        rates = []
        previous_context = 0
        for row in self.rows:
            request = row.turn.tokens
            old = min(previous_context, row.context)
            # The cache holds a prefix, so it covers the old tokens first.
            old_cached = min(old, request.cache_read)
            old_rate = self._mean_rate(request, old, old_cached)
            new_rate = self._mean_rate(request, row.context - old, request.cache_read - old_cached)
            rates.append((old_rate, new_rate))
            previous_context = row.context
        return rates

    def _mean_rate(self, request: Tokens, size: int, cached: int) -> float:
        """Price one of `size` tokens of a request, of which `cached` were read from the cache."""
        uncached = Tokens(input=request.input, cache_write=request.cache_write)
        uncached_rate = self._price.of(uncached) / (uncached.context or 1)
        if size <= 0:
            return uncached_rate
        read_rate = self._price.of(Tokens(cache_read=1))
        return (cached * read_rate + (size - cached) * uncached_rate) / size


def _rows(transcript: Transcript, bytes_per_token: float) -> list[_Row]:
    calls = transcript.tool_calls
    call_indexes = defaultdict(list)
    for index, call in enumerate(calls):
        call_indexes[call.turn].append(index)
    rows = [
        _Row(turn, turn.tokens.context, replies=dict.fromkeys(call_indexes[number], 0))
        for number, turn in enumerate(transcript.turns)
        if not turn.subagent
    ]
    if transcript.tokens is None or not any(row.context for row in rows):
        return []
    _share_output(rows, calls, transcript.tokens.output - _side_tokens(transcript).output)
    for row, next_row in pairwise(rows):
        row.compacted = next_row.context < row.context
        _share_growth(row, calls, max(0, next_row.context - row.context))
    # No request carried the last turn's replies, so their size can only be estimated.
    rows[-1].replies = {
        index: calls[index].result_size / bytes_per_token
        for index in rows[-1].replies
        if calls[index].result is not None
    }
    return rows


def _side_tokens(transcript: Transcript) -> Tokens:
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


def _share_output(rows: Sequence[_Row], calls: Sequence[ToolCall], total_output: int) -> None:
    """Set each turn's output tokens.

    A stream may give a turn only a placeholder count. The output that no turn accounts for is
    shared among such turns, by the characters that each visibly wrote.
    """
    weights = []
    for row in rows:
        if row.turn.tokens.exact:
            weights.append(0)
        else:
            in_calls = sum(len(json.dumps(calls[index].input)) for index in row.replies)
            weights.append(1 + len(row.turn.text) + in_calls)
    counted_output = sum(row.turn.tokens.output for row in rows)
    tokens_per_weight = max(0, total_output - counted_output) / (sum(weights) or 1)
    for row, weight in zip(rows, weights, strict=True):
        row.output = row.turn.tokens.output + tokens_per_weight * weight


def _share_growth(row: _Row, calls: Sequence[ToolCall], growth: int) -> None:
    row.kept_output = min(row.output, growth)
    from_replies = growth - row.kept_output
    if not row.replies:
        row.unexplained = from_replies
        return
    sizes = {index: calls[index].result_size or 1 for index in row.replies}
    total_size = sum(sizes.values()) + row.turn.other_input
    row.unexplained = from_replies * row.turn.other_input / total_size
    for index, size in sizes.items():
        row.replies[index] = from_replies * size / total_size


def _after_cut(request: Tokens, cut: _TurnCut) -> Tokens:
    """Take tokens off a request, or add them: old ones as cache reads, and new ones as writes."""
    counts = request.model_dump(include={"input", "cache_read", "cache_write"})
    kind_of_new = "cache_write" if request.cache_write else "input"
    kind_of_old = "cache_read" if request.cache_read else kind_of_new
    for first_kind, tokens in ((kind_of_old, round(cut.old)), (kind_of_new, round(cut.new))):
        for kind in (first_kind, *counts):
            taken = min(counts[kind], tokens)
            counts[kind] -= taken
            tokens -= taken
    return request.model_copy(update=counts)


class _Tool(NamedTuple):
    name: str


# What tokens are charged to: a key of `Parts.tools`, or the name of another field of `Parts`.
_Part = _Tool | str


def attribute(transcript: Transcript, surface: Surface) -> Parts | None:
    """Split a trial's tokens into parts, or return None if its turns have no token counts.

    A part, such as the skill, is charged the tokens that it added in each turn that carried them.
    """
    rows = TokenTable(transcript).rows
    if transcript.tokens is None or not rows:
        return None
    parts_of_calls = list(_parts_of_each_call(transcript.tool_calls, surface))

    totals: dict[_Part, float] = defaultdict(float)
    totals["side"] = _side_tokens(transcript).total
    totals["output"] = sum(row.output for row in rows)
    totals["start"] = rows[0].context
    # How much of the current request belongs to each part.
    context: dict[_Part, float] = defaultdict(float)
    context["start"] = rows[0].context
    for row, next_row in pairwise(rows):
        if row.compacted:
            _shrink_context(context, next_row.context)
        else:
            context["output"] += row.kept_output
            context["remainder"] += row.unexplained
            for index, size in row.replies.items():
                for part in parts_of_calls[index]:
                    context[part] += size / len(parts_of_calls[index])
        for part, size in context.items():
            totals[part] += size
    totals["remainder"] += transcript.tokens.total - sum(totals.values())

    rounded = {part: round(size) for part, size in totals.items()}
    # What rounding loses goes to `start`, so that the parts add up.
    rounded["start"] += transcript.tokens.total - sum(rounded.values())
    tools = {part.name: size for part, size in rounded.items() if isinstance(part, _Tool)}
    others = {part: size for part, size in rounded.items() if isinstance(part, str)}
    return Parts(tools=tools, **others)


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
        elif saved_path := saved_output_in(call.result or ""):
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
