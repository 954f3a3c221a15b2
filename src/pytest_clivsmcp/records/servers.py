"""MCP configs: reading one, and filling in its variables and relative paths."""

import difflib
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, ValidationError, field_validator, model_validator

from .base import Record, SetupError, Text, read_user_file
from .front_matter import read_document

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_UNSUPPORTED = {
    "cwd": "a server starts in the trial's folder",
    "disabled": "take the server out of the file",
    "envFile": 'put the variables in .env, and name them in "env" as ${NAME}',
}


class Server(Record):
    """Keys that we do not know, such as `timeout`, go on to the agent."""

    model_config = ConfigDict(extra="allow")

    type: Literal["stdio", "http", "sse"] | None = None
    command: str | None = None
    args: list[Text] = []
    env: dict[str, Text] = {}
    url: str | None = None
    headers: dict[str, str] = {}

    @field_validator("type", mode="before")
    @classmethod
    def _one_name_for_http(cls, name: object) -> object:
        return "http" if name == "streamable-http" else name

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        for key in self.model_extra or {}:
            if key in _UNSUPPORTED and getattr(self, key):
                raise ValueError(f"{key!r} is not supported: {_UNSUPPORTED[key]}")
            if key.startswith("headers"):  # headersHelper is Claude Code's
                continue
            if nearest := difflib.get_close_matches(key.lower(), type(self).model_fields, 1, 0.65):
                raise ValueError(f"unknown key {key!r}: did you mean {nearest[0]!r}?")
        if foreign := re.search(r"\$\{(?:env|input):[^}]*\}", self.model_dump_json()):
            raise ValueError(f"{foreign[0]} is an editor's syntax: write ${{NAME}} for a variable")
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'"type": "{self.type}" does not go with the other keys')
        return self

    def variables(self, *, required: bool = False) -> set[str]:
        """The variables that it names; if `required`, only those with no default."""
        found = _VARIABLE.finditer(self.model_dump_json())
        return {match[1] for match in found if not required or match[2] is None}

    def expand(self, variables: Mapping[str, str], folder: Path) -> "Server":
        def fill(text: str) -> str:
            return _VARIABLE.sub(lambda found: variables.get(found[1]) or found[2] or "", text)

        def each(table: dict[str, str], change: Callable[[str], str]) -> dict[str, str]:
            return {key: change(value) for key, value in table.items()}

        command = self.command and fill(self.command)
        return self.model_copy(
            update={
                "type": self.type or ("http" if self.url else "stdio"),
                "command": str(folder / command) if command and "/" in command else command,
                "args": [_anchor(fill(argument), folder) for argument in self.args],
                "env": each(self.env, lambda value: _anchor(fill(value), folder)),
                "url": self.url and fill(self.url),
                "headers": each(self.headers, fill),
            }
        )


def _anchor(argument: str, folder: Path) -> str:
    """Make a relative path absolute, since a server starts in the trial's folder."""
    flag, value = "", argument
    if argument.startswith("-") and "=" in argument:
        flag, value = argument[: argument.index("=") + 1], argument.partition("=")[2]
    # A bare word is left alone even if a folder has that name: `python -m server`.
    could_be_path = re.fullmatch(r"[\w@.][^\0]{0,200}", value) and re.search(r"[./]", value)
    if value.startswith(("./", "../")) or (could_be_path and (folder / value).exists()):
        return f"{flag}{folder / value}"
    return argument


def load_servers(file: Path) -> dict[str, Server]:
    tool = read_document(file) if file.suffix.lower() == ".md" else None
    try:
        document = tool.keys if tool else json.loads(read_user_file(file))
    except json.JSONDecodeError as error:
        raise SetupError(
            f"{file} is not valid JSON, which allows no comment or trailing comma: {error}"
        ) from None
    tables = document.get("mcpServers") if isinstance(document, dict) else None
    if not tables or not isinstance(tables, dict):
        raise SetupError(f'{file} names no server: it needs {{"mcpServers": {{"NAME": ...}}}}')
    servers = {}
    for name, table in tables.items():
        try:
            servers[name] = Server.model_validate(table)
        except ValidationError as error:
            problem = error.errors()[0]
            location = ("mcpServers", name, *problem["loc"])
            where = f"{tool.place(location) if tool else file}: {'.'.join(map(str, location))}"
            raise SetupError(f"{where}: {problem['msg'].removeprefix('Value error, ')}") from None
    return servers


def tool_prefix(server: str) -> str:
    """How the names of a server's tools begin in a transcript."""
    return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"
