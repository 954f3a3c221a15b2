"""How a scripted model gets things done in Claude Code."""

import json
import re
from pathlib import Path

from ...records.surface import Surface
from ...rehearsal.actions import Action, Call, Reply, Shell, Write
from ...rehearsal.player import Moves, Use
from ...rehearsal.usage import Json, RequestSize, blocks, request_size
from ..rehearsing import full_name, short_names

_REMINDER = re.compile(r"\s*<system-reminder>.*?</system-reminder>\n?", re.S)


class ClaudeVoice:
    def __init__(self, surface: Surface, workdir: Path) -> None:
        self.request: Json = {}
        self._surface, self._workdir = surface, workdir

    def opening(self) -> Moves[frozenset[str]]:
        tools = short_names(self._listed(), self._surface.servers)
        if self._surface.skill:
            yield Use("Skill", {"skill": self._surface.skill})
        return tools

    def act(self, action: Action) -> Moves[Reply]:
        match action:
            case Shell(command):
                return (yield Use("Bash", {"command": command}))
            case Write(path, content):
                target = str(self._workdir / path)
                return (yield Use("Write", {"file_path": target, "content": content}))
            case Call(tool, arguments):
                name = full_name(tool, self._listed(), self._surface.servers)
                loaded = {schema["name"] for schema in self.request.get("tools", [])}
                if name not in loaded and "ToolSearch" in loaded:
                    yield Use("ToolSearch", {"query": f"select:{name}"})
                return (yield Use(name, dict(arguments)))

    def _listed(self) -> set[str]:
        """Deferred tools are named only in the text of a reminder."""
        return set(re.findall(r"mcp__[\w-]+", json.dumps(self.request)))

    def reply_to(self, use: Use) -> Reply | None:
        for message in reversed(self.request["messages"]):
            for block in blocks(message["content"]):
                if block.get("tool_use_id") == use.id:
                    parts = (part.get("text", "") for part in blocks(block.get("content")))
                    texts = (_REMINDER.sub("", text) for text in parts)
                    return Reply("\n".join(filter(None, texts)), bool(block.get("is_error")))
        return None

    def size(self) -> RequestSize:
        return request_size(self.request)._replace(named=frozenset(self._listed()))
