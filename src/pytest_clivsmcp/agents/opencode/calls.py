"""Reading OpenCode's tool calls, and giving its tools the names that arms use."""

import re
from collections.abc import Iterable

from ..._util.pictures import describe_picture
from ...config.servers import tool_prefix
from ...records.transcript import ToolCall
from ...store.transcripts import Event
from ..streams import with_result

# OpenCode's tools, each with the name that arms use. One permission covers the three that write.
NEUTRAL_NAMES = {
    "write": "Write",
    "edit": "Write",
    "apply_patch": "Write",
    "bash": "Bash",
    "read": "Read",
    "glob": "Glob",
    "grep": "Grep",
    "skill": "Skill",
    "task": "Task",
    "todowrite": "TodoWrite",
    "webfetch": "WebFetch",
    "websearch": "WebSearch",
    "list_mcp_resources": "ListMcpResourcesTool",
    "list_mcp_resource_templates": "ListMcpResourcesTool",
    "read_mcp_resource": "ReadMcpResourceTool",
    "question": "AskUserQuestion",
}
# How the error begins if OpenCode did not run a call: for want of permission, or for any reason.
_DENIAL = "The user has specified a rule which"
_REFUSAL = re.compile(f"Model tried to call unavailable tool|{_DENIAL}")


def own_prefix(server: str) -> str:
    """Return how OpenCode begins the names of a server's tools: SERVER_ for mcp__SERVER__."""
    return tool_prefix(server).removeprefix("mcp__").removesuffix("_")


def neutral_name(own_name: str, servers: Iterable[str] | None) -> str:
    """Return the name that arms use for one of OpenCode's tools.

    Where the servers are not known, an MCP tool's server is taken to be its first word.
    """
    if own_name in NEUTRAL_NAMES:
        return NEUTRAL_NAMES[own_name]
    if servers is None:
        servers = [own_name.split("_")[0]]
    # The longest goes first, since one server's name may begin with another's.
    for server in sorted(servers, key=len, reverse=True):
        if own_name.startswith(own_prefix(server)):
            return tool_prefix(server) + own_name.removeprefix(own_prefix(server))
    return own_name


def read_call(part: Event, servers: Iterable[str] | None = None) -> ToolCall:
    """Return the call, with any result, that is in the `part` of a `tool_use` event."""
    own_name = str(part["tool"])
    state = part["state"]
    arguments = state.get("input")
    if not isinstance(arguments, dict):
        arguments = {}
    text = str(state.get("output") or state.get("error") or "")
    is_error = state["status"] == "error"

    command = None
    skill = None
    if own_name == "bash":
        command = str(arguments.get("command", ""))
    elif own_name == "skill":
        skill = str(arguments.get("name", ""))
    call = ToolCall(
        name=neutral_name(own_name, servers),
        own_name=own_name,
        input=arguments,
        command=command,
        skill=skill,
        # OpenCode hands a call that it cannot run to a tool named "invalid".
        refused=own_name == "invalid" or (is_error and bool(_REFUSAL.match(text))),
        denied=is_error and text.startswith(_DENIAL),
    )
    if state["status"] == "running":
        return call
    failed = is_error or (own_name == "bash" and exit_code(state) != 0)
    pictures = [
        describe_picture(each.get("mime"), str(each.get("url")).partition(",")[2])
        for each in state.get("attachments") or []
    ]
    return with_result(call, text, failed=failed, pictures=pictures)


def exit_code(state: Event) -> object:
    """Return the exit code in the `state` of a call, or None if it has none."""
    metadata = state.get("metadata") or {}
    return metadata.get("exit")
