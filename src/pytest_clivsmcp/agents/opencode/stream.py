"""Reading OpenCode's stream into a transcript, and scrubbing it before it is stored."""

import re
from collections.abc import Iterable

from ...config.servers import tool_prefix
from ...model.replies import read_anthropic_usage
from ...records.transcript import Tokens, ToolCall, Transcript, Turn
from ...store.transcripts import Event, describe_picture
from ..streams import (
    WITHHELD,
    AnnotatedStreamReader,
    StreamScrubber,
    TranscriptFields,
    api_failure,
    with_result,
)
from . import NAME

# OpenCode's tools, each with the name that arms use. One permission covers the three that write.
NEUTRAL_NAMES = {
    "write": "Write",
    "edit": "Write",
    "apply_patch": "Write",
    "bash": "Bash",
    "read": "Read",
    "glob": "Glob",
    "grep": "Grep",
    "skill": "Skill",
    "task": "Task",
    "todowrite": "TodoWrite",
    "webfetch": "WebFetch",
    "websearch": "WebSearch",
    "list_mcp_resources": "ListMcpResourcesTool",
    "list_mcp_resource_templates": "ListMcpResourcesTool",
    "read_mcp_resource": "ReadMcpResourceTool",
    "question": "AskUserQuestion",
}
# How the error begins if OpenCode did not run a call: for want of permission, or for any reason.
_DENIAL = "The user has specified a rule which"
_REFUSAL = re.compile(f"Model tried to call unavailable tool|{_DENIAL}")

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

    agent = NAME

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
            case {"type": "clivsmcp", "subtype": "request"}:  # only in runs of earlier releases
                self._latest_request = read_anthropic_usage(event["usage"])
            case {"type": "clivsmcp", "subtype": "retry"}:
                self._retry_times.append(float(event["timestamp"]))

    def _finish_turn(self, part: Event) -> None:
        counts = part["tokens"]
        # OpenCode's input leaves out what was cached, and its output leaves out reasoning.
        tokens = Tokens(
            input=counts["input"],
            output=counts["output"] + counts.get("reasoning", 0),
            cache_read=counts["cache"]["read"],
            cache_write=counts["cache"]["write"],
        )
        text = "\n".join(self._latest_texts)
        self._turns.append(Turn(model=self.model, tokens=tokens, text=text))
        self._cost += part.get("cost") or 0
        self.reported_ending = {"ending": _ENDING_OF_REASON.get(part.get("reason", ""))}

    def transcript(self) -> Transcript:
        ending = self.ending_fields().get("ending")
        cut_turn = self._cut_turn(ending)
        tokens = self._total_tokens(ending, cut_turn)
        still_retrying = any(self._next_turn_start(time) is None for time in self._retry_times)
        return self.build_transcript(
            self._calls,
            answer="\n".join(self._latest_texts),
            turns=self._turns,
            tokens=tokens,
            models={} if tokens is None else {self.model: tokens},
            cost_usd=round(self._cost, 9) or None,  # OpenCode says 0 for a model with no price
            last_turn_unknown=cut_turn is not None,
            backing_off=still_retrying and ending in (None, "interrupted"),
            backoff_seconds=self._backoff_seconds(),
        )

    def _cut_turn(self, ending: str | None) -> Tokens | None:
        """If a turn began and never finished, return a lower bound for its tokens."""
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
        return next((start for start in self._turn_start_times if start > time), None)


class OpenCodeScrubber(StreamScrubber):
    def __call__(self, event: Event) -> Event:
        match event:
            case {"type": "clivsmcp", "subtype": "start", "cwd": str(cwd)}:
                self.start_in(cwd)
            case {
                "type": "tool_use",
                "part": {"tool": _, "state": {"status": "completed"}} as part,
            }:
                if self.reads_outside(read_call(part)):
                    # The metadata repeats the output. Its exit code tells whether the call failed.
                    metadata = {"exit": _exit_code(part["state"])}
                    part["state"].update(output=WITHHELD, metadata=metadata, attachments=[])
        return event


def read_call(part: Event, servers: Iterable[str] | None = None) -> ToolCall:
    """Return the call, with any result, that is in the `part` of a `tool_use` event."""
    own_name = str(part["tool"])
    state = part["state"]
    arguments = state.get("input")
    if not isinstance(arguments, dict):
        arguments = {}
    text = str(state.get("output") or state.get("error") or "")
    is_error = state["status"] == "error"
    call = ToolCall(
        name=neutral_name(own_name, servers),
        own_name=own_name,
        input=arguments,
        command=str(arguments.get("command", "")) if own_name == "bash" else None,
        skill=str(arguments.get("name", "")) if own_name == "skill" else None,
        # OpenCode hands a call that it cannot run to a tool named "invalid".
        refused=own_name == "invalid" or (is_error and bool(_REFUSAL.match(text))),
        denied=is_error and text.startswith(_DENIAL),
    )
    if state["status"] == "running":
        return call
    failed = is_error or (own_name == "bash" and _exit_code(state) != 0)
    pictures = [
        describe_picture(each.get("mime"), str(each.get("url")).partition(",")[2])
        for each in state.get("attachments") or []
    ]
    return with_result(call, text, failed=failed, pictures=pictures)


def _exit_code(state: Event) -> object:
    return (state.get("metadata") or {}).get("exit")


def _read_error(error: Event) -> TranscriptFields:
    name = error["name"]
    data = error.get("data") or {}
    message = str(data.get("message", name))
    if name in _ENDING_OF_ERROR:
        return {"ending": _ENDING_OF_ERROR[name]}
    return api_failure("OpenCode", data.get("statusCode"), message)


def own_prefix(server: str) -> str:
    """Return how OpenCode begins the names of a server's tools: SERVER_ for mcp__SERVER__."""
    return tool_prefix(server).removeprefix("mcp__").removesuffix("_")


def neutral_name(own_name: str, servers: Iterable[str] | None) -> str:
    """Return the name that arms use for one of OpenCode's tools.

    Where the servers are not known, an MCP tool's server is taken to be its first word.
    """
    if own_name in NEUTRAL_NAMES:
        return NEUTRAL_NAMES[own_name]
    if servers is None:
        servers = [own_name.split("_")[0]]
    # The longest goes first, since one server's name may begin with another's.
    for server in sorted(servers, key=len, reverse=True):
        if own_name.startswith(own_prefix(server)):
            return tool_prefix(server) + own_name.removeprefix(own_prefix(server))
    return own_name
