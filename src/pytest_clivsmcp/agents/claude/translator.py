"""How a scripted model gets things done in Claude Code."""

import json
import re
from pathlib import Path

from ...records.surface import Surface
from ...records.transcript import saved_output_in
from ..rehearsal.actions import Action, Call, Reply, Script, Shell, Write
from ..rehearsal.player import Moves, Use
from ..rehearsal.usage import Json, RequestSize, blocks, request_size
from ..rehearsing import full_name, short_names, tools_to_load

_REMINDER = re.compile(r"\s*<system-reminder>.*?</system-reminder>\n?", re.S)
_LINE_NUMBER = re.compile(r"^ *(\d+)\t", re.M)


class ClaudeTranslator:
    """Given the `script`, it loads that script's MCP schemas together. Given the agent's `home`,
    it reads the long outputs that are saved there."""

    def __init__(
        self,
        surface: Surface,
        workdir: Path,
        script: Script | None = None,
        home: Path | None = None,
    ) -> None:
        self.request: Json = {}
        self._surface, self._workdir = surface, workdir
        self._script, self._home = script, home

    def opening(self) -> Moves[frozenset[str]]:
        tools = short_names(self._listed(), self._surface.servers)
        if self._surface.skill:
            yield Use("Skill", {"skill": self._surface.skill})
        return tools

    def act(self, action: Action) -> Moves[Reply]:
        match action:
            case Shell(command):
                reply = yield Use("Bash", {"command": command})
            case Write(path, content):
                reply = yield from self._write(str(self._workdir / path), content)
            case Call(tool, arguments):
                name = full_name(tool, self._listed(), self._surface.servers)
                yield from self._load_schemas(name)
                reply = yield Use(name, dict(arguments))
        if saved := self._saved_output(reply):
            return (yield from self._read_saved(saved))
        return reply

    def _saved_output(self, reply: Reply) -> str | None:
        """The file that holds the whole of this reply, if the script is to read it."""
        path = saved_output_in(reply.text)
        if not (path and self._home and self._can_read()):
            return None
        # A tool's text can name any file, and this process is not confined.
        file = Path(path).resolve()
        return path if file.is_relative_to(self._home) and file.is_file() else None

    def _loaded(self) -> set[str]:
        return {schema["name"] for schema in self.request.get("tools", [])}

    def _can_read(self) -> bool:
        return "Read" in self._loaded()

    def _load_schemas(self, needed: str) -> Moves[None]:
        loaded = self._loaded()
        if needed not in loaded and "ToolSearch" in loaded:
            wanted = tools_to_load(needed, self._script, self._listed(), self._surface.servers)
            names = ",".join(name for name in wanted if name not in loaded)
            yield Use("ToolSearch", {"query": f"select:{names}"})

    def _write(self, path: str, content: str) -> Moves[Reply]:
        """Claude Code can insist that a file is read before it is replaced."""
        write = Use("Write", {"file_path": path, "content": content})
        reply = yield write
        if reply.is_error and "has not been read" in reply.text and self._can_read():
            yield Use("Read", {"file_path": path})
            reply = yield write
        return reply

    def _read_saved(self, path: str) -> Moves[Reply]:
        """Read a long output back, page by page. Its preview alone would make it look cheap."""
        whole = Path(path).read_text("utf-8", "replace")
        last_line, lines_read = whole.rstrip("\n").count("\n") + 1, 0
        while lines_read < last_line:
            page = yield Use("Read", {"file_path": path, "offset": lines_read + 1})
            numbers = _LINE_NUMBER.findall(page.text)
            if not numbers or int(numbers[-1]) <= lines_read:
                break
            lines_read = int(numbers[-1])
        if path.endswith(".json"):  # an MCP reply, as its list of blocks
            whole = "\n".join(block.get("text", "") for block in blocks(json.loads(whole)))
        return Reply(whole)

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
