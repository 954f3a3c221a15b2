"""Reading an MCP config as people have it already.

It may be Claude Code's, its plugins', Claude Desktop's, VS Code's, Codex's or OpenCode's, or the
front matter of a tool file. Each server comes out in Claude Code's terms, with its paths relative
to the experiment.
"""

import glob
import json
import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import SetupError, read_user_file
from .agent_configs import from_codex, from_opencode, is_opencodes
from .front_matter import MARKDOWN_SUFFIXES, Document, read_document
from .problems import problems_in, syntax_error
from .servers import Server, ToolFilter, find_relative_path

# The next two match strings as well, so that nothing inside a string is taken for group 1.
# A string or comment that is never closed matches too, or the search would start again within it.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//.*|(?s:/\*.*?(?:\*/|\Z)))")
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])")

_PROJECT_VARIABLE = r"\$\{(?:workspaceFolder|workspaceRoot|CLAUDE_PROJECT_DIR(?::-\.)?)\}"
# Variables and flags whose value says where the server's own code is.
_LOCATES_CODE = re.compile(r"(?:PYTHONPATH|NODE_PATH|--directory|--project|--prefix)(?:=|$)")
# These tell an editor how to show or restart a server, and mean nothing to an agent.
_EDITOR_KEYS = {
    "dev",
    "gallery",
    "version",
    "description",
    "autoApprove",
    "alwaysAllow",
    "disabled",
    "enabled",
}
# Each client's key for a list of tools, and whether it lists those to show. These come first.
_TOOL_LISTS = {
    "enabled_tools": True,
    "includeTools": True,
    "disabled_tools": False,
    "disabledTools": False,
    "excludeTools": False,
}
_CODEX_KEY = "mcp_servers"
_SETTINGS_FOLDERS = (".vscode", ".cursor", ".claude-plugin", ".codex", ".opencode")


def load_servers(file: Path, experiment: Path, only: Collection[str] = ()) -> dict[str, Server]:
    """Read the servers of a config, by name.

    Args:
        experiment: The experiment's folder.
        only: The servers to read. If it is empty, all that are not disabled are read.
    """
    document = _read_config(file)
    location, tables = _find_tables(document.keys)
    if not tables:
        raise SetupError(
            f'{file} names no server: it needs {{"mcpServers": {{"NAME": ...}}}}, '
            'Codex\'s [mcp_servers.NAME] or OpenCode\'s {"mcp": {"NAME": ...}}'
        )
    for name in only:
        if name not in tables:
            raise SetupError(f"{file} has no server {name}: {suggest(name, tables)}")
    is_for_opencode = location == ["mcp"] or (
        location == ["mcp", "servers"] and any(map(is_opencodes, tables.values()))
    )
    section = document.keys["mcp"] if location[:1] == ["mcp"] else document.keys
    translator = _ServerTranslator(
        file, experiment, section.get("inputs"), is_for_opencode or location == [_CODEX_KEY]
    )

    servers = {}
    for name, table in tables.items():
        try:
            if name not in only and (only or _is_disabled(table)):
                continue
            if isinstance(table, dict) and location == [_CODEX_KEY]:
                table = from_codex(table)
            elif isinstance(table, dict) and is_for_opencode:
                table = from_opencode(table, name, document.keys)
            server = Server.model_validate(translator.translate(table))
        except ValueError as error:
            raise _explain(error, document, [*location, name]) from None
        if not (server.tool_filter and server.tool_filter.hides_all):
            servers[name] = server
        elif only:  # it is switched off by way of its tools, and is asked for all the same
            servers[name] = server.model_copy(update={"tool_filter": None})
    if not servers:
        raise SetupError(
            f"{file} switches off every server ({', '.join(tables)}): switch one on, "
            "or name it in the arm's `servers`"
        )
    return servers


def server_names(file: Path) -> list[str]:
    """Name all the servers of a config, the disabled ones too."""
    _, tables = _find_tables(_read_config(file).keys)
    return list(tables)


def _read_config(file: Path) -> Document:
    """Read a tool file, TOML, or JSON with the comments and trailing commas that editors allow."""
    if file.suffix.lower() in MARKDOWN_SUFFIXES:
        return read_document(file)
    text = read_user_file(file)
    is_toml = file.suffix.lower() == ".toml"
    try:
        if is_toml:
            keys = tomllib.loads(text)
        else:
            text = _COMMENT.sub(_blank_unless_string, text)
            text = _TRAILING_COMMA.sub(_blank_unless_string, text)
            keys = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise syntax_error(file, "TOML" if is_toml else "JSON", text, error) from None
    if not isinstance(keys, dict):
        keys = {}
    return Document(file, keys, body="")


def _find_tables(config: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the keys that lead to a config's servers, and each server's table by its name."""
    location = []
    section = config
    # As in VS Code's settings.json and in opencode.json, unless a server is called mcp.
    if isinstance(config.get("mcp"), dict) and not _looks_like_server(config["mcp"]):
        location = ["mcp"]
        section = config["mcp"]
    for key in ("mcpServers", "servers", _CODEX_KEY):
        if isinstance(section.get(key), dict) and not is_opencodes(section[key]):
            return [*location, key], section[key]
    if location:
        return location, section
    # A Claude Code plugin may list its servers with nothing around them.
    return location, {name: table for name, table in section.items() if _looks_like_server(table)}


def _blank_unless_string(found: re.Match[str]) -> str:
    """Turn a comment or comma into spaces, so that a later error keeps its line and column."""
    if not found[1]:
        return found[0]
    return re.sub(".", " ", found[0])


def _looks_like_server(table: object) -> bool:
    if not isinstance(table, dict):
        return False
    return isinstance(table.get("command") or table.get("url"), str | list)


def _is_disabled(table: object) -> bool:
    """Whether the config switches this server off. Raise ValueError if that is not clear."""
    if not isinstance(table, dict):
        return False
    for key in ("disabled", "enabled"):
        if not isinstance(table.get(key), bool | None):
            raise ValueError(f"`{key}` must be true or false, with no quotes")
    return table.get("disabled") is True or table.get("enabled") is False


def _explain(error: ValueError, document: Document, server: list[str]) -> SetupError:
    """Make the error that says what is wrong with the server that these keys lead to."""
    location: list[int | str] = [*server]
    reason = str(error)
    if isinstance(error, ValidationError):
        problem = problems_in(error)[0]
        location += problem.location
        reason = problem.reason
    message = f"{'.'.join(map(str, location))}: {reason}"
    if document.front_matter:
        return document.error(location, message)
    return SetupError(f"{document.file}: {message}")


def _take_tool_filter(server: dict[str, Any]) -> ToolFilter | None:
    """Remove a server's lists of tools to show and to hide, and return them as one filter."""
    rules = []
    for key, is_shown in _TOOL_LISTS.items():
        tools = server.pop(key, None)
        if tools is None:
            continue
        if not (isinstance(tools, list) and all(isinstance(tool, str) for tool in tools)):
            raise ValueError(f"for `{key}`, give a list of names, in square brackets")
        if is_shown and "*" in tools:
            continue
        if is_shown:
            rules.append(("*", False))
        rules += [(glob.escape(tool), is_shown) for tool in tools]
    return ToolFilter(rules=rules) if rules else None


class _ServerTranslator:
    """Rewrites the servers of one config file in Claude Code's terms.

    The "project" is the folder that the config was written for. `inputs` are the values that
    VS Code would ask its user for, which become variables here. `is_an_agents` says that the file
    is Codex's or OpenCode's.
    """

    def __init__(self, file: Path, experiment: Path, inputs: object, is_an_agents: bool) -> None:
        self._experiment = experiment
        in_editor_folder = file.parent.name in _SETTINGS_FOLDERS
        self._project = file.parent.parent if in_editor_folder else file.parent
        # Where the config's relative paths start from.
        self._base = experiment
        if in_editor_folder or is_an_agents or file.name == ".mcp.json":
            self._base = self._project
        self._inputs: dict[str, dict[str, Any]] = {}
        if isinstance(inputs, list):
            for entry in inputs:
                if isinstance(entry, dict):
                    self._inputs[str(entry.get("id"))] = entry

    def translate(self, table: Any) -> Any:
        """Return one server's keys. Whatever has the wrong type is left for `Server` to refuse."""
        if not isinstance(table, dict):
            return table
        uses_inputs = "${input:" in str(table)
        server = {}
        for key, value in table.items():
            if key not in _EDITOR_KEYS:
                server[key] = self._translate_variables(value)
        self._rewrite_paths(server)
        server["tool_filter"] = _take_tool_filter(server) or server.get("tool_filter")
        server["secrets"] = self._password_variables() if uses_inputs else []
        server["module_root"] = self._base
        return server

    def _password_variables(self) -> list[str]:
        """Return the variables that stand for the inputs that are passwords."""
        names = [name for name, entry in self._inputs.items() if entry.get("password")]
        return [_variable_for_input(name) for name in names]

    def _translate_variables(self, value: Any, label: str = "") -> Any:
        """Rewrite an editor's variables in every string of a JSON value.

        `label` is what stands before the value: its key in a table, or the argument before it.
        """
        if isinstance(value, dict):
            return {key: self._translate_variables(item, key) for key, item in value.items()}
        if isinstance(value, list):
            items = []
            previous = ""
            for item in value:
                items.append(self._translate_variables(item, previous))
                previous = str(item)
            return items
        if isinstance(value, str):
            return self._translate_text(value, label)
        return value

    def _translate_text(self, text: str, label: str) -> str:
        """Rewrite an editor's variables in one string."""
        text = re.sub(r"\$\{(?:pathSeparator|/)\}", "/", text)
        text = text.replace("${userHome}", "${HOME}")
        text = re.sub(r"\$\{env:(\w+)\}", r"${\1}", text)
        text = re.sub(r"\$\{input:([^}]+)\}", lambda found: self._input_reference(found[1]), text)
        text = re.sub(r"^~(?=/)", "${HOME}", text)
        text = text.replace("${workspaceFolderBasename}", self._project.name)
        text = re.sub(r"\$\{CLAUDE_PLUGIN_ROOT\}/?", lambda _: f"{self._project}/", text)
        # The project by itself means where the agent works, which is the trial's folder. With a
        # path after it, or where it locates code, it leads to the server's own files.
        locates_code = _LOCATES_CODE.fullmatch(label) or _LOCATES_CODE.match(text)
        if not locates_code:
            text = re.sub(rf"{_PROJECT_VARIABLE}/?$", ".", text)
        return re.sub(rf"{_PROJECT_VARIABLE}/?", lambda _: f"{self._project}/", text)

    def _input_reference(self, name: str) -> str:
        """Return ${NAME} for an input, or ${NAME:-default} if it has a default."""
        reference = _variable_for_input(name)
        default = self._inputs.get(name, {}).get("default")
        if default is not None:
            reference += f":-{default}"
        return "${" + reference + "}"

    def _rewrite_paths(self, server: dict[str, Any]) -> None:
        """Make the server's paths relative to the experiment. Its `cwd` is where they start."""
        base = self._base
        cwd = server.get("cwd")
        if cwd == ".":  # the server starts in the trial's folder, but its files are the project's
            base = self._project
            server["cwd"] = None
        elif isinstance(cwd, str) and "${" not in cwd:
            base = self._experiment / self._rewrite_path(cwd, base)
            server["cwd"] = self._from_experiment(base)

        command = server.get("command")
        if isinstance(command, str) and "/" in command:
            server["command"] = self._rewrite_path(command, base)
        env_file = server.get("envFile")
        if isinstance(env_file, str):
            server["envFile"] = self._rewrite_path(env_file, base)
        arguments = server.get("args")
        if isinstance(arguments, list):
            server["args"] = [self._rewrite_argument(argument, base) for argument in arguments]
        env = server.get("env")
        if isinstance(env, dict):
            server["env"] = {}
            for name, value in env.items():
                if value is not None:
                    server["env"][name] = self._rewrite_argument(value, base)

    def _rewrite_argument(self, value: object, base: Path) -> object:
        """Rewrite an argument or a variable's value, if it is a path."""
        if not isinstance(value, str):
            return value
        flag, path = find_relative_path(value, base)
        if path is None and self._is_in_project(value):
            path = Path(value)
        if path is None:
            return value
        return flag + self._from_experiment(path)

    def _rewrite_path(self, path: str, base: Path) -> str:
        """Rewrite a path, unless it starts with a variable or is absolute outside the project."""
        is_relative = not path.startswith(("/", "$"))
        if is_relative or self._is_in_project(path):
            return self._from_experiment(base / path)
        return path

    def _is_in_project(self, path: str) -> bool:
        """Whether the path starts with the project's folder."""
        return path.startswith(f"{self._project}/")

    def _from_experiment(self, path: Path) -> str:
        """Return the path relative to the experiment, so that it is the same in every checkout."""
        return f"./{os.path.relpath(path, self._experiment)}"


def _variable_for_input(input_name: str) -> str:
    """Return the name of the variable that stands for an input, such as API_KEY for api-key."""
    return re.sub(r"\W|^(?=\d)", "_", input_name, flags=re.ASCII).upper()
