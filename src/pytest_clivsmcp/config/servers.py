"""An MCP server: its keys, its variables and relative paths, and the names of its tools."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from ..records.base import Record, Text

# ${NAME} or ${NAME:-default}
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
# In a server that has both a command and a URL, this is a port that we choose for each start.
PORT = "${PORT}"
_OWN_URL = re.compile(r"http://(?:127\.0\.0\.1|localhost|\[::1\]):\$\{PORT\}(?:[/?]|$)")
_EDITOR_VARIABLE = re.compile(r"\$\{(?:command|config):[^}]*\}")
_COULD_BE_PATH = re.compile(r"[\w@.][^\0]{0,200}")
# How like one of our keys, from 0 to 1, an unknown key must be to count as a misspelling.
_MISSPELLING_LIKENESS = 0.65


class ToolFilter(Record):
    """Which of a server's tools its config lets a model see.

    Attributes:
        prefix: What stands before a tool's name when it is matched.
        rules: Glob patterns, each with whether it shows a tool. The last one that matches decides.
    """

    prefix: str = ""
    rules: list[tuple[str, bool]]

    @property
    def hides_all(self) -> bool:
        return ("*", False) in self.rules and not any(is_shown for _, is_shown in self.rules)


class Server(Record):
    """One server of an MCP config. Keys that we do not know, such as `timeout`, go to the agent.

    Attributes:
        envFile: A file of further variables for the server.
        secrets: The variables that the config marks as passwords. This and the fields below are
            ours, and are never written out.
        module_root: Where `python -m` looks for its module, as it would in the config's project.
        optional: The entries of `env` and `headers` that are left out if they come to be empty.
        unread: The keys of another agent's config that have no meaning in a trial.
    """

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
    module_root: Path | None = Field(None, exclude=True)
    optional: list[str] = Field([], exclude=True)
    unread: list[str] = Field([], exclude=True)
    tool_filter: ToolFilter | None = Field(None, exclude=True)

    @field_validator("type", mode="before")
    @classmethod
    def _accept_other_names_for_http(cls, name: object) -> object:
        return "http" if name in ("streamable-http", "streamableHttp") else name

    @model_validator(mode="after")
    def _refuse_misspelt_keys(self) -> Self:
        fields = type(self).model_fields
        known = {name.lower(): name for name, field in fields.items() if not field.exclude}
        for key in ("enabled", "disabled", "enabled_tools", "disabled_tools", "environment"):
            known[key] = key
        for key in [*(self.model_extra or {}), *self.unread]:
            if key.startswith("headers"):  # headersHelper is a key of Claude Code's
                continue
            nearest = difflib.get_close_matches(key.lower(), known, 1, _MISSPELLING_LIKENESS)
            if nearest:
                raise ValueError(f"unknown key {key!r}: did you mean {known[nearest[0]]!r}?")
        return self

    @model_validator(mode="after")
    def _refuse_editor_variables(self) -> Self:
        found = _EDITOR_VARIABLE.search(self.model_dump_json())
        if found:
            raise ValueError(f"only an editor knows {found[0]}: write ${{NAME}} for a variable")
        return self

    @model_validator(mode="after")
    def _require_one_transport(self) -> Self:
        if not (self.command or self.url):
            raise ValueError('give either "command" or "url"')
        if self.is_started_by_us and not _OWN_URL.match(self.url or ""):
            raise ValueError(
                'give either "command" or "url". To have an HTTP server started for each trial, '
                f'give both, with a "url" such as "http://127.0.0.1:{PORT}/mcp"'
            )
        if self.type == "stdio" and self.url:
            raise ValueError('"type": "stdio" needs a "command", not a "url"')
        if self.type in ("http", "sse") and not self.url:
            raise ValueError(f'"type": "{self.type}" needs a "url", not a "command"')
        return self

    @property
    def is_started_by_us(self) -> bool:
        """Whether it is an HTTP server with a command. An agent starts only stdio servers."""
        return bool(self.command and self.url)

    def notices(self, name: str) -> list[str]:
        """Say what of its config a trial leaves out."""
        if not self.unread:
            return []
        return [f"a trial does not use {', '.join(self.unread)} from the config of {name}"]

    def on_port(self, port: int) -> "Server":
        """Return a copy with this number for each ${PORT}, and in the variable PORT."""

        def fill(text: str) -> str:
            return text.replace(PORT, str(port))

        env = {name: fill(value) for name, value in self.env.items()}
        changes = {
            "args": [fill(argument) for argument in self.args],
            "env": {"PORT": str(port)} | env,
            "url": fill(self.url or ""),
            "headers": {name: fill(value) for name, value in self.headers.items()},
        }
        return self.model_copy(update=changes)

    def as_reached(self) -> "Server":
        """Return the server as its client is told of it, which is by URL if we have started it."""
        if not self.is_started_by_us:
            return self
        return self.model_copy(update={"command": None, "args": [], "env": {}, "cwd": None})

    def variables(self, *, required: bool = False) -> set[str]:
        """Return the names of the variables that it uses. If `required`, those with no default."""
        names = set()
        for found in _VARIABLE.finditer(self.model_dump_json()):
            name, default = found.groups()
            if default is None or not required:
                names.add(name)
        if self.is_started_by_us:
            names.discard("PORT")
        return names

    def expand(self, variables: Mapping[str, str], folder: Path) -> "Server":
        """Return a copy with its variables filled in, and its relative paths taken from `folder`.

        The paths must be absolute because a server starts in the trial's working folder.
        """
        if self.is_started_by_us:
            variables = {**variables, "PORT": PORT}  # left for `on_port`

        def fill(text: str) -> str:
            """A variable that is unset or empty gives its default, or else nothing."""
            return _VARIABLE.sub(lambda found: variables.get(found[1]) or found[2] or "", text)

        def fill_argument(text: str) -> str:
            argument = fill(text)
            flag, path = find_relative_path(argument, folder)
            return f"{flag}{path}" if path else argument

        def fill_path(text: str | None) -> str | None:
            return text and os.path.normpath(folder / fill(text))

        def fill_table(table: dict[str, str], fill_value: Callable[[str], str]) -> dict[str, str]:
            filled = {name: fill_value(value) for name, value in table.items()}
            return {
                name: text for name, text in filled.items() if text or name not in self.optional
            }

        command = self.command and fill(self.command)
        if command and "/" in command:  # a bare name is looked up on PATH
            command = fill_path(command)
        expanded = self.model_copy(
            update={
                "type": self.type or ("http" if self.url else "stdio"),
                "command": command,
                "args": [fill_argument(argument) for argument in self.args],
                "env": fill_table(self.env, fill_argument),
                "url": self.url and fill(self.url),
                "headers": fill_table(self.headers, fill),
                "cwd": fill_path(self.cwd),
                "envFile": fill_path(self.envFile),
            }
        )
        return _with_module_on_path(expanded)

    def own_module(self) -> Path | None:
        """Return the package or file that `python -m` starts, if it is the project's own."""
        if "-m" not in self.args[:-1]:
            return None
        name = self.args[self.args.index("-m") + 1].partition(".")[0]
        roots = [self.cwd or self.module_root, *self.env.get("PYTHONPATH", "").split(os.pathsep)]
        for root in roots:
            if not root or not name.isidentifier():
                continue
            for module in (Path(root, name), Path(root, f"{name}.py")):
                if module.exists():
                    return module.absolute()
        return None

    def without_cwd(self) -> "Server":
        """Return a server that changes folder by itself, for an agent whose config has no `cwd`."""
        if not (self.cwd and self.command):
            return self
        arguments = ["-c", 'cd "$0" && exec "$@"', self.cwd, self.command, *self.args]
        return self.model_copy(update={"command": "/bin/sh", "args": arguments, "cwd": None})


def _with_module_on_path(server: Server) -> Server:
    """Let Python find the project's module, although the server starts in another folder."""
    module = server.own_module()
    if module is None or server.cwd:
        return server
    folders = [str(module.parent), *server.env.get("PYTHONPATH", "").split(os.pathsep)]
    search_path = os.pathsep.join(folder for folder in dict.fromkeys(folders) if folder)
    return server.model_copy(update={"env": server.env | {"PYTHONPATH": search_path}})


def split_flag(argument: str) -> tuple[str, str]:
    """Split --root=./data into "--root=" and "./data". Any other argument has the flag ""."""
    name, equals, value = argument.partition("=")
    return (name + equals, value) if name.startswith("-") and equals else ("", argument)


def find_relative_path(argument: str, folder: Path) -> tuple[str, Path | None]:
    """Return an argument's flag, and its value as a path from `folder` if it is a relative one."""
    flag, value = split_flag(argument)
    if not _is_relative_path(value, folder):
        return flag, None
    return flag, Path(os.path.normpath(folder / value))


def _is_relative_path(value: str, folder: Path) -> bool:
    if value in (".", "./"):  # this is the trial's working folder
        return False
    if value.startswith(("./", "../")):
        return True
    # A bare word is left alone even if a folder has that name: `python -m server`.
    if "." not in value and "/" not in value:
        return False
    if not _COULD_BE_PATH.fullmatch(value):
        return False
    return (folder / value).exists()


def with_usable_names(servers: Mapping[str, Server]) -> dict[str, Server]:
    """Rename each server whose name ends in an odd character: "Notes (dev)" becomes Notes_dev.

    Agents disagree on where such a name ends within the name of a tool.
    """
    renamed = {}
    for name, server in servers.items():
        if safe_name(name).endswith("_"):
            name = re.sub("_+", "_", safe_name(name)).strip("_") or "server"
            while name in servers or name in renamed:
                name += "2"
        renamed[name] = server
    return renamed


def tool_prefix(server: str) -> str:
    """Return how the names of a server's tools begin in a transcript."""
    return f"mcp__{safe_name(server)}__"


def safe_name(name: str) -> str:
    """Return the name of a server or tool as a model is shown it, with _ for any odd character."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
