"""The command of a server's twin. It turns words into a call, and the reply into text.

For any call, it must send the server the same arguments, and show the model the same text and data,
as the agent does in the MCP arm. So it refuses nothing that it can send: the server judges a call.

It runs in the agent's shell, so it imports only what starts fast. `bridge_main.py` has the session.
"""

import base64
import json
import math
import mimetypes
import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]

SOCKET = ".twin.sock"  # in the trial's home
ANY_TYPE = frozenset({"string", "number", "boolean", "null", "array", "object"})
COMBINERS = ("allOf", "anyOf", "oneOf")
RESOURCE_USAGE = "list-resources | read-resource --uri URI"
URI_SCHEMA = {"properties": {"uri": {"type": "string"}}}
_TYPE_NAMES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}


class UsageError(Exception):
    """The words name no call, or the bridge could not make it."""


def tools_for_the_model(listed: Iterable[object]) -> list[Json]:
    """Leave out what is no tool's definition, and the tools that are only for an app's own page."""
    tools = []
    for tool in listed:
        match tool:
            case {"_meta": {"ui": {"visibility": list(visibility)}}} if "model" not in visibility:
                continue
            case {"name": str()} if isinstance(tool, dict):
                tools.append(tool)
    return tools


def subcommands(listed: Iterable[object]) -> dict[str, Json]:
    """Name each tool. Those that would share a name are numbered, in the order of their own."""
    tools = {tool["name"]: tool for tool in tools_for_the_model(listed)}
    natural_names = set(map(hyphenated, tools))
    names: dict[str, str] = {}
    for own_name in sorted(tools):
        name = hyphenated(own_name)
        names[own_name] = numbered(name, {*natural_names, *names.values()}, name in names.values())
    return {names[own_name]: tool for own_name, tool in tools.items()}


def flags(schema: Json) -> dict[str, str]:
    """Return the argument for which each flag stands. A flag is given without its two dashes."""
    arguments = properties(schema)
    natural_names = set(map(hyphenated, arguments))
    by_flag: dict[str, str] = {}
    for argument in arguments:
        flag = hyphenated(argument)
        if flag in ("help", "") or flag in by_flag:
            taken = {*natural_names, *by_flag}
            flag = numbered(f"arg-{flag}", taken, f"arg-{flag}" in taken)
        by_flag[flag] = argument
    return by_flag


def hyphenated(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", name).lower()


def numbered(name: str, taken: set[str], needs_a_number: bool) -> str:
    if not needs_a_number:
        return name
    return next(f"{name}-{n}" for n in range(2, len(taken) + 3) if f"{name}-{n}" not in taken)


def properties(root: Json) -> Json:
    """Return the schema of each argument, also of those that only a part of the schema names."""
    found: dict[str, list[object]] = {}
    parts: list[Any] = [root]
    for part in parts:
        if not isinstance(part, dict):
            continue
        if isinstance(part.get("properties"), dict):
            for name, schema in part["properties"].items():
                found.setdefault(name, []).append(schema)
        further = [referred_to(part, root)]
        for key in COMBINERS:
            further += part.get(key) or []
        parts += [each for each in further if each not in parts]
    return {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in found.items()}


def referred_to(schema: Json, root: Json) -> object:
    """Follow a `$ref` within the tool's schema. Return None if there is none to follow."""
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    target: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return target


def types_of(schema: object, root: Json, above: tuple[int, ...] = ()) -> frozenset[str]:
    """Return the JSON types that a schema allows. An integer is a number."""
    if id(schema) in above:  # going round again allows nothing new
        return frozenset()
    if not isinstance(schema, dict):
        return ANY_TYPE
    above += (id(schema),)
    types = types_of(referred_to(schema, root), root, above)
    if "type" in schema:
        names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        types &= {"number" if name == "integer" else name for name in names}
    if "const" in schema:
        types &= {type_of(schema["const"])}
    if schema.get("enum"):
        types &= set(map(type_of, schema["enum"]))
    for part in schema.get("allOf") or []:
        types &= types_of(part, root, above)
    for key in ("anyOf", "oneOf"):
        if schema.get(key):
            types &= frozenset().union(*(types_of(part, root, above) for part in schema[key]))
    return types | {"null"} if schema.get("nullable") else types


def type_of(value: object) -> str:
    return _TYPE_NAMES.get(type(value), "number")


def read_arguments(schema: Json, words: list[str]) -> Json | None:
    """Read flags, and JSON objects of whole arguments. Return None if the words ask for help."""
    schemas = properties(schema)
    spellings = {name: name for name in schemas if name != "help"} | flags(schema)
    arguments: Json = {}
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if word in ("-h", "--help"):
            return None
        if word == "-" or word.lstrip().startswith("{"):
            arguments |= read_value(sys.stdin.read() if word == "-" else word, {"object"}, word)
            continue
        if not word.startswith("--"):
            raise UsageError(f"{word!r} follows no flag")
        flag = word[2:]
        if flag not in spellings and "=" in flag:
            flag, _, value = flag.partition("=")
            remaining.insert(0, value)
        name = spellings.get(flag, flag)
        if name in arguments:
            raise UsageError(f"--{flag} is given twice: give a list as JSON")
        types = types_of(schemas.get(name, schema.get("additionalProperties")), schema) or ANY_TYPE
        has_a_value = flag != word[2:] or bool(remaining)
        if "boolean" in types and flag == word[2:] and remaining:
            has_a_value = not is_another_argument(remaining[0], types, spellings)
        if has_a_value:
            arguments[name] = read_value(remaining.pop(0), types, f"--{flag}")
        elif "boolean" in types:
            arguments[name] = True
        else:
            raise UsageError(f"--{flag} needs a value")
    return arguments


def is_another_argument(word: str, types: frozenset[str], spellings: Iterable[str]) -> bool:
    """Say whether the word after a flag that may stand alone is not that flag's value."""
    if word.startswith("--"):
        return "string" not in types or word[2:].partition("=")[0] in spellings
    return types <= {"boolean", "null"} and word.startswith(("-", "{"))


def read_value(word: str, types: set[str] | frozenset[str], label: str) -> Any:
    """Read a word as JSON if that gives a type that the argument allows, and otherwise as text."""
    may_be_text = "string" in types
    if not may_be_text and word.lower() in ("true", "false"):
        word = word.lower()
    try:
        value = json.loads(word, parse_float=finite, parse_constant=finite)
    except ValueError:
        pass
    else:
        kind = type_of(value)
        # 1.10 may be a version, and 1e5 an id. As numbers they would lose their spelling.
        is_respelt = kind not in ("array", "object") and json.dumps(value) != word
        if kind in types and kind != "string" and not (may_be_text and is_respelt):
            return value
    if not may_be_text:
        raise UsageError(f"{label[:40]} takes JSON of the type {' or '.join(sorted(types))}")
    return word


def finite(word: str) -> float:
    if not math.isfinite(float(word)):
        raise ValueError(f"JSON has no {word}")
    return float(word)


def shown_blocks(reply: Json, agent: str) -> list[Json]:
    """Choose the parts of a reply that the agent shows a model. Each agent chooses differently."""
    blocks: list[Json] = reply.get("content", [])
    texts = [block for block in blocks if block["type"] == "text"]
    data = reply.get("structuredContent")
    data_blocks = [] if data is None else [{"type": "text", "text": compact(data)}]
    if agent == "codex":  # whose models call tools from code, and can read the whole reply
        return [block for block in blocks if not repeats(block, data)] + data_blocks
    if agent == "opencode" and reply.get("isError"):
        return texts
    if agent == "opencode" and blocks:
        return [block for block in blocks if block["type"] != "resource_link"]
    if reply.get("isError"):
        return [block for block in blocks if block["type"] in ("text", "resource_link")]
    if data is None:
        return blocks
    return [block for block in blocks if block not in texts] + data_blocks


def repeats(block: Json, data: object) -> bool:
    """Say whether a block is only the structured data, or one part of it, as text."""
    if data is None or block["type"] != "text":
        return False
    parts = [data]
    for value in data.values() if isinstance(data, dict) else [data]:
        parts += [value, *value] if isinstance(value, list) else [value]
    try:
        return block["text"] in parts or json.loads(block["text"]) in parts
    except ValueError:
        return False


def as_text(block: Json, files: Path) -> str:
    """Return a block's text. What is not text is saved in `files`, and its path is given."""
    if block["type"] == "text":
        return str(block["text"])
    if block["type"] == "resource_link":
        description = f" ({block['description']})" if block.get("description") else ""
        return f"[Resource link: {block['name']}] {block['uri']}{description}"
    body = block.get("resource", block)
    label = f"[Resource at {body['uri']}] " if "uri" in body else ""
    if "text" in body:
        return f"{label}{body['text']}"
    media_type = body.get("mimeType", "application/octet-stream")
    file = files / f"{os.urandom(4).hex()}{mimetypes.guess_extension(media_type) or '.bin'}"
    files.mkdir(parents=True, exist_ok=True)
    file.write_bytes(base64.b64decode(body.get("data", body.get("blob")) + "=="))
    return f"{label}{media_type} saved to {file}"


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def describe_tool(tool: Json) -> Iterator[str]:
    """Yield the paragraphs for a tool in the skill and in --help. They say all that it lists."""
    schema = tool.get("inputSchema") or {}
    if str(tool.get("description") or "").strip():
        yield str(tool["description"]).strip()
    schemas = properties(schema)
    lines = []
    for flag, name in flags(schema).items():
        is_required = name in (schema.get("required") or [])
        lines.append(f"- `--{flag}`{describe_argument(schemas[name], is_required)}")
    if lines:
        yield "\n".join(lines)
    rest = dict(schema)
    definitions = rest.pop("$defs", None) or rest.pop("definitions", None)
    if definitions:
        yield f"Definitions: {compact(definitions)}"
    for key in ("type", "properties", "required", "title", "$schema"):
        rest.pop(key, None)
    if rest.get("additionalProperties") is False:  # the flags are all that there is
        del rest["additionalProperties"]
    if rest:
        yield f"Also: {compact(rest)}"


def describe_argument(schema: object, is_required: bool) -> str:
    rest = dict(schema) if isinstance(schema, dict) else {}
    description = " ".join(str(rest.pop("description", None) or "").split())
    rest.pop("title", None)
    facts = []
    if rest.get("type") in ("string", "number", "integer", "boolean"):
        facts.append(rest.pop("type"))
    if is_required:
        facts.append("required")
    if rest:
        facts.append(compact(rest))
    words = f" ({', '.join(facts)})" if facts else ""
    return f"{words}: {description}" if description else words


def ask(home: Path, request: Json) -> Json:
    """Ask the bridge that runs in this home."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(home / SOCKET))
            connection.sendall(json.dumps(request).encode() + b"\n")
            reply: Json = json.load(connection.makefile("rb"))
    except (OSError, ValueError):
        raise UsageError("the server is not running") from None
    if "failure" in reply:
        raise UsageError(reply["failure"])
    return reply


def find_tool(listing: Json, word: str) -> Json | None:
    """Find a tool by its subcommand, or by its own name, as the server's texts give it."""
    tools = subcommands(listing["tools"])
    by_own_name = {tool["name"]: tool for tool in tools.values()}
    return tools.get(word) or by_own_name.get(word) or tools.get(hyphenated(word))


def main(program: str, words: list[str]) -> int:
    home = Path.home()
    subcommand, *rest = words or ["--help"]
    listing = ask(home, {"list": "tools"})
    if find_tool(listing, subcommand) is None:  # a server may add tools as it goes
        listing = ask(home, {"list": "fresh tools"})
    tool = find_tool(listing, subcommand)
    resource_action = subcommand if listing["has_resources"] else None
    if tool:
        arguments = read_arguments(tool.get("inputSchema") or {}, rest)
        if arguments is None:
            usage = f"usage: {program} {subcommand} [--FLAG VALUE]... [JSON | -]"
            print(usage, *describe_tool(tool), sep="\n\n")
            return 0
        reply = ask(home, {"call": tool["name"], "arguments": arguments})
    elif resource_action == "list-resources":
        reply = {"structuredContent": ask(home, {"list": "resources"})["resources"]}
    elif resource_action == "read-resource":
        uri = (read_arguments(URI_SCHEMA, rest) or {}).get("uri")
        if not isinstance(uri, str):
            raise UsageError(f"usage: {program} {RESOURCE_USAGE}")
        contents = ask(home, {"read": uri})["contents"]
        reply = {"content": [{"type": "resource", "resource": each} for each in contents]}
    else:
        choices = list(subcommands(listing["tools"]))
        if listing["has_resources"]:
            choices.append(RESOURCE_USAGE)
        usage = f"usage: {program} {' | '.join(choices)}\nEach subcommand has --help."
        if subcommand not in ("-h", "--help", "help"):
            raise UsageError(f"unknown command {subcommand!r}\n{usage}")
        print(usage)
        return 0
    for block in shown_blocks(reply, listing["agent"]):
        print(as_text(block, Path(listing["files"])))
    return 1 if reply.get("isError") else 0


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except UsageError as error:
        sys.exit(str(error))
    except BrokenPipeError:  # as when it is piped into head
        os._exit(0)
