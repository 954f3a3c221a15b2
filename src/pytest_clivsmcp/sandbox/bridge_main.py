"""A script that makes mcp2cli look like one server's own CLI. `bridge.py` installs it.

It runs on the Python of the bridge's virtualenv, and cannot import our package. Its first argument
says what to do:

    serve      keep the server that standard input describes alive, until SIGINT
    describe   print that server's instructions and tools as JSON
    call NAME  be the command NAME, and call a tool with the remaining arguments

It reaches into mcp2cli for what that has no option for, which the pinned version makes safe.
"""

import argparse
import contextlib
import functools
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import mcp2cli

SESSION = "twin"
INSTRUCTIONS_FILE = Path(mcp2cli.CACHE_DIR, "instructions.txt")
BUILD_PARSER = mcp2cli.build_argparse
# With any of these in an argument's schema, mcp2cli knows how to read its value.
TYPE_KEYS = {"type", "enum", "anyOf", "oneOf"}


def serve() -> None:
    """Run mcp2cli's session in this process.

    Its own --session-start would put the server's secrets on a command line, for all to see.
    """
    from mcp import ClientSession  # slow to import, and a call does not need it

    initialize = ClientSession.initialize

    async def initialize_and_keep_instructions(session: Any) -> Any:
        greeting = await initialize(session)
        INSTRUCTIONS_FILE.write_text(greeting.instructions or "", "utf-8")
        return greeting

    async def call_and_compact(session: Any, parameters: Any) -> Any:
        return compacted(await mcp2cli._dispatch_call_tool(session, parameters))

    settings = json.load(sys.stdin)
    ClientSession.initialize = initialize_and_keep_instructions
    if settings["compacts_json"]:
        mcp2cli._SESSION_DISPATCH["call_tool"] = call_and_compact
    # The session ends in good order on SIGTERM, which lets the server save its data.
    signal.signal(signal.SIGINT, lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    mcp2cli.SESSIONS_DIR.mkdir(parents=True, exist_ok=True)
    mcp2cli._run_session_daemon(json.dumps(settings | {"name": SESSION}))


def compacted(reply: dict[str, Any]) -> dict[str, Any]:
    """Take the indentation out of a reply whose text only repeats its structured content."""
    structured = reply.get("structuredContent")
    match reply.get("content"):
        case [{"text": str(text)}] if isinstance(structured, dict):
            with contextlib.suppress(ValueError):
                data = json.loads(text)
                # A server must wrap a list in an object, under a key of its choice.
                if structured == data or list(structured.values()) == [data]:
                    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
                    return reply | {"content": [{"type": "text", "text": text}]}
    return reply


def describe() -> None:
    """Print each tool with its subcommand, and each argument with its flag and whole schema."""
    tools = mcp2cli._session_request(SESSION, "list_tools")
    commands = []
    for tool, command in zip(tools, mcp2cli.extract_mcp_commands(tools), strict=True):
        mcp2cli._allocate_param_cli_names(command)
        flags = []
        for parameter in command.params:
            flag = {
                "flag": parameter.cli_name,
                "is_required": parameter.required,
                "json_schema": parameter.schema,
            }
            flags.append(flag)
        schema = tool["inputSchema"]
        commands.append(
            {
                "name": command.name,
                "description": command.description,
                "flags": flags,
                "definitions": schema.get("$defs") or schema.get("definitions") or {},
            }
        )
    instructions = INSTRUCTIONS_FILE.read_text("utf-8")
    print(json.dumps({"instructions": instructions, "commands": commands}))


def build_parser(name: str, commands: list[Any], parent: argparse.ArgumentParser) -> Any:
    """Return mcp2cli's parser, with flags that can give every value that an MCP call can."""
    for command in commands:
        for parameter in command.params:
            if parameter.python_type is None:  # mcp2cli's booleans can only be true
                parameter.python_type = boolean
            elif TYPE_KEYS.isdisjoint(parameter.schema):
                parameter.python_type = json_or_text
    # An agent that read "usage: mcp2cli" would run that, and so leave its surface.
    parser = BUILD_PARSER(commands, parent, prog=name, description=None)
    for subparser in parser._actions[-1].choices.values():
        for flag in subparser._actions:
            if flag.type is boolean:  # by itself, it means true
                flag.nargs = "?"
                flag.const = True
    return parser


def boolean(word: str) -> bool:
    """Read "true" or "false"."""
    if word.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError("give true or false")
    return word.lower() == "true"


def json_or_text(word: str) -> object:
    """Read the value of an argument that has no type."""
    try:
        return json.loads(word)
    except ValueError:
        return word


def call(name: str, arguments: list[str]) -> None:
    """Call one tool, and print the text of its reply."""
    mcp2cli.build_argparse = functools.partial(build_parser, name)
    subcommand, *flags = arguments or ["--help"]
    # A server's descriptions and replies name its tools in their own spelling.
    subcommand = mcp2cli.to_kebab(subcommand)
    # After --, no word is taken for one of mcp2cli's options, which can start any program.
    sys.argv[1:] = ["--session", SESSION, "--raw", "--", subcommand, *flags]
    mcp2cli.main()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    elif sys.argv[1] == "describe":
        describe()
    else:
        call(sys.argv[2], sys.argv[3:])
