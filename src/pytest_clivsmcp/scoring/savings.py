"""What a trial would have saved if its context had been smaller, or some calls not been made.

Whatever enters the context is paid for again by every later turn: at full price once, and then at
the price of a cache read, as far as the trial's requests were really cached.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from ..records.models import USUAL_BYTES_PER_TOKEN
from ..records.prices import Price
from ..records.result import Agent
from ..records.tools import Cost
from ..records.transcript import Tokens, Transcript
from .cost import price_of
from .turns import MainTurn, main_turns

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
