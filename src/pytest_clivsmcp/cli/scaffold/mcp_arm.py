"""Turning `init --mcp SERVER` into an MCP config, with no credential written in it."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from ...config.server_files import load_servers, server_names
from ...config.servers import find_relative_path
from ...records.base import SetupError
from .credentials import hide_in_arguments, hide_in_text, hide_in_value
from .draft import Draft, split_command

_CONFIG_FILE = "servers.json"

_URL = r"https?://\S+$"
_SSE_URL = r"/sse/?(\?|$)"  # the URL's path ends in /sse
_ASSIGNMENT = r"(?P<name>[A-Za-z_]\w*)=(?P<value>.*)"  # API_KEY=abc


def add_mcp_config(draft: Draft, server: str) -> str:
    """Return the path of the arm's MCP config, given a URL, a config file or a command.

    For a URL or a command, add a new config to the draft.
    """
    if re.match(_URL, server):
        entry = _entry_for_url(draft, server)
    elif _is_config_file(server):
        return _use_config_file(draft, Path(server).expanduser())
    else:
        entry = _entry_for_command(draft, split_command("--mcp", server))
    return add_server(draft, entry)


def add_server(draft: Draft, entry: dict[str, Any]) -> str:
    """Add a config with this one server to the draft, and return its path."""
    config = {"mcpServers": {draft.name: entry}}
    draft.texts[_CONFIG_FILE] = json.dumps(config, indent=2) + "\n"
    return _CONFIG_FILE


def _is_config_file(server: str) -> bool:
    """Whether the value of --mcp names a JSON or TOML file that exists."""
    is_named_so = server.lower().endswith((".json", ".jsonc", ".toml"))
    return is_named_so and Path(server).expanduser().is_file()


def _use_config_file(draft: Draft, file: Path) -> str:
    """Pin the npx packages in the user's own config, say what is taken, and return its path."""
    servers = load_servers(file.resolve(), draft.folder.resolve())
    for name, server in servers.items():
        draft.pin_npx_package([server.command or "", *server.args])
        draft.advice += server.notices(name)
    switched_off = [name for name in server_names(file) if name not in servers]
    if switched_off or len(servers) > 1:
        left_out = f", but not the disabled {', '.join(switched_off)}" if switched_off else ""
        draft.advice.append(
            f"the mcp arm gets {', '.join(servers)}{left_out}: to choose, list its `servers` in "
            f"{draft.folder}/experiment.toml"
        )
    return draft.path_to(file)


def _entry_for_url(draft: Draft, url: str) -> dict[str, Any]:
    """Return the config's entry for a remote server."""
    url = hide_in_text(draft, url)
    transport = "sse" if re.search(_SSE_URL, url) else "http"
    return {"type": transport, "url": url}


def _entry_for_command(draft: Draft, words: list[str]) -> dict[str, Any]:
    """Return the config's entry for a local server, from `[NAME=value...] program [word...]`."""
    variables, words = _split_off_variables(draft, words)
    program = words[0]
    arguments = hide_in_arguments(draft, words[1:])

    program_path = Path(program).expanduser()
    is_a_path = "/" in program
    if not shutil.which(str(program_path.absolute()) if is_a_path else program):
        raise SetupError(f"--mcp: {program} is not a program, a URL or a config file")
    draft.pin_npx_package([program, *arguments])
    if is_a_path:
        program = draft.path_to(program_path)

    entry: dict[str, Any] = {
        "command": program,
        "args": [_with_path_from_experiment(draft, argument) for argument in arguments],
    }
    if variables:
        entry["env"] = variables
    return entry


def _split_off_variables(draft: Draft, words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables that a command sets in front of its program, and the rest of it."""
    variables = {}
    while len(words) > 1:
        assignment = re.fullmatch(_ASSIGNMENT, words[0])
        if assignment is None:
            break
        name = assignment["name"]
        variables[name] = hide_in_value(draft, name, assignment["value"])
        words = words[1:]
    return variables, words


def _with_path_from_experiment(draft: Draft, argument: str) -> str:
    """If the argument holds a path from the user's folder, make it one from the experiment's."""
    flag, path = find_relative_path(argument, Path.cwd())
    if path is None:
        return argument
    return flag + draft.path_to(path)
