"""What Codex's log of a session has and its stream lacks, as events of ours.

turn    one request's usage
call    a call that the stream does not show
item    which turn the stream's next finished item belongs to
"""

from collections.abc import Iterator
from pathlib import Path

from ...store.transcripts import Event, decode_event
from ..streams import own_event

_SHOWN_ITEMS = {"CommandExecution", "McpToolCall", "FileChange", "AgentMessage"}
_SHOWN_CALLS = {
    *("exec_command", "apply_patch", "update_plan"),
    *("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"),
}


class SessionLog:
    def __init__(self, home: Path) -> None:
        self.turns = 0
        self._home, self._position = home, 0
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
            case {"payload": {"type": "item_completed", "item": {"type": str(kind)}}}:
                turn = self.turns if kind == "AgentMessage" else self._speaking
                return own_event("item", turn=turn) if kind in _SHOWN_ITEMS else None
            case {"type": "response_item", "payload": {"type": str(kind)} as call} if kind.endswith(
                "_call"
            ):
                self._speaking = self.turns
                name = call.get("name") or kind.removesuffix("_call")
                if name not in _SHOWN_CALLS and not str(call.get("namespace")).startswith("mcp__"):
                    given = call.get("input", call.get("arguments"))
                    return own_event("call", name=name, input=given, turn=self.turns)
        return None
