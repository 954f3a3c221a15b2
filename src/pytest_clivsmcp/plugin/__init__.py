"""The pytest side: options, collection, fixtures and outcomes.

Without xdist one process is both the controller, which reports, and the worker, which runs.
"""

from __future__ import annotations

import os
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ..logs import attach_handler, detach_handler
from ..records.base import SetupError
from ..sandbox.environment import load_env_files
from ..sandbox.signals import interrupt_on_termination

if TYPE_CHECKING:
    from .collection import Collector

_COLLECTOR = pytest.StashKey["Collector"]()
_STARTED = pytest.StashKey[bool]()


def meet_experiment(config: pytest.Config, folder: Path) -> None:
    """Called before the experiment's files are imported."""
    try:
        load_env_files(folder, config.rootpath)
    except SetupError as error:
        if not config.pluginmanager.has_plugin("session"):
            raise pytest.UsageError(str(error)) from None
        collector(config).problems.append(str(error))
    # --lf continues the latest run whole: the store knows better than pytest what is left.
    if last_failed := config.pluginmanager.get_plugin("lfplugin"):
        last_failed.active = False
        for name in ("lfplugin-collwrapper", "lfplugin-collskip"):
            if config.pluginmanager.has_plugin(name):
                config.pluginmanager.unregister(name=name)


def collector(config: pytest.Config) -> Collector:
    if _COLLECTOR not in config.stash:
        from .collection import Collector

        config.stash[_COLLECTOR] = Collector(config)
        config.pluginmanager.register(config.stash[_COLLECTOR], "clivsmcp-collector")
    return config.stash[_COLLECTOR]


def start_controller(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin("clivsmcp-controller"):
        from .controller import Controller

        start_process(config)
        config.pluginmanager.register(Controller(config), "clivsmcp-controller")


def start_process(config: pytest.Config) -> None:
    """What each process does once it is known that trials will run."""
    if config.stash.get(_STARTED, False):
        return
    config.stash[_STARTED] = True
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(interrupt_on_termination())
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        stderr = stack.enter_context(os.fdopen(os.dup(2), "w", errors="replace"))
    stack.callback(detach_handler, attach_handler(stderr))
