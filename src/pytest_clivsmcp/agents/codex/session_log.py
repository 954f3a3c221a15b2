"""Following Codex's log of a session, for what its stream lacks.

Each such fact becomes one of our own events:

turn    one request's usage
call    a call that the stream does not show
item    which turn the stream's next finished item belongs to, and where it ran
"""

import re
from collections.abc import Iterator
from pathlib import Path

from ...store.transcripts import Event, decode_event
from ..own_events import own_event

# The items and the tools that the stream shows too, by their names in the log.
_ITEMS_IN_STREAM = {"CommandExecution", "McpToolCall", "FileChange", "AgentMessage"}
_TOOLS_IN_STREAM = {
    "exec_command",
    "apply_patch",
    "update_plan",
    "list_mcp_resources",
    "list_mcp_resource_templates",
    "read_mcp_resource",
}
# How Codex answers a call that it would not start.
_NEVER_STARTED = re.compile(
    "unsupported (custom tool )?call|apply_patch verification failed|failed to parse function arg"
)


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
                event = self._translate(entry)
                if event:
                    yield event

    def _translate(self, entry: Event) -> str | None:
        """Return our event for an entry of the log, if it needs one."""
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
        name = item.get("name") or item["type"].removesuffix("_call")
        namespace = str(item.get("namespace"))
        is_mcp = namespace.startswith("mcp__")
        if is_mcp:
            name = f"{namespace}__{name}"
        call = {"name": name, "input": item.get("input", item.get("arguments")), "turn": self.turns}
        if is_mcp or name in _TOOLS_IN_STREAM:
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
