"""Reading a task from tasks/NAME.md, and checking it against its experiment."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import Record, SetupError
from .experiment import Experiment
from .front_matter import Document, read_document
from .placeholders import ANSWER, PLACEHOLDER, fill_command
from .problems import main_problem
from .task_folder import task_name
from .task_keys import Check, Step, TaskKeys, Value, group_names

_FILES_LIMIT_MB = 100
_BUILT_IN_VALUES = ("workdir", "experiment", "reply")

# {{experiment}}/PATH, without quotes or within them. A path that has a glob or a placeholder in
# it cannot be followed, so it does not match.
_SCRIPT = re.compile(
    r"""(?<!["'])\{\{ *experiment *\}\}/([\w./-]+)(?![^\s;|&)<>])"""
    r"""|["']\{\{ *experiment *\}\}/([\w./ -]+)["']"""
)
# The kind of table that stands under each of these keys.
_NESTED_TABLES: dict[object, type[Record]] = {"checks": Check, "values": Value, "rehearsal": Step}
# In a task, each of these types of error can come from one key only: a name in `values` or
# `literal`, or `integer`.
_TASK_REASONS = {
    "string_pattern_mismatch": "a name must be letters, digits and '_', with no digit in front",
    "tuple_type": "give [lowest, highest]",
    "too_long": "give [lowest, highest]",
    "missing": "give [lowest, highest]",
}


class TaskFile(TaskKeys):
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
        keys = TaskKeys.model_validate(document.keys_with_values)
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
        table = _NESTED_TABLES.get(location[0], TaskKeys)
        known = [name.rstrip("_") for name in table.model_fields]  # `json_` is written `json`
        return document.error(location, f"unknown key {key}: {suggest(key, known)}")
    # The location also has list indexes, and pydantic's labels for the forms of a key.
    names = [part for part in location if isinstance(part, str) and part.isidentifier()]
    reason = _TASK_REASONS.get(problem.error_type, problem.reason)
    return document.error(location, f"{'.'.join(names)}: {reason}")


def _check_values(keys: TaskKeys, document: Document) -> None:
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


def _check_use_of_size(keys: TaskKeys, document: Document, copies: dict[str, Path]) -> None:
    """Refuse several sizes that would all be the same task, and be paid for as different ones."""
    if not isinstance(keys.size, list) or len(keys.size) == 1:
        return
    texts = [document.body, keys.setup or ""]
    texts += [path.read_text("utf-8", "replace") for path in copies.values() if path.is_file()]
    if not any("size" in PLACEHOLDER.findall(text) for text in texts):
        problem = "no {{size}} is in the prompt, `setup` or `files` to make them differ"
        raise document.error(["size"], f"the task has several sizes, but {problem}")


def _check_rehearsal(keys: TaskKeys, document: Document, experiment: Experiment) -> None:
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
    keys: TaskKeys,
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


def _find_scripts(keys: TaskKeys, document: Document, experiment: Experiment) -> dict[str, Path]:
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


def _find_copies(keys: TaskKeys, document: Document, experiment: Experiment) -> dict[str, Path]:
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
