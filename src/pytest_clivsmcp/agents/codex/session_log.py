"""Reading Codex's log of a session: a user's own as a whole, and a trial's as it grows.

In a trial, each fact that the stream lacks becomes one of our own events:

turn    one request's usage
call    a call that the stream does not show
item    which turn the stream's next finished item belongs to, and where it ran
"""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ...model.replies import read_codex_usage
from ...records.transcript import Tokens, ToolCall, Transcript, Turn
from ...store.transcripts import Event, decode_event
from ..streams import own_event, with_result
from .stream import RESOURCE_TOOLS, read_item, read_logged_call

# The items and the tools that the stream shows too, by their names in the log.
_ITEMS_IN_STREAM = {"CommandExecution", "McpToolCall", "FileChange", "AgentMessage"}
_TOOLS_IN_STREAM = {"exec_command", "apply_patch", "update_plan", *RESOURCE_TOOLS}
# How Codex answers a call that it would not start.
_NEVER_STARTED = re.compile(
    "unsupported (custom tool )?call|apply_patch verification failed|failed to parse function arg"
)
# What Codex puts before a tool's own words.
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Process|Exit code|Original token|Total output|Script).*\n)+"
    r"Output:\n?"
)
_FAILURE_IN_HEADER = re.compile(r"(?:exited with code|Exit code:) (?!0)")
_DECLINED = re.compile(r"(?:exec command |exec_command failed.*)?(?:rejected|aborted) by user")
# Older versions have other names for the shell.
_SHELLS = ("exec_command", "shell_command", "shell", "local_shell")


class SessionLog:
    """Reads the log in Codex's home folder as it grows.

    Attributes:
        turns: How many requests the model has answered so far.
    """

    def __init__(self, home: Path) -> None:
        self.turns = 0
        self._home = home
        self._bytes_read = 0
        # The calls that the stream is expected to show, by id, until their output is logged.
        self._pending_calls: dict[str, Event] = {}
        self._turn_of_last_call = 0

    def new_events(self) -> Iterator[str]:
        """Yield our events for the whole lines that the log has gained since the last reading."""
        log = min(self._home.glob("sessions/*/*/*/*.jsonl"), default=None)
        if log is None:
            return
        with log.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n"):
                    continue
                self._bytes_read += len(line)
                entry = decode_event(line.decode(errors="replace")) or {}
                if event := self._translate(entry):
                    yield event

    def _translate(self, entry: Event) -> str | None:
        match entry:
            case {"type": "token_usage_record", "payload": {"usage": usage} as record}:
                self.turns += 1
                return own_event("turn", usage=usage, model=record.get("model"))
            case {"payload": {"type": "item_completed", "item": {"type": str()} as item}}:
                return self._translate_finished_item(item)
            case {"type": "response_item", "payload": {"type": str(kind)} as item}:
                if kind.endswith("_call"):
                    return self._translate_call(item)
                return self._translate_output(item)
        return None

    def _translate_finished_item(self, item: Event) -> str | None:
        """Return an event with an item's turn and folder, if the stream shows that item."""
        if item["type"] not in _ITEMS_IN_STREAM:
            return None
        # A call can finish after its turn has been counted.
        turn = self.turns if item["type"] == "AgentMessage" else self._turn_of_last_call
        cwd = str(item.get("cwd") or "").removeprefix("file://")
        return own_event("item", turn=turn, cwd=cwd)

    def _translate_call(self, item: Event) -> str | None:
        """Return an event for a call that the stream never shows. Keep any other call pending."""
        self._turn_of_last_call = self.turns
        call = _call_event(item, self.turns)
        if call["name"].startswith("mcp__") or call["name"] in _TOOLS_IN_STREAM:
            self._pending_calls[str(item.get("call_id"))] = call
            return None
        return own_event("call", **call)

    def _translate_output(self, item: Event) -> str | None:
        """Return an event for a call that Codex would not start, which the stream leaves out."""
        call = self._pending_calls.pop(str(item.get("call_id")), None)
        output = str(item.get("output"))
        if call and _NEVER_STARTED.match(output):
            return own_event("call", **call, refusal=output)
        return None


class CodexLogReader:
    """Reads one conversation of a log, as a `logs.LogReader`.

    A call has up to three entries: what the model asked for, how that ended, and what the model
    was shown. One that a script makes has only the second.
    """

    def __init__(self, seen: set[int]) -> None:
        self._seen = seen
        self._model = "unknown"
        self._turns: list[Turn] = []
        self._calls: dict[str, ToolCall] = {}
        self._texts: list[str] = []
        self._has_uncounted_reply = False
        # Older versions log a request's usage before the reply, and not after it.
        self._usage_comes_first = False
        # A subagent's log begins with a copy of its parent's.
        self._first_own_ordinal = 0
        self._is_in_a_copy = False
        # The id of the latest script, and its turn.
        self._script: tuple[str, int] | None = None

    @staticmethod
    def owns(entry: Event) -> bool:
        return "payload" in entry and entry.get("type") in ("session_meta", "response_item")

    @staticmethod
    def speaker(entry: Event) -> str:
        return ""

    @staticmethod
    def is_compaction(entry: Event) -> bool:
        return entry.get("type") == "compacted"

    def take_entry(self, entry: Event, line: int) -> None:
        if entry.get("ordinal", 0) < self._first_own_ordinal:
            return
        payload = entry["payload"]
        match entry["type"], payload:
            case "session_meta", {"subagent_history_start_ordinal": int(ordinal)}:
                self._first_own_ordinal = ordinal
            case "turn_context", {"model": str(model)}:
                self._model = model
            case "response_item", {"type": str(kind)} if kind.endswith("_call"):
                self._take_call(payload, line)
            case _ if self._is_in_a_copy:
                return
            case "response_item", {"type": "message", "role": "assistant"}:
                self._texts.append(_text_of(payload["content"]))
                self._has_uncounted_reply = True
            case "response_item", {"type": "message" | "agent_message"} if self._turns:
                size = self._turns[-1].other_input + len(_text_of(payload["content"]))
                self._turns[-1] = self._turns[-1].model_copy(update={"other_input": size})
            case "response_item", {"call_id": call_id} if call_id in self._calls:
                self._take_output(call_id, _text_of(payload.get("output", payload.get("tools"))))
            case "event_msg", {"type": "token_count", "info": {"last_token_usage": usage} as info}:
                self._take_usage(read_codex_usage(usage), info.get("total_token_usage"))
            case "event_msg", {"type": "item_completed", "item": item}:
                self._take_ending(item["id"], item, line)
            case "event_msg", {"call_id": call_id}:
                self._take_ending(call_id, payload, line)

    def _take_call(self, item: Event, line: int) -> None:
        call_id = item.get("call_id") or item.get("id") or f"line {line}"
        event = _call_event(item, max(0, len(self._turns) - self._usage_comes_first))
        # Some gateways reuse ids.
        identity = hash((call_id, repr(event["input"])))
        self._is_in_a_copy = identity in self._seen
        if self._is_in_a_copy:
            return
        self._seen.add(identity)
        self._has_uncounted_reply = True
        call = read_logged_call(event)
        changes: dict[str, object] = {"line": line}
        if call.own_name in _SHELLS:
            command = call.input.get("cmd", call.input.get("command"))
            changes |= {"name": "Bash", "command": _command_line(command)}
        elif call.own_name == "exec":
            self._script = call_id, call.turn
        if call_id in self._calls:
            self._calls[f"{call_id} before {line}"] = self._calls.pop(call_id)
        self._calls[call_id] = call.model_copy(update=changes)

    def _take_usage(self, tokens: Tokens, total: object) -> None:
        """Add a turn. Codex also repeats the last count, and logs estimates that have no input."""
        identity = hash((tokens, repr(total)))
        is_repeated = identity in self._seen and (
            self._usage_comes_first or not self._has_uncounted_reply
        )
        if is_repeated or not tokens.context:
            return
        self._seen.add(identity)
        if not self._turns:
            self._usage_comes_first = not self._has_uncounted_reply
        self._has_uncounted_reply = False
        self._turns.append(Turn(model=self._model, tokens=tokens, text="\n".join(self._texts)))
        self._texts = []

    def _take_ending(self, call_id: str, item: Event, line: int) -> None:
        stream_item = _as_in_the_stream(item)
        call = read_item(stream_item) if stream_item else None
        if call is None:
            return
        if call_id in self._calls:
            kept = self._calls[call_id].model_dump(include={"input", "turn", "line"})
            self._calls[call_id] = call.model_copy(update=kept)
        elif self._script:
            script_id, turn = self._script
            # The calls that a script makes stand for it, unless it also loads schemas.
            if script_id in self._calls and not self._calls[script_id].loads_schemas:
                del self._calls[script_id]
            self._calls[call_id] = call.model_copy(update={"turn": turn, "line": line})

    def _take_output(self, call_id: str, text: str) -> None:
        call = self._calls[call_id]
        failed = call.is_error
        if header := _HEADER.match(text):
            failed |= _FAILURE_IN_HEADER.search(header[0]) is not None
            text = text[header.end() :]
        elif call.own_name == "shell" and (wrapped := decode_event(text)):
            failed |= bool(wrapped["metadata"]["exit_code"])
            text = str(wrapped["output"])
        elif _NEVER_STARTED.match(text) or _DECLINED.match(text):
            failed = True
            call = call.model_copy(update={"refused": True, "denied": bool(_DECLINED.match(text))})
        self._calls[call_id] = with_result(call, text, failed=failed, pictures=call.pictures)

    def transcript(self) -> Transcript:
        total = Tokens.sum(turn.tokens for turn in self._turns)
        last_text = self._turns[-1].text if self._turns else ""
        return Transcript(
            answer="\n".join(self._texts) or last_text,
            turns=self._turns,
            tool_calls=sorted(self._calls.values(), key=lambda call: call.line or 0),
            tokens=total,
            models={self._turns[-1].model: total} if self._turns else {},
        )


def _call_event(item: Event, turn: int) -> Event:
    """Return the fields of our `call` event, for what the model asked for."""
    name = item.get("name") or item["type"].removesuffix("_call")
    namespace = str(item.get("namespace"))
    if namespace.startswith("mcp__"):
        name = f"{namespace.removesuffix('__')}__{name}"
    arguments = item.get("input", item.get("arguments", item.get("action")))
    return {"name": name, "input": arguments, "turn": turn}


def _as_in_the_stream(item: Event) -> Event | None:
    """Return the end of a command or an MCP call as the stream shows it. Versions differ."""
    match item:
        case {"type": "CommandExecution" | "exec_command_end", "command": command}:
            status = item.get("status") or ("failed" if item.get("exit_code") else "completed")
            fields = {"command": _command_line(command), "status": status}
            return item | fields | {"type": "command_execution"}
        case {"type": "McpToolCall"}:
            return item | {"type": "mcp_tool_call"}
        case {"type": "mcp_tool_call_end", "invocation": invocation, "result": dict(outcome)}:
            result = outcome.get("Ok")
            status = "failed" if result is None or result.get("isError") else "completed"
            fields = {"status": status, "result": result, "error": {"message": outcome.get("Err")}}
            return {"type": "mcp_tool_call", **invocation, **fields}
    return None


def _command_line(command: object) -> str:
    """Return a command as the model wrote it, given as text or as a program's arguments."""
    match command:
        case [_shell, "-c" | "-lc", str(script)]:
            return script
        case [*words]:
            return shlex.join(map(str, words))
    return str(command)


def _text_of(content: object) -> str:
    """Return the text of a message or an output, which is a string or a list of parts."""
    if not isinstance(content, list):
        return str(content or "")
    parts = (part for part in content if part.get("type") != "input_image")
    return "\n".join(str(part.get("text", part)) for part in parts)
