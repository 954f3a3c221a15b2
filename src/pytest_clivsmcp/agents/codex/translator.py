"""How a scripted model gets things done in Codex: by calling tools, or by a script that does."""

import json
import re
import shlex
from collections.abc import Iterator

from ...config.servers import tool_prefix
from ...records.transcript import AvailableTools
from ..launch import Launch
from ..rehearsal.actions import Action, Call, Reply, Shell, Write
from ..rehearsal.openai_api import TOOL_SEARCH, prompt_size
from ..rehearsal.player import Moves, Use
from ..rehearsal.usage import Json, RequestSize, estimate, estimate_text
from ..rehearsing import full_name, script_to_foresee, short_names, tools_to_load
from .stream import NEUTRAL_NAMES

# A script's tools are described one after another, within the description of `exec`.
_NESTED = re.compile(r"^### `([\w-]+)`\n.*?^declare const tools: .*?^```\n*", re.M | re.S)
_PRAGMA = '// @exec: {"yield_time_ms": 600000}\n'
_SHELL = """let r = await tools.exec_command(%s), out = r.output;
while (r.session_id) out += (r = await tools.write_stdin({session_id: r.session_id})).output;
if (r.exit_code) throw out; text(out)"""
_CALL = """const r = await tools.%s(%s);
for (const c of r.content) c.type == "image" ? image(c) : text(c.text);
if (r.isError) throw ''"""
_DESCRIBE = 'text(ALL_TOOLS.find(t => t.name == "%s")?.description)'
_OF_ARMS = {"Bash", "Write"}


class CodexTranslator:
    def __init__(self, launch: Launch) -> None:
        self.request: Json = {}
        self._launch, self._servers = launch, launch.surface.servers
        self._listed: set[str] = set()
        self._loaded: set[str] = set()

    def _schemas(self) -> Iterator[tuple[str, int]]:
        """Each tool that the model has been shown, with its size."""
        holders = [self.request, *self.request["input"]]
        for tool in (tool for holder in holders for tool in holder.get("tools") or []):
            for each in tool["tools"] if tool["type"] == "namespace" else [tool]:
                name = each.get("name", each["type"])
                nested = (
                    list(_NESTED.finditer(each.get("description", ""))) if name == "exec" else []
                )
                sizes = {self._neutral(found[1]): estimate_text(found[0]) for found in nested}
                yield from sizes.items()
                name = (
                    f"{tool['name']}__{name}"
                    if tool.get("name", "").startswith("mcp__") and each is not tool
                    else name
                )
                yield self._neutral(name), estimate(each) - sum(sizes.values())

    def _neutral(self, name: str) -> str:
        """Codex writes a server's hyphens as underscores."""
        for prefix in map(tool_prefix, self._servers):
            if name.startswith(_identifier(prefix)):
                return prefix + name[len(prefix) :]
        return name

    @property
    def _scripted(self) -> bool:
        return "exec" in dict(self._schemas())

    def opening(self) -> Moves[frozenset[str]]:
        if self._servers and not any(name.startswith("mcp__") for name, _ in self._schemas()):
            if self._scripted:
                names = (
                    'text(ALL_TOOLS.map(t => t.name).filter(n => n.startsWith("mcp__")).join(" "))'
                )
                self._listed = set(map(self._neutral, (yield Use("exec", names)).text.split()))
            else:
                yield Use(TOOL_SEARCH, {"query": " ".join(self._servers), "limit": 1000})
        self._loaded = {name for name, _ in self._schemas()}
        self._listed |= self._loaded
        if skill := self._launch.surface.skill:
            file = self._launch.folder.setup / "codex" / "skills" / skill / "SKILL.md"
            yield from self.act(Shell(f"cat {shlex.quote(str(file))}"))
        return short_names(self._listed, self._servers)

    def act(self, action: Action) -> Moves[Reply]:
        match action:
            case Shell(command):
                return (yield from self._shell({"cmd": command, "yield_time_ms": 30_000}))
            case Write():
                patch = action.as_patch()
                script = f"await tools.apply_patch({json.dumps(patch)})"
                return (yield Use("exec", script) if self._scripted else Use("apply_patch", patch))
            case Call(tool, arguments):
                name = _identifier(full_name(_identifier(tool), self._listed, self._servers))
                if not self._scripted:
                    prefix = next(
                        (
                            p
                            for p in map(tool_prefix, self._servers)
                            if name.startswith(_identifier(p))
                        ),
                        "",
                    )
                    namespace = _identifier(prefix).removesuffix("__") or None
                    return (yield Use(name[len(prefix) :], dict(arguments), namespace))
                yield from self._load_schemas(self._neutral(name))
                return (yield Use("exec", _PRAGMA + _CALL % (name, json.dumps(dict(arguments)))))

    def _load_schemas(self, needed: str) -> Moves[None]:
        if needed in self._loaded:
            return
        wanted = tools_to_load(needed, script_to_foresee(self._launch), self._listed, self._servers)
        names = [_identifier(name) for name in wanted if name not in self._loaded]
        self._loaded.update(wanted)
        yield Use("exec", "\n".join(_DESCRIBE % name for name in names))

    def _shell(self, arguments: Json) -> Moves[Reply]:
        if self._scripted:
            return (yield Use("exec", _PRAGMA + _SHELL % json.dumps(arguments)))
        use, output = Use("exec_command", arguments), ""
        while True:
            head, _, text = (yield use).text.partition("Output:\n")
            output += text
            if not (running := re.search(r"running with session ID (\d+)", head)):
                return Reply(
                    output or head * ("exited" not in head), "exited with code 0" not in head
                )
            use = Use("write_stdin", {"session_id": int(running[1]), "yield_time_ms": 30_000})

    def reply_to(self, use: Use) -> Reply | None:
        for item in reversed(self.request["input"]):
            if item.get("call_id") == use.id and item["type"].endswith("_output"):
                output = item.get("output", "")
                parts = [output] if isinstance(output, str) else [p.get("text", "") for p in output]
                if use.name == "exec_command" or use.name == "write_stdin":
                    return Reply("".join(parts))
                head, marker, text = "\n".join(filter(None, parts)).partition("Output:")
                text = (text if marker else head).lstrip("\n").replace("Script error:\n", "", 1)
                return Reply(text, head.startswith(("Script failed", "unsupported call")))
        return None

    def size(self) -> RequestSize:
        messages = (item for item in self.request["input"] if item["type"] == "message")
        instructions = self.request.get("instructions") or next(messages)["content"]
        return RequestSize(prompt_size(self.request), estimate(instructions), dict(self._schemas()))

    def offer(self) -> AvailableTools:
        """As the requests show it. `required` has seen to it that the servers are connected."""
        own = [name for name, _ in self._schemas()]
        skills = re.findall(r"\\n- ([\w.-]+): [^\\]*\(file: ", json.dumps(self.request["input"]))
        tools = {
            NEUTRAL_NAMES.get(name, name) for name in own if NEUTRAL_NAMES.get(name) in _OF_ARMS
        }
        tools |= {name for name in {*own, *self._listed} if name.startswith("mcp__")}
        if self._launch.arm.tool_search:  # their schemas may be held back
            tools |= {f"{tool_prefix(server)}*" for server in self._servers}
        if "Bash" in tools and "Skill" in self._launch.arm.tools:
            tools.add("Skill")
        return AvailableTools(
            tools=sorted(tools),
            servers=dict.fromkeys(self._servers, "connected"),
            skills=skills,
            fixed=[
                n for n in own if NEUTRAL_NAMES.get(n) not in _OF_ARMS and not n.startswith("mcp__")
            ],
            lacking=[
                t for t in ("Read", "Glob", "Grep", "Edit", "ToolSearch", "Skill") if t not in tools
            ],
        )


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)
