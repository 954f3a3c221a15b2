"""Reading OpenCode's stream into a transcript."""

from ...records.transcript import Tokens, ToolCall, Transcript, Turn
from ...store.transcripts import Event
from ..claude.totals import read_usage as read_anthropic_usage
from ..streams import AnnotatedStreamReader, TranscriptFields, api_failure
from .calls import read_call

# The reasons for the end of a step after which the agent does not go on.
_ENDING_OF_REASON = {"stop": "completed", "content-filter": "refused", "length": "limit"}
# The errors that are not a failure of the API.
_ENDING_OF_ERROR = {
    "ContextOverflowError": "limit",
    "MessageOutputLengthError": "limit",
    "ContentFilterError": "refused",
    "MessageAbortedError": "interrupted",
}


class OpenCodeReader(AnnotatedStreamReader):
    """Reads OpenCode's events. What it calls a step is a turn, and its times are milliseconds."""

    agent = "opencode"

    def __init__(self) -> None:
        super().__init__()
        self._turns: list[Turn] = []
        self._calls: list[ToolCall] = []
        self._latest_texts: list[str] = []
        self._cost = 0.0
        self._turn_start_times: list[float] = []
        self._retry_times: list[float] = []
        self._latest_request: Tokens | None = None

    def take_specific(self, event: Event) -> None:
        """Note one of OpenCode's events, or one of ours that tells of a request or a retry."""
        if "sessionID" in event:
            self.recognised = True
        match event:
            case {"type": "step_start"}:
                self._turn_start_times.append(float(event["timestamp"]))
                self.reported_ending = {}
                self._latest_texts = []
            case {"type": "text", "part": part}:
                self._latest_texts.append(str(part["text"]))
            case {"type": "tool_use", "part": part} | {"subtype": "running", "part": part}:
                call = read_call(part, self.start.get("servers"))
                self._calls.append(call.model_copy(update={"turn": len(self._turns)}))
            case {"type": "step_finish", "part": part}:
                self._finish_turn(part)
            case {"type": "error", "error": {"name": str()} as error}:
                self.reported_ending = _read_error(error)
            case {"type": "clivsmcp", "subtype": "request"}:  # only stored runs have it
                self._latest_request = read_anthropic_usage(event["usage"])
            case {"type": "clivsmcp", "subtype": "retry"}:
                self._retry_times.append(float(event["timestamp"]))

    def _finish_turn(self, part: Event) -> None:
        """Add the turn that a `step_finish` event closes."""
        turn = Turn(
            model=self.model,
            tokens=_read_usage(part["tokens"]),
            text="\n".join(self._latest_texts),
        )
        self._turns.append(turn)
        self._cost += part.get("cost") or 0
        reason = part.get("reason", "")
        self.reported_ending = {"ending": _ENDING_OF_REASON.get(reason)}

    def transcript(self) -> Transcript:
        """Return the turns and calls so far, with their tokens, cost and time spent on retries."""
        ending = self.ending_fields().get("ending")
        cut_turn = self._cut_turn(ending)
        tokens = self._total_tokens(ending, cut_turn)
        models = {}
        if tokens is not None:
            models[self.model] = tokens
        still_retrying = any(self._next_turn_start(time) is None for time in self._retry_times)
        return self.build_transcript(
            self._calls,
            answer="\n".join(self._latest_texts),
            turns=self._turns,
            tokens=tokens,
            models=models,
            cost_usd=round(self._cost, 9) or None,  # OpenCode says 0 for a model with no price
            last_turn_unknown=cut_turn is not None,
            backing_off=still_retrying and ending in (None, "interrupted"),
            backoff_seconds=self._backoff_seconds(),
        )

    def _cut_turn(self, ending: str | None) -> Tokens | None:
        """Return the least that a turn used which began and never finished, if there is one."""
        if ending in ("completed", "refused"):
            return None
        last_context = self._turns[-1].tokens.context if self._turns else 0
        if self._latest_request and self._latest_request.context != last_context:
            return self._latest_request.inexact()
        if len(self._turn_start_times) > len(self._turns):
            # Its request held all of the one before it, at best from the cache.
            return Tokens(cache_read=last_context, exact=False)
        return None

    def _total_tokens(self, ending: str | None, cut_turn: Tokens | None) -> Tokens | None:
        """Add up the turns. The sum is exact only if the stream was read whole, to its end."""
        total = Tokens.sum(turn.tokens for turn in self._turns)
        if cut_turn is not None:
            total = Tokens.sum([total, cut_turn])
        if not total.total:
            return None
        if ending in ("completed", "limit", "refused") and not self.misread:
            return total
        return total.inexact()

    def _backoff_seconds(self) -> float:
        """Add up the time from the first failed request before each turn to that turn's start."""
        first_failures: dict[float, float] = {}
        for time in sorted(self._retry_times):
            turn_start = self._next_turn_start(time)
            if turn_start:
                first_failures.setdefault(turn_start, time)
        milliseconds = sum(turn_start - time for turn_start, time in first_failures.items())
        return milliseconds / 1000

    def _next_turn_start(self, time: float) -> float | None:
        """Return when the first turn after this time began, or None if none did."""
        for turn_start in self._turn_start_times:
            if turn_start > time:
                return turn_start
        return None


def _read_usage(tokens: Event) -> Tokens:
    """Return a step's tokens.

    OpenCode's input count leaves out what was cached, and its output count leaves out reasoning.
    """
    return Tokens(
        input=tokens["input"],
        output=tokens["output"] + tokens.get("reasoning", 0),
        cache_read=tokens["cache"]["read"],
        cache_write=tokens["cache"]["write"],
    )


def _read_error(error: Event) -> TranscriptFields:
    """Return the ending that one of OpenCode's errors stands for."""
    name = error["name"]
    data = error.get("data") or {}
    message = str(data.get("message", name))
    if name in _ENDING_OF_ERROR:
        return {"ending": _ENDING_OF_ERROR[name]}
    return api_failure("OpenCode", data.get("statusCode"), message)
