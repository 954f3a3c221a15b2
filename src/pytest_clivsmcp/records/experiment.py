"""An experiment and its arms, as read from experiment.toml and tools/NAME.md."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from .base import (
    PLAIN_NAME_RULE,
    Expectation,
    Kind,
    Record,
    SetupError,
    Text,
    is_plain_name,
    read_user_file,
)
from .front_matter import markdown_files, read_document
from .prices import Price
from .text import suggest

FILE_NAME = "experiment.toml"
DEFAULT_AGENT, DEFAULT_MODEL = "claude", "claude-sonnet-4-6"
DEFAULT_TIMEOUT = 240.0
# Megabytes for one trial and its worker.
BROWSER_MEMORY, PLAIN_MEMORY = 700, 400

# These reach the network or outlive the trial, so no arm may have them.
BANNED_TOOLS = ("WebFetch", "WebSearch", "Monitor", "CronCreate", "RemoteTrigger")

_DEFAULTS: dict[str, dict[str, Any]] = {
    "baseline": {
        "tools": ["Read", "Glob", "Grep", "Write", "ToolSearch"],
        "max_turns": 8,
        "max_trials": 2,
        "expect": "fail",
    },
    "cli": {"tools": ["Skill", "Bash", "Write", "ToolSearch"]},
    "mcp": {"tools": ["Write", "ToolSearch"]},
}
_PINNED_PACKAGE = re.compile(r"((?:@\w[\w.-]*/)?\w[\w.-]*)@(\d+\.\d+\.\d+[\w.+-]*)", re.ASCII)

Positive = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _SharedKeys(Record):
    """The keys that may stand at the top, for all arms, or in one arm."""

    model_config = ConfigDict(extra="forbid", strict=True)

    tools: list[str] = []
    tool_search: bool = True
    helpers: list[str] = []
    forbid: list[str] = []
    env: dict[str, Text] = {}
    secrets: list[str] = []
    path: list[str] = []
    expose: list[str] = []
    hosts: list[str] = []
    max_turns: Positive | None = None
    max_trials: Positive | None = None
    expect: Expectation = "pass"
    probe_env: dict[str, Text] = {}
    setup: str | None = None

    @field_validator("tools")
    @classmethod
    def _none_banned(cls, tools: list[str]) -> list[str]:
        for tool in tools:
            if tool in BANNED_TOOLS:
                raise ValueError(f"{tool} is outside every surface: remove it")
        return tools

    @field_validator("forbid")
    @classmethod
    def _no_flags(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if not entry.split() or any(word.startswith("-") for word in entry.split()):
                raise ValueError(f"{entry!r} is neither an MCP tool nor a subcommand")
        return entries

    @field_validator("helpers", "commands", "system", check_fields=False)
    @classmethod
    def _bare_programs(cls, programs: list[str]) -> list[str]:
        for program in programs:
            if not re.fullmatch(r"[\w.+@-]+", program):
                raise ValueError(
                    f"{program!r} is not a bare program name: give the name alone, "
                    "and its folder in `path`"
                )
        return programs


class _ArmKeys(_SharedKeys):
    kind: Kind
    commands: list[str] = []
    skill: str | None = None
    cleanup: str | None = None
    servers: list[str] = []
    config: str | dict[Annotated[str, Field(pattern=r"^\d+$")], str] | None = None

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        if self.kind == "cli" and not self.commands:
            raise ValueError('a cli arm needs its programs, as in commands = ["git"]')
        if self.kind == "mcp" and not self.config:
            raise ValueError('an mcp arm needs its servers, as in config = "servers.json"')
        if self.kind == "baseline" and (self.commands or self.config):
            raise ValueError("a baseline has no `commands` or `config`: change its kind")
        return self


class _ToolKeys(_ArmKeys):
    """A tool file's front matter. Its servers are read with the arm's config."""

    type: Literal["cli", "mcp", "baseline"] | None = None
    mcpServers: dict[str, Any] = {}


class _TopKeys(_SharedKeys):
    model: Annotated[str, Field(min_length=1)] = DEFAULT_MODEL
    models: dict[str, Annotated[str, Field(min_length=1)]] = {}
    prices: dict[str, Price] = {}
    timeout: Seconds = DEFAULT_TIMEOUT
    npm: list[str] = []
    system: list[str] = []
    plugins: list[str] = []
    browser: bool = False
    github: bool = False
    memory: Positive | None = None
    arms: dict[str, _ArmKeys] = {}

    @field_validator("npm")
    @classmethod
    def _pinned(cls, packages: list[str]) -> list[str]:
        for package in packages:
            if not _PINNED_PACKAGE.fullmatch(package):
                raise ValueError(f"{package!r} needs an exact version, as in name@1.2.3")
        return packages


class Arm(_ArmKeys):
    """One tool surface: its keys in `file`, with the top's keys and the defaults. `sheet` is the
    cheat sheet that joins each prompt."""

    name: str
    file: Path
    sheet: str = ""

    @property
    def config_tiers(self) -> list[int | None]:
        """One tier for each of its configs."""
        return [int(tier) for tier in self.config] if isinstance(self.config, dict) else [None]

    def config_for(self, tier: int | None) -> str | None:
        if not isinstance(self.config, dict):
            return self.config
        if str(tier) not in self.config:
            task = "a task with no tier" if tier is None else f"tier {tier}"
            raise SetupError(f"{self.file}: arms.{self.name}.config has no file for {task}")
        return self.config[str(tier)]


class Experiment(Record):
    folder: Path
    arms: dict[str, Arm]
    model: str = DEFAULT_MODEL
    models: dict[str, str] = {}
    prices: dict[str, Price] = {}
    timeout: float = DEFAULT_TIMEOUT
    npm: dict[str, str] = {}
    system: list[str] = []
    plugins: list[str] = []
    browser: bool = False
    github: bool = False
    memory: int = PLAIN_MEMORY

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

    @property
    def task_files(self) -> list[Path]:
        return [*self.folder.glob("test_*.py"), *markdown_files(self.folder / "tasks")]

    def resolve(self, path: str) -> Path:
        return (self.folder / Path(path).expanduser()).resolve()


def default_tools(kind: Kind) -> list[str]:
    return list(_DEFAULTS[kind]["tools"])


def load_experiment(folder: Path) -> Experiment:
    file = folder / FILE_NAME
    if not file.is_file():
        raise SetupError(f"{folder} is not an experiment: it has no {FILE_NAME}")
    try:
        top = _TopKeys.model_validate(tomllib.loads(read_user_file(file)))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise SetupError(f"{file}: {_explain(error)}") from None
    arms = [_complete(name, keys, top, file) for name, keys in top.arms.items()]
    arms += [_read_tool(tool, top) for tool in markdown_files(folder / "tools")]
    if not arms:
        raise SetupError(
            f'{file} has no arms: add a table such as [arms.mcp] with kind = "mcp", '
            "or a file tools/NAME.md"
        )
    named: dict[str, Arm] = {}
    for arm in arms:
        if (other := named.setdefault(arm.name.lower(), arm)) is not arm:
            raise SetupError(
                f"the arms {other.name} in {other.file} and {arm.name} in {arm.file} have one "
                "name, or differ only in case: rename one"
            )
    return Experiment(
        folder=folder.resolve(),
        arms={arm.name: arm for arm in arms},
        model=top.model,
        models=top.models,
        prices=top.prices,
        timeout=top.timeout,
        npm={name: version for name, _, version in (pin.rpartition("@") for pin in top.npm)},
        system=top.system,
        plugins=top.plugins,
        browser=top.browser,
        github=top.github,
        memory=top.memory or (BROWSER_MEMORY if top.browser else PLAIN_MEMORY),
    )


def _read_tool(file: Path, top: _TopKeys) -> Arm:
    document = read_document(file)
    keys = {key: value for key, value in document.keys.items() if value is not None}
    if keys.get("mcpServers"):
        if "config" in keys:
            raise SetupError(f"{document.place(['config'])}: give `mcpServers` or `config`")
        keys["config"] = f"tools/{file.name}"
    kind = keys.setdefault("kind", keys.get("type", "mcp" if "config" in keys else "cli"))
    if kind == "mcp" and "config" not in keys:
        raise SetupError(f"{document.place(['type'])}: an mcp tool needs `mcpServers`")
    if kind == "cli" and is_plain_name(file.stem):
        keys.setdefault("commands", [file.stem])
    for key, field in _ToolKeys.model_fields.items():
        if field.annotation == list[str] and isinstance(keys.get(key), str):
            keys[key] = [keys[key]]
    _check_name(file.stem, file)
    try:
        tool = _ToolKeys.model_validate(keys)
    except ValidationError as error:
        # `kind` repeats `type`, so the last of two like errors is about what was written.
        problem = min(reversed(error.errors()), key=lambda e: e["type"] != "extra_forbidden")
        where, key = document.place(problem["loc"]), ".".join(map(str, problem["loc"]))
        if problem["type"] != "extra_forbidden":
            why = problem["msg"].removeprefix("Value error, ")
            raise SetupError(": ".join(filter(None, [where, key, why]))) from None
        if key in _TopKeys.model_fields:
            raise SetupError(f"{where}: {key} belongs at the top of {FILE_NAME}") from None
        advice = suggest(key, _ToolKeys.model_fields)
        raise SetupError(f"{where}: unknown key {key}: {advice}") from None
    return _complete(file.stem, tool, top, file).model_copy(update={"sheet": document.body})


def _check_name(name: str, file: Path) -> None:
    if not is_plain_name(name):
        raise SetupError(f"{file}: the arm name {name!r} must be {PLAIN_NAME_RULE}")


def _complete(name: str, keys: _ArmKeys, top: _TopKeys, file: Path) -> Arm:
    _check_name(name, file)
    shared = top.model_dump(exclude_unset=True, include=set(_SharedKeys.model_fields))
    merged = _DEFAULTS[keys.kind] | shared
    for key, value in keys.model_dump(exclude_unset=True, include={*_ArmKeys.model_fields}).items():
        if isinstance(value, dict):
            value = shared.get(key, {}) | value
        elif isinstance(value, list) and key != "tools":
            value = value + shared.get(key, [])
        merged[key] = value
    if "ToolSearch" not in merged["tools"]:  # without it, schemas cannot load on demand
        merged["tool_search"] = False
    arm = Arm(name=name, file=file, **merged)
    for key, tool in (("commands", "Bash"), ("skill", "Skill")):
        if getattr(arm, key) and tool not in arm.tools:
            raise SetupError(f"{file}: arms.{name} has `{key}`, so its `tools` need {tool}")
    return arm


def _explain(error: ValidationError) -> str:
    # A misspelt key also shows as a missing one, and the spelling is the cause.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    *table, key = (str(part) for part in problem["loc"])
    where = ".".join([*table, key])
    if table[:1] == ["prices"]:
        return (
            f"{where}: a model's prices are dollars for a million tokens, as in "
            '[prices."gpt-5.5"] with input, output, cache_read and perhaps cache_write'
        )
    if problem["type"] == "missing":
        return f'{where} is missing: give "baseline", "cli" or "mcp"'
    if problem["type"] != "extra_forbidden":
        return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
    if table and isinstance(problem["input"], dict) and "kind" in problem["input"]:
        return f'an arm\'s name with a dot needs quotes: write [arms."{table[-1]}.{key}"]'
    here, there = (_ArmKeys, _TopKeys) if table else (_TopKeys, _ArmKeys)
    if key in there.model_fields:
        place = "at the top, above every table" if table else "in an [arms.NAME] table"
        return f"{where} belongs {place}"
    return f"unknown key {where}: {suggest(key, here.model_fields)}"
