"""An experiment, as read from its folder."""

import re
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError, field_validator

from .._util.text import suggest
from ..records.base import (
    Design,
    Record,
    SetupError,
    read_user_file,
)
from ..records.prices import Price
from ..records.terms import Terms
from .arm import Arm, ArmKeys, Positive, Seconds, SharedKeys, complete_arm
from .front_matter import markdown_files
from .tool_file import read_tool

FILE_NAME = "experiment.toml"
DEFAULT_AGENT, DEFAULT_MODEL = "claude", "claude-sonnet-4-6"
DEFAULT_TIMEOUT = 240.0
# Megabytes for one trial and its worker.
BROWSER_MEMORY, PLAIN_MEMORY = 700, 400

_PINNED_PACKAGE = re.compile(r"((?:@\w[\w.-]*/)?\w[\w.-]*)@(\d+\.\d+\.\d+[\w.+-]*)", re.ASCII)


class _TopKeys(SharedKeys):
    design: Design | None = None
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
    arms: dict[str, ArmKeys] = {}

    @field_validator("npm")
    @classmethod
    def _pinned(cls, packages: list[str]) -> list[str]:
        for package in packages:
            if not _PINNED_PACKAGE.fullmatch(package):
                raise ValueError(f"{package!r} needs an exact version, as in name@1.2.3")
        return packages


class Experiment(Record):
    folder: Path
    arms: dict[str, Arm]
    terms: Terms = Terms()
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


def load_experiment(
    folder: Path, design: Design | None = None, stored: Terms | None = None
) -> Experiment:
    """Read an experiment. `design` overrules its own, and `stored` is from a run that resumes."""
    file = folder / FILE_NAME
    if not file.is_file():
        raise SetupError(f"{folder} is not an experiment: it has no {FILE_NAME}")
    try:
        top = _TopKeys.model_validate(tomllib.loads(read_user_file(file)))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise SetupError(f"{file}: {_explain(error)}") from None
    terms = stored or Terms()
    terms = terms.model_copy(update={"design": design or top.design or terms.design})
    arms = [complete_arm(name, keys, top, file, terms) for name, keys in top.arms.items()]
    arms += [read_tool(tool, top, terms) for tool in markdown_files(folder / "tools")]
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
        terms=terms,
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
        return f'{where} is missing: give "baseline", "cli", "mcp" or "both"'
    if problem["type"] != "extra_forbidden":
        return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
    if table and isinstance(problem["input"], dict) and "kind" in problem["input"]:
        return f'an arm\'s name with a dot needs quotes: write [arms."{table[-1]}.{key}"]'
    here, there = (ArmKeys, _TopKeys) if table else (_TopKeys, ArmKeys)
    if key in there.model_fields:
        place = "at the top, above every table" if table else "in an [arms.NAME] table"
        return f"{where} belongs {place}"
    return f"unknown key {where}: {suggest(key, here.model_fields)}"
