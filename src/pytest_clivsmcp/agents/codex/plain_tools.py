"""Translating between Codex's kinds of tool and the plain functions that any server knows.

Codex offers an MCP server as one `namespace` tool, and patches as a `custom` tool. Servers other
than OpenAI's drop or garble both, so the model would have a shell and no MCP tool. Here each is
offered as a function, and the model's calls are turned back into the form that Codex expects.
"""

import json

from ...store.transcripts import decode_event
from ..rehearsal.usage import Json

# The one argument of a function that stands for a custom tool.
_TEXT_ARGUMENT = "input"


class PlainTools:
    """Translates one request, and the reply to it."""

    def __init__(self) -> None:
        # For each function that was taken out of a namespace: that namespace, and its name there.
        self._namespaced: dict[str, tuple[str, str]] = {}
        self._custom_tools: set[str] = set()

    def translate_request(self, body: Json) -> Json:
        """Return Codex's request with only plain functions, and plain calls to them."""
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
