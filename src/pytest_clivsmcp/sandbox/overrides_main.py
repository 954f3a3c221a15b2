"""Rewriting what an MCP server says of itself. Calls and their replies pass untouched.

Run as a script, with a file of overrides and a server's command, it becomes that server. It then
runs in a trial's sandbox, so it imports only from the standard library.

The overrides are a JSON object. "hide" and "describe" name tools by their `safe_name`. "filter" is
the config's `ToolFilter`. "instructions" is null to leave the server's own.
"""

import json
import os
import re
import signal
import sys
from fnmatch import fnmatchcase
from typing import Any

Json = dict[str, Any]


def overridden_tools(tools: list[Any], overrides: Json) -> list[Any]:
    shown = []
    for tool in tools:
        if not isinstance(tool, dict):
            shown.append(tool)
            continue
        name = re.sub(r"[^A-Za-z0-9_-]", "_", str(tool.get("name")))
        if name in overrides["hide"] or not _passes_filter(tool, name, overrides["filter"]):
            continue
        if name in overrides["describe"]:
            tool = tool | {"description": overrides["describe"][name]}
        shown.append(tool)
    return shown


def _passes_filter(tool: Json, safe_name: str, tool_filter: Json) -> bool:
    prefix = tool_filter["prefix"]
    name = prefix + safe_name if prefix else str(tool.get("name"))
    for pattern, is_shown in reversed(tool_filter["rules"]):
        if fnmatchcase(name, pattern):
            return bool(is_shown)
    return True


def overridden(message: bytes, overrides: Json) -> bytes:
    """Return one JSON-RPC message, or a batch. One that needs no change keeps its very bytes."""
    try:
        parsed = json.loads(message)
    except (ValueError, RecursionError):
        return message
    is_changed = False
    for reply in parsed if isinstance(parsed, list) else [parsed]:
        result = reply.get("result") if isinstance(reply, dict) else None
        if not isinstance(result, dict) or "content" in result:  # that is a call's reply
            continue
        before = dict(result)
        if isinstance(result.get("tools"), list):
            result["tools"] = overridden_tools(result["tools"], overrides)
        # The reply to `initialize`, or to `server/discover` in later revisions.
        if "capabilities" in result and overrides["instructions"] is not None:
            result.pop("instructions", None)
            if overrides["instructions"]:
                result["instructions"] = overrides["instructions"]
        is_changed |= result != before
    return json.dumps(parsed).encode() if is_changed else message


def _filter_lines(source: int, overrides: Json) -> None:
    with open(source, "rb") as lines:
        for line in lines:
            message = line.rstrip(b"\r\n")
            sys.stdout.buffer.write(overridden(message, overrides) + line[len(message) :])
            sys.stdout.buffer.flush()


def main(overrides_file: str, *command: str) -> None:
    with open(overrides_file, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
        overrides = json.load(file)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    reading, writing = os.pipe()
    # The server keeps this process, which the agent signals. The filter is no child of its.
    if os.fork() == 0:
        if os.fork() == 0:
            os.close(0)
            os.close(writing)
            _filter_lines(reading, overrides)
        os._exit(0)
    os.wait()
    os.dup2(writing, 1)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
