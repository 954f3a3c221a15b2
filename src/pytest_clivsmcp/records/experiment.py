"""An experiment and its arms, as read from experiment.toml."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from .base import (
    PLAIN_NAME_RULE,
    Expectation,
    Kind,
    Record,
    SetupError,
    is_plain_name,
    read_user_file,
)
from .text import suggest

FILE_NAME = "experiment.toml"
DEFAULT_MODEL = "claude-sonnet-4-6"
DEFAULT_TIMEOUT = 240.0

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
    env: dict[str, str] = {}
    secrets: list[str] = []
    path: list[str] = []
    expose: list[str] = []
    hosts: list[str] = []
    max_turns: Positive | None = None
    max_trials: Positive | None = None
    expect: Expectation = "pass"
    probe_env: dict[str, str] = {}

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

    @field_validator("helpers", "commands", check_fields=False)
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


class _TopKeys(_SharedKeys):
    model: Annotated[str, Field(min_length=1)] = DEFAULT_MODEL
    timeout: Seconds = DEFAULT_TIMEOUT
    npm: list[str] = []
    plugins: list[str] = []
    browser: bool = False
    github: bool = False
    arms: dict[str, _ArmKeys] = {}

    @field_validator("npm")
    @classmethod
    def _pinned(cls, packages: list[str]) -> list[str]:
        for package in packages:
            if not _PINNED_PACKAGE.fullmatch(package):
                raise ValueError(f"{package!r} needs an exact version, as in name@1.2.3")
        return packages


class Arm(_ArmKeys):
    """One tool surface: its table in experiment.toml, with the top's keys and the defaults."""

    name: str

    @property
    def config_tiers(self) -> list[int | None]:
        """One tier for each of its configs."""
        return [int(tier) for tier in self.config] if isinstance(self.config, dict) else [None]

    def config_for(self, tier: int | None, file: Path) -> str | None:
        if not isinstance(self.config, dict):
            return self.config
        if str(tier) not in self.config:
            task = "a task with no tier" if tier is None else f"tier {tier}"
            raise SetupError(f"{file}: arms.{self.name}.config has no file for {task}")
        return self.config[str(tier)]


class Experiment(Record):
    folder: Path
    arms: dict[str, Arm]
    model: str
    timeout: float
    npm: dict[str, str]
    plugins: list[str]
    browser: bool
    github: bool

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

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
    if not top.arms:
        raise SetupError(f'{file} has no arms: add a table such as [arms.mcp] with kind = "mcp"')
    if len({name.lower() for name in top.arms}) < len(top.arms):
        raise SetupError(f"{file}: two arms' names differ only in case: rename one")
    return Experiment(
        folder=folder.resolve(),
        arms={name: _complete(name, keys, top, file) for name, keys in top.arms.items()},
        model=top.model,
        timeout=top.timeout,
        npm={name: version for name, _, version in (pin.rpartition("@") for pin in top.npm)},
        plugins=top.plugins,
        browser=top.browser,
        github=top.github,
    )


def _complete(name: str, keys: _ArmKeys, top: _TopKeys, file: Path) -> Arm:
    if not is_plain_name(name):
        raise SetupError(f"{file}: the arm name {name!r} must be {PLAIN_NAME_RULE}")
    shared = top.model_dump(exclude_unset=True, include=set(_SharedKeys.model_fields))
    merged = _DEFAULTS[keys.kind] | shared
    for key, value in keys.model_dump(exclude_unset=True).items():
        if isinstance(value, dict):
            value = shared.get(key, {}) | value
        elif isinstance(value, list) and key != "tools":
            value = value + shared.get(key, [])
        merged[key] = value
    if "ToolSearch" not in merged["tools"]:  # without it, schemas cannot load on demand
        merged["tool_search"] = False
    arm = Arm(name=name, **merged)
    for key, tool in (("commands", "Bash"), ("skill", "Skill")):
        if getattr(arm, key) and tool not in arm.tools:
            raise SetupError(f"{file}: arms.{name} has `{key}`, so its `tools` need {tool}")
    return arm


def _explain(error: ValidationError) -> str:
    # A misspelt key also shows as a missing one, and the spelling is the cause.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    *table, key = (str(part) for part in problem["loc"])
    where = ".".join([*table, key])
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
