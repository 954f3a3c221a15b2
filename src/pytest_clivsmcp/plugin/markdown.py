"""Collecting tasks/NAME.md as a module with one test function, so that it is like any task."""

from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import pytest

from ..markdown_task import run_task
from ..records.base import SetupError
from ..records.front_matter import markdown_files
from ..records.task_file import TaskFile, load_task
from ..trial import Trial
from . import collector


class MarkdownTask(pytest.Module):
    task: TaskFile | None = None

    def _getobj(self) -> ModuleType:
        module, ours = ModuleType(self.path.stem), collector(self.config)
        module.__file__ = str(self.path)
        try:
            task = self.task = load_task(self.path, ours.experiment(self.path.parent.parent))
        except SetupError as error:
            ours.problems.append(str(error))
            return module

        @pytest.mark.trial(tier=task.tier, timeout=task.timeout, arms=task.arms)
        def test(trial: Trial) -> None:
            __tracebackhide__ = True
            run_task(task, trial)

        test.__dict__["__test__"] = True  # whatever `python_functions` says
        setattr(module, f"test_{task.name}", test)
        return module

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        for item in super().collect():
            item.__dict__["location"] = (self.nodeid, 0, item.name)
            yield item


def collect_task(file: Path, parent: pytest.Collector) -> MarkdownTask | None:
    return (
        MarkdownTask.from_parent(parent, path=file) if file in markdown_files(file.parent) else None
    )


def task_file_of(item: pytest.Item) -> TaskFile | None:
    return item.parent.task if isinstance(item.parent, MarkdownTask) else None
