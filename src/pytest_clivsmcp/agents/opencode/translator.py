"""How a scripted model gets things done in OpenCode."""

import json
import re
import threading
from collections.abc import Collection

from ...config.servers import tool_prefix
from ...records.transcript import AvailableTools
from ..launch import Launch
from ..rehearsal.actions import Action, Call, Reply, Shell, Write
from ..rehearsal.openai_api import prompt_size
from ..rehearsal.player import Moves, Use
from ..rehearsal.usage import Json, RequestSize, blocks, estimate
from ..rehearsing import full_name, short_names
from .config import has_skill_tool
from .stream import neutral_name, own_prefix, read_call


class OpenCodeTranslator:
    def __init__(self, launch: Launch) -> None:
        self.request: Json = {}
        self._launch, self._servers = launch, launch.surface.servers
        self._failed: dict[str, bool] = {}
        self._heard = threading.Condition()

    def hear(self, event: Json) -> None:
        """The model is told only a call's text, so whether it failed comes from the stream."""
        if event.get("type") == "tool_use":
            with self._heard:
                self._failed[event["part"]["callID"]] = read_call(event["part"]).is_error
                self._heard.notify()

    def _schemas(self) -> dict[str, Json]:
        return {tool["function"]["name"]: tool for tool in self.request.get("tools", [])}

    def _listed(self) -> list[str]:
        return [neutral_name(own, self._servers) for own in self._schemas()]

    def opening(self) -> Moves[frozenset[str]]:
        if skill := self._launch.surface.skill:
            yield Use("skill", {"name": skill})
        return short_names(self._listed(), self._servers)

    def act(self, action: Action) -> Moves[Reply]:
        match action:
            case Shell(command):
                return (yield Use("bash", {"command": command, "description": "Run a command"}))
            case Write() if "apply_patch" in self._schemas():  # for OpenAI's models
                return (yield Use("apply_patch", {"patchText": action.as_patch()}))
            case Write(path, content):
                target = str(self._launch.workdir / path)
                return (yield Use("write", {"filePath": target, "content": content}))
            case Call(tool, arguments):
                name = full_name(tool, self._listed(), self._servers)
                for server in self._servers:
                    name = re.sub(f"^{tool_prefix(server)}", own_prefix(server), name)
                return (yield Use(name, dict(arguments)))

    def reply_to(self, use: Use) -> Reply | None:
        for message in reversed(self.request["messages"]):
            if message.get("tool_call_id") == use.id:
                text = "\n".join(block.get("text", "") for block in blocks(message["content"]))
                with self._heard:  # the next request can come before the stream's word
                    self._heard.wait_for(lambda: use.id in self._failed, timeout=10)
                return Reply(text, self._failed.get(use.id, False))
        return None

    def size(self) -> RequestSize:
        system = [message for message in self.request["messages"] if message["role"] == "system"]
        tools = {self._shown(own): estimate(schema) for own, schema in self._schemas().items()}
        return RequestSize(prompt_size(self.request), estimate(system), tools)

    def _shown(self, own: str) -> str:
        neutral = neutral_name(own, self._servers)
        return neutral if neutral.startswith("mcp__") else own

    def offer(self, down: Collection[str]) -> AvailableTools:
        system = json.dumps(self.request["messages"][0])
        skills = re.findall(r"<skill>\\n\s*<name>([^<]+)</name>", system)
        unused = [] if has_skill_tool(self._launch) else ["Skill"]
        return AvailableTools(
            tools=sorted(set(self._listed())),
            servers={name: "failed" if name in down else "connected" for name in self._servers},
            skills=skills,
            fixed=["edit"]
            if "edit" in self._schemas() and "Edit" not in self._launch.arm.tools
            else [],
            lacking=["ToolSearch", "Edit", *unused],
        )
