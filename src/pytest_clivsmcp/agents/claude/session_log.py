"""Reading the log that Claude Code keeps of a session. Its messages are those of the stream."""

import re

from ...records.models import USUAL_BYTES_PER_TOKEN
from ...store.transcripts import Event
from ..streams import PICTURE_SIZE
from .events import content_blocks
from .stream import ClaudeReader

# How a denied call is answered, for versions whose log has no `toolDenialKind`.
_DENIED = re.compile(
    r"The user doesn't want to|Claude requested permissions|\[Request interrupted"
    r"|This command requires approval|PreToolUse:"
)


class ClaudeLogReader(ClaudeReader):
    """Reads one conversation of a log, as a `logs.LogReader`."""

    def __init__(self, seen: set[int]) -> None:
        super().__init__()
        self._seen = seen
        self._uuids: set[str] = set()

    @staticmethod
    def owns(entry: Event) -> bool:
        return "sessionId" in entry and "type" in entry

    @staticmethod
    def speaker(entry: Event) -> str:
        return f"subagent {entry.get('agentId')}" if entry.get("isSidechain") else ""

    @staticmethod
    def is_compaction(entry: Event) -> bool:
        return entry.get("subtype") == "compact_boundary"

    def take_entry(self, entry: Event, line: int) -> None:
        if "uuid" in entry:
            if entry["uuid"] in self._uuids:
                return
            self._uuids.add(entry["uuid"])
        match entry:
            case {"type": "assistant", "message": {"content": content} as body}:
                # Some gateways give every message the same id.
                identity = hash((body.get("id") or entry.get("uuid"), repr(content)))
                if identity not in self._seen and body.get("model") != "<synthetic>":
                    self._seen.add(identity)
                    self._take_reply(entry, line)
            case {"type": "user", "message": body}:
                for block in content_blocks(body):
                    self._take_input(block, is_denied="toolDenialKind" in entry)
            case {"type": "attachment", "attachment": attachment}:
                self._add_input(len(str(entry.get("rendered") or attachment.get("content") or "")))

    def _take_reply(self, entry: Event, line: int) -> None:
        body = entry["message"]
        self._take_assistant(entry)
        for block in content_blocks(body):
            if block.get("type") == "tool_use":
                self._update_call(block.get("id"), line=line)
        message = self._messages_by_id.get(body.get("id"), self._messages[-1])
        # A message that a compaction kept has lost its counts, so it shows nothing of the context.
        message.aside = not message.tokens.context
        if not body.get("stop_reason"):  # its output count is a placeholder
            blocks = content_blocks(body)
            written = sum(len(str(each.get("input") or each.get("text") or "")) for each in blocks)
            output = max(message.tokens.output, round(written / USUAL_BYTES_PER_TOKEN))
            message.tokens = message.tokens.model_copy(update={"output": output})

    def _take_input(self, block: Event, *, is_denied: bool) -> None:
        if block.get("type") != "tool_result":
            self._add_input(len(block["text"]) if "text" in block else PICTURE_SIZE)
            return
        self._take_tool_result(block)
        if block.get("is_error") and (is_denied or _DENIED.match(str(block.get("content")))):
            self._update_call(block.get("tool_use_id"), refused=True, denied=True)

    def _add_input(self, characters: int) -> None:
        if self._messages:
            self._messages[-1].other_input += characters
