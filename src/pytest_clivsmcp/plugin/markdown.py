"""Collecting tasks/NAME.md as a module with one test function, so that it is like any task."""

import re
import warnings
from pathlib import Path
from types import ModuleType

import pytest

from ..config.task_file import TaskFile, TaskFolder, load_task
from ..records.base import SetupError
from ..run.markdown_task import run_task
from ..run.trial import Trial
from . import collector
from .compat import GeneratedModule
from .items import TrialMarker

_TASK_FOLDERS = pytest.StashKey[dict[Path, TaskFolder]]()
# A test function that takes our fixture.
_PYTHON_TASK = re.compile(rb"\bdef test\w*\([^)]*\btrial\b")


class MarkdownTask(GeneratedModule):
    """One Markdown file. `task` is its content, once that has been read without a problem."""

    task: TaskFile | None = None
    experiment_folder: Path

    def make_module(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        our_collector = collector(self.config)
        try:
            task = load_task(self.path, our_collector.plan(self.experiment_folder).experiment)
        except SetupError as error:
            our_collector.problems.append(str(error))
            return module
        self.task = task

        def test(trial: Trial) -> None:
            __tracebackhide__ = True
            run_task(task, trial)

        pytest.mark.trial(**task.model_dump(include=set(TrialMarker.model_fields)))(test)
        vars(test)["__test__"] = True  # so that it is collected whatever `python_functions` says
        setattr(module, f"test_{task.name}", test)
        return module


def collect_task(file: Path, folder: Path, parent: pytest.Collector) -> MarkdownTask | None:
    """Return the collector for a file below an experiment's tasks/, or None if it is no task."""
    task_folder = _task_folder(parent.config, folder)
    if file in task_folder.passed_over:
        advice = "to make it one, give it `checks` or move it up; if it is none, put _ in front"
        warnings.warn(pytest.PytestCollectionWarning(f"{file} is no task: {advice}"), stacklevel=1)
    if file not in task_folder.tasks:
        return None
    task: MarkdownTask = MarkdownTask.from_parent(parent, path=file)
    task.experiment_folder = folder
    return task


def belongs_to_a_task(path: Path, folder: Path, config: pytest.Config) -> bool:
    """Whether pytest should leave a path alone, as it is a task's checker or seed project."""
    if not _task_folder(config, folder).owns(path):
        return False
    for file in [path, *path.rglob("test_*.py")]:
        if file.suffix == ".py" and file.is_file() and _PYTHON_TASK.search(file.read_bytes()):
            return False
    return True


def _task_folder(config: pytest.Config, folder: Path) -> TaskFolder:
    searched = config.stash.setdefault(_TASK_FOLDERS, {})
    if folder not in searched:
        try:
            searched[folder] = TaskFolder.of(folder)
        except (SetupError, OSError) as error:
            collector(config).problems.append(str(error))
            searched[folder] = TaskFolder()
    return searched[folder]


def task_file_of(item: pytest.Item) -> TaskFile | None:
    """Return the Markdown task that an item runs, or None if its task is written in Python."""
    if isinstance(item.parent, MarkdownTask):
        return item.parent.task
    return None
