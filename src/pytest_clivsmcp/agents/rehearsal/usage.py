"""Estimating the tokens that the Messages API would bill for a request."""

import base64
import hashlib
import json
import math
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

# From the first requests of two live trials with claude-sonnet-4-6, whose bytes are known.
BYTES_PER_TOKEN = 3.87
_PIXELS_PER_TOKEN = 750
_LARGEST_IMAGE = 1600

_DATA_URL = re.compile(r"data:image/\w+;base64,([\w+/=]{32,})")

Json = dict[str, Any]


class RequestSize(NamedTuple):
    """Estimated tokens. `tools` are its schemas, with MCP tools as mcp__SERVER__TOOL.
    `named` are those that it lists by name alone."""

    total: int
    system: int
    tools: dict[str, int]
    named: frozenset[str] = frozenset()


def estimate(value: object) -> int:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def estimate_with_pictures(value: object) -> int:
    """For an API that takes pictures as data URLs."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    pictures = sum(map(_image_size, _DATA_URL.findall(text)))
    return pictures + math.ceil(
        len(_DATA_URL.sub("", text).encode(errors="replace")) / BYTES_PER_TOKEN
    )


def estimate_text(text: str) -> int:
    """As a part of a longer string, so with no quotes of its own."""
    return round((len(json.dumps(text, ensure_ascii=False).encode()) - 2) / BYTES_PER_TOKEN)


def request_size(request: Json) -> RequestSize:
    schemas = {tool["name"]: tool for tool in request.get("tools", [])}

    def size(block: Json) -> int:
        return _size({key: v for key, v in block.items() if key != "cache_control"}, schemas)

    return RequestSize(
        total=sum(map(size, _in_cache_order(request))),
        system=sum(map(size, blocks(request.get("system")))),
        tools={name: size(tool) for name, tool in schemas.items() if not tool.get("defer_loading")},
    )


def blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class PromptCache:
    """The API's prefix cache. It starts cold in each trial, so order changes no figure."""

    def __init__(self) -> None:
        self._stored: set[bytes] = set()

    def bill(self, request: Json) -> dict[str, int]:
        prefix, total, read, cached = hashlib.sha256(), 0, 0, 0
        marked = []
        schemas = {tool["name"]: tool for tool in request.get("tools", [])}
        for block in _in_cache_order(request):
            content = {key: value for key, value in block.items() if key != "cache_control"}
            prefix.update(json.dumps(content, sort_keys=True).encode())
            total += _size(content, schemas)
            if prefix.digest() in self._stored:
                read = total
            if "cache_control" in block:
                cached = total
                marked.append(prefix.digest())
        self._stored.update(marked)
        read = min(read, cached)
        return {
            "input_tokens": total - cached,
            "cache_creation_input_tokens": cached - read,
            "cache_read_input_tokens": read,
        }


def _in_cache_order(request: Json) -> Iterator[Json]:
    # A deferred schema stands where a search result refers to it, and so spares the prefix.
    yield from (tool for tool in request.get("tools", []) if not tool.get("defer_loading"))
    yield from blocks(request.get("system"))
    for message in request["messages"]:
        yield from blocks(message["content"])


def _size(block: Json, schemas: dict[str, Json]) -> int:
    match block.get("type"):
        case "tool_result":
            inner = sum(_size(part, schemas) for part in blocks(block.get("content")))
            return estimate(block | {"content": ""}) + inner
        case "tool_reference":
            return estimate(schemas.get(block["tool_name"], block))
        case "image":
            return _image_size(block["source"].get("data", ""))
    return estimate(block)


def _image_size(data: str) -> int:
    head = base64.b64decode(data[:32])
    if not head.startswith(b"\x89PNG"):
        return _LARGEST_IMAGE
    width, height = struct.unpack(">II", head[16:24])
    return min(_LARGEST_IMAGE, math.ceil(int(width * height) / _PIXELS_PER_TOKEN))
