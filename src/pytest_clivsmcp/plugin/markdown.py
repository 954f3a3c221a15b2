"""Collecting tasks/NAME.md as a module with one test function, so that it is like any task."""

from pathlib import Path
from types import ModuleType

import pytest

from ..config.front_matter import markdown_files
from ..config.task_file import TaskFile, load_task
from ..records.base import SetupError
from ..trial.markdown_task import run_task
from ..trial.trial import Trial
from . import collector
from .compat import GeneratedModule
from .marker import TrialMarker


class MarkdownTask(GeneratedModule):
    """One Markdown file. `task` is its content, once that has been read without a problem."""

    task: TaskFile | None = None

    def make_module(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        our_collector = collector(self.config)
        try:
            task = load_task(self.path, our_collector.experiment(self.path.parent.parent))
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


def collect_task(file: Path, parent: pytest.Collector) -> MarkdownTask | None:
    """Return the collector for a file in tasks/, or None for one that is no task, like a README."""
    try:
        if file not in markdown_files(file.parent):
            return None
    except SetupError as error:
        collector(parent.config).problems.append(str(error))
        return None
    return MarkdownTask.from_parent(parent, path=file)


def task_file_of(item: pytest.Item) -> TaskFile | None:
    """Return the Markdown task that an item runs, or None if its task is written in Python."""
    if isinstance(item.parent, MarkdownTask):
        return item.parent.task
    return None
