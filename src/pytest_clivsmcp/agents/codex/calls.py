"""Reading the items of Codex's stream as tool calls."""

import re
import shlex
from typing import Any

from ..._util.pictures import describe_picture
from ..._util.text import compact_json
from ...config.servers import tool_prefix
from ...records.transcript import ToolCall
from ...scoring.surface.skill_files import skill_in
from ...store.transcripts import Event, decode_event
from ..streams import with_result

# Codex's tools, each with the name that arms use. Many models call all the others from a script,
# which they give to `exec`.
NEUTRAL_NAMES = {
    "exec_command": "Bash",
    "write_stdin": "Bash",
    "apply_patch": "Write",
    "view_image": "Read",
    "tool_search": "ToolSearch",
    "exec": "Script",
    "wait": "Script",
    "update_plan": "TodoWrite",
    "request_user_input": "AskUserQuestion",
    "list_mcp_resources": "ListMcpResourcesTool",
    "list_mcp_resource_templates": "ListMcpResourcesTool",
    "read_mcp_resource": "ReadMcpResourceTool",
}
_RESOURCE_TOOLS = {"list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"}
# Codex shows a command with the shell that ran it, as in: /bin/bash -lc 'git status'
_SHELL_WRAPPER = re.compile(r"(?:\S*/)?(?:ba|z)?sh -l?c .*", re.DOTALL)


def read_item(item: Event) -> ToolCall | None:
    """Return the call that an item stands for, or None if the item is not a call."""
    status = item.get("status")
    text = ""
    pictures: list[str] = []
    match item:
        case {"type": "command_execution", "command": str(command_line)}:
            command = _without_shell(command_line)
            call = new_call(
                "exec_command", {"cmd": command}, command=command, skill=skill_in(command)
            )
            text = str(item.get("aggregated_output") or "")
        case {"type": "mcp_tool_call", "server": str(server), "tool": str(tool)}:
            arguments = item.get("arguments")
            call = new_call(_mcp_tool_name(server, tool, arguments), arguments)
            text, pictures = _read_mcp_result(item)
        case {"type": "file_change"}:
            call = new_call("apply_patch", {"changes": item.get("changes")})
        case {"type": "todo_list"}:
            call = new_call("update_plan", {"items": item.get("items")})
        case {"type": "agent_message" | "reasoning" | "error"}:  # such an error is a warning
            return None
        case _:
            call = new_call(str(item["type"]), item)
    call = call.model_copy(update={"refused": status == "declined"})
    if status == "in_progress":
        return call
    return with_result(call, text, failed=status in ("failed", "declined"), pictures=pictures)


def read_logged_call(event: Event) -> ToolCall:
    """Return the call in a `call` event of ours, which came from the session's log."""
    call = new_call(event["name"], event["input"], turn=event["turn"])
    refusal = event.get("refusal")
    if refusal:
        command = None
        if call.own_name == "exec_command":
            command = str(call.input.get("cmd"))
        call = with_result(call, refusal, failed=True)
        call = call.model_copy(update={"refused": True, "command": command})
    # A script finds the schemas that are held back in this variable.
    loads_schemas = call.name == "Script" and "ALL_TOOLS" in call.request
    return call.model_copy(update={"loads_schemas": loads_schemas})


def new_call(own_name: str, arguments: object, **fields: Any) -> ToolCall:
    """Return a call to one of Codex's tools. Its arguments may be a dict, JSON or plain text."""
    if isinstance(arguments, str):
        decoded = decode_event(arguments)
        arguments = {"input": arguments} if decoded is None else decoded
    if not isinstance(arguments, dict):
        arguments = {}
    name = NEUTRAL_NAMES.get(own_name, own_name)
    return ToolCall(name=name, own_name=own_name, input=arguments, **fields)


def _without_shell(command_line: str) -> str:
    """Return the command as the model wrote it."""
    if _SHELL_WRAPPER.fullmatch(command_line):
        match shlex.split(command_line):
            case [_shell, _option, command]:
                return command
    return command_line


def _mcp_tool_name(server: str, tool: str, arguments: object) -> str:
    """Return the name of the tool that an `mcp_tool_call` item calls."""
    # Codex shows its own tools for resources as those of the server that they ask, or of "codex".
    asked = arguments.get("server") if isinstance(arguments, dict) else None
    if tool in _RESOURCE_TOOLS and server == (asked or "codex"):
        return tool
    return tool_prefix(server) + tool


def _read_mcp_result(item: Event) -> tuple[str, list[str]]:
    """Return the text and the pictures that Codex shows a model which calls an MCP tool itself.

    Structured content takes the place of all blocks. A block of any other kind is shown as JSON.
    """
    result = item.get("result") or {}
    if result.get("structured_content") is not None:
        return compact_json(result["structured_content"]), []
    texts = []
    pictures = []
    for block in result.get("content") or []:
        if block.get("type") == "image":
            texts.append("[image]")
            pictures.append(describe_picture(block.get("mimeType"), str(block.get("data"))))
        elif block.get("type") == "text":
            texts.append(str(block.get("text", "")))
        else:
            texts.append(compact_json(block))
    if not texts:
        error = item.get("error") or {}
        texts.append(str(error.get("message", "")))
    return "\n".join(texts), pictures
