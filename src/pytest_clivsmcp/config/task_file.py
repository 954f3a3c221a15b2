"""Markdown tasks: their keys, loading and checking one, and finding them below tasks/.

docs/markdown.md describes the keys for users. Their names and defaults go into a task's digest, so
changing one stops stored runs from resuming.
"""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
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
from .arm import Cost, Seconds
from .experiment import Experiment
from .front_matter import Document, markdown_files, read_document
from .placeholders import ANSWER, PLACEHOLDER, fill_command
from .problems import main_problem

_FILES_LIMIT_MB = 100
_BUILT_IN_VALUES = ("workdir", "experiment", "reply")

# {{experiment}}/PATH, without quotes or within them. A path that has a glob or a placeholder in
# it cannot be followed, so it does not match.
_SCRIPT = re.compile(
    r"""(?<!["'])\{\{ *experiment *\}\}/([\w./-]+)(?![^\s;|&)<>])"""
    r"""|["']\{\{ *experiment *\}\}/([\w./ -]+)["']"""
)
# As much of {{experiment}}/PATH as stands before a glob or a placeholder.
_NAMED_PATH = re.compile(r"""\{\{ *experiment *\}\}["']?/([\w./-]+)""")
# A key that only a task has, in YAML or JSON. It is found even if the front matter is broken.
_TASK_KEY = re.compile(rb'^[ \t{]*"?(?:checks|rehearsal)"? *:', re.MULTILINE)
# In a task, each of these types of error can come from one key only: a name in `values` or
# `literal`, or `integer`.
_TASK_REASONS = {
    "string_pattern_mismatch": "a name must be letters, digits and '_', with no digit in front",
    "tuple_type": "give [lowest, highest]",
    "too_long": "give [lowest, highest]",
    "missing": "give [lowest, highest]",
}


def _require_sizes(given: Any) -> int | list[int]:
    """Return one size, or several with the smallest first."""
    is_several = isinstance(given, list | tuple | range)
    sizes = given if is_several else [given]
    are_valid = all(type(size) is int and 1 <= size <= 10**9 for size in sizes)
    if not (sizes and are_valid and len(set(sizes)) == len(sizes)):
        raise ValueError(
            "give a whole number from 1, or a list of different ones such as [5, 50, 500]"
        )
    return sorted(sizes) if is_several else int(given)


def _as_list(value: object) -> object:
    """Let a single item stand for a list of one."""
    return value if isinstance(value, list) else [value]


def _require_regex(pattern: str) -> str:
    """Refuse a pattern that would not compile once its placeholders are filled in."""
    try:
        re.compile(PLACEHOLDER.sub("x", pattern))
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return pattern


def group_names(pattern: str | None) -> list[str]:
    """Return the names of a pattern's named groups."""
    return list(re.compile(PLACEHOLDER.sub("x", pattern or "")).groupindex)


def _require_path_inside(name: str) -> str:
    path = PurePosixPath(name)
    if not name or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name!r} must be a path inside the working folder")
    return name


# One number describes a task. A list makes a task of each size.
Size = Annotated[int | list[int], BeforeValidator(_require_sizes)]
_ONE_OR_MANY = BeforeValidator(_as_list)
_Regex = Annotated[Text, AfterValidator(_require_regex)]
_PathInside = Annotated[Text, AfterValidator(_require_path_inside)]
_NonEmptyText = Annotated[Text, Field(min_length=1)]
_ValueName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


class _Keys(Record):
    """A table in a task's front matter, which may have only the keys that it declares."""

    model_config = ConfigDict(extra="forbid")

    def _require_one_of(self, *keys: str) -> None:
        """Require exactly one of these keys, and a value for every key that is given."""
        given = [key for key in keys if key in self.model_fields_set]
        if len(given) != 1:
            raise ValueError(f"give one of {', '.join(keys)}")
        for key in self.model_fields_set - {"json_"}:  # null is a JSON value like any other
            if getattr(self, key) is None:
                raise ValueError(f"`{key}` is empty")


class Value(_Keys):
    """How one entry of `values` is drawn for a trial.

    Attributes:
        integer: The lowest and the highest whole number to draw.
        hex: How many hexadecimal digits to draw.
    """

    choice: Annotated[list[StrictInt | StrictFloat | Text], Field(min_length=1)] | None = None
    integer: tuple[int, int] | None = None
    hex: Annotated[int, Field(ge=1, le=1000)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: object) -> object:
        """Read a list as `choice`, and a single value as a choice of one."""
        return given if isinstance(given, dict) else {"choice": _as_list(given)}

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        self._require_one_of("choice", "integer", "hex")
        if self.integer and self.integer[0] > self.integer[1]:
            raise ValueError("give `integer` as [lowest, highest]")
        return self

    def draw(self, rng: random.Random) -> object:
        if self.integer:
            return rng.randint(*self.integer)
        if self.hex:
            number = rng.getrandbits(4 * self.hex)
            return f"{number:x}".zfill(self.hex)
        return rng.choice(self.choice or [])


class Check(_Keys):
    """One entry of `checks`: a subject, and the conditions that its text must meet.

    The subject is a `file`, the final `answer`, or the output of a `command`. The conditions are
    `equals`, `contains`, `matches`, `json` and `in_answer`.

    Attributes:
        exit: The status with which the command must exit.
        in_answer: Whether the final answer must contain each line of the subject's text.
        json_: The key `json`, which as a field's name would hide a method of pydantic's.
    """

    file: _PathInside | None = None
    answer: bool = False
    command: Text | None = None
    exit: int = 0
    equals: Text | None = None
    contains: Annotated[list[_NonEmptyText], _ONE_OR_MANY] = []
    matches: _Regex | None = None
    in_answer: bool = False
    json_: Any = Field(None, alias="json")

    @property
    def has_only_a_subject(self) -> bool:
        return len(self.model_fields_set) == 1

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: object) -> object:
        """Move the conditions out from under `answer`. `answer: TEXT` is short for `contains`."""
        if not isinstance(given, dict) or "answer" not in given:
            return given
        wanted = given["answer"]
        if isinstance(wanted, dict):
            conditions = wanted
        elif wanted is None:
            conditions = {}
        else:
            conditions = {"contains": wanted}
        return given | conditions | {"answer": True}

    @model_validator(mode="after")
    def _require_one_subject(self) -> Self:
        self._require_one_of("file", "answer", "command")
        if self.answer and self.has_only_a_subject:
            raise ValueError("say what the answer must be, with equals, contains, matches or json")
        if self.answer and self.in_answer:
            raise ValueError("`in_answer` is for a check that has a `command` or a `file`")
        if "exit" in self.model_fields_set and self.command is None:
            raise ValueError("`exit` is only for a check that has a `command`")
        return self


class Step(_Keys):
    """One action of a rehearsal.

    Attributes:
        shell: A command to run.
        call: An MCP tool to call, with `arguments`. Those may be JSON text.
        write: A file to write, with `content`.
        answer: The final answer, which ends the rehearsal.
        find: A pattern that narrows {{reply}} to its first group.
        each: A pattern. The step is taken for each match in {{reply}}, which is then {{item}}.
    """

    shell: Text | None = None
    call: str | None = None
    arguments: dict[str, Any] | str = {}
    write: Text | None = None
    content: Text = "{{reply}}"
    answer: Text | None = None
    find: _Regex | None = None
    each: _Regex | None = None

    @model_validator(mode="after")
    def _require_one_action(self) -> Self:
        self._require_one_of("shell", "call", "write", "answer")
        if self.each is not None and self.answer is not None:
            raise ValueError("`each` cannot repeat the `answer`, which ends the rehearsal")
        if isinstance(self.arguments, str):
            try:
                is_object = isinstance(json.loads(PLACEHOLDER.sub("1", self.arguments)), dict)
            except ValueError:
                is_object = False
            if not is_object:
                raise ValueError("give `arguments` as keys with their values, or as a JSON object")
        return self


class _TaskKeys(_Keys):
    """The whole front matter of a task.

    Attributes:
        description: For readers. The agent does not see it.
        size: The value of {{size}}. A list makes a task for each.
        may_do_nothing: Whether an agent that does nothing may rightly pass.
        arms: The arms that do this task. None means all.
        files: What to copy into the working folder: each a path, or a table of new names and paths.
        setup: A shell command to run once the files are copied.
        values: How to draw the value of each {{name}}.
        literal: The names for which {{name}} is no placeholder, and stays as it is.
        rehearsal: The steps for each arm, by its name or its kind.
    """

    description: Text | None = None
    tier: int | None = None
    size: Size | None = None
    timeout: Seconds | None = None
    max_cost: Cost | None = None
    may_do_nothing: bool = False
    arms: Annotated[list[Text], _ONE_OR_MANY] | None = None
    files: Annotated[list[Text | dict[_PathInside, Text]], _ONE_OR_MANY] = []
    setup: Text | None = None
    values: dict[_ValueName, Value] = {}
    literal: Annotated[list[_ValueName], _ONE_OR_MANY] = []
    checks: Annotated[list[Check], _ONE_OR_MANY] = []
    rehearsal: dict[str, Annotated[list[Step], _ONE_OR_MANY]] = {}

    @property
    def value_names(self) -> list[str]:
        """The names that get a value for each trial."""
        return [*self.values, "size"] if self.size else list(self.values)

    @property
    def commands(self) -> str:
        """The commands of `setup` and the checks, as one text."""
        commands = [self.setup, *(check.command for check in self.checks)]
        return "\n".join(command for command in commands if command)

    @property
    def targets_and_sources(self) -> list[tuple[str, str]]:
        """Each entry of `files`, as its path in the working folder and the name of its source."""
        pairs = []
        for entry in self.files:
            if isinstance(entry, str):
                pairs.append((PurePosixPath(entry).name, entry))
            else:
                pairs.extend(entry.items())
        return pairs


class TaskFile(_TaskKeys):
    """A Markdown task: its keys, its prompt and the files that it needs.

    Attributes:
        copies: For each path in the working folder, the file, folder or link to copy there.
        scripts: The experiment's files that its commands name, by their relative paths.
    """

    name: str
    prompt: str
    copies: dict[str, Path]
    scripts: dict[str, Path]


def load_task(file: Path, experiment: Experiment) -> TaskFile:
    """Read a task, and find its mistakes before any trial is paid for."""
    document = read_document(file)
    if not document.body:
        raise SetupError(f"{file} has no prompt: write it below any front matter")
    try:
        keys = _TaskKeys.model_validate(document.keys_with_values)
    except ValidationError as error:
        raise _explain(error, document) from None
    for arm in keys.arms or []:
        if arm not in experiment.arms:
            raise document.error(
                ["arms"], f"{arm!r} is not an arm: {suggest(arm, experiment.arms)}"
            )
    _check_values(keys, document)
    _check_rehearsal(keys, document, experiment)
    scripts = _find_scripts(keys, document, experiment)
    copies = _find_copies(keys, document, experiment)
    _check_use_of_size(keys, document, copies)
    # The keys are validated already.
    return TaskFile.model_construct(
        name=task_name(file), prompt=document.body, copies=copies, scripts=scripts, **dict(keys)
    )


def _explain(error: ValidationError, document: Document) -> SetupError:
    # A key with several forms gets an error for each, and the last form says most.
    problem = main_problem(error, last=True)
    location = problem.location
    if problem.is_unknown_key:
        key = str(location[-1])
        nested: dict[object, type[Record]] = {"checks": Check, "values": Value, "rehearsal": Step}
        table = nested.get(location[0], _TaskKeys)
        known = [name.rstrip("_") for name in table.model_fields]  # `json_` is written `json`
        return document.error(location, f"unknown key {key}: {suggest(key, known)}")
    # The location also has list indexes, and pydantic's labels for the forms of a key.
    names = [part for part in location if isinstance(part, str) and part.isidentifier()]
    reason = _TASK_REASONS.get(problem.error_type, problem.reason)
    return document.error(location, f"{'.'.join(names)}: {reason}")


def _check_values(keys: _TaskKeys, document: Document) -> None:
    """Refuse a value with a reserved name, and a placeholder that has no value."""
    for name in keys.values:
        if name in _BUILT_IN_VALUES:
            problem = f"{_placeholder(name)} is built in: give the value another name"
            raise document.error(["values", name], problem)
    if keys.size and "size" in keys.values:
        problem = "{{size}} is the task's `size`: give the value another name"
        raise document.error(["values", "size"], problem)
    for name in keys.literal:
        if name in (*keys.value_names, *_BUILT_IN_VALUES, "answer"):
            problem = (
                f"{_placeholder(name)} has a value, so it cannot be literal: put that text in "
                f"another value, as in `values: {{text: '{_placeholder(name)}'}}`"
            )
            raise document.error(["literal"], problem)
    known = [*keys.value_names, "workdir"]
    for key, further_names in (("setup", ["experiment"]), ("checks", ["experiment", "answer"])):
        _check_placeholders(document.keys.get(key), known + further_names, keys, document, [key])
    if keys.value_names or keys.checks:  # otherwise the prompt is taken as it is
        _check_placeholders(document.body, known, keys, document, ["values"])
    if "answer" not in keys.values:
        for index, check in enumerate(keys.checks):
            try:
                fill_command(check.command or "", {"answer": ANSWER})
            except ValueError as error:  # the shell would not expand it there
                raise document.error(["checks", index], str(error)) from None


def _check_use_of_size(keys: _TaskKeys, document: Document, copies: dict[str, Path]) -> None:
    """Refuse several sizes that would all be the same task, and be paid for as different ones."""
    if not isinstance(keys.size, list) or len(keys.size) == 1:
        return
    texts = [document.body, keys.setup or ""]
    texts += [path.read_text("utf-8", "replace") for path in copies.values() if path.is_file()]
    if not any("size" in PLACEHOLDER.findall(text) for text in texts):
        problem = "no {{size}} is in the prompt, `setup` or `files` to make them differ"
        raise document.error(["size"], f"the task has several sizes, but {problem}")


def _check_rehearsal(keys: _TaskKeys, document: Document, experiment: Experiment) -> None:
    """Refuse steps for an arm that does not exist, or that use what the agent is not told."""
    arms_and_kinds = [*experiment.arms, "cli", "mcp", "both"]
    in_prompt = [name for name in PLACEHOLDER.findall(document.body) if name in keys.value_names]
    for name, steps in keys.rehearsal.items():
        if name not in arms_and_kinds:
            advice = suggest(name, arms_and_kinds)
            problem = f"{name!r} is neither an arm nor a kind: {advice}"
            raise document.error(["rehearsal", name], problem)
        known = [*in_prompt, "workdir", "reply"]
        for index, step in enumerate(steps):
            location: list[int | str] = ["rehearsal", name, index]
            _check_placeholders(step.each, known, keys, document, location)
            of_item = ["item", *group_names(step.each)] if step.each is not None else []
            for taken in set(of_item).intersection(keys.value_names):
                problem = f"`each` sets {_placeholder(taken)}: give the value another name"
                raise document.error(location, problem)
            _check_placeholders(step.model_dump(), known + of_item, keys, document, location)
            known += group_names(step.find)


def _check_placeholders(
    content: object,
    known: list[str],
    keys: _TaskKeys,
    document: Document,
    location: Sequence[int | str],
) -> None:
    for name in PLACEHOLDER.findall(json.dumps(content, ensure_ascii=False)):
        if name in known or name in keys.literal:
            continue
        if name in keys.value_names:  # only a rehearsal is denied some of the values
            problem = f"a rehearsal knows only the prompt, which does not give {_placeholder(name)}"
        else:
            problem = (
                f"{_placeholder(name)} is not in `values`. To keep it as it is, add "
                f"`literal: [{name}]`. Otherwise, {suggest(name, known)}"
            )
        raise document.error(location, problem)


def _placeholder(name: str) -> str:
    return "{{" + name + "}}"


def _find_scripts(keys: _TaskKeys, document: Document, experiment: Experiment) -> dict[str, Path]:
    """Return the experiment's files that the task's commands name. They must exist."""
    scripts = {}
    for unquoted, quoted in _SCRIPT.findall(keys.commands):
        name = unquoted or quoted
        script = experiment.folder / name
        if not script.exists():
            key = "setup" if name in (keys.setup or "") else "checks"
            raise document.error([key], f"{experiment.folder} has no {name}")
        scripts[name] = script
    return scripts


def _find_copies(keys: _TaskKeys, document: Document, experiment: Experiment) -> dict[str, Path]:
    """Return all that `files` names, and all that is in its folders, by where each will go."""
    copies = {}
    for target, name in keys.targets_and_sources:
        source = _find_source(name, document, experiment)
        for path in [source, *sorted(source.rglob("*"))]:
            if path.is_file() or path.is_dir() or path.is_symlink():
                copies[str(Path(target, path.relative_to(source)))] = path
    size = sum(path.stat().st_size for path in copies.values() if path.is_file())
    if size > _FILES_LIMIT_MB * 2**20:
        problem = f"`files` are together over the limit of {_FILES_LIMIT_MB} MB"
        raise document.error(["files"], problem)
    return copies


def _find_source(name: str, document: Document, experiment: Experiment) -> Path:
    """Find a file or folder of `files`: beside the task, or else in the experiment's folder."""
    source = (document.file.parent / name).resolve()
    if not source.exists():
        source = experiment.resolve(name)
    if not source.exists():
        problem = f"{name} is neither beside the task nor in {experiment.folder}"
        raise document.error(["files"], problem)
    if document.file.resolve().is_relative_to(source):
        problem = f"{name} holds this task, so the agent could read its checks"
        raise document.error(["files"], problem)
    return source


@dataclass
class TaskFolder:
    """The tasks below tasks/, told apart from the files that those tasks use.

    Attributes:
        owned: The files and folders that belong to a task, which may be outside tasks/.
        passed_over: Markdown files that belong to no task, and do not look like one.
    """

    tasks: list[Path] = field(default_factory=list)
    owned: set[Path] = field(default_factory=set)
    passed_over: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, experiment: Path) -> "TaskFolder":
        """Search an experiment's folder. A task that does not load is listed all the same."""
        root = experiment / "tasks"
        tasks = markdown_files(root)
        others = []
        # What a task copies or names is its data, however much that looks like a task.
        used = {path for task in tasks for path in _paths_used_by(task, experiment)}
        own_folders = {task.with_suffix("").resolve() for task in tasks}
        folders = _subfolders(root)
        for folder in folders:
            if folder.resolve() in used or (folder / "experiment.toml").exists():
                continue
            for file in markdown_files(folder):
                heads_folder = task_name(file) == folder.name and not _is_in(folder, own_folders)
                if heads_folder or _has_task_keys(file):
                    tasks.append(file)
                    used |= _paths_used_by(file, experiment)
                    own_folders.add((folder if heads_folder else file.with_suffix("")).resolve())
                else:
                    others.append(file)
            folders += _subfolders(folder)
        tasks = [task for task in tasks if task.parent == root or not _is_in(task, used)]
        owned = used | own_folders
        return cls(tasks, owned, [file for file in others if not _is_in(file, owned)])

    def owns(self, path: Path) -> bool:
        """Whether a file or folder belongs to a task, and neither is a task nor holds one."""
        if not _is_in(path, self.owned):
            return False
        return not any(task.is_relative_to(path) for task in self.tasks)


def task_name(file: Path) -> str:
    """Return NAME for NAME.md and for NAME/task.md."""
    if file.stem.lower() == "task" and file.parent.name != "tasks":
        return file.parent.name
    return file.stem


def _subfolders(folder: Path) -> list[Path]:
    """Return the folders to search. A link could lead round in a circle."""
    entries = sorted(folder.glob("[!._]*"))
    return [entry for entry in entries if entry.is_dir() and not entry.is_symlink()]


def _is_in(path: Path, places: set[Path]) -> bool:
    path = path.resolve()
    return not places.isdisjoint([path, *path.parents])


def _has_task_keys(file: Path) -> bool:
    try:
        keys = read_document(file).keys.keys() - {"description"}
    except SetupError:
        return _TASK_KEY.search(file.read_bytes()) is not None
    has_only_our_keys = bool(keys) and keys <= _TaskKeys.model_fields.keys()
    return has_only_our_keys or "checks" in keys or "rehearsal" in keys


def _paths_used_by(task: Path, experiment: Path) -> set[Path]:
    """Return what a task copies, and what its commands name, unless that holds the task too."""
    try:
        keys = _TaskKeys.model_validate(read_document(task).keys_with_values)
    except (SetupError, ValidationError):  # it is reported when the task is loaded
        return set()
    paths = {experiment / name for name in _NAMED_PATH.findall(keys.commands)}
    for _, name in keys.targets_and_sources:
        beside_task = task.parent / name
        paths.add(beside_task if beside_task.exists() else experiment / name)
    resolved = {path.resolve() for path in paths}
    return {path for path in resolved if not task.resolve().is_relative_to(path)}
