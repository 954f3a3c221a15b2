"""A replay's tokens: the recorded ones, corrected for the size of today's definitions and replies.

The replay's own requests are no guide. They lack the model's thinking, make one call in each turn,
and are only estimated. So the recorded transcript is changed into the one that the model would
have left today, and that is measured like any other.
"""

import dataclasses
from collections.abc import Sequence

from ..model.usage import estimate_text
from ..records.result import FirstRequest, tokens_per_estimated_token
from ..records.surface import Surface
from ..records.tools import Definition, ToolAccount
from ..records.transcript import ToolCall, Transcript
from ..scoring.measures import CallVerdicts, Usage, measure_usage
from ..scoring.tool_use import account_for_tools, schemas_loaded_by
from ..scoring.turns import Cuts, TokenTable, attribute
from .playback import Playback, are_measured

# From this many estimated tokens, a reply's own count says how densely such text is tokenised.
_ENOUGH_TO_CALIBRATE = 200
_MOST_TOKENS_PER_ESTIMATE = 3
# About what the agent and the API put around a reply, whatever its size.
_WRAPPING_TOKENS = 50


@dataclasses.dataclass(frozen=True)
class Today:
    """What a replay found. `transcript` is the stored one, redacted like the recording."""

    transcript: Transcript
    surface: Surface
    first_request: FirstRequest | None
    definitions: Sequence[Definition]


class Correction:
    def __init__(self, playback: Playback, today: Today) -> None:
        self._trial = playback.trial
        self._result = playback.trial.result
        self._recorded = playback.recorded
        self._today = today
        self._places = playback.places_in(today.transcript) | self._place_of_skill()
        self._table = TokenTable(self._recorded, self._result.agent, self._result.cost_usd)
        indexes = range(len(self._recorded.tool_calls))
        cuts = Cuts(
            start=-self._growth_of_start() * tokens_per_estimated_token(self._result),
            replies={index: -self._growth_of_reply(index) for index in indexes},
            dropped=[index for index in indexes if playback.is_needless(index)],
        )
        self._dollars = self._result.cost_usd
        if self._dollars is not None:
            self._dollars = round(self._dollars - (self._table.saving(cuts).dollars or 0), 9)
        self._corrected = self._corrected_transcript(cuts)

    def first_request(self) -> FirstRequest | None:
        """Return the recorded first request, with today's tool and task."""
        recorded = self._result.first_request
        today = self._today.first_request
        if recorded is None or today is None:
            return recorded
        tool = None if recorded.tool is None else today.tool
        return recorded.model_copy(update={"tool": tool, "task": today.task})

    def usage(self) -> Usage:
        """Return the turns, tokens and dollars that the live trial would have had today."""
        usage = measure_usage(self._corrected, "replay", None)
        return dataclasses.replace(usage, cost_usd=self._dollars, backoff_seconds=0.0)

    def verdicts(self, of_today: CallVerdicts) -> CallVerdicts:
        """Add to the verdicts on today's calls what only the recording knows."""
        return dataclasses.replace(
            of_today,
            parts=attribute(self._corrected, self._today.surface),
            skill_used=self._result.skill_used,
        )

    def tool_use(self) -> ToolAccount:
        """Count the calls by tool. Waste is placed by its call's number in today's transcript."""
        account = account_for_tools(
            self._corrected, self._today.surface, self._result.agent, self._dollars
        )
        return account.renumbered({old + 1: new + 1 for old, new in self._places.items()})

    def _place_of_skill(self) -> dict[int, int]:
        """Pair the call that loaded the skill with today's, which every replay starts with."""
        recorded = _first_skill_call(self._recorded)
        today = _first_skill_call(self._today.transcript)
        if recorded is None or today is None:
            return {}
        return {recorded: today}

    def _growth_of_start(self) -> float:
        """Return the estimated tokens that the tool and the task have added to the start."""
        recorded = self._result.first_request
        today = self._today.first_request
        if recorded is None or today is None:
            return 0
        growth = today.task - recorded.task
        if recorded.tool is not None and today.tool is not None:
            return growth + today.tool - recorded.tool
        if not self._knows_both_sizes():
            return growth
        growth += sum(each.start_tokens or 0 for each in self._today.definitions)
        return growth - sum(each.start_tokens or 0 for each in self._trial.definitions)

    def _knows_both_sizes(self) -> bool:
        """Say whether the definitions were measured, both in the recording and today."""
        return are_measured(self._trial.definitions) and are_measured(self._today.definitions)

    def _growth_of_reply(self, index: int) -> float:
        """Return how many tokens a call's reply has gained, or the schemas that it loaded."""
        call = self._recorded.tool_calls[index]
        scale = tokens_per_estimated_token(self._result)
        loaded = set(schemas_loaded_by(call, self._today.surface))
        if loaded and self._knows_both_sizes():
            before = _size_of_schemas(loaded, self._trial.definitions)
            return (_size_of_schemas(loaded, self._today.definitions) - before) * scale
        if index not in self._places:
            return 0
        rate = self._result.agent.bytes_per_token
        size = _size_of_reply(call, rate)
        if size >= _ENOUGH_TO_CALIBRATE and index in self._table.reply_tokens:
            counted = max(0, self._table.reply_tokens[index] - _WRAPPING_TOKENS)
            scale = min(counted / size, _MOST_TOKENS_PER_ESTIMATE)
        today = self._today.transcript.tool_calls[self._places[index]]
        return (_size_of_reply(today, rate) - size) * scale

    def _corrected_transcript(self, cuts: Cuts) -> Transcript:
        """Return the recorded transcript with today's calls, and the tokens that they imply."""
        calls = list(self._recorded.tool_calls)
        for index, place in self._places.items():
            today = self._today.transcript.tool_calls[place]
            calls[index] = today.model_copy(update={"turn": calls[index].turn})
        for index in cuts.dropped:
            calls[index] = ToolCall(name=calls[index].name, turn=calls[index].turn, result="")
        # The turn of a needless call stays, since no model has shown that it would go.
        corrected = self._table.transcript_after(cuts)
        answer = self._today.transcript.answer
        return corrected.model_copy(update={"tool_calls": calls, "answer": answer})


def _first_skill_call(transcript: Transcript) -> int | None:
    """Return the index of the first call to the agent's own tool for skills."""
    for index, call in enumerate(transcript.tool_calls):
        if call.name == "Skill" and not call.is_error:
            return index
    return None


def _size_of_schemas(names: set[str], definitions: Sequence[Definition]) -> int:
    return sum(each.loaded_tokens for each in definitions if each.name in names)


def _size_of_reply(call: ToolCall, rate: float) -> float:
    """Estimate the tokens of a reply, with any picture or skill text that came with it."""
    text = call.result or ""
    return estimate_text(text, rate) + max(0, call.result_size - len(text)) / rate
