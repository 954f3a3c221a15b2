"""What each of the agent's own turns added to its context.

No agent says how many tokens a tool's reply took. So the growth from one request to the next is
charged to the model's output first, and the rest to the turn's replies, by their size.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from ..records.transcript import Tokens, ToolCall, Transcript, Turn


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
        if not turn.aside:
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
    own_turns = [turn for turn in transcript.turns if not turn.aside]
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
        if turn.aside and turn.model not in side_models:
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
