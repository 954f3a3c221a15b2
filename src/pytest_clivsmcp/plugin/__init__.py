"""The only package that talks to pytest. `src/_clivsmcp_entry.py` calls the functions below.

Start with `collection`, which turns tasks into tests. `planning` starts the run and gives each test
its `TrialSpec`. `worker` runs each one, and `controller` reports at the end. Without xdist, one
process is both. Every private API is in `compat`.
"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from _clivsmcp_options import any_option_given
from _clivsmcp_session import SESSION, is_worker, shared_folder

from .._util.logs import attach_handler, detach_handler
from .._util.signals import interrupt_on_termination
from ..records.base import SetupError
from ..sandbox.environment import load_env_files
from . import compat

if TYPE_CHECKING:
    from .collection import Collector

_COLLECTOR = pytest.StashKey["Collector"]()
_PROCESS_STARTED = pytest.StashKey[bool]()
_VARIABLES_OF = pytest.StashKey[Path | None]()
_OWNS_SHARED_FOLDER = pytest.StashKey[bool]()


def enter_experiment(config: pytest.Config, folder: Path) -> None:
    """Load an experiment's .env files, before pytest imports any of its code."""
    try:
        use_variables_of(config, folder)
    except SetupError as error:
        if not compat.has_session_started(config):
            raise pytest.UsageError(str(error)) from None
        collector(config).problems.append(str(error))
    # Before the session starts, only a path on the command line leads here.
    if not compat.has_session_started(config) or is_asked_for(config, folder.resolve()):
        # Our --lf continues the latest run, since the store knows better than pytest what is left.
        compat.disable_last_failed(config)


def use_variables_of(config: pytest.Config, folder: Path) -> None:
    """Switch the environment to this experiment's .env files, if it has another's."""
    if config.stash.get(_VARIABLES_OF, None) != folder:
        config.stash[_VARIABLES_OF] = None
        load_env_files(folder, config.rootpath)
        config.stash[_VARIABLES_OF] = folder


def is_asked_for(config: pytest.Config, experiment_folder: Path) -> bool:
    """Whether the user means this experiment's trials to run, and did not just come across them."""
    names_paths = config.args_source is not config.ArgsSource.INVOCATION_DIR
    started_inside = config.invocation_params.dir.resolve().is_relative_to(experiment_folder)
    return names_paths or started_inside or any_option_given(config)


def own_shared_folder(config: pytest.Config) -> None:
    """Put the command's shared folder in the ledger, before any process makes it."""
    if is_worker(config) or config.stash.get(_OWNS_SHARED_FOLDER, False):
        return
    from ..sandbox.ledger import CleanupAction, LedgerEntry, sweep

    config.stash[_OWNS_SHARED_FOLDER] = True
    removal = CleanupAction(
        owner=config.stash[SESSION], since=time.time(), folder=shared_folder(config)
    )
    entry = LedgerEntry.open(removal)

    def remove() -> None:
        entry.settle()
        # After Ctrl-C, xdist may kill a worker before there is a `Controller` to clean up.
        list(sweep(removal.owner))

    config.add_cleanup(remove)


def parametrize_if_task(metafunc: pytest.Metafunc, folder: Path, fixture_module: str) -> None:
    """Parametrize a test over arms and trials, unless its `trial` is someone else's fixture."""
    if compat.module_behind_fixture(metafunc, "trial") == fixture_module:
        collector(metafunc.config).parametrize(metafunc, folder)


def collector(config: pytest.Config) -> Collector:
    """Return the command's `Collector`, which is registered on first use."""
    if _COLLECTOR not in config.stash:
        from .collection import Collector

        config.stash[_COLLECTOR] = Collector(config)
        config.pluginmanager.register(config.stash[_COLLECTOR], "clivsmcp-collector")
    return config.stash[_COLLECTOR]


def start_controller(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin("clivsmcp-controller"):
        from .controller import Controller

        start_process(config)
        own_shared_folder(config)
        config.pluginmanager.register(Controller(config), "clivsmcp-controller")


def start_process(config: pytest.Config) -> None:
    """Set up signal handling and logging, once in each process that will see trials."""
    if config.stash.get(_PROCESS_STARTED, False):
        return
    config.stash[_PROCESS_STARTED] = True
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(interrupt_on_termination())
    # Our logs go to the real standard error, even while pytest captures a test's output.
    with compat.capture_disabled(config):
        stderr = stack.enter_context(os.fdopen(os.dup(2), "w", errors="replace"))
    stack.callback(detach_handler, attach_handler(stderr))
