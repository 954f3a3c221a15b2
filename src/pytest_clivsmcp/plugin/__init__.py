"""The only package that talks to pytest. `src/_clivsmcp_entry.py` calls the functions below.

Start with `collection`, which turns tasks into tests. `worker` runs each one, and `controller`
reports at the end. Without xdist, one process is both. Every private API is in `compat`.
"""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .._util.logs import attach_handler, detach_handler
from .._util.signals import interrupt_on_termination
from ..records.base import SetupError
from ..sandbox.environment import load_env_files
from . import compat

if TYPE_CHECKING:
    from .collection import Collector

_COLLECTOR = pytest.StashKey["Collector"]()
_PROCESS_STARTED = pytest.StashKey[bool]()


def enter_experiment(config: pytest.Config, folder: Path) -> None:
    """Load an experiment's .env files, before pytest imports any of its code."""
    try:
        load_env_files(folder, config.rootpath)
    except SetupError as error:
        if not compat.has_session_started(config):
            raise pytest.UsageError(str(error)) from None
        collector(config).problems.append(str(error))
    # Our --lf continues the latest run, since the store knows better than pytest what is left.
    compat.disable_last_failed(config)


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
    """Register the `Controller`, unless that is done already."""
    if not config.pluginmanager.has_plugin("clivsmcp-controller"):
        from .controller import Controller

        start_process(config)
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
