"""Estimating the tokens that a model's API would bill for a request.

A `rate` is the model's bytes per token.
"""

import base64
import hashlib
import json
import math
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._util.text import compact_json

_PIXELS_PER_TOKEN = 750
_MAX_IMAGE_TOKENS = 1600
# This much base64 holds a PNG's first 24 bytes, which end with its width and height.
_PNG_HEADER_CHARACTERS = 32
_PNG_SIGNATURE = b"\x89PNG"

_DATA_URL = re.compile(r"data:image/\w+;base64,([\w+/=]{32,})")

Json = dict[str, Any]


class RequestSize(NamedTuple):
    """The estimated tokens of one request.

    Attributes:
        system: Those of the system prompt.
        tools: Those of each tool's schema, with MCP tools named mcp__SERVER__TOOL.
        named: The tools that the request lists by name alone.
        body: The request itself.
    """

    total: int
    system: int
    tools: dict[str, int]
    named: frozenset[str] = frozenset()
    body: Json | None = None


def estimate(value: object, rate: float) -> int:
    """Estimate the tokens of a value from its length as JSON."""
    return _tokens_in(compact_json(value), rate)


def estimate_with_pictures(value: object, rate: float) -> int:
    """Estimate the tokens of a value that may hold pictures as data URLs."""
    text = compact_json(value)
    picture_tokens = sum(_image_tokens(data) for data in _DATA_URL.findall(text))
    return picture_tokens + _tokens_in(_DATA_URL.sub("", text), rate)


def estimate_text(text: str, rate: float) -> int:
    """Estimate the tokens that a text adds to a longer string, where it needs no quotes."""
    without_quotes = json.dumps(text, ensure_ascii=False)[1:-1]
    return round(len(without_quotes.encode()) / rate)


def _tokens_in(text: str, rate: float) -> int:
    return math.ceil(len(text.encode(errors="replace")) / rate)


def request_size(request: Json, rate: float) -> RequestSize:
    """Estimate the tokens of a request to the Messages API."""
    schemas = _schemas_by_name(request)

    def size(block: Json) -> int:
        return _block_tokens(_without_cache_mark(block), schemas, rate)

    total = sum(size(block) for block in _in_cache_order(request))
    system = sum(size(block) for block in blocks(request.get("system")))
    tools = {name: size(tool) for name, tool in schemas.items() if not tool.get("defer_loading")}
    return RequestSize(total, system, tools)


def blocks(content: str | list[Json] | None) -> list[Json]:
    """Return a message's content as a list of blocks, even if it was given as plain text."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


class PromptCache:
    """The Messages API's prefix cache. It starts cold in each trial, so order changes no figure."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._stored_prefixes: set[bytes] = set()

    def bill(self, request: Json) -> dict[str, int]:
        """Return the input tokens that the API would bill, and cache what the request marks.

        A block with `cache_control` marks the prefix that ends with it. The longest prefix that
        is stored already is read, and the rest is written, up to the last mark.
        """
        schemas = _schemas_by_name(request)
        prefix_hash = hashlib.sha256()
        marked_prefixes = []
        total = 0
        stored_tokens = 0
        marked_tokens = 0
        for block in _in_cache_order(request):
            content = _without_cache_mark(block)
            prefix_hash.update(json.dumps(content, sort_keys=True).encode())
            total += _block_tokens(content, schemas, self._rate)
            if prefix_hash.digest() in self._stored_prefixes:
                stored_tokens = total
            if "cache_control" in block:
                marked_tokens = total
                marked_prefixes.append(prefix_hash.digest())
        self._stored_prefixes.update(marked_prefixes)
        read_tokens = min(stored_tokens, marked_tokens)
        return {
            "input_tokens": total - marked_tokens,
            "cache_creation_input_tokens": marked_tokens - read_tokens,
            "cache_read_input_tokens": read_tokens,
        }


def _schemas_by_name(request: Json) -> dict[str, Json]:
    return {tool["name"]: tool for tool in request.get("tools", [])}


def _without_cache_mark(block: Json) -> Json:
    return {key: value for key, value in block.items() if key != "cache_control"}


def _in_cache_order(request: Json) -> Iterator[Json]:
    """Yield a request's blocks as the cache sees them: tools, system prompt, then messages."""
    for tool in request.get("tools", []):
        # A deferred schema stands where a search result refers to it, and so spares the prefix.
        if not tool.get("defer_loading"):
            yield tool
    yield from blocks(request.get("system"))
    for message in request["messages"]:
        yield from blocks(message["content"])


def _block_tokens(block: Json, schemas: dict[str, Json], rate: float) -> int:
    """Estimate the tokens of one block. A reference to a tool costs as much as its schema."""
    match block.get("type"):
        case "tool_result":
            parts = blocks(block.get("content"))
            content_tokens = sum(_block_tokens(part, schemas, rate) for part in parts)
            return estimate(block | {"content": ""}, rate) + content_tokens
        case "tool_reference":
            return estimate(schemas.get(block["tool_name"], block), rate)
        case "image":
            return _image_tokens(block["source"].get("data", ""))
    return estimate(block, rate)


def _image_tokens(base64_data: str) -> int:
    """Estimate a PNG's tokens from its pixels. Any other picture counts as the largest."""
    header = base64.b64decode(base64_data[:_PNG_HEADER_CHARACTERS])
    if not header.startswith(_PNG_SIGNATURE):
        return _MAX_IMAGE_TOKENS
    width, height = struct.unpack(">II", header[16:24])
    return min(_MAX_IMAGE_TOKENS, math.ceil(int(width * height) / _PIXELS_PER_TOKEN))
