"""An arm, and the keys that describe one."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from ..records.base import (
    PLAIN_NAME_RULE,
    Expectation,
    Kind,
    Record,
    SetupError,
    Text,
    is_plain_name,
)
from ..records.terms import Terms

# These reach the network or outlive the trial, so no arm may have them.
BANNED_TOOLS = ("WebFetch", "WebSearch", "Monitor", "CronCreate", "RemoteTrigger")

_ISOLATED_TOOLS: dict[Kind, list[str]] = {
    "baseline": ["Read", "Glob", "Grep", "Write", "ToolSearch"],
    "cli": ["Skill", "Bash", "Read", "Write", "ToolSearch"],
    "mcp": ["Read", "Write", "ToolSearch"],
    "both": ["Skill", "Bash", "Read", "Write", "ToolSearch"],
}
_ISOLATED_BASELINE = {"max_turns": 8, "max_trials": 2, "expect": "fail"}
# What most agents come with. An arm with `has_default_tools` gets the rest of its agent's too.
_USUAL_TOOLS = ["Skill", "Bash", "Read", "Write", "Edit", "ToolSearch"]

Positive = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class SharedKeys(Record):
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


class ArmKeys(SharedKeys):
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
        if self.kind == "both" and not (self.commands and self.config):
            raise ValueError('an arm of the kind "both" needs `commands` and `config`')
        if self.kind == "baseline" and (self.commands or self.config):
            raise ValueError("a baseline has no `commands` or `config`: change its kind")
        return self


class Arm(ArmKeys):
    """One tool surface: its keys in `file`, with the top's keys and the defaults. `sheet` is the
    cheat sheet that joins each prompt.

    `has_default_tools` means that it has the built-in tools that the agent comes with.
    `ignored_keys` are those of its own that the design overrules. `chose_tool_search` is true if
    the user set `tool_search`.
    """

    name: str
    file: Path
    sheet: str = ""
    has_default_tools: bool = False
    ignored_keys: list[str] = []
    chose_tool_search: bool = False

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


def default_tools(kind: Kind) -> list[str]:
    """The built-in tools of an isolated arm that names none."""
    return list(_ISOLATED_TOOLS[kind])


def check_name(name: str, file: Path) -> None:
    if not is_plain_name(name):
        raise SetupError(f"{file}: the arm name {name!r} must be {PLAIN_NAME_RULE}")


def _defaults(kind: Kind, terms: Terms) -> dict[str, Any]:
    """The keys of an arm that sets none."""
    if terms.is_deployed:
        return {"tools": _USUAL_TOOLS}
    tools = default_tools(kind)
    if kind == "baseline":
        return {"tools": tools, **_ISOLATED_BASELINE}
    if terms.has_first_setup:
        tools.remove("Read")
    return {"tools": tools}


def _overruled_keys(kind: Kind, terms: Terms) -> list[str]:
    """The keys that an arm cannot set for itself in this design."""
    if not terms.is_deployed:
        return []
    if kind == "baseline":
        return ["tools", "expect"]
    return ["tools"]


def complete_arm(name: str, keys: ArmKeys, top: SharedKeys, file: Path, terms: Terms) -> Arm:
    """Lay the arm's own keys over the top's, and those over the design's defaults."""
    check_name(name, file)
    shared = top.model_dump(exclude_unset=True, include=set(SharedKeys.model_fields))
    own = keys.model_dump(exclude_unset=True, include={*ArmKeys.model_fields})
    ignored = [key for key in _overruled_keys(keys.kind, terms) if key in own]
    merged = _defaults(keys.kind, terms) | shared
    for key, value in own.items():
        if key in ignored:
            continue
        if isinstance(value, dict):
            value = shared.get(key, {}) | value
        elif isinstance(value, list) and key != "tools":
            value = value + shared.get(key, [])
        merged[key] = value
    merged["ignored_keys"] = ignored
    merged["chose_tool_search"] = "tool_search" in merged
    merged["has_default_tools"] = terms.is_deployed and "tools" not in shared
    if terms.is_deployed and keys.kind == "baseline":
        merged["expect"] = "either"
    if "ToolSearch" not in merged["tools"]:  # without it, schemas cannot load on demand
        merged["tool_search"] = False
    arm = Arm(name=name, file=file, **merged)
    for key, tool in (("commands", "Bash"), ("skill", "Skill")):
        if getattr(arm, key) and tool not in arm.tools:
            whose = "the top-level" if terms.is_deployed else "its"
            raise SetupError(f"{file}: arms.{name} has `{key}`, so {whose} `tools` need {tool}")
    return arm


def with_sheet(prompt: str, arm: Arm) -> str:
    """The prompt, followed by the arm's cheat sheet if it has one."""
    order = f"# Your tool: {arm.name}\n\nUse this tool for the task."
    return f"{prompt}\n\n{order}\n\n{arm.sheet}" if arm.sheet else prompt


def arm_error(arm: Arm, problem: str) -> SetupError:
    """Make the error for a problem with an arm. It names the arm and the file that defines it."""
    return SetupError(f"{arm.file}: arm {arm.name}: {problem}")
