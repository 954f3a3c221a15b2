"""Turning a rehearsal script's actions into OpenCode's tool calls."""

import json
import re
import threading
from collections.abc import Collection

from ...config.servers import tool_prefix
from ...model.apis import prompt_size
from ...model.player import Moves, Use
from ...model.script import Action, Call, Repeat, Reply, Shell, Write
from ...model.tool_names import full_name, short_names
from ...model.usage import Json, RequestSize, blocks, estimate
from ...records.transcript import AvailableTools
from ..launch import Launch
from .stream import neutral_name, own_prefix, read_call

# An entry of OpenCode's list of skills, as JSON spells it: <skill>\n  <name>NAME</name>
_LISTED_SKILL = re.compile(r"<skill>\\n\s*<name>([^<]+)</name>")
_STREAM_WAIT_SECONDS = 10


class OpenCodeTranslator:
    """The `ScriptTranslator` for OpenCode.

    OpenCode tells the model only the text of a call's result. Whether the call failed comes from
    the stream, which another thread passes to `take_event`.
    """

    def __init__(self, launch: Launch) -> None:
        self.request: Json = {}
        self._launch = launch
        self._servers = launch.surface.servers
        # OpenCode stops listing the tools of a server that has died.
        self._listed_at_start: list[str] = []
        self._failed_by_call_id: dict[str, bool] = {}
        self._call_ended = threading.Condition()

    def take_event(self, event: Json) -> None:
        """Note whether a call failed, if this event of the stream ends one."""
        if event.get("type") != "tool_use":
            return
        part = event["part"]
        with self._call_ended:
            self._failed_by_call_id[part["callID"]] = read_call(part).is_error
            self._call_ended.notify()

    def _schemas(self) -> dict[str, Json]:
        """Return the schemas in the latest request, by OpenCode's own names for the tools."""
        return {tool["function"]["name"]: tool for tool in self.request.get("tools", [])}

    def _listed(self) -> list[str]:
        """Return the neutral names of the tools in the latest request."""
        return [neutral_name(own_name, self._servers) for own_name in self._schemas()]

    def opening(self) -> Moves[frozenset[str]]:
        self._listed_at_start = self._listed()
        skill = self._launch.surface.skill
        if skill:
            yield Use("skill", {"name": skill})
        return short_names(self._listed(), self._servers)

    def act(self, action: Action) -> Moves[Reply]:
        match action:
            case Repeat(call):
                return (yield Use(call.own_name or call.name, call.input))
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
                return Reply(text, is_error=self._has_failed(use.id))
        return None

    def _has_failed(self, call_id: str) -> bool:
        """Wait for the stream to say how a call ended, since the next request can come first."""
        with self._call_ended:
            self._call_ended.wait_for(
                lambda: call_id in self._failed_by_call_id, timeout=_STREAM_WAIT_SECONDS
            )
        return self._failed_by_call_id.get(call_id, False)

    def size(self, rate: float) -> RequestSize:
        system = [message for message in self.request["messages"] if message["role"] == "system"]
        tool_sizes = {}
        for own_name, schema in self._schemas().items():
            name = neutral_name(own_name, self._servers)
            if not name.startswith("mcp__"):
                name = own_name  # several built-in tools can share one neutral name
            tool_sizes[name] = estimate(schema, rate)
        return RequestSize(prompt_size(self.request, rate), estimate(system, rate), tool_sizes)

    def available_tools(self, down_servers: Collection[str]) -> AvailableTools:
        """Return the tools and skills that the agent started with."""
        system_prompt = json.dumps(self.request["messages"][0])
        statuses = {
            name: "failed" if name in down_servers else "connected" for name in self._servers
        }
        fixed = []
        # One permission covers writing and editing, so an arm cannot have only the first.
        if "edit" in self._schemas() and "Edit" not in self._launch.arm.tools:
            fixed.append("edit")
        lacking = ["ToolSearch", "Edit"]
        if "Skill" not in self._launch.arm.tools:
            lacking.append("Skill")
        return AvailableTools(
            tools=sorted(set(self._listed_at_start or self._listed())),
            servers=statuses,
            skills=_LISTED_SKILL.findall(system_prompt),
            fixed=fixed,
            lacking=lacking,
        )
