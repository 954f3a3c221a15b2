"""The plugins of a stored run, for working on it without pytest.

Importing a plugin runs its code. So a command that only reads a run never imports what run.json
names: the run may be someone else's.
"""

import os
from pathlib import Path

from ..agents.hooks import Hooks, import_plugins
from ..config.experiment import EXPERIMENT_FILE, load_experiment
from ..records.base import SetupError
from ..records.run import RunSettings
from ..store.run_folder import RunFolder


def experiment_folder(run: RunFolder, settings: RunSettings) -> Path:
    """Return where the run says that its experiment is. There may be nothing there."""
    return (run.path / (settings.source or ".")).resolve()


def stored_hooks(run: RunFolder, settings: RunSettings) -> Hooks:
    """Load the plugins that a run was made with, for a command that goes on with its work."""
    return Hooks(import_plugins(settings.plugins, experiment_folder(run, settings)))


def is_own_run(run: RunFolder, settings: RunSettings) -> bool:
    """Say whether the run is this user's, and still lies where it was made, by its experiment."""
    folder = experiment_folder(run, settings)
    came_with_the_run = folder.is_relative_to(run.path)
    if came_with_the_run or not (folder / EXPERIMENT_FILE).is_file():
        return False
    return run.settings_file.stat().st_uid == os.getuid()


def hooks_for_reading(run: RunFolder, settings: RunSettings) -> Hooks:
    """Return the built-in hooks, with the experiment's plugins if it is in the current project.

    Those are the plugins that pytest would load here. They come from experiment.toml.
    """
    folder = experiment_folder(run, settings)
    here = Path.cwd()
    in_this_project = folder.is_relative_to(here) or here.is_relative_to(folder)
    if not (settings.plugins and in_this_project and is_own_run(run, settings)):
        return Hooks()
    try:
        return Hooks(import_plugins(load_experiment(folder).plugins, folder))
    except SetupError:  # the run can be read without them
        return Hooks()
