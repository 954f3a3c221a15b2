"""Turning a rehearsal script's actions into Claude Code's tool calls."""

import json
import re
from pathlib import Path

from ...model.player import Moves, Use
from ...model.script import Action, Call, Repeat, Reply, Script, Shell, Write
from ...model.tool_names import full_name, short_names, tools_to_load
from ...model.usage import Json, RequestSize, blocks, request_size
from ...records.surface import Surface
from ...records.transcript import saved_output_in

# A note that Claude Code adds to a tool's result, for the model.
_REMINDER = re.compile(r"\s*<system-reminder>.*?</system-reminder>\n?", re.DOTALL)
# The Read tool begins each line with its number and a tab.
_LINE_NUMBER = re.compile(r"^ *(\d+)\t", re.MULTILINE)
_MCP_TOOL_NAME = re.compile(r"mcp__[\w-]+")


class ClaudeTranslator:
    """The `ScriptTranslator` for Claude Code.

    Given the `script`, it loads that script's MCP schemas together. Given the agent's `home`, it
    reads the long outputs that Claude Code saves there.
    """

    def __init__(
        self,
        surface: Surface,
        workdir: Path,
        script: Script | None = None,
        home: Path | None = None,
    ) -> None:
        self.request: Json = {}
        self._surface = surface
        self._workdir = workdir
        self._script = script
        self._home = home

    def opening(self) -> Moves[frozenset[str]]:
        tools = short_names(self._listed(), self._surface.servers)
        if self._surface.skill:
            yield Use("Skill", {"skill": self._surface.skill})
        return tools

    def act(self, action: Action) -> Moves[Reply]:
        """Carry out an action, and read back any long output that Claude Code saved to a file."""
        match action:
            case Repeat(call):
                yield from self._load_schemas(call.name)
                return (yield Use(call.name, call.input))
            case Shell(command):
                reply = yield Use("Bash", {"command": command})
            case Write(path, content):
                reply = yield from self._write(str(self._workdir / path), content)
            case Call(tool, arguments):
                name = full_name(tool, self._listed(), self._surface.servers)
                yield from self._load_schemas(name)
                reply = yield Use(name, dict(arguments))
        saved_path = self._saved_output(reply)
        if saved_path:
            reply = yield from self._read_saved(saved_path)
        return reply

    def _saved_output(self, reply: Reply) -> str | None:
        """Return the file that holds the whole of this reply, if the script is to read it."""
        path = saved_output_in(reply.text)
        if not path or not self._home or "Read" not in self._loaded():
            return None
        # A tool's text can name any file, and this process is not confined.
        file = Path(path).resolve()
        return path if file.is_relative_to(self._home) and file.is_file() else None

    def _loaded(self) -> set[str]:
        """Return the tools whose schemas are in the latest request."""
        return {schema["name"] for schema in self.request.get("tools", [])}

    def _load_schemas(self, needed: str) -> Moves[None]:
        """Search for a tool whose schema is held back, and for the script's other tools too."""
        loaded = self._loaded()
        if needed not in loaded and "ToolSearch" in loaded:
            wanted = tools_to_load(needed, self._script, self._listed(), self._surface.servers)
            names = ",".join(name for name in wanted if name not in loaded)
            yield Use("ToolSearch", {"query": f"select:{names}"})

    def _write(self, path: str, content: str) -> Moves[Reply]:
        """Write a file. Read it first if Claude Code insists, as it can before replacing one."""
        write = Use("Write", {"file_path": path, "content": content})
        reply = yield write
        if reply.is_error and "has not been read" in reply.text and "Read" in self._loaded():
            yield Use("Read", {"file_path": path})
            reply = yield write
        return reply

    def _read_saved(self, path: str) -> Moves[Reply]:
        """Read a long output back, page by page. Its preview alone would make it look cheap."""
        whole = Path(path).read_text("utf-8", "replace")
        line_count = whole.rstrip("\n").count("\n") + 1
        lines_read = 0
        while lines_read < line_count:
            page = yield Use("Read", {"file_path": path, "offset": lines_read + 1})
            line_numbers = _LINE_NUMBER.findall(page.text)
            if not line_numbers or int(line_numbers[-1]) <= lines_read:
                break
            lines_read = int(line_numbers[-1])
        if path.endswith(".json"):  # an MCP reply, as its list of blocks
            whole = "\n".join(block.get("text", "") for block in blocks(json.loads(whole)))
        return Reply(whole)

    def _listed(self) -> set[str]:
        """Return the MCP tools that the latest request names.

        All its text is searched, since a tool that is held back is named only in a reminder.
        """
        return set(_MCP_TOOL_NAME.findall(json.dumps(self.request)))

    def reply_to(self, use: Use) -> Reply | None:
        for message in reversed(self.request["messages"]):
            for block in blocks(message["content"]):
                if block.get("tool_use_id") == use.id:
                    return _as_reply(block)
        return None

    def size(self, rate: float) -> RequestSize:
        return request_size(self.request, rate)._replace(named=frozenset(self._listed()))


def _as_reply(tool_result: Json) -> Reply:
    """Return what the tool itself answered, without Claude Code's reminders."""
    parts = blocks(tool_result.get("content"))
    texts = [_REMINDER.sub("", part.get("text", "")) for part in parts]
    return Reply("\n".join(filter(None, texts)), is_error=bool(tool_result.get("is_error")))
