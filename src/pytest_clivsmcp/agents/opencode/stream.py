"""OpenCode's stream, read into a neutral transcript."""

import re
from collections.abc import Iterable
from typing import Any

from ...config.servers import tool_prefix
from ...records.surface import Surface
from ...records.transcript import Tokens, ToolCall, Transcript, Turn
from ...store.transcripts import Event, Scrubber
from ..outside_reads import WITHHELD, OutsideReadDetector
from ..streams import StreamReader, answered, api_failure, tool_fault

# Its tools by the names that arms use. One permission covers the three that write.
NEUTRAL_NAMES = {
    **dict.fromkeys(("write", "edit", "apply_patch"), "Write"),
    **{name.lower(): name for name in ("Bash", "Read", "Glob", "Grep", "Skill", "Task")},
    **{name.lower(): name for name in ("TodoWrite", "WebFetch", "WebSearch")},
    **dict.fromkeys(("list_mcp_resources", "list_mcp_resource_templates"), "ListMcpResourcesTool"),
    "read_mcp_resource": "ReadMcpResourceTool",
    "question": "AskUserQuestion",
}
_DENIAL = "The user has specified a rule which"
_REFUSAL = re.compile(f"Model tried to call unavailable tool|{_DENIAL}")


def own_prefix(server: str) -> str:
    return tool_prefix(server).removeprefix("mcp__")[:-1]


def neutral_name(own: str, servers: Iterable[str] | None) -> str:
    """Where the servers are not known, an MCP tool's server is taken to be its first word."""
    if own in NEUTRAL_NAMES:
        return NEUTRAL_NAMES[own]
    for server in sorted(own.split("_")[:1] if servers is None else servers, key=len, reverse=True):
        if own.startswith(own_prefix(server)):
            return tool_prefix(server) + own.removeprefix(own_prefix(server))
    return own


def read_call(part: Event, servers: Iterable[str] | None = None) -> ToolCall:
    own, state = str(part["tool"]), part["state"]
    given = state["input"] if isinstance(state.get("input"), dict) else {}
    text, failed = str(state.get("output") or state.get("error") or ""), state["status"] == "error"
    call = ToolCall(
        name=neutral_name(own, servers),
        own_name=own,
        input=given,
        command=str(given.get("command", "")) if own == "bash" else None,
        skill=str(given.get("name", "")) if own == "skill" else None,
        # It hands a call that it cannot run to a tool of this name.
        refused=own == "invalid" or (failed and bool(_REFUSAL.match(text))),
        denied=failed and text.startswith(_DENIAL),
    )
    failed = failed or (own == "bash" and (state.get("metadata") or {}).get("exit") != 0)
    return answered(call, text, failed=failed, pictures=len(state.get("attachments") or []))


def read_usage(tokens: Event) -> Tokens:
    """Its input leaves out what was cached, and its output leaves out reasoning."""
    return Tokens(
        input=tokens["input"],
        output=tokens["output"] + tokens.get("reasoning", 0),
        cache_read=tokens["cache"]["read"],
        cache_write=tokens["cache"]["write"],
    )


class OpenCodeReader(StreamReader):
    agent = "opencode"

    def __init__(self) -> None:
        super().__init__()
        self._turns: list[Turn] = []
        self._calls: list[ToolCall] = []
        self._texts: list[str] = []
        self._cost = 0.0
        self._ending: dict[str, Any] = {}
        self._starts: list[float] = []
        self._retries: list[float] = []

    def take(self, event: Event) -> None:
        self.recognised |= "sessionID" in event
        match event:
            case {"type": "step_start"}:
                self._starts.append(float(event["timestamp"]))
                self._ending, self._texts = {}, []
            case {"type": "text", "part": part}:
                self._texts.append(str(part["text"]))
            case {"type": "tool_use", "part": part}:
                call = read_call(part, self.start.get("servers"))
                self._calls.append(call.model_copy(update={"turn": len(self._turns)}))
            case {"type": "step_finish", "part": part}:
                model, text = str(self.start.get("model", "unknown")), "\n".join(self._texts)
                self._turns.append(Turn(model=model, tokens=read_usage(part["tokens"]), text=text))
                self._cost += part.get("cost") or 0
                endings = {"stop": "completed", "content-filter": "completed", "length": "limit"}
                self._ending = {"ending": endings.get(part.get("reason"))}
            case {"type": "error", "error": {"name": str(name)} as error}:
                data = error.get("data") or {}
                self._ending = api_failure(
                    "OpenCode", data.get("statusCode"), str(data.get("message", name))
                )
                if name in (
                    "ContextOverflowError",
                    "MessageOutputLengthError",
                    "MessageAbortedError",
                ):
                    self._ending = {"ending": "interrupted" if "Aborted" in name else "limit"}
            case {"type": "clivsmcp", "subtype": "retry"}:
                self._retries.append(float(event["timestamp"]))

    def transcript(self) -> Transcript:
        fields = {"ending": "limit"} if self.stopped_at_limit else self._ending
        total = Tokens.sum(turn.tokens for turn in self._turns)
        is_whole = fields.get("ending") in ("completed", "limit") and not self.misread
        tokens = None if not total.total else total if is_whole else total.inexact()
        # From the first failure before a turn to that turn's start.
        waits: dict[float | None, float] = {}
        for time in sorted(self._retries):
            waits.setdefault(next((start for start in self._starts if start > time), None), time)
        return Transcript.model_validate(
            {
                "answer": "\n".join(self._texts),
                "turns": self._turns,
                "tool_calls": self._calls,
                "tokens": tokens,
                "models": {self._turns[0].model: tokens} if tokens else {},
                "cost_usd": round(self._cost, 9) or None,  # 0 is for a model with no price
                "offer": self.offer,
                "error": next(filter(None, map(tool_fault, self._calls)), None),
                "last_turn_unknown": len(self._starts) > len(self._turns)
                and not fields.get("ending"),
                "backing_off": None in waits and fields.get("ending") in (None, "interrupted"),
                "backoff_seconds": sum(end - time for end, time in waits.items() if end) / 1000,
                **fields,
            }
        )


def scrubber(surface: Surface) -> Scrubber:
    bounds = OutsideReadDetector(surface)

    def scrub(event: Event) -> Event:
        match event:
            case {"type": "clivsmcp", "subtype": "start", "cwd": str(cwd)}:
                bounds.start_in(cwd)
            case {
                "type": "tool_use",
                "part": {"tool": _, "state": {"status": "completed"} as state} as part,
            }:
                if bounds.is_left_by(read_call(part)):
                    exit_code = (state.get("metadata") or {}).get("exit")
                    state |= {
                        "output": WITHHELD,
                        "metadata": {"exit": exit_code},
                        "attachments": [],
                    }
        return event

    return scrub
