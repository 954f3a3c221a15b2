"""Telling the Markdown tasks below tasks/ from the files that those tasks use."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from ..records.base import SetupError
from .front_matter import markdown_files, read_document
from .task_keys import TaskKeys

# As much of {{experiment}}/PATH as stands before a glob or a placeholder.
_NAMED_PATH = re.compile(r"""\{\{ *experiment *\}\}["']?/([\w./-]+)""")
# A key that only a task has, in YAML or JSON. It is found even if the front matter is broken.
_TASK_KEY = re.compile(rb'^[ \t{]*"?(?:checks|rehearsal)"? *:', re.MULTILINE)


@dataclass
class TaskFolder:
    """What an experiment's tasks/ holds.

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
    has_only_our_keys = bool(keys) and keys <= TaskKeys.model_fields.keys()
    return has_only_our_keys or "checks" in keys or "rehearsal" in keys


def _paths_used_by(task: Path, experiment: Path) -> set[Path]:
    """Return what a task copies, and what its commands name, unless that holds the task too."""
    try:
        keys = TaskKeys.model_validate(read_document(task).keys_with_values)
    except (SetupError, ValidationError):  # it is reported when the task is loaded
        return set()
    paths = {experiment / name for name in _NAMED_PATH.findall(keys.commands)}
    for _, name in keys.targets_and_sources:
        beside_task = task.parent / name
        paths.add(beside_task if beside_task.exists() else experiment / name)
    resolved = {path.resolve() for path in paths}
    return {path for path in resolved if not task.resolve().is_relative_to(path)}
