"""Turning a rehearsal script's actions into Codex's tool calls, and its tools into plain ones.

Some models call Codex's tools directly. Others have the tool `exec`, and call the rest from the
JavaScript that they give it. The scripted model does as the model that it stands in for would.
`PlainTools` is for a real model that is not OpenAI's.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping

from ...config.servers import tool_prefix
from ...model.apis import TOOL_SEARCH, prompt_size
from ...model.player import Moves, Use
from ...model.script import Action, Call, Repeat, Reply, Shell, Write
from ...model.tool_names import full_name, short_names, tools_to_load
from ...model.usage import Json, RequestSize, blocks, estimate, estimate_text
from ...records.transcript import AvailableTools, ToolCall
from ...store.transcripts import decode_event
from ..launch import Launch
from .stream import NEUTRAL_NAMES

# The description of `exec` describes the other tools one after another. Each begins with a heading,
# ### `NAME`, and ends with a block of code that declares the tool.
_TOOL_WITHIN_EXEC = re.compile(
    r"^### `([\w-]+)`\n.*?^declare const tools: .*?^```\n*", re.MULTILINE | re.DOTALL
)
# A line of Codex's list of skills: - NAME: DESCRIPTION (file: PATH)
_LISTED_SKILL = re.compile(r"^- ([\w.-]+): .*\(file: .*SKILL\.md\)$", re.MULTILINE)
_STILL_RUNNING = re.compile(r"running with session ID (\d+)")

# The JavaScript that is given to `exec`.
_JS_WAIT_LONG = '// @exec: {"yield_time_ms": 600000}\n'
_JS_RUN_COMMAND = """let r = await tools.exec_command(%s), out = r.output;
while (r.session_id) out += (r = await tools.write_stdin({session_id: r.session_id})).output;
if (r.exit_code) throw out; text(out)"""
# This prints what Codex shows a model that calls the tool directly.
_JS_CALL_MCP_TOOL = """const r = await tools.%s(%s);
if (r.structuredContent) text(r.structuredContent);
else for (const c of r.content) c.type == "image" ? image(c) : text(c.text ?? c);
if (r.isError) throw ''"""
_JS_DESCRIBE_TOOL = 'text(ALL_TOOLS.find(t => t.name == "%s")?.description)'
_JS_LIST_MCP_TOOLS = 'text(ALL_TOOLS.map(t => t.name).filter(n => n.startsWith("mcp__")).join(" "))'

# How long Codex waits for a command before it hands back the output so far.
_COMMAND_WAIT_MS = 30_000
# A search for this many tools finds all of a server's.
_SEARCH_LIMIT = 1000
# An arm switches these of Codex's tools on or off. Its other built-in tools are fixed.
_TOOLS_THAT_ARMS_CHOOSE = {"Bash", "Write"}
# An arm may name these too, but Codex has no tool of their kind.
_TOOLS_IT_MAY_LACK = ("Read", "Glob", "Grep", "Edit", "ToolSearch", "Skill")

# The one argument of a function that stands for a custom tool.
_TEXT_ARGUMENT = "input"


class CodexTranslator:
    """The `ScriptTranslator` for Codex."""

    def __init__(self, launch: Launch) -> None:
        self.request: Json = {}
        self._launch = launch
        self._servers = launch.surface.servers
        # The tools that the model knows by name, and those whose schemas it has seen.
        self._listed: set[str] = set()
        self._loaded: set[str] = set()

    def opening(self) -> Moves[frozenset[str]]:
        if self._servers and not any(name.startswith("mcp__") for name in self._shown_tools()):
            yield from self._find_mcp_tools()
        self._loaded = set(self._shown_tools())
        self._listed |= self._loaded
        skill = self._launch.surface.skill
        if skill:
            file = self._launch.folder.setup / "codex" / "skills" / skill / "SKILL.md"
            yield from self._run_command(f"cat {shlex.quote(str(file))}")
        return short_names(self._listed, self._servers)

    def _find_mcp_tools(self) -> Moves[None]:
        """Ask for the MCP tools that Codex holds back."""
        if self._uses_exec():
            reply = yield Use("exec", _JS_LIST_MCP_TOOLS)
            self._listed = {self._neutral_name(name) for name in reply.text.split()}
        else:
            yield Use(TOOL_SEARCH, {"query": " ".join(self._servers), "limit": _SEARCH_LIMIT})

    def act(self, action: Action) -> Moves[Reply]:
        match action:
            case Repeat(call):
                return (yield from self._repeat(call))
            case Shell(command):
                return (yield from self._run_command(command))
            case Write():
                return (yield from self._apply_patch(action.as_patch()))
            case Call(tool, arguments):
                return (yield from self._call_mcp_tool(tool, arguments))

    def _repeat(self, call: ToolCall) -> Moves[Reply]:
        """Make a recorded call again. A patch comes as the path and content of one file."""
        if call.command is not None:
            return (yield from self._run_command(call.command, call.cwd))
        if call.name == "Write":
            return (yield from self._apply_patch(Write(**call.input).as_patch()))
        if call.name.startswith("mcp__"):
            return (yield from self._call_mcp_tool(call.name, call.input))
        name = call.own_name or call.name
        if self._uses_exec():
            return (yield Use("exec", f"text(await tools.{name}({json.dumps(call.input)}))"))
        return (yield Use(name, call.input))

    def _run_command(self, command: str, folder: str | None = None) -> Moves[Reply]:
        """Run a shell command, and go on asking for its output until it has ended."""
        arguments = {"cmd": command, "yield_time_ms": _COMMAND_WAIT_MS}
        if folder:
            arguments["workdir"] = folder
        if self._uses_exec():
            return (yield Use("exec", _JS_WAIT_LONG + _JS_RUN_COMMAND % json.dumps(arguments)))
        use = Use("exec_command", arguments)
        output = ""
        while True:
            reply = yield use
            header, _, new_output = reply.text.partition("Output:\n")
            output += new_output
            running = _STILL_RUNNING.search(header)
            if not running:
                break
            session_id = int(running[1])
            use = Use("write_stdin", {"session_id": session_id, "yield_time_ms": _COMMAND_WAIT_MS})
        if not output and "exited" not in header:
            output = header  # the command never ran, and this says why
        return Reply(output, is_error="exited with code 0" not in header)

    def _apply_patch(self, patch: str) -> Moves[Reply]:
        if self._uses_exec():
            return (yield Use("exec", f"await tools.apply_patch({json.dumps(patch)})"))
        return (yield Use("apply_patch", patch))

    def _call_mcp_tool(self, tool: str, arguments: Mapping[str, object]) -> Moves[Reply]:
        """Call an MCP tool: from JavaScript, or directly, in the namespace of its server."""
        name = _as_identifier(full_name(_as_identifier(tool), self._listed, self._servers))
        if self._uses_exec():
            yield from self._load_schemas(self._neutral_name(name))
            code = _JS_CALL_MCP_TOOL % (name, json.dumps(dict(arguments)))
            return (yield Use("exec", _JS_WAIT_LONG + code))
        prefix = _as_identifier(self._server_prefix(name))
        namespace = prefix.removesuffix("__") or None
        return (yield Use(name.removeprefix(prefix), dict(arguments), namespace))

    def _load_schemas(self, needed: str) -> Moves[None]:
        """Print a schema that the model has not seen, and those of the script's other tools."""
        if needed in self._loaded:
            return
        wanted = tools_to_load(needed, self._launch.script, self._listed, self._servers)
        unseen = [name for name in wanted if name not in self._loaded]
        self._loaded.update(wanted)
        yield Use("exec", "\n".join(_JS_DESCRIBE_TOOL % _as_identifier(name) for name in unseen))

    def reply_to(self, use: Use) -> Reply | None:
        for item in reversed(self.request["input"]):
            if item.get("call_id") == use.id and item["type"].endswith("_output"):
                return _as_reply(use, item.get("output", ""))
        return None

    def size(self, rate: float) -> RequestSize:
        instructions = self.request.get("instructions")
        if not instructions:  # for some models they are the first message
            messages = (item for item in self.request["input"] if item["type"] == "message")
            instructions = next(messages)["content"]
        return RequestSize(
            total=prompt_size(self.request, rate),
            system=estimate(instructions, rate),
            tools=dict(self._schema_sizes(rate)),
        )

    def available_tools(self) -> AvailableTools:
        """Return the tools and skills that the requests have shown."""
        arm = self._launch.arm
        tools = {name for name in self._listed if name.startswith("mcp__")}
        fixed = []
        for name in self._shown_tools():
            if name.startswith("mcp__"):
                tools.add(name)
            elif NEUTRAL_NAMES.get(name) in _TOOLS_THAT_ARMS_CHOOSE:
                tools.add(NEUTRAL_NAMES[name])
            else:
                fixed.append(name)
        if arm.tool_search:  # the servers' tools may be held back
            tools.update(f"{tool_prefix(server)}*" for server in self._servers)
        if "Bash" in tools and "Skill" in arm.tools:  # Codex reads a skill through its shell
            tools.add("Skill")
        return AvailableTools(
            tools=sorted(tools),
            # Each server is `required`, so Codex would have made no request without it.
            servers=dict.fromkeys(self._servers, "connected"),
            skills=_listed_skills(self.request),
            fixed=fixed,
            lacking=[tool for tool in _TOOLS_IT_MAY_LACK if tool not in tools],
        )

    def _uses_exec(self) -> bool:
        """Say whether this model calls its tools from JavaScript."""
        return "exec" in self._shown_tools()

    def _shown_tools(self) -> list[str]:
        """Return the names of the tools whose schemas the model has been shown."""
        return [name for name, _size in self._schema_sizes(self._launch.bytes_per_token)]

    def _schema_sizes(self, rate: float) -> Iterator[tuple[str, int]]:
        """Yield the name and the tokens of each tool that the model has been shown."""
        for namespace, schema in _schemas_in(self.request):
            name = str(schema.get("name", schema["type"]))
            inner_sizes = {}
            if name == "exec":
                for match in _TOOL_WITHIN_EXEC.finditer(schema.get("description", "")):
                    inner_sizes[self._neutral_name(match[1])] = estimate_text(match[0], rate)
            yield from inner_sizes.items()
            if namespace.startswith("mcp__"):
                name = f"{namespace}__{name}"
            yield self._neutral_name(name), estimate(schema, rate) - sum(inner_sizes.values())

    def _neutral_name(self, name: str) -> str:
        """Put back the hyphens of a tool's server, which Codex writes as underscores."""
        prefix = self._server_prefix(name)
        return prefix + name[len(prefix) :]

    def _server_prefix(self, name: str) -> str:
        """Return the mcp__SERVER__ of a tool as Codex names it, or "" if it is no server's."""
        for server in self._servers:
            prefix = tool_prefix(server)
            if name.startswith(_as_identifier(prefix)):
                return prefix
        return ""


def _listed_skills(request: Json) -> list[str]:
    """Name the skills that Codex's own messages list. The user's, or a tool's, may look alike."""
    skills = []
    for item in request["input"]:
        if item.get("role") == "developer":
            for part in blocks(item.get("content")):
                skills += _LISTED_SKILL.findall(part.get("text", ""))
    return skills


def _schemas_in(request: Json) -> Iterator[tuple[str, Json]]:
    """Yield each schema in a request or its items, with its namespace's name, if it has one."""
    for holder in [request, *request["input"]]:
        for tool in holder.get("tools") or []:
            if tool["type"] == "namespace":
                for member in tool["tools"]:
                    yield tool.get("name", ""), member
            else:
                yield "", tool


def _as_reply(use: Use, output: str | list[Json]) -> Reply:
    """Return what a tool answered, without the header that Codex puts before it."""
    if isinstance(output, str):
        output = [{"text": output}]
    parts = [part.get("text", "") for part in output]
    if use.name in ("exec_command", "write_stdin"):
        return Reply("".join(parts))  # `_run_command` needs the header
    whole = "\n".join(part for part in parts if part)
    header, marker, text = whole.partition("Output:")
    if not marker:
        text = whole
    text = text.lstrip("\n").replace("Script error:\n", "", 1)
    return Reply(text, is_error=header.startswith(("Script failed", "unsupported call")))


def _as_identifier(name: str) -> str:
    """Return a name as Codex spells it, which is as a JavaScript identifier."""
    return re.sub(r"\W", "_", name, flags=re.ASCII)


class PlainTools:
    """Translates one request and its reply for a server that knows only plain functions.

    Codex sends an MCP server as one `namespace` tool, and patches as a `custom` tool. Servers other
    than OpenAI's drop or garble both, so the model would have a shell and no MCP tool. Here each
    becomes a function, and the model's calls are turned back into the form that Codex expects.
    """

    def __init__(self) -> None:
        # For each function that was taken out of a namespace: that namespace, and its name there.
        self._namespaced: dict[str, tuple[str, str]] = {}
        self._custom_tools: set[str] = set()

    def translate_request(self, body: Json) -> Json:
        tools = []
        for tool in body.get("tools") or []:
            tools += self._as_functions(tool)
        items = [_as_plain_item(item) for item in body["input"]]
        return body | {"tools": tools, "input": items}

    def _as_functions(self, tool: Json) -> list[Json]:
        """Return the functions that stand for a tool, and remember what they stand for."""
        if tool["type"] == "namespace":
            functions = []
            for member in tool["tools"]:
                name = _flat_name(tool["name"], member["name"])
                self._namespaced[name] = (tool["name"], member["name"])
                functions.append(member | {"name": name})
            return functions
        if tool["type"] == "custom":
            self._custom_tools.add(tool["name"])
            return [_custom_tool_as_function(tool)]
        return [tool]

    def translate_event(self, event: Json) -> Json:
        """Return an event of the reply as Codex expects it.

        Only an event that carries an item changes, since Codex takes the model's calls from those.
        """
        item = event.get("item")
        if not isinstance(item, dict) or item.get("type") != "function_call":
            return event
        if item.get("name") in self._namespaced:
            namespace, name = self._namespaced[item["name"]]
            return event | {"item": item | {"namespace": namespace, "name": name}}
        if item.get("name") in self._custom_tools:
            arguments = decode_event(item.get("arguments") or "") or {}
            text = str(arguments.get(_TEXT_ARGUMENT, ""))
            return event | {"item": item | {"type": "custom_tool_call", "input": text}}
        return event


def _flat_name(namespace: str, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}"


def _custom_tool_as_function(tool: Json) -> Json:
    """Describe a custom tool, which takes free text, as a function of one string."""
    grammar = (tool.get("format") or {}).get("definition", "")
    text_schema = {"type": "string", "description": f"Text in this grammar:\n{grammar}"}
    return {
        "type": "function",
        "name": tool["name"],
        "description": f"Give {tool['name']} its text in `{_TEXT_ARGUMENT}`.",
        "parameters": {
            "type": "object",
            "properties": {_TEXT_ARGUMENT: text_schema},
            "required": [_TEXT_ARGUMENT],
        },
    }


def _as_plain_item(item: Json) -> Json:
    """Return a message, an earlier call or its output in the form that any server knows."""
    item = dict(item)
    # Codex's own prompt and its list of skills have this role, which a chat template may skip.
    if item.get("role") == "developer":
        item["role"] = "system"
    namespace = item.pop("namespace", None)
    if namespace:
        item["name"] = _flat_name(namespace, item["name"])
    if item.get("type") == "custom_tool_call":
        item["type"] = "function_call"
        item["arguments"] = json.dumps({_TEXT_ARGUMENT: item.pop("input")})
    if item.get("type") == "custom_tool_call_output":
        item["type"] = "function_call_output"
    output = item.get("output")
    if isinstance(output, list) and all("text" in part for part in output):
        item["output"] = "\n".join(part["text"] for part in output)
    return item
