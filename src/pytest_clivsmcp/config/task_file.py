"""A task as read from tasks/NAME.md."""

import json
import random
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    ValidationError,
    model_validator,
)

from .._util.text import suggest
from ..records.base import Record, SetupError, Text
from .arm import Seconds
from .experiment import Experiment
from .front_matter import Document, read_document
from .placeholders import PLACEHOLDER

FILES_LIMIT = 100 * 2**20
# A plain path after it, within quotes or not. One with a glob or a placeholder cannot be followed.
_SCRIPT = re.compile(
    r"""(?<!["'])\{\{ *experiment *\}\}/([\w./-]+)(?![^\s;|&)<>])"""
    r"""|["']\{\{ *experiment *\}\}/([\w./ -]+)["']"""
)
BUILT_IN_VALUES = ("workdir", "experiment", "reply")


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _regex(pattern: str) -> str:
    try:
        re.compile(PLACEHOLDER.sub("x", pattern))
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return pattern


def _inside(name: str) -> str:
    if not name or PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise ValueError(f"{name!r} must be a path inside the working folder")
    return name


Regex = Annotated[Text, AfterValidator(_regex)]
Inside = Annotated[Text, AfterValidator(_inside)]


class _Keys(Record):
    model_config = ConfigDict(extra="forbid")

    def _need_one(self, *keys: str) -> None:
        if sum(key in self.model_fields_set for key in keys) != 1:
            raise ValueError(f"give one of {', '.join(keys)}")
        for key in self.model_fields_set - {"json_"}:
            if getattr(self, key) is None:
                raise ValueError(f"`{key}` is empty")


class Value(_Keys):
    """A list is short for `choice`, and a single value is a choice of one."""

    choice: Annotated[list[StrictInt | StrictFloat | Text], Field(min_length=1)] | None = None
    integer: tuple[int, int] | None = None
    hex: Annotated[int, Field(ge=1, le=1000)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: object) -> object:
        return given if isinstance(given, dict) else {"choice": _listed(given)}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        self._need_one("choice", "integer", "hex")
        if self.integer and self.integer[0] > self.integer[1]:
            raise ValueError("give `integer` as [lowest, highest]")
        return self

    def draw(self, rng: random.Random) -> object:
        if self.integer:
            return rng.randint(*self.integer)
        return (
            f"{rng.getrandbits(4 * self.hex):0{self.hex}x}"
            if self.hex
            else rng.choice(self.choice or [])
        )


class Check(_Keys):
    """One subject, and what its text must be. `answer: TEXT` is short for `contains`."""

    file: Inside | None = None
    answer: bool = False
    command: Text | None = None
    exit: int = 0
    equals: Text | None = None
    contains: Annotated[list[Annotated[Text, Field(min_length=1)]], BeforeValidator(_listed)] = []
    matches: Regex | None = None
    json_: Any = Field(None, alias="json")

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: object) -> object:
        if not (isinstance(given, dict) and "answer" in given):
            return given
        wanted = given["answer"]
        tests = (
            wanted if isinstance(wanted, dict) else {} if wanted is None else {"contains": wanted}
        )
        return given | tests | {"answer": True}

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        self._need_one("file", "answer", "command")
        if self.answer and len(self.model_fields_set) == 1:
            raise ValueError("say what the answer must be, with equals, contains, matches or json")
        if "exit" in self.model_fields_set and self.command is None:
            raise ValueError("`exit` goes with `command`")
        return self


class Step(_Keys):
    """One action of a rehearsal. `find` narrows {{reply}} to its first group."""

    shell: Text | None = None
    call: str | None = None
    arguments: dict[str, Any] = {}
    write: Text | None = None
    content: Text = "{{reply}}"
    answer: Text | None = None
    find: Regex | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        self._need_one("shell", "call", "write", "answer")
        return self


class _TaskKeys(_Keys):
    description: Text | None = None
    tier: int | None = None
    timeout: Seconds | None = None
    arms: Annotated[list[Text], BeforeValidator(_listed)] | None = None
    files: Annotated[list[Text | dict[Inside, Text]], BeforeValidator(_listed)] = []
    setup: Text | None = None
    values: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Value] = {}
    checks: Annotated[list[Check], BeforeValidator(_listed)] = []
    rehearsal: dict[str, Annotated[list[Step], BeforeValidator(_listed)]] = {}


class TaskFile(_TaskKeys):
    """`copies` maps each path in the working folder to the file, folder or link that is copied
    there. `scripts` are the experiment's files that its commands name."""

    name: str
    prompt: str
    copies: dict[str, Path]
    scripts: dict[str, Path]


def load_task(file: Path, experiment: Experiment) -> TaskFile:
    document = read_document(file)
    if not document.body:
        raise SetupError(f"{file} has no prompt: write it below any front matter")
    try:
        keys = _TaskKeys.model_validate({k: v for k, v in document.keys.items() if v is not None})
    except ValidationError as error:
        raise SetupError(_explain(error, document)) from None
    for location, problem in _problems(keys, document, experiment):
        raise SetupError(f"{document.place(location)}: {problem}")
    commands = "\n".join(filter(None, [keys.setup, *(check.command for check in keys.checks)]))
    scripts = {name: experiment.folder / name for name in map("".join, _SCRIPT.findall(commands))}
    for name in (name for name, script in scripts.items() if not script.exists()):
        where = document.place(["setup" if name in (keys.setup or "") else "checks"])
        raise SetupError(f"{where}: {experiment.folder} has no {name}")
    copies = dict(_copies(keys, document, experiment))
    if sum(source.stat().st_size for source in copies.values() if source.is_file()) > FILES_LIMIT:
        where = document.place(["files"])
        raise SetupError(f"{where}: these are over the limit of {FILES_LIMIT // 2**20} MB")
    return TaskFile.model_construct(
        name=file.stem, prompt=document.body, copies=copies, scripts=scripts, **dict(keys)
    )


def _explain(error: ValidationError, document: Document) -> str:
    problem = min(reversed(error.errors()), key=lambda found: found["type"] != "extra_forbidden")
    location = problem["loc"]
    if problem["type"] != "extra_forbidden":
        names = ".".join(part for part in location if isinstance(part, str) and part.isidentifier())
        return (
            f"{document.place(location)}: {names}: {problem['msg'].removeprefix('Value error, ')}"
        )
    holders: dict[object, type[_Keys]] = {"checks": Check, "values": Value, "rehearsal": Step}
    known = holders.get(location[0], _TaskKeys).model_fields
    advice = suggest(str(location[-1]), (name.rstrip("_") for name in known))
    return f"{document.place(location)}: unknown key {location[-1]}: {advice}"


def _problems(
    keys: _TaskKeys, document: Document, experiment: Experiment
) -> Iterator[tuple[list[str], str]]:
    for arm in keys.arms or []:
        if arm not in experiment.arms:
            yield ["arms"], f"{arm!r} is not an arm: {suggest(arm, experiment.arms)}"
    for name in set(keys.values) & set(BUILT_IN_VALUES):
        yield ["values", name], f"{{{{{name}}}}} is built in: give the value another name"

    def unknown(part: object, *known: str) -> Iterator[str]:
        for name in PLACEHOLDER.findall(json.dumps(part)):
            if name in keys.values and name not in known:
                yield f"a rehearsal knows only the prompt, which does not give {{{{{name}}}}}"
            elif name not in known:
                yield f"{{{{{name}}}}} is not in `values`: {suggest(name, known)}"

    everything = (*keys.values, "workdir", "experiment")
    for key in ("setup", "checks"):
        yield from (([key], why) for why in unknown(document.keys.get(key), *everything))
    if keys.values or keys.checks:  # otherwise the prompt is taken as it is
        yield from ((["values"], why) for why in unknown(document.body, *keys.values, "workdir"))
    told = [name for name in PLACEHOLDER.findall(document.body) if name in keys.values]
    players = [*experiment.arms, "cli", "mcp", "both"]
    for player in keys.rehearsal:
        where = ["rehearsal", player]
        if player not in players:
            yield where, f"{player!r} is neither an arm nor a kind: {suggest(player, players)}"
        steps = document.keys["rehearsal"][player]
        yield from ((where, why) for why in unknown(steps, *told, "workdir", "reply"))


def _copies(
    keys: _TaskKeys, document: Document, experiment: Experiment
) -> Iterator[tuple[str, Path]]:
    for entry in keys.files:
        for target, name in (
            {Path(entry).name: entry} if isinstance(entry, str) else entry
        ).items():
            places = [(document.file.parent / name).resolve(), experiment.resolve(name)]
            source = next(filter(Path.exists, places), None)
            if source is None:
                problem = f"{name} is neither beside the task nor in {experiment.folder}"
                raise SetupError(f"{document.place(['files'])}: {problem}")
            if document.file.resolve().is_relative_to(source):
                problem = f"{name} holds this task, so the agent could read its checks"
                raise SetupError(f"{document.place(['files'])}: {problem}")
            for path in [source, *sorted(source.rglob("*"))]:
                if path.is_file() or path.is_dir() or path.is_symlink():
                    yield str(Path(target, path.relative_to(source))), path
