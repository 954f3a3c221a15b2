"""An experiment, as read from experiment.toml and the tool files beside it."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from .._util.text import suggest
from ..records.base import Design, Kind, Record, SetupError, is_plain_name, read_user_file
from ..records.models import Price
from .arm import (
    Arm,
    ArmKeys,
    Cost,
    Positive,
    Seconds,
    SharedKeys,
    VariantKeys,
    WrittenArm,
    check_arm_name,
    complete_arm,
    with_families_rewritten,
    with_inherited_keys,
    with_twins_completed,
)
from .front_matter import Document, markdown_files, read_document
from .problems import Problem, main_problem, problems_in, syntax_error
from .task_folder import TaskFolder


class _ToolKeys(ArmKeys):
    """A tool file's front matter.

    Attributes:
        type: Another name for `kind`.
        mcpServers: The tool's servers. They are validated later, when the file is read again as
            the arm's MCP config.
    """

    type: Kind | None = None
    mcpServers: dict[str, Any] = {}


class _VariantToolKeys(VariantKeys, _ToolKeys):
    pass


def read_tool(file: Path, top: SharedKeys) -> WrittenArm:
    """Read the arm that a tool file describes. `top` has the top-level keys of experiment.toml."""
    document = read_document(file)
    keys = _keys_with_defaults(document)
    _wrap_lone_items(keys)
    check_arm_name(file.stem, file)
    try:
        tool = (_VariantToolKeys if "like" in keys else _ToolKeys).model_validate(keys)
    except ValidationError as error:
        raise _explain_tool_keys(error, document, top) from None
    return WrittenArm(file.stem, file, tool, sheet=document.body)


def _keys_with_defaults(document: Document) -> dict[str, Any]:
    """Return the file's keys, with the `config`, `kind` and `commands` that it may leave out."""
    file = document.file
    keys = document.keys_with_values
    if keys.get("mcpServers"):
        if "config" in keys:
            raise document.error(["config"], "give `mcpServers` or `config`, not both")
        keys["config"] = f"tools/{file.name}"
    if "like" in keys:
        return keys | ({"kind": keys["type"]} if "type" in keys else {})
    has_servers = "config" in keys
    if "kind" not in keys:
        default_kind = "mcp" if has_servers else "cli"
        keys["kind"] = keys.get("type", default_kind)
    if keys["kind"] == "mcp" and not has_servers:
        raise document.error(["type"], "an mcp tool needs `mcpServers`")
    if keys["kind"] in ("cli", "both") and is_plain_name(file.stem):
        keys.setdefault("commands", [file.stem])
    return keys


def _wrap_lone_items(keys: dict[str, Any]) -> None:
    """Let a single name stand for a list of one, as in `commands: git`."""
    for key, field in _ToolKeys.model_fields.items():
        if field.annotation == list[str] and isinstance(keys.get(key), str):
            keys[key] = [keys[key]]


def _explain_tool_keys(error: ValidationError, document: Document, top: SharedKeys) -> SetupError:
    """Make the error that says what is wrong with a tool file's keys."""
    # Last first: a bad `type` is copied to `kind`, and the later error is about what was written.
    problem = main_problem(problems_in(error)[::-1])
    key = problem.key
    if not problem.is_unknown_key:
        message = f"{key}: {problem.reason}" if key else problem.reason
    elif key in type(top).model_fields:
        message = f"{key} belongs at the top of experiment.toml"
    else:
        message = f"unknown key {key}: {suggest(key, _ToolKeys.model_fields)}"
    return document.error(problem.location, message)


EXPERIMENT_FILE = "experiment.toml"
DEFAULT_AGENT = "claude"
DEFAULT_MODEL = "claude-sonnet-5-6"
DEFAULT_MAX_COST = 5.0
DEFAULT_TIMEOUT = 240.0
# Megabytes for one trial and its worker, with a browser and without.
BROWSER_MEMORY = 700
PLAIN_MEMORY = 400

# name@1.2.3 or @scope/name@1.2.3
_PINNED_PACKAGE = re.compile(r"((?:@\w[\w.-]*/)?\w[\w.-]*)@(\d+\.\d+\.\d+[\w.+-]*)", re.ASCII)

_ModelName = Annotated[str, Field(min_length=1)]


def _as_variant_if_like(table: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    is_variant = isinstance(table, dict) and "like" in table
    return VariantKeys.model_validate(table) if is_variant else validate(table)


class TargetKeys(Record):
    """The top-level keys that switch targets on. Each has the `name` of its `Target`.

    A field that is added here is read from experiment.toml and is set on the `Experiment`.
    """

    browser: bool = False
    github: bool = False


class TopKeys(TargetKeys, SharedKeys):
    """The top-level keys of experiment.toml, as the user wrote them."""

    design: Design | None = None
    model: _ModelName = DEFAULT_MODEL
    models: dict[str, _ModelName] = {}
    prices: dict[str, Price] = {}
    timeout: Seconds = DEFAULT_TIMEOUT
    max_cost: Cost = DEFAULT_MAX_COST
    npm: list[str] = []
    system: list[str] = []
    plugins: list[str] = []
    workspace: str | None = None
    memory: Positive | None = None
    optional_tiers: list[int] = []
    replay_ignore: list[str] = []
    arms: dict[str, Annotated[ArmKeys, WrapValidator(_as_variant_if_like)]] = {}

    @field_validator("replay_ignore")
    @classmethod
    def _require_patterns(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return patterns

    @field_validator("npm")
    @classmethod
    def _require_exact_versions(cls, packages: list[str]) -> list[str]:
        """Refuse a package that is not pinned to one version."""
        for package in packages:
            if not _PINNED_PACKAGE.fullmatch(package):
                raise ValueError(f"{package!r} needs an exact version, as in name@1.2.3")
        return packages


class Experiment(TargetKeys):
    """An experiment's arms and settings, with the defaults filled in.

    Attributes:
        models: The model for each agent that does not use `model`.
        prices: The prices of each model.
        timeout: The seconds that a trial may take.
        max_cost: The dollars after which a trial may make no further request.
        npm: The pinned version of each npm package.
        system: Programs that must be on PATH.
        plugins: Modules that implement our hooks.
        workspace: The folder of which each trial gets a copy to work in.
        memory: The megabytes that one trial needs, from which `-n auto` counts workers.
        optional_tiers: The tiers that run only when --tier names them.
        replay_ignore: Regular expressions for what a replay does not compare.
    """

    folder: Path
    arms: dict[str, Arm]
    design: Design = "isolated"
    model: str = DEFAULT_MODEL
    models: dict[str, str] = {}
    prices: dict[str, Price] = {}
    timeout: float = DEFAULT_TIMEOUT
    max_cost: float = DEFAULT_MAX_COST
    npm: dict[str, str] = {}
    system: list[str] = []
    plugins: list[str] = []
    workspace: str | None = None
    memory: int = PLAIN_MEMORY
    optional_tiers: list[int] = []
    replay_ignore: list[str] = []

    @property
    def name(self) -> str:
        """The experiment's name, which is that of its folder."""
        return self.folder.name

    @property
    def file(self) -> Path:
        """The path of its experiment.toml."""
        return self.folder / EXPERIMENT_FILE

    @property
    def task_files(self) -> list[Path]:
        """Its Python test files and its Markdown tasks."""
        return [*self.folder.glob("test_*.py"), *TaskFolder.of(self.folder).tasks]

    @property
    def provider_keys(self) -> set[str]:
        """The variables that hold the keys for its models that are written as PROVIDER/NAME."""
        models = [self.model, *self.models.values()]
        return {provider_variable(m.partition("/")[0], "API_KEY") for m in models if "/" in m}

    def resolve(self, path: str) -> Path:
        """Return the absolute form of a path that the user gave relative to the experiment."""
        return (self.folder / Path(path).expanduser()).resolve()


def provider_variable(provider: str, suffix: str) -> str:
    """Return the name of one of a model provider's variables, such as OPENAI_BASE_URL."""
    prefix = re.sub(r"[^A-Z0-9]", "_", provider.upper())
    return f"{prefix}_{suffix}"


def load_experiment(
    folder: Path,
    design: Design | None = None,
    default_design: Design = "isolated",
    proposals: Mapping[str, VariantKeys] | None = None,
) -> Experiment:
    """Read the experiment in a folder.

    Args:
        design: Overrules the design in experiment.toml.
        default_design: Applies if neither names one.
        proposals: Further arms, from `clivsmcp improve`.
    """
    file = folder / EXPERIMENT_FILE
    if not file.is_file():
        raise SetupError(f"{folder} is not an experiment: it has no {EXPERIMENT_FILE}")
    top = _read_top_keys(file)
    design = design or top.design or default_design
    arms = _read_arms(file, top, design, proposals or {})
    default_memory = BROWSER_MEMORY if top.browser else PLAIN_MEMORY
    target_keys = top.model_dump(include=set(TargetKeys.model_fields))
    return Experiment(
        folder=folder.resolve(),
        arms={arm.name: arm for arm in arms},
        design=design,
        model=top.model,
        models=top.models,
        prices=top.prices,
        timeout=top.timeout,
        max_cost=top.max_cost,
        npm=_versions_by_package(top.npm),
        system=top.system,
        plugins=top.plugins,
        workspace=top.workspace,
        memory=top.memory or default_memory,
        optional_tiers=top.optional_tiers,
        replay_ignore=top.replay_ignore,
        **target_keys,
    )


def _read_top_keys(file: Path) -> TopKeys:
    """Parse and validate experiment.toml."""
    text = read_user_file(file)
    try:
        keys = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise syntax_error(file, "TOML", text, error) from None
    try:
        return TopKeys.model_validate(keys)
    except ValidationError as error:
        problem = main_problem(problems_in(error))
        raise SetupError(f"{file}: {_explain(problem)}") from None


def _read_arms(
    file: Path, top: TopKeys, design: Design, proposals: Mapping[str, VariantKeys]
) -> list[Arm]:
    """Return the arms of experiment.toml, followed by those in tools/."""
    written = [WrittenArm(name, file, keys) for name, keys in top.arms.items()]
    written += [read_tool(tool_file, top) for tool_file in markdown_files(file.parent / "tools")]
    written += [WrittenArm(name, file, keys) for name, keys in proposals.items()]
    if not written:
        raise SetupError(
            f'{file} has no arms: add a table such as [arms.mcp] with kind = "mcp", '
            "or a file tools/NAME.md"
        )
    _check_names_differ(written)
    by_name = {arm.name: arm for arm in written}
    arms = []
    for each in written:
        arm = complete_arm(with_inherited_keys(each, by_name), top, design)
        arms.append(arm.model_copy(update={"is_proposal": arm.name in proposals}))
    return with_families_rewritten(with_twins_completed(arms))


def _check_names_differ(arms: list[WrittenArm]) -> None:
    """Refuse two arms of one name. Case does not count, as some file systems ignore it."""
    seen: dict[str, WrittenArm] = {}
    for arm in arms:
        other = seen.get(arm.name.lower())
        if other is not None:
            raise SetupError(
                f"the arms {other.name} in {other.file} and {arm.name} in {arm.file} have the "
                "same name, or differ only in case: rename one"
            )
        seen[arm.name.lower()] = arm


def _versions_by_package(pins: list[str]) -> dict[str, str]:
    """Split each name@version. A scoped name has an @ of its own in front."""
    versions = {}
    for pin in pins:
        package, _, version = pin.rpartition("@")
        versions[package] = version
    return versions


def _explain(problem: Problem) -> str:
    """Say what is wrong with a key of experiment.toml."""
    is_in_table = len(problem.location) > 1
    if is_in_table and problem.location[0] == "prices":
        return (
            f"{problem.key}: a model's prices are dollars for a million tokens, as in "
            '[prices."gpt-5.5"] with input, output, cache_read and perhaps cache_write'
        )
    if problem.error_type == "missing":  # outside `prices`, only an arm's `kind` is required
        return f'{problem.key} is missing: give "baseline", "cli", "mcp" or "both", or `like`'
    if not problem.is_unknown_key:
        return f"{problem.key}: {problem.reason}"
    if is_in_table:
        return _explain_unknown_arm_key(problem)
    if problem.key in ArmKeys.model_fields:
        return f"{problem.key} belongs in an [arms.NAME] table"
    return f"unknown key {problem.key}: {suggest(problem.key, TopKeys.model_fields)}"


def _explain_unknown_arm_key(problem: Problem) -> str:
    """Say what was probably meant by an unknown key in an [arms.NAME] table."""
    arm_name = problem.location[-2]
    key = str(problem.location[-1])
    # TOML reads [arms.v1.2] as a table "2" inside the arm "v1".
    if isinstance(problem.given, dict) and problem.given.keys() & {"kind", "like"}:
        return f'an arm\'s name with a dot needs quotes: write [arms."{arm_name}.{key}"]'
    if key in TopKeys.model_fields:
        return f"{problem.key} belongs at the top, above every table"
    return f"unknown key {problem.key}: {suggest(key, ArmKeys.model_fields)}"
