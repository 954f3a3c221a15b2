"""An arm, and the keys that describe one. docs/arms.md says what each key means.

`build_arms` makes each `Arm` from its own keys, those of the arm that it is `like`, the top-level
keys and the design's defaults. A twin then gets what it shares with its source.
"""

import re
from collections.abc import Collection, Mapping, Sequence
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
from .problems import main_problem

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

# The kind of arm from which each kind of twin is made.
_SOURCE_KINDS = {"cli": "mcp", "mcp": "cli"}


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
        for entry in entries:
            words = entry.split()
            if not words or any(word.startswith("-") for word in words):
                raise ValueError(
                    f"{entry!r} is neither an MCP tool nor a subcommand: give a name such as "
                    '"delete_all" or "notes purge", with no flags'
                )
        return entries

    # `commands` and `system` are fields of subclasses.
    @field_validator("helpers", "commands", "system", check_fields=False)
    @classmethod
    def _require_bare_names(cls, programs: list[str]) -> list[str]:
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
        like: The arm of which this one is a variant, and from which it gets the keys it lacks.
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
    """The keys of an arm with `like`, which may leave out any."""

    kind: Kind = "baseline"  # never used: only the keys that are given count

    @model_validator(mode="after")
    def _require_keys_of_kind(self) -> Self:
        return self


class Proposals(Record):
    """The variants that `clivsmcp improve` hands to pytest, and the only tasks to run."""

    arms: dict[str, VariantKeys]
    tasks: list[str]


@dataclass(frozen=True)
class WrittenArm:
    """An arm as its file gives it. `lineage` is as in `Arm`."""

    name: str
    file: Path
    keys: ArmKeys
    sheet: str = ""
    lineage: tuple[str, ...] = ()

    def given_keys(self) -> dict[str, Any]:
        return self.keys.model_dump(exclude_unset=True, include=set(ArmKeys.model_fields))


class Arm(ArmKeys):
    """One tool surface: its own keys, completed with the top-level keys and the defaults.

    Attributes:
        file: The file that defines it: experiment.toml or tools/NAME.md.
        sheet: The cheat sheet that is added to each prompt.
        has_default_tools: Whether it has all the built-in tools that the agent comes with.
        ignored_keys: Those of its own keys that the design overrules.
        chose_tool_search: Whether the user set `tool_search`.
        lineage: The chain of arms that `like` leads to, nearest first.
        is_rewritten: Whether its servers are reached through our filter for overrides. If one
            variant's are, so are its whole family's, so that they differ only in their text.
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
        """The name of the arm at the end of its lineage, or its own."""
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


def with_cheat_sheet(prompt: str, arm: Arm) -> str:
    if not arm.sheet:
        return prompt
    instruction = f"# Your tool: {arm.original}\n\nUse this tool for the task."
    return f"{prompt}\n\n{instruction}\n\n{arm.sheet}"


def arm_error(arm: Arm | WrittenArm, problem: str) -> SetupError:
    return SetupError(f"{arm.file}: arm {arm.name}: {problem}")


def default_tools(kind: Kind) -> list[str]:
    """Return the built-in tools of an isolated arm that names none."""
    return list(_ISOLATED_TOOLS[kind])


def check_arm_name(name: str, file: Path) -> None:
    """Refuse a name that could not be the name of the arm's folder of results."""
    if not is_plain_name(name):
        raise SetupError(f"{file}: the arm name {name!r} must be {PLAIN_NAME_RULE}")


def build_arms(
    written: Sequence[WrittenArm], top: SharedKeys, design: Design, proposals: Collection[str]
) -> dict[str, Arm]:
    """Return an experiment's arms by name. `proposals` names those from `clivsmcp improve`."""
    _check_names_differ(written)
    by_name = {arm.name: arm for arm in written}
    alone = {
        arm.name: _complete_arm(_with_inherited_keys(arm, by_name), top, design) for arm in written
    }
    arms = [arm if arm.twin is None else _complete_twin(arm, alone) for arm in alone.values()]
    rewritten = {arm.original for arm in arms if arm.has_overrides}
    return {
        arm.name: arm.model_copy(
            update={"is_rewritten": arm.original in rewritten, "is_proposal": arm.name in proposals}
        )
        for arm in arms
    }


def _check_names_differ(arms: Sequence[WrittenArm]) -> None:
    """Case does not count, as some file systems ignore it."""
    seen: dict[str, WrittenArm] = {}
    for arm in arms:
        other = seen.setdefault(arm.name.lower(), arm)
        if other is not arm:
            raise SetupError(
                f"the arms {other.name} in {other.file} and {arm.name} in {arm.file} have the "
                "same name, or differ only in case: rename one"
            )


def _with_inherited_keys(arm: WrittenArm, arms: Mapping[str, WrittenArm]) -> WrittenArm:
    """Give a variant the keys that it lacks. Its tables add to the original's, as `hide` does."""
    chain = [arm]
    while (like := chain[-1].keys.like) is not None:
        if like not in arms:
            raise arm_error(
                chain[-1], f"`like` names {like!r}, which is not an arm: {suggest(like, arms)}"
            )
        if like in (each.name for each in chain):
            raise arm_error(arm, f"`like` leads in a circle, back to {like}")
        chain.append(arms[like])
    if len(chain) == 1:
        return arm

    keys: dict[str, object] = {}
    sheet = ""
    for each in reversed(chain):
        sheet = each.sheet or sheet
        for key, value in each.given_keys().items():
            inherited = keys.get(key)
            if isinstance(value, dict) and isinstance(inherited, dict):
                value = inherited | value
            elif key == "hide" and isinstance(inherited, list):
                value = inherited + value
            keys[key] = value
    try:
        whole = ArmKeys.model_validate(keys)
    except ValidationError as error:
        raise arm_error(arm, main_problem(error).reason) from None
    return replace(arm, keys=whole, sheet=sheet, lineage=tuple(each.name for each in chain[1:]))


def _complete_arm(written: WrittenArm, top: SharedKeys, design: Design) -> Arm:
    """Make an arm from its own keys, then the top-level keys, then the design's defaults."""
    name, file, kind = written.name, written.file, written.keys.kind
    check_arm_name(name, file)
    top_keys = top.model_dump(exclude_unset=True, include=set(SharedKeys.model_fields))
    own_keys = written.given_keys()
    defaults: dict[str, Any] = {"tools": default_tools(kind)}
    overruled: dict[str, Any] = {}
    if design == "deployed":
        overruled["tools"] = top_keys.get("tools", _USUAL_TOOLS)
        if kind == "baseline":
            overruled["expect"] = "either"
    elif kind == "baseline":
        defaults |= _ISOLATED_BASELINE

    keys = defaults | top_keys
    for key, value in own_keys.items():
        # An arm's tables and lists add to the top's, but its `tools` replace them.
        if isinstance(value, dict):
            value = top_keys.get(key, {}) | value
        elif isinstance(value, list) and key != "tools":
            value = value + top_keys.get(key, [])
        keys[key] = value
    keys |= overruled
    keys["ignored_keys"] = [key for key in overruled if key in own_keys]
    keys["chose_tool_search"] = "tool_search" in keys
    keys["has_default_tools"] = design == "deployed" and "tools" not in top_keys
    if "ToolSearch" not in keys["tools"]:  # without it, schemas cannot load on demand
        keys["tool_search"] = False

    arm = Arm(name=name, file=file, sheet=written.sheet, lineage=[*written.lineage], **keys)
    for key, tool in _TOOL_NEEDED_BY_KEY.items():
        if getattr(arm, key) and tool not in arm.tools:
            whose = "the top-level" if design == "deployed" else "its"
            raise SetupError(f"{file}: arms.{name} has `{key}`, so {whose} `tools` need {tool}")
    return arm


def _complete_twin(twin: Arm, arms: dict[str, Arm]) -> Arm:
    """Give a twin what its source's tool needs, whichever way the tool is reached."""
    source = _source_of(twin, arms)
    keys: dict[str, object] = {"setup": source.setup or twin.setup}
    for key in ("path", "expose", "secrets", "hosts"):
        keys[key] = list(dict.fromkeys([*getattr(twin, key), *getattr(source, key)]))
    for key in ("env", "probe_env"):
        keys[key] = getattr(twin, key) | getattr(source, key)
    if twin.kind == "cli":
        for key in ("config", "servers", "hide", "describe", "server_instructions"):
            keys[key] = getattr(source, key)
        forbidden = _as_subcommands(source.forbid, twin.commands[0])
        keys["forbid"] = list(dict.fromkeys([*twin.forbid, *forbidden]))
    return twin.model_copy(update=keys)


def _source_of(twin: Arm, arms: dict[str, Arm]) -> Arm:
    """Return the arm that `twin` names, if a twin of this kind can be made from it."""
    name = twin.twin or ""
    if twin.kind not in _SOURCE_KINDS:
        raise arm_error(twin, "only a cli or an mcp arm can be a `twin`")
    if name not in arms:
        raise arm_error(twin, f"`twin` names {name!r}, which is not an arm: {suggest(name, arms)}")
    source = arms[name]
    wanted = _SOURCE_KINDS[twin.kind]
    if source.kind != wanted or source.twin:
        raise arm_error(
            twin, f"`twin` must name an arm of the kind {wanted} that is not itself a twin"
        )
    if twin.kind == "cli" and (twin.config or twin.servers or len(twin.commands) > 1):
        raise arm_error(
            twin, f"it uses the server of {name}: give it one command, and no `config` or `servers`"
        )
    return source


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
