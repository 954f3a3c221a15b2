"""An experiment, as read from experiment.toml and from the tool files in tools/."""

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
    build_arms,
    check_arm_name,
)
from .front_matter import Document, markdown_files, read_document
from .problems import Problem, main_problem, syntax_error

EXPERIMENT_FILE = "experiment.toml"
DEFAULT_AGENT = "claude"
DEFAULT_MODEL = "claude-sonnet-5-6"
# Megabytes for one trial and its worker, with a browser and without.
_BROWSER_MEMORY = 700
_PLAIN_MEMORY = 400

# name@1.2.3 or @scope/name@1.2.3
_PINNED_PACKAGE = re.compile(r"((?:@\w[\w.-]*/)?\w[\w.-]*)@(\d+\.\d+\.\d+[\w.+-]*)", re.ASCII)

_ModelName = Annotated[str, Field(min_length=1)]


def _as_variant_if_like(table: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    is_variant = isinstance(table, dict) and "like" in table
    return VariantKeys.model_validate(table) if is_variant else validate(table)


class Settings(Record):
    """The top-level keys that an `Experiment` has just as they are written.

    Attributes:
        browser: Like `github`, it switches on the `Target` of that name.
        models: The model for each agent that does not use `model`.
        timeout: The seconds that a trial may take.
        max_cost: The dollars after which a trial may make no further request.
        system: Programs that must be on PATH.
        plugins: Modules that implement our hooks.
        workspace: The folder of which each trial gets a copy to work in.
        optional_tiers: The tiers that run only when --tier names them.
        replay_ignore: Regular expressions for what a replay does not compare.
    """

    browser: bool = False
    github: bool = False
    model: _ModelName = DEFAULT_MODEL
    models: dict[str, _ModelName] = {}
    prices: dict[str, Price] = {}
    timeout: Seconds = 240.0
    max_cost: Cost = 5.0
    system: list[str] = []
    plugins: list[str] = []
    workspace: str | None = None
    optional_tiers: list[int] = []
    replay_ignore: list[str] = []


class TopKeys(Settings, SharedKeys):
    """All the top-level keys of experiment.toml, as the user wrote them."""

    design: Design | None = None
    npm: list[str] = []
    memory: Positive | None = None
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
        for package in packages:
            if not _PINNED_PACKAGE.fullmatch(package):
                raise ValueError(f"{package!r} needs an exact version, as in name@1.2.3")
        return packages


class Experiment(Settings):
    """An experiment's arms and settings, with the defaults filled in.

    Attributes:
        npm: The pinned version of each npm package.
        memory: The megabytes that one trial needs, from which `-n auto` counts workers.
    """

    folder: Path
    arms: dict[str, Arm]
    design: Design = "isolated"
    npm: dict[str, str] = {}
    memory: int = _PLAIN_MEMORY

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / EXPERIMENT_FILE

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
    text = read_user_file(file)
    try:
        top = TopKeys.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise syntax_error(file, "TOML", text, error) from None
    except ValidationError as error:
        raise SetupError(f"{file}: {_explain(main_problem(error))}") from None

    proposals = proposals or {}
    written = [WrittenArm(name, file, keys) for name, keys in top.arms.items()]
    written += map(_read_tool, markdown_files(folder / "tools"))
    written += [WrittenArm(name, file, keys) for name, keys in proposals.items()]
    if not written:
        raise SetupError(
            f'{file} has no arms: add a table such as [arms.mcp] with kind = "mcp", '
            "or a file tools/NAME.md"
        )
    design = design or top.design or default_design
    pins = [pin.rpartition("@") for pin in top.npm]  # a scoped name starts with an @ too
    return Experiment(
        folder=folder.resolve(),
        arms=build_arms(written, top, design, proposals),
        design=design,
        npm={package: version for package, _, version in pins},
        memory=top.memory or (_BROWSER_MEMORY if top.browser else _PLAIN_MEMORY),
        **{key: getattr(top, key) for key in Settings.model_fields},
    )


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
    if problem.is_unknown_key:
        key = str(problem.location[-1])
        if not is_in_table and key in ArmKeys.model_fields:
            return f"{key} belongs in an [arms.NAME] table"
        # TOML reads [arms.v1.2] as a table "2" inside the arm "v1".
        is_an_arm = isinstance(problem.given, dict) and problem.given.keys() & {"kind", "like"}
        if is_in_table and is_an_arm:
            name = f"{problem.location[-2]}.{key}"
            return f'an arm\'s name with a dot needs quotes: write [arms."{name}"]'
        if is_in_table and key in TopKeys.model_fields:
            return f"{problem.key} belongs at the top, above every table"
    return problem.describe(ArmKeys.model_fields if is_in_table else TopKeys.model_fields)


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


def _read_tool(file: Path) -> WrittenArm:
    document = read_document(file)
    keys = _keys_with_defaults(document)
    for key, field in _ToolKeys.model_fields.items():
        if field.annotation == list[str] and isinstance(keys.get(key), str):
            keys[key] = [keys[key]]  # as in `commands: git`
    check_arm_name(file.stem, file)
    try:
        tool = (_VariantToolKeys if "like" in keys else _ToolKeys).model_validate(keys)
    except ValidationError as error:
        # A bad `type` is copied to `kind`, and the last error is about what was written.
        problem = main_problem(error, last=True)
        message = problem.describe(_ToolKeys.model_fields)
        if problem.is_unknown_key and problem.key in TopKeys.model_fields:
            message = f"{problem.key} belongs at the top of experiment.toml"
        raise document.error(problem.location, message) from None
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
    keys.setdefault("kind", keys.get("type", "mcp" if has_servers else "cli"))
    if keys["kind"] == "mcp" and not has_servers:
        raise document.error(["type"], "an mcp tool needs `mcpServers`")
    if keys["kind"] in ("cli", "both") and is_plain_name(file.stem):
        keys.setdefault("commands", [file.stem])
    return keys
