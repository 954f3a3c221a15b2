"""Reading single events of Claude Code's stream, and the content blocks within them."""

import re
from typing import Any

from ..._util.pictures import describe_picture
from ...records.transcript import AvailableTools, ToolCall
from ...store.transcripts import Event, decode_event
from ..streams import PICTURE_SIZE

# How a tool's result begins if Claude Code did not run the call for want of permission.
DENIAL = re.compile(
    r"<tool_use_error>[^<]*denied by your permission settings"
    r"|Permission to use \w+ .*?has been denied",
    re.DOTALL,
)
# How it begins if Claude Code did not run the call, for that or any other reason.
REFUSAL = re.compile(
    r"<tool_use_error>(?:Error: No such tool|InputValidationError|Unknown skill|Blocked:)"
    rf"|{DENIAL.pattern}",
    re.DOTALL,
)
# About how many characters of context stand behind a block that has no text.
_TEXTLESS_BLOCK_SIZES = {"tool_reference": 600, "image": PICTURE_SIZE}


def read_available_tools(init_event: Event) -> AvailableTools:
    """Return what Claude Code says that it has as it starts."""
    servers = init_event.get("mcp_servers") or []
    return AvailableTools(
        tools=init_event.get("tools") or [],
        servers={server["name"]: server["status"] for server in servers},
        skills=init_event.get("skills") or [],
        version=init_event.get("claude_code_version"),
    )


def is_refused_login(retry_event: Event) -> bool:
    """Say whether a request is being retried because the API refused the credentials."""
    return retry_event.get("error_status") in (401, 403)


def content_blocks(message: Any) -> list[Event]:
    """Return the blocks of a message or of a tool's result, leaving out anything malformed."""
    if not isinstance(message, dict):
        return []
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if isinstance(content, list):
        return [block for block in content if isinstance(block, dict)]
    return []


def result_text(tool_result: Event) -> str:
    """Return a tool's result as text. A block with no text shows as its type, such as [image]."""
    texts = []
    for block in content_blocks(tool_result):
        text = block.get("text") or block.get("tool_name") or f"[{block.get('type')}]"
        texts.append(str(text))
    return "\n".join(texts)


def textless_size(tool_result: Event) -> int:
    """Estimate the characters of context that a result's pictures and loaded schemas take."""
    size = 0
    for block in content_blocks(tool_result):
        size += _TEXTLESS_BLOCK_SIZES.get(str(block.get("type")), 0)
    return size


def pictures_in(tool_result: Event) -> list[str]:
    sources = [block.get("source") for block in content_blocks(tool_result)]
    return [
        describe_picture(source.get("media_type"), str(source.get("data")))
        for source in sources
        if isinstance(source, dict)
    ]


def read_call(block: Event, turn: int = 0) -> ToolCall:
    """Return the call that a `tool_use` block makes."""
    name = str(block.get("name"))
    arguments = _read_arguments(block)
    command = None
    skill = None
    if name == "Bash":
        command = str(arguments.get("command", ""))
    elif name == "Skill":
        skill = str(arguments.get("skill", "")).strip().removeprefix("/")
    return ToolCall(name=name, input=arguments, turn=turn, command=command, skill=skill)


def _read_arguments(block: Event) -> dict[str, Any]:
    """Return a call's arguments. They come wrapped as text if Claude Code could not parse them."""
    arguments = block.get("input")
    if isinstance(arguments, dict) and "__unparsedToolInput" in arguments:
        arguments = arguments["__unparsedToolInput"]
        if isinstance(arguments, dict):
            arguments = arguments.get("raw", arguments)
    if isinstance(arguments, str):
        return decode_event(arguments) or {"raw": arguments}
    if isinstance(arguments, dict):
        return arguments
    return {}
