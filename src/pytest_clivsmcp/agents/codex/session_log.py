"""What Codex's log of a session has and its stream lacks, as events of ours.

turn    one request's usage
call    a call that the stream does not show
item    which turn the stream's next finished item belongs to, and where it ran
"""

import re
from collections.abc import Iterator
from pathlib import Path

from ...store.transcripts import Event, decode_event
from ..streams import own_event

_SHOWN_ITEMS = {"CommandExecution", "McpToolCall", "FileChange", "AgentMessage"}
_SHOWN_CALLS = {
    *("exec_command", "apply_patch", "update_plan"),
    *("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"),
}


_NEVER_STARTED = re.compile(
    "unsupported (custom tool )?call|apply_patch verification failed|failed to parse function arg"
)


class SessionLog:
    def __init__(self, home: Path) -> None:
        self.turns = 0
        self._home, self._position = home, 0
        self._awaited: dict[str, Event] = {}
        self._speaking = 0  # the turn in which the model last said or called something

    def news(self) -> Iterator[str]:
        if (log := min(self._home.glob("sessions/*/*/*/*.jsonl"), default=None)) is None:
            return
        with log.open("rb") as file:
            file.seek(self._position)
            for line in (line for line in file if line.endswith(b"\n")):
                self._position += len(line)
                if event := self._translate(decode_event(line.decode(errors="replace")) or {}):
                    yield event

    def _translate(self, entry: Event) -> str | None:
        match entry:
            case {"type": "token_usage_record", "payload": {"usage": usage} as record}:
                self.turns += 1
                return own_event("turn", usage=usage, model=record.get("model"))
            case {"payload": {"type": "item_completed", "item": {"type": str(kind)} as item}}:
                turn = self.turns if kind == "AgentMessage" else self._speaking
                cwd = str(item.get("cwd") or "").removeprefix("file://")
                return own_event("item", turn=turn, cwd=cwd) if kind in _SHOWN_ITEMS else None
            case {"type": "response_item", "payload": {"type": str(kind)} as item}:
                if kind.endswith("_call"):
                    return self._take_call(item)
                # A call that Codex would not start has no item in the stream.
                call, said = (
                    self._awaited.pop(str(item.get("call_id")), None),
                    str(item.get("output")),
                )
                if call and _NEVER_STARTED.match(said):
                    return own_event("call", **call, refusal=said)
        return None

    def _take_call(self, item: Event) -> str | None:
        self._speaking = self.turns
        name, space = (
            item.get("name") or item["type"].removesuffix("_call"),
            str(item.get("namespace")),
        )
        is_mcp = space.startswith("mcp__")
        given = item.get("input", item.get("arguments"))
        call = {"name": f"{space}__{name}" if is_mcp else name, "input": given, "turn": self.turns}
        if is_mcp or name in _SHOWN_CALLS:
            self._awaited[str(item.get("call_id"))] = call
            return None
        return own_event("call", **call)
