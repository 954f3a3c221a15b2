"""An arm, and the keys that describe one. docs/arms.md says what each key means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from .._util.text import suggest
from ..records.base import (
    PLAIN_NAME_RULE,
    Design,
    Expectation,
    Kind,
    Record,
    SetupError,
    Text,
    is_plain_name,
)
from .hosts import EVERY_HOST, Host
from .problems import main_problem, problems_in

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
# The built-in tool without which a key is of no use.
_TOOL_NEEDED_BY_KEY = {"commands": "Bash", "skill": "Skill"}

Positive = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Cost = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_TierNumber = Annotated[str, Field(pattern=r"^\d+$")]


class SharedKeys(Record):
    """The keys that may stand at the top of experiment.toml, for all arms, or in one arm.

    Attributes:
        tools: The agent's built-in tools.
        tool_search: Whether MCP schemas are loaded on demand.
        helpers: Programs that are in surface, besides the CLI under test.
        forbid: MCP tools and subcommands that are out of surface.
        secrets: The names of the user's variables to pass on and redact.
        path: Folders to put first on PATH.
        expose: Further files and folders that a confined agent may read.
        hosts: What a trial may reach, besides its model, its servers and its target.
        probe_env: Stand-ins for variables that tasks set, for starting the arm without a task.
        setup: A shell command to run in the working folder before each task.
    """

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
    def _refuse_banned_tools(cls, tools: list[str]) -> list[str]:
        """Refuse the tools that no arm may have."""
        for tool in tools:
            if tool in BANNED_TOOLS:
                raise ValueError(f"{tool} is outside every surface: remove it")
        return tools

    @field_validator("hosts")
    @classmethod
    def _require_hosts(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if entry != EVERY_HOST:
                Host.parse(entry)
        return entries

    @field_validator("forbid")
    @classmethod
    def _refuse_flags(cls, entries: list[str]) -> list[str]:
        """Refuse an entry that is blank, or that has a flag in it."""
        for entry in entries:
            words = entry.split()
            has_flag = any(word.startswith("-") for word in words)
            if not words or has_flag:
                raise ValueError(
                    f"{entry!r} is neither an MCP tool nor a subcommand: give a name such as "
                    '"delete_all" or "notes purge", with no flags'
                )
        return entries

    # `commands` and `system` are fields of subclasses.
    @field_validator("helpers", "commands", "system", check_fields=False)
    @classmethod
    def _require_bare_names(cls, programs: list[str]) -> list[str]:
        """Refuse a program that is given with a folder or with arguments."""
        for program in programs:
            if not re.fullmatch(r"[\w.+@-]+", program):
                raise ValueError(
                    f"{program!r} is not a bare program name: give the name alone, "
                    "and its folder in `path`"
                )
        return programs


class ArmKeys(SharedKeys):
    """The keys of an [arms.NAME] table.

    Attributes:
        commands: The programs of the CLI under test.
        skill: The folder that holds the arm's SKILL.md.
        instructions: A file such as AGENTS.md, which the agent gets as the project's instructions.
        cleanup: A shell command to run after each trial's checks.
        servers: Which of the config's servers to use. Empty means all that are not disabled.
        config: The path of the MCP config, or one path for each tier.
        twin: The arm from which this one is generated.
        like: The arm of which this one is a variant. That gives the keys that this one lacks.
        hide: MCP tools that the model is not shown.
        describe: Descriptions in the place of the server's, by tool.
        server_instructions: A text in the place of the server's instructions.
    """

    kind: Kind
    commands: list[str] = []
    skill: str | None = None
    instructions: str | None = None
    cleanup: str | None = None
    servers: list[str] = []
    config: str | dict[_TierNumber, str] | None = None
    twin: str | None = None
    like: str | None = None
    hide: list[str] = []
    describe: dict[str, str] = {}
    server_instructions: str | None = None

    @property
    def has_overrides(self) -> bool:
        return bool(self.hide or self.describe) or self.server_instructions is not None

    @field_validator("config", mode="wrap")
    @classmethod
    def _explain_config(cls, given: object, validate: ValidatorFunctionWrapHandler) -> object:
        """Give one error for a bad `config`, where pydantic would give one for each form."""
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(
                'give the name of a file, or one for each tier as in config = {1 = "a.json"}'
            ) from None

    @model_validator(mode="after")
    def _require_keys_of_kind(self) -> Self:
        """Refuse an arm whose `commands` and `config` do not fit its kind."""
        if self.kind == "cli" and not self.commands:
            raise ValueError('a cli arm needs its programs, as in commands = ["git"]')
        if self.kind == "mcp" and not self.config:
            raise ValueError('an mcp arm needs its servers, as in config = "servers.json"')
        if self.kind == "both" and not (self.commands and self.config):
            raise ValueError('an arm of the kind "both" needs `commands` and `config`')
        if self.kind == "baseline" and (self.commands or self.config):
            raise ValueError(
                "a baseline cannot have `commands` or `config`: remove them, or change its kind"
            )
        if self.has_overrides and not self.config:
            raise ValueError(
                "`hide`, `describe` and `server_instructions` are for an arm with a `config`. "
                "To change what a CLI tells the model, give another `skill` or `instructions`"
            )
        return self


class VariantKeys(ArmKeys):
    """The keys of an arm with `like`, which need not be whole."""

    kind: Kind = "baseline"  # never used: only the keys that are given count

    @model_validator(mode="after")
    def _require_keys_of_kind(self) -> Self:
        return self


@dataclass(frozen=True)
class WrittenArm:
    """An arm as its file gives it. `lineage` is as in `Arm`."""

    name: str
    file: Path
    keys: ArmKeys
    sheet: str = ""
    lineage: tuple[str, ...] = ()


class Arm(ArmKeys):
    """One tool surface: its own keys, completed with the top-level keys and the defaults.

    Attributes:
        file: The file that defines it: experiment.toml or tools/NAME.md.
        sheet: The cheat sheet that is added to each prompt.
        has_default_tools: Whether it has all the built-in tools that the agent comes with.
        ignored_keys: Those of its own keys that the design overrules.
        chose_tool_search: Whether the user set `tool_search`.
        lineage: The arm that it is `like`, the one that that is like, and so on.
        is_rewritten: Whether its servers are reached through our overrides. An original is
            too, with none, so that only the text sets its variants apart.
        is_proposal: Whether `clivsmcp improve` has made it.
    """

    name: str
    file: Path
    sheet: str = ""
    has_default_tools: bool = False
    ignored_keys: list[str] = []
    chose_tool_search: bool = False
    lineage: list[str] = []
    is_rewritten: bool = False
    is_proposal: bool = False

    @property
    def original(self) -> str:
        """The name of the first arm of its lineage, or its own."""
        return [self.name, *self.lineage][-1]

    @property
    def name_for_tasks(self) -> str:
        """A task may go by an arm's name, and its author cannot know that of a proposal."""
        return self.lineage[0] if self.is_proposal else self.name

    @property
    def is_bridged(self) -> bool:
        """Whether it is a CLI in front of another arm's server, whose `config` it then has."""
        return self.twin is not None and self.kind == "cli"

    @property
    def config_tiers(self) -> list[int | None]:
        """The tier of each of its MCP configs, or [None] if the tier makes no difference."""
        if isinstance(self.config, dict):
            return [int(tier) for tier in self.config]
        return [None]

    def config_for(self, tier: int | None) -> str | None:
        """Return the path of the MCP config for tasks of this tier, or None if it has no config."""
        if not isinstance(self.config, dict):
            return self.config
        if str(tier) not in self.config:
            wanted = "a task with no tier" if tier is None else f"tier {tier}"
            raise SetupError(f"{self.file}: arms.{self.name}.config has no file for {wanted}")
        return self.config[str(tier)]


def complete_arm(written: WrittenArm, top: SharedKeys, design: Design) -> Arm:
    """Make an arm from its own keys, then the top-level keys, then the design's defaults."""
    name, file, keys = written.name, written.file, written.keys
    check_arm_name(name, file)
    top_keys = top.model_dump(exclude_unset=True, include=set(SharedKeys.model_fields))
    own_keys = keys.model_dump(exclude_unset=True, include=set(ArmKeys.model_fields))
    ignored_keys = [key for key in _overruled_keys(keys.kind, design) if key in own_keys]

    merged = _defaults(keys.kind, design) | top_keys
    for key, value in own_keys.items():
        if key not in ignored_keys:
            merged[key] = _joined_with_top(key, value, top_keys)
    merged["ignored_keys"] = ignored_keys
    merged["chose_tool_search"] = "tool_search" in merged
    merged["has_default_tools"] = design == "deployed" and "tools" not in top_keys
    if design == "deployed" and keys.kind == "baseline":
        merged["expect"] = "either"
    if "ToolSearch" not in merged["tools"]:  # without it, schemas cannot load on demand
        merged["tool_search"] = False

    arm = Arm(name=name, file=file, sheet=written.sheet, lineage=[*written.lineage], **merged)
    _check_needed_tools(arm, design)
    return arm


def check_arm_name(name: str, file: Path) -> None:
    """Refuse a name that could not be the name of the arm's folder of results."""
    if not is_plain_name(name):
        raise SetupError(f"{file}: the arm name {name!r} must be {PLAIN_NAME_RULE}")


def default_tools(kind: Kind) -> list[str]:
    """Return the built-in tools of an isolated arm that names none."""
    return list(_ISOLATED_TOOLS[kind])


def _defaults(kind: Kind, design: Design) -> dict[str, Any]:
    """Return the defaults that depend on the arm's kind and on the design."""
    if design == "deployed":
        return {"tools": _USUAL_TOOLS}
    tools = default_tools(kind)
    if kind == "baseline":
        return {"tools": tools, **_ISOLATED_BASELINE}
    return {"tools": tools}


def _overruled_keys(kind: Kind, design: Design) -> list[str]:
    """Return the keys that an arm cannot set for itself in this design."""
    if design == "isolated":
        return []
    if kind == "baseline":
        return ["tools", "expect"]
    return ["tools"]


def _joined_with_top(key: str, own_value: object, top_keys: dict[str, Any]) -> object:
    """Add an arm's table or list to the top's. Its `tools` and single values replace the top's."""
    if isinstance(own_value, dict):
        return top_keys.get(key, {}) | own_value
    if isinstance(own_value, list) and key != "tools":
        return own_value + top_keys.get(key, [])
    return own_value


def _check_needed_tools(arm: Arm, design: Design) -> None:
    """Refuse an arm that lacks the built-in tool by which the agent reaches its CLI or skill."""
    for key, tool in _TOOL_NEEDED_BY_KEY.items():
        if getattr(arm, key) and tool not in arm.tools:
            whose = "the top-level" if design == "deployed" else "its"
            raise SetupError(
                f"{arm.file}: arms.{arm.name} has `{key}`, so {whose} `tools` need {tool}"
            )


def with_cheat_sheet(prompt: str, arm: Arm) -> str:
    """Return the prompt, followed by the arm's cheat sheet if it has one."""
    if not arm.sheet:
        return prompt
    instruction = f"# Your tool: {arm.original}\n\nUse this tool for the task."
    return f"{prompt}\n\n{instruction}\n\n{arm.sheet}"


def arm_error(arm: Arm, problem: str) -> SetupError:
    """Make the error for a problem with an arm. It names the arm and the file that defines it."""
    return SetupError(f"{arm.file}: arm {arm.name}: {problem}")


class Proposals(Record):
    """The variants that `clivsmcp improve` hands to pytest, and the only tasks to run."""

    arms: dict[str, VariantKeys]
    tasks: list[str]


def with_inherited_keys(arm: WrittenArm, arms: Mapping[str, WrittenArm]) -> WrittenArm:
    """Give a variant the keys that it lacks. Its tables add to the original's, as `hide` does."""
    chain = [arm]
    while (like := chain[-1].keys.like) is not None:
        if like not in arms:
            raise _error(
                chain[-1], f"`like` names {like!r}, which is no arm: {suggest(like, arms)}"
            )
        if like in (each.name for each in chain):
            raise _error(arm, f"`like` leads in a circle, back to {like}")
        chain.append(arms[like])
    if len(chain) == 1:
        return arm

    keys: dict[str, object] = {}
    sheet = ""
    for each in reversed(chain):
        sheet = each.sheet or sheet
        own = each.keys.model_dump(exclude_unset=True, include=set(ArmKeys.model_fields))
        for key, value in own.items():
            inherited = keys.get(key)
            if isinstance(value, dict) and isinstance(inherited, dict):
                value = inherited | value
            elif key == "hide" and isinstance(inherited, list):
                value = inherited + value
            keys[key] = value
    try:
        whole = ArmKeys.model_validate(keys)
    except ValidationError as error:
        raise _error(arm, main_problem(problems_in(error)).reason) from None
    return replace(arm, keys=whole, sheet=sheet, lineage=tuple(each.name for each in chain[1:]))


def with_families_rewritten(arms: Sequence[Arm]) -> list[Arm]:
    """Mark all the variants of an original, and that too, if any of them has an override."""
    families = {arm.original for arm in arms if arm.has_overrides}
    return [arm.model_copy(update={"is_rewritten": arm.original in families}) for arm in arms]


def _error(arm: WrittenArm, problem: str) -> SetupError:
    return SetupError(f"{arm.file}: arm {arm.name}: {problem}")


# The kind of arm from which each kind of twin is made.
_SOURCE_KINDS = {"cli": "mcp", "mcp": "cli"}
# The tool needs these whichever way it is reached, so a twin gets those of its source.
_SHARED_LISTS = ("path", "expose", "secrets", "hosts")
_SHARED_TABLES = ("env", "probe_env")


def with_twins_completed(arms: Sequence[Arm]) -> list[Arm]:
    """Return the arms, where each twin has what it shares with its source."""
    by_name = {arm.name: arm for arm in arms}
    completed = []
    for arm in arms:
        if arm.twin is None:
            completed.append(arm)
        else:
            completed.append(_complete(arm, _source_of(arm, by_name)))
    return completed


def _source_of(twin: Arm, arms: dict[str, Arm]) -> Arm:
    """Return the arm that `twin` names, if a twin of this kind can be made from it."""
    name = twin.twin or ""
    if twin.kind not in _SOURCE_KINDS:
        raise arm_error(twin, "only a cli or an mcp arm can be a `twin`")
    if name not in arms:
        raise arm_error(twin, f"`twin` names {name!r}, which is not an arm: {suggest(name, arms)}")
    source = arms[name]
    if source.kind != _SOURCE_KINDS[twin.kind] or source.twin:
        wanted = _SOURCE_KINDS[twin.kind]
        raise arm_error(
            twin, f"`twin` must name an arm of the kind {wanted} that is no twin itself"
        )
    if twin.kind == "cli" and (twin.config or twin.servers or len(twin.commands) > 1):
        raise arm_error(
            twin, f"it uses the server of {name}: give it one command, and no `config` or `servers`"
        )
    return source


def _complete(twin: Arm, source: Arm) -> Arm:
    keys: dict[str, object] = {"setup": source.setup or twin.setup}
    for key in _SHARED_LISTS:
        keys[key] = list(dict.fromkeys([*getattr(twin, key), *getattr(source, key)]))
    for key in _SHARED_TABLES:
        keys[key] = getattr(twin, key) | getattr(source, key)
    if twin.kind == "cli":
        keys["config"] = source.config
        for key in ("servers", "hide", "describe", "server_instructions"):
            keys[key] = getattr(source, key)
        forbidden = _as_subcommands(source.forbid, twin.commands[0])
        keys["forbid"] = list(dict.fromkeys([*twin.forbid, *forbidden]))
    return twin.model_copy(update=keys)


def _as_subcommands(forbid: Sequence[str], command: str) -> list[str]:
    """Return each forbidden MCP tool as a subcommand, in both spellings that the CLI takes."""
    subcommands = []
    for entry in forbid:
        if " " in entry:  # it is some other CLI's subcommand
            continue
        tool = re.sub(r"^mcp__.+?__", "", entry)
        with_hyphens = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", tool).lower()
        subcommands += [f"{command} {tool}", f"{command} {with_hyphens}"]
    return subcommands
