"""Giving a trial its own copies of the user's files, and pointing its servers at them.

A server that was given the original would change it for every later trial.
"""

import filecmp
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..config.servers import Server, split_flag
from ..config.task_file import TaskFolder, load_task
from ..records.base import SetupError
from .folders import TrialFolder
from .prepared_arm import PreparedArm
from .visibility import SCRIPT_SUFFIXES


def new_trial_folder(prepared_arm: PreparedArm, owner: str) -> TrialFolder:
    """Make a trial's folder, with a copy of the workspace if the experiment has one."""
    workspace = prepared_arm.workspace
    folder = TrialFolder(owner, avoid=prepared_arm.hidden)
    if workspace is None:
        return folder
    try:
        workspace.copy_to(folder.work)
    except BaseException:
        folder.close()
        raise
    for path in workspace.copied:
        folder.copies[path] = folder.work / path.relative_to(workspace.root)
    folder.copies[workspace.root] = folder.work
    return folder


def copy_task_files_for_servers(prepared_arm: PreparedArm, folder: TrialFolder) -> None:
    """For a start with no task, copy those of the Markdown tasks' `files` that a server names."""
    experiment = prepared_arm.experiment
    named = set()
    for server in prepared_arm.all_servers.values():
        named.update(paths_named_by(server.expand({}, experiment.folder)))
    if not named:
        return
    for file in TaskFolder.of(experiment.folder).tasks:
        with suppress(SetupError):  # it is reported when the task is collected
            sources = load_task(file, experiment).copies.values()
            for source in named.intersection(sources).difference(folder.copies):
                copy = folder.work / source.name
                if source.is_dir():
                    shutil.copytree(source, copy, symlinks=True, dirs_exist_ok=True)
                else:
                    shutil.copy(source, copy)
                folder.copies[source] = copy


def with_trials_copies(server: Server, folder: TrialFolder) -> Server:
    """Return the server with the trial's copy in the place of each original that it names."""

    def redirect(word: str) -> str:
        flag, path = _split_path(word)
        copy = _copy_of(path, folder) if path else None
        return f"{flag}{copy}" if copy else word

    changes = {
        "args": [redirect(argument) for argument in server.args],
        "env": {name: redirect(value) for name, value in server.env.items()},
        "cwd": server.cwd and redirect(server.cwd),
    }
    return server.model_copy(update=changes)


def paths_named_by(server: Server) -> list[Path]:
    """Return the absolute paths among the server's arguments and variables."""
    words = [*server.args, *server.env.values()]
    return [path for _, path in map(_split_path, words) if path]


def _split_path(word: str) -> tuple[str, Path | None]:
    """Split /a/path or --option=/a/path into what comes before the path, and the path."""
    flag, value = split_flag(word)
    if not value.startswith("/") or "\0" in value:
        return flag, None
    return flag, Path(os.path.realpath(value))


def _copy_of(path: Path, folder: TrialFolder) -> Path | None:
    if path in folder.copies:
        return folder.copies[path]
    # A task in Python makes its own copies. A server's script must stay beside its other files.
    same_name = folder.work / path.name
    with suppress(OSError):
        if path.suffix not in SCRIPT_SUFFIXES and filecmp.cmp(path, same_name, shallow=False):
            return same_name
    return None
