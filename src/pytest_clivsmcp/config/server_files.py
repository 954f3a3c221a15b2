"""Reading an MCP config as people have it: Claude Code's, Claude Desktop's, VS Code's, or a tool
file's front matter. Each comes out in Claude Code's terms, with paths from the experiment."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import SetupError, read_user_file
from .front_matter import Document, read_document
from .servers import Server, anchor

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(rf"{_STRING}|(//.*|(?s:/\*.*?\*/))")
_LAST_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])")
_PROJECT = r"\$\{(?:workspaceFolder|workspaceRoot|CLAUDE_PROJECT_DIR(?::-\.)?)\}"
_FINDS_CODE = re.compile(r"(?:PYTHONPATH|NODE_PATH|--directory|--project|--prefix)(?:=|$)")
# These tell an editor how to show or restart a server, and mean nothing to an agent.
_EDITORS_KEYS = {
    "dev",
    "gallery",
    "version",
    "description",
    "autoApprove",
    "alwaysAllow",
    "disabled",
}


def load_servers(file: Path, experiment: Path, only: Collection[str] = ()) -> dict[str, Server]:
    document = read_document(file) if file.suffix.lower() == ".md" else _read_json(file)
    holder = document.keys["mcp"] if isinstance(document.keys.get("mcp"), dict) else document.keys
    key = "servers" if "servers" in holder and "mcpServers" not in holder else "mcpServers"
    tables = holder.get(key) if isinstance(holder.get(key), dict) else {}
    for name in set(only) - set(tables or ()):
        raise SetupError(f"{file} has no server {name}: {suggest(name, tables or ())}")
    dialect = _Dialect(file, experiment, holder.get("inputs"))
    servers = {}
    for name, table in (tables or {}).items():
        is_off = isinstance(table, dict) and table.get("disabled") is True
        if name in only if only else not is_off:
            try:
                servers[name] = Server.model_validate(dialect.translate(table))
            except ValidationError as error:
                problem = error.errors()[0]
                location = (key, name, *problem["loc"])
                where = document.place(location) if document.front else file
                why = problem["msg"].removeprefix("Value error, ")
                raise SetupError(f"{where}: {'.'.join(map(str, location))}: {why}") from None
    if not servers:
        raise SetupError(f'{file} names no server: it needs {{"mcpServers": {{"NAME": ...}}}}')
    return servers


def _read_json(file: Path) -> Document:
    """Editors allow comments and last commas. They are blanked, so an error keeps its place."""
    text = read_user_file(file)
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda m: re.sub(".", " ", m[0]) if m[1] else m[0], text)
    try:
        keys = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{file} is not valid JSON: {error}") from None
    return Document(file, keys if isinstance(keys, dict) else {}, "")


class _Dialect:
    def __init__(self, file: Path, experiment: Path, inputs: object) -> None:
        self._experiment = experiment
        in_settings = file.parent.name in (".vscode", ".cursor")
        self._project = file.parent.parent if in_settings else file.parent
        self._is_projects = in_settings or file.name == ".mcp.json"
        entries = inputs if isinstance(inputs, list) else []
        self._inputs = {str(e.get("id")): e for e in entries if isinstance(e, dict)}

    def translate(self, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        text = json.dumps(table)
        hidden = [_variable(name) for name, e in self._inputs.items() if e.get("password")]
        table = {k: self._words(v) for k, v in table.items() if k not in _EDITORS_KEYS}
        base = self._project if self._is_projects else self._experiment
        if isinstance(cwd := table.get("cwd"), str) and "${" not in cwd:
            base = self._experiment / self._path(cwd, base) if cwd != "." else self._project
            table["cwd"] = None if cwd == "." else self._from_experiment(base)
        for key in ("command", "envFile"):
            if isinstance(path := table.get(key), str) and ("/" in path or key == "envFile"):
                table[key] = self._path(path, base)
        if isinstance(table.get("args"), list):
            table["args"] = [self._argument(argument, base) for argument in table["args"]]
        if isinstance(table.get("env"), dict):
            given = ((name, value) for name, value in table["env"].items() if value is not None)
            table["env"] = {name: self._argument(value, base) for name, value in given}
        return table | {"secrets": hidden if "${input:" in text else []}

    def _words(self, value: Any, after: str = "") -> Any:
        """`after` is its key, or the argument before it."""
        if isinstance(value, dict):
            return {key: self._words(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._words(item, str(b)) for b, item in zip(["", *value], value, strict=False)]
        if not isinstance(value, str):
            return value
        value = re.sub(r"\$\{(?:pathSeparator|/)\}", "/", value).replace("${userHome}", "${HOME}")
        value = re.sub(r"\$\{env:(\w+)\}", r"${\1}", value)
        value = re.sub(r"\$\{input:([^}]+)\}", lambda found: self._input(found[1]), value)
        value = re.sub(r"^~(?=/)", "${HOME}", value)
        value = value.replace("${workspaceFolderBasename}", self._project.name)
        # By itself it is where the agent works; otherwise it leads to the server's own files.
        if not (_FINDS_CODE.fullmatch(after) or _FINDS_CODE.match(value)):
            value = re.sub(rf"{_PROJECT}/?$", ".", value)
        return re.sub(f"{_PROJECT}/?", lambda _: f"{self._project}/", value)

    def _input(self, name: str) -> str:
        default = self._inputs.get(name, {}).get("default")
        return f"${{{_variable(name)}{'' if default is None else f':-{default}'}}}"

    def _argument(self, value: object, base: Path) -> object:
        if not isinstance(value, str):
            return value
        flag, path = anchor(value, base)
        if path is None and value.startswith(f"{self._project}/"):
            path = Path(value)
        return value if path is None else flag + self._from_experiment(path)

    def _path(self, path: str, base: Path) -> str:
        is_ours = not path.startswith(("/", "$")) or path.startswith(f"{self._project}/")
        return self._from_experiment(base / path) if is_ours else path

    def _from_experiment(self, path: Path) -> str:
        """Not absolute, or the same config would differ from one checkout to the next."""
        return f"./{os.path.relpath(path, self._experiment)}"


def _variable(input_name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", input_name, flags=re.ASCII).upper()
