"""What the stored runs of an experiment show about its tasks."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..records.base import Mode, SetupError
from ..records.result import Result
from ..store.run_folder import RunFolder, read_if_whole


def scored_tasks(run: RunFolder) -> set[str]:
    """Return the tasks that have a scored trial in this run."""
    tasks = {folder.name for folder in run.path.glob("results/*/*")}
    return {task for task in tasks if any(r.outcome != "error" for r in _results(run, task))}


def passed_tasks(
    runs_folders: Iterable[Path], tasks: Collection[str]
) -> dict[str, set[tuple[Mode, str]]]:
    """Return, for each task, the mode and hash of code of every run in which a trial passed it."""
    passed: dict[str, set[tuple[Mode, str]]] = {task: set() for task in tasks}
    for folder in runs_folders if tasks else ():
        for settings_file in folder.glob("*/run.json"):
            run = RunFolder(settings_file.parent)
            with suppress(SetupError):  # a run that cannot be read shows nothing
                settings = run.settings()
                for task in settings.tasks.keys() & passed.keys():
                    if any(result.got_it_right for result in _results(run, task)):
                        passed[task].add((settings.mode, settings.tasks[task].code))
    return passed


def _results(run: RunFolder, task: str) -> Iterator[Result]:
    """Read a task's results one by one, since the first often tells."""
    return filter(None, map(read_if_whole, run.path.glob(f"results/*/{task}/*.json")))
