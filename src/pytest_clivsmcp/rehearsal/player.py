"""Playing a script as Claude Code's model: from neutral actions to its tool calls."""

import json
import re
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

from ..records.base import SetupError
from ..records.servers import tool_prefix
from ..records.surface import Surface
from .actions import ArmName, Call, Reply, Script, Shell, Write
from .usage import Json, blocks

_REMINDER = re.compile(r"\s*<system-reminder>.*?</system-reminder>\n?", re.S)

_Moves = Generator[tuple[str, dict[str, Any]], Reply, str]


class Player:
    """`fault` says how the script broke, if it did."""

    def __init__(
        self, script: Script | None, prompt: str, arm: ArmName, surface: Surface, workdir: Path
    ) -> None:
        self.fault: str | None = None
        self._surface, self._workdir = surface, workdir
        self._moves = self._play(script, prompt, arm)
        self._request: Json = {}
        self._last: Json | None = None
        self._count = 0

    def answer(self, request: Json) -> Json:
        """The model's next content block. A repeated request gets the same one again."""
        self._request = request
        reply = self._last and _reply_to(self._last.get("id"), request)
        if self._last is None or reply:
            self._last = self._advance(reply or None)
        return self._last

    def _advance(self, reply: Reply | None) -> Json:
        try:
            name, arguments = self._moves.send(reply) if reply else next(self._moves)
            arguments = json.loads(json.dumps(arguments))
        except StopIteration as stop:
            return {"type": "text", "text": str(stop.value)}
        except SetupError as error:
            self.fault = f"the rehearsal broke: {error}"
            return {"type": "text", "text": "The rehearsal script broke."}
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            self.fault = (
                f"the rehearsal script broke at {Path(frame.filename).name}:{frame.lineno}: "
                f"{type(error).__name__}: {error}"
            )
            return {"type": "text", "text": "The rehearsal script broke."}
        self._count += 1
        call_id = f"toolu_{self._count:024}"
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def _play(self, script: Script | None, prompt: str, arm: ArmName) -> _Moves:
        if script is None:
            return "I have no tool that can do this."
        prefixes = [tool_prefix(server) for server in self._surface.servers]
        arm.tools = frozenset(
            name.removeprefix(prefix)
            for name in self._listed()
            for prefix in prefixes
            if name.startswith(prefix)
        )
        if self._surface.skill:
            yield "Skill", {"skill": self._surface.skill}
        actions = script(prompt, arm)
        if not isinstance(actions, Generator):
            raise TypeError("a script must be a generator, which yields Shell, Call and Write")
        try:
            action = next(actions)
            while True:
                action = actions.send((yield from self._act(action)))
        except StopIteration as stop:
            return str(stop.value or "Done.")

    def _act(self, action: object) -> Generator[tuple[str, dict[str, Any]], Reply, Reply]:
        match action:
            case Shell(command):
                return (yield "Bash", {"command": command})
            case Write(path, content):
                return (yield "Write", {"file_path": str(self._workdir / path), "content": content})
            case Call(tool, arguments):
                name = self._full_name(tool)
                loaded = {schema["name"] for schema in self._request.get("tools", [])}
                if name not in loaded and "ToolSearch" in loaded:
                    yield "ToolSearch", {"query": f"select:{name}"}
                return (yield name, dict(arguments))
        raise TypeError(f"a script yields Shell, Call or Write, not {action!r}")

    def _listed(self) -> set[str]:
        """Deferred tools are named only in the text of a reminder."""
        return set(re.findall(r"mcp__[\w-]+", json.dumps(self._request)))

    def _full_name(self, tool: str) -> str:
        if tool.startswith("mcp__"):
            return tool
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", tool)
        names = [tool_prefix(server) + plain for server in self._surface.servers]
        listed = self._listed()
        return next((name for name in names if name in listed), names[0] if names else tool)


def _reply_to(call_id: str | None, request: Json) -> Reply | None:
    for message in reversed(request["messages"]):
        for block in blocks(message["content"]):
            if call_id and block.get("tool_use_id") == call_id:
                texts = (_REMINDER.sub("", p.get("text", "")) for p in blocks(block.get("content")))
                return Reply("\n".join(filter(None, texts)), bool(block.get("is_error")))
    return None
