"""An MCP server, and filling in its variables and relative paths."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from ..records.base import Record, Text

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class Server(Record):
    """Keys that we do not know, such as `timeout`, go on to the agent. `secrets` are variables
    that the config marks as passwords."""

    model_config = ConfigDict(extra="allow")

    type: Literal["stdio", "http", "sse"] | None = None
    command: str | None = None
    args: list[Text] = []
    env: dict[str, Text] = {}
    url: str | None = None
    headers: dict[str, Text] = {}
    cwd: str | None = None
    envFile: str | None = None
    secrets: list[str] = Field([], exclude=True)

    @field_validator("type", mode="before")
    @classmethod
    def _one_name_for_http(cls, name: object) -> object:
        return "http" if name in ("streamable-http", "streamableHttp") else name

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        known = {name.lower(): name for name in type(self).model_fields}
        for key in self.model_extra or {}:
            if key.startswith("headers"):  # headersHelper is Claude Code's
                continue
            if nearest := difflib.get_close_matches(key.lower(), known, 1, 0.65):
                raise ValueError(f"unknown key {key!r}: did you mean {known[nearest[0]]!r}?")
        if foreign := re.search(r"\$\{(?:command|config):[^}]*\}", self.model_dump_json()):
            raise ValueError(f"only an editor knows {foreign[0]}: write ${{NAME}} for a variable")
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
        """A server starts in the trial's folder, so its relative paths are made absolute."""

        def fill(text: str) -> str:
            return _VARIABLE.sub(lambda found: variables.get(found[1]) or found[2] or "", text)

        def argument(text: str) -> str:
            flag, path = anchor(text := fill(text), folder)
            return text if path is None else f"{flag}{path}"

        def path(text: str | None) -> str | None:
            return text and os.path.normpath(folder / fill(text))

        def each(table: dict[str, str], change: Callable[[str], str]) -> dict[str, str]:
            return {key: change(value) for key, value in table.items()}

        command = self.command and fill(self.command)
        return self.model_copy(
            update={
                "type": self.type or ("http" if self.url else "stdio"),
                "command": path(command) if command and "/" in command else command,
                "args": list(map(argument, self.args)),
                "env": each(self.env, argument),
                "url": self.url and fill(self.url),
                "headers": each(self.headers, fill),
                "cwd": path(self.cwd),
                "envFile": path(self.envFile),
            }
        )

    def without_cwd(self) -> "Server":
        """The same, for an agent whose config has no such key."""
        if not (self.cwd and self.command):
            return self
        arguments = ["-c", 'cd "$0" && exec "$@"', self.cwd, self.command, *self.args]
        return self.model_copy(update={"command": "/bin/sh", "args": arguments, "cwd": None})


def anchor(argument: str, folder: Path) -> tuple[str, Path | None]:
    """An argument's leading flag, and its path from `folder` if it is a relative one."""
    flag, value = "", argument
    if argument.startswith("-") and "=" in argument:
        flag, value = argument[: argument.index("=") + 1], argument.partition("=")[2]
    # A bare word is left alone even if a folder has that name: `python -m server`.
    could_be_path = re.fullmatch(r"[\w@.][^\0]{0,200}", value) and re.search(r"[./]", value)
    is_path = value.startswith(("./", "../")) or (could_be_path and (folder / value).exists())
    if is_path and value not in (".", "./"):
        return flag, Path(os.path.normpath(folder / value))
    return flag, None


def tool_prefix(server: str) -> str:
    """How the names of a server's tools begin in a transcript."""
    return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"
