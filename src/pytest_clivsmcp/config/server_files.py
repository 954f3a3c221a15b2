"""Reading an MCP config as people have it already.

It may be Claude Code's, its plugins', Claude Desktop's, VS Code's, Codex's or OpenCode's, or the
front matter of a tool file. Each server comes out in Claude Code's terms, with its paths relative
to the experiment.

Translation keeps a value of the wrong type, for `Server` to refuse, and raises ValueError for what
has no translation. Keys that mean nothing in a trial go into `unread`, so that the user is told.
"""

import glob
import json
import os
import re
import tomllib
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import SetupError, read_user_file
from .front_matter import MARKDOWN_SUFFIXES, Document, read_document
from .problems import main_problem, syntax_error
from .servers import Server, ToolFilter, find_relative_path, safe_name

_Table = dict[str, Any]

_CODEX_KEYS = ("command", "args", "env", "cwd", "url", "enabled", "enabled_tools", "disabled_tools")
_OPENCODE_KEYS = ("cwd", "url", "headers", "enabled", "disabled")
# A trial has its own values for these, and the user's would lead out of the sandbox.
_TRIALS_OWN = re.compile(r"PATH|HOME|TMPDIR|SHELL|(?i:(?:https?|all|no)_proxy)")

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
# Each client's key for a list of tools, and whether it lists those to show. Later lists win.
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
    """Read the servers of a config, with paths relative to the folder `experiment`.

    Read those in `only`, or all that are not disabled if that is empty.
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
        location == ["mcp", "servers"] and any(map(_is_opencodes, tables.values()))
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
                table = _from_codex(table)
            elif isinstance(table, dict) and is_for_opencode:
                table = _from_opencode(table, name, document.keys)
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
    return Document(file, keys if isinstance(keys, dict) else {}, body="")


def _find_tables(config: _Table) -> tuple[list[str], _Table]:
    """Return the keys that lead to a config's servers, and each server's table by its name."""
    location = []
    section = config
    # As in VS Code's settings.json and in opencode.json, unless a server is called mcp.
    if isinstance(config.get("mcp"), dict) and not _looks_like_server(config["mcp"]):
        location = ["mcp"]
        section = config["mcp"]
    for key in ("mcpServers", "servers", _CODEX_KEY):
        if isinstance(section.get(key), dict) and not _is_opencodes(section[key]):
            return [*location, key], section[key]
    if location:
        return location, section
    # A Claude Code plugin may list its servers with nothing around them.
    return location, {name: table for name, table in section.items() if _looks_like_server(table)}


def _blank_unless_string(found: re.Match[str]) -> str:
    """Turn a comment or comma into spaces, so that a later error keeps its line and column."""
    return re.sub(".", " ", found[0]) if found[1] else found[0]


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
    location: list[int | str] = [*server]
    reason = str(error)
    if isinstance(error, ValidationError):
        problem = main_problem(error)
        location += problem.location
        reason = problem.reason
    message = f"{'.'.join(map(str, location))}: {reason}"
    if document.front_matter:
        return document.error(location, message)
    return SetupError(f"{document.file}: {message}")


def _take_tool_filter(server: _Table) -> ToolFilter | None:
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
    VS Code would ask its user for, which become variables here.
    """

    def __init__(
        self, file: Path, experiment: Path, inputs: object, is_codex_or_opencode: bool
    ) -> None:
        self._experiment = experiment
        in_editor_folder = file.parent.name in _SETTINGS_FOLDERS
        self._project = file.parent.parent if in_editor_folder else file.parent
        # Where the config's relative paths start from.
        self._base = experiment
        if in_editor_folder or is_codex_or_opencode or file.name == ".mcp.json":
            self._base = self._project
        entries = inputs if isinstance(inputs, list) else []
        self._inputs = {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}

    def translate(self, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        server = {
            key: self._translate_variables(value)
            for key, value in table.items()
            if key not in _EDITOR_KEYS
        }
        self._rewrite_paths(server)
        server["tool_filter"] = _take_tool_filter(server) or server.get("tool_filter")
        passwords = [name for name, entry in self._inputs.items() if entry.get("password")]
        uses_inputs = "${input:" in str(table)
        server["secrets"] = list(map(_variable_for_input, passwords)) if uses_inputs else []
        server["module_root"] = self._base
        return server

    def _translate_variables(self, value: Any, label: str = "") -> Any:
        """Rewrite an editor's variables in every string of a JSON value.

        `label` is what stands before the value: its key in a table, or the argument before it.
        """
        if isinstance(value, dict):
            return {key: self._translate_variables(item, key) for key, item in value.items()}
        if isinstance(value, list):
            labels = ["", *map(str, value)]
            return list(map(self._translate_variables, value, labels))
        if isinstance(value, str):
            return self._translate_text(value, label)
        return value

    def _translate_text(self, text: str, label: str) -> str:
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

    def _rewrite_paths(self, server: _Table) -> None:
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
            given = {name: value for name, value in env.items() if value is not None}
            server["env"] = {name: self._rewrite_argument(given[name], base) for name in given}

    def _rewrite_argument(self, value: object, base: Path) -> object:
        """Rewrite an argument or a variable's value, if it is a path."""
        if not isinstance(value, str):
            return value
        flag, path = find_relative_path(value, base)
        if path is None and self._is_in_project(value):
            path = Path(value)
        return flag + self._from_experiment(path) if path else value

    def _rewrite_path(self, path: str, base: Path) -> str:
        """Rewrite a path, unless it starts with a variable or is absolute outside the project."""
        is_relative = not path.startswith(("/", "$"))
        if is_relative or self._is_in_project(path):
            return self._from_experiment(base / path)
        return path

    def _is_in_project(self, path: str) -> bool:
        return path.startswith(f"{self._project}/")

    def _from_experiment(self, path: Path) -> str:
        """Return the path relative to the experiment, so that it is the same in every checkout."""
        return f"./{os.path.relpath(path, self._experiment)}"


def _variable_for_input(input_name: str) -> str:
    """Return the name of the variable that stands for an input, such as API_KEY for api-key."""
    return re.sub(r"\W|^(?=\d)", "_", input_name, flags=re.ASCII).upper()


def _from_codex(given: _Table) -> _Table:
    """Translate one [mcp_servers.NAME] table."""
    given = dict(given)
    table = {key: given.pop(key) for key in _CODEX_KEYS if key in given}
    if "bearer_token" in given:
        raise ValueError("Codex refuses `bearer_token`: name a variable in `bearer_token_env_var`")

    optional = []
    env = dict(_take(table, "env", dict))
    for entry in _take(given, "env_vars", list):
        name = entry.get("name") if isinstance(entry, dict) else entry
        reference = _reference(name, "env_vars", optional=True)
        if name not in env and not _TRIALS_OWN.fullmatch(str(name)):
            env[name] = reference
            optional.append(name)

    headers = dict(_take(given, "http_headers", dict))
    for header, name in _take(given, "env_http_headers", dict).items():
        reference = _reference(name, "env_http_headers", optional=True)
        headers[header] = reference.replace(":-", f":-{headers.get(header, '')}")
        optional.append(header)
    if "bearer_token_env_var" in given:
        token = _reference(given.pop("bearer_token_env_var"), "bearer_token_env_var")
        headers["Authorization"] = f"Bearer {token}"

    table |= {"env": env, "headers": headers, "optional": optional, "unread": list(given)}
    return _with_env_in_arguments(table)


def _is_opencodes(table: object) -> bool:
    """Whether a server that stands under "mcp" is written for OpenCode, and not for VS Code."""
    if not isinstance(table, dict):
        return False
    return table.get("type") in ("local", "remote") or isinstance(table.get("command"), list)


def _from_opencode(given: _Table, name: str, config: _Table) -> _Table:
    given = _from_opencode_variables(given)
    table = {key: given.pop(key) for key in _OPENCODE_KEYS if key in given}
    if given.pop("type", "local") not in ("local", "remote"):
        raise ValueError('`type` must be "local" or "remote"')
    if "env" in given:
        raise ValueError("OpenCode ignores `env`: call it `environment`")
    if "args" in given:
        raise ValueError("OpenCode ignores `args`: put the arguments in `command`")
    command = _take(given, "command", list)
    if command:
        table |= {"command": command[0], "args": command[1:]}
    table["env"] = _take(given, "environment", dict)
    # OpenCode tries HTTP and then SSE, where the other agents have to be told.
    if re.search(r"/sse/?(\?|$)", str(table.get("url"))):
        table["type"] = "sse"
    if given.get("oauth") is False:
        del given["oauth"]
    table["unread"] = list(given)
    table["tool_filter"] = _opencode_filter(config, safe_name(name))
    return _with_env_in_arguments(table)


def _opencode_filter(config: _Table, server: str) -> ToolFilter | None:
    """Gather the rules that show or hide a server's tools, for the agent that OpenCode starts."""
    agents = _take(dict(config), "agent", dict) | _take(dict(config), "agents", dict)
    default_agent = _take(agents, str(config.get("default_agent", "build")), dict)
    rules: list[tuple[str, object]] = []
    for section in (dict(config), dict(default_agent)):
        for pattern, is_on in _take(section, "tools", dict).items():
            if not isinstance(is_on, bool):
                raise ValueError(f"{pattern} in `tools` must be true or false, with no quotes")
            rules.append((pattern, "allow" if is_on else "deny"))
        if isinstance(section.get("permission"), str):
            section["permission"] = {"*": section["permission"]}
        for pattern, effect in _take(section, "permission", dict).items():
            rules.append((pattern, effect.get("*") if isinstance(effect, dict) else effect))
        for rule in _take(section, "permissions", list):  # since version 2
            if isinstance(rule, dict) and rule.get("resource", "*") == "*":
                rules.append((str(rule.get("action")), rule.get("effect")))

    prefix = f"{server}_"
    own_rules = []
    for pattern, effect in rules:
        if pattern == server or (pattern.endswith("*") and fnmatchcase(prefix, pattern)):
            own_rules = [("*", effect != "deny")]
        elif pattern.startswith((prefix, "*", "?")):
            own_rules.append((pattern, effect != "deny"))
    if all(is_shown for _, is_shown in own_rules):
        return None
    return ToolFilter(prefix=prefix, rules=own_rules)


def _take(table: _Table, key: str, kind: type) -> Any:
    """Remove a list or a table from `table`, and return it. It is empty if it was left out."""
    value = table.pop(key, None)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        wanted = "a list, in square brackets" if kind is list else "keys with their values"
        raise ValueError(f"for `{key}`, give {wanted}")
    return value


def _reference(name: object, key: str, *, optional: bool = False) -> str:
    """Return ${NAME}. The error does not quote the name, as people put the secret itself there."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        raise ValueError(f"in `{key}`, give the name of a variable, with no $ and not its value")
    return f"${{{name}:-}}" if optional else f"${{{name}}}"


def _from_opencode_variables(value: Any) -> Any:
    """Turn OpenCode's {env:NAME} into ${NAME}, in every string of a JSON value."""
    if isinstance(value, dict):
        return {key: _from_opencode_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_from_opencode_variables(item) for item in value]
    if not isinstance(value, str):
        return value
    file = re.search(r"\{file:[^}]+\}", value)
    if file:  # we could not tell whether to redact its text
        raise ValueError(
            f"{file[0]} is not read: put its text in a variable, and write {{env:NAME}}"
        )
    return re.sub(r"\$?\{env:([^}]*)\}", lambda found: _reference(found[1], "{env:...}"), value)


def _with_env_in_arguments(table: _Table) -> _Table:
    """Give a ${NAME} in an argument the value from the server's own `env`.

    These agents leave it as it is, for a shell or a program such as mcp-remote to fill in.
    """

    def own_value(found: re.Match[str]) -> str:
        return str(table["env"].get(found[1], found[0]))

    arguments = table.get("args")
    if isinstance(arguments, list):
        table["args"] = [
            re.sub(r"\$\{(\w+)\}", own_value, word) if isinstance(word, str) else word
            for word in arguments
        ]
    return table
