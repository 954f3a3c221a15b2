"""The pytest entry point: our pytest hooks and fixtures.

Every pytest run loads it, wherever the package is installed. So it stands outside the package,
imports the package only on meeting an experiment, and uses only pytest's and xdist's public API.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from _clivsmcp_options import (
    add_long_options,
    add_short_options,
    any_option_given,
    refuse_file_after_a_report_switch,
)
from _clivsmcp_session import (
    CHANNEL_KEY,
    DIST_KEY,
    SERVER_THREADS,
    SESSION,
    SESSION_KEY,
    is_worker,
    shared_folder,
    worker_input,
)

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from pytest_clivsmcp import SandboxRepo, Trial

_EXPERIMENT_FILE = "experiment.toml"
_MARKDOWN_SUFFIXES = (".md", ".markdown")
# [arms], [arms.NAME], arms.NAME.kind = or arms = {, after a line break or a byte-order mark.
_ARMS_TABLE = rb"""(?:^|[\r\n]|\xbf)[ \t]*(?:\[+ *["']?arms["']? *[.\]]|arms *(?:\.|= *\{))"""
_KIND_KEY = rb"""\bkind["']? *="""


# Start and end


def pytest_addoption(parser: pytest.Parser) -> None:
    add_long_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    refuse_file_after_a_report_switch(args)
    # The first experiment goes last, so that its variables are set when the conftests load.
    for argument in reversed(early_config.known_args_namespace.file_or_dir):
        _enter_if_in_experiment(early_config, _path_in(argument).absolute())
    yield
    # Only now have the conftests added their own options.
    add_short_options(early_config, parser, args)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "trial(tier=, size=, arms=, timeout=, max_cost=, may_do_nothing=): the settings of a task",
    )
    new_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    config.stash[SESSION] = worker_input(config).get(SESSION_KEY, new_id)


def pytest_plugin_registered(plugin: object, manager: pytest.PytestPluginManager) -> None:
    """Declare our hooks as soon as a plugin implements one, or pytest would refuse the plugin."""
    if "pytest_clivsmcp_" not in " ".join(dir(plugin)):
        return
    from pytest_clivsmcp import hookspecs

    hook = getattr(manager.hook, "pytest_clivsmcp_result", None)
    if hook is None or not hook.has_spec():
        manager.add_hookspecs(hookspecs)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config: pytest.Config) -> None:
    _experiment_folder.cache_clear()
    if SESSION in config.stash and not is_worker(config):
        shutil.rmtree(shared_folder(config), ignore_errors=True)


# Collection


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Keep pytest out of stored runs and tasks' own files, where tests are not meant for it."""
    parent = collection_path.parent
    folder = _experiment_folder(parent)
    if collection_path.name == "runs" and folder == parent:
        return True
    # With --clivsmcp-dir, a run can be anywhere.
    holds_kept_files = collection_path.name in ("results", "attempts")
    if holds_kept_files and (parent / "run.json").is_file() and (parent / "transcripts").is_dir():
        return True
    if folder is None or not (folder / "tasks").is_dir() or not _looks_like_ours(folder):
        return None
    from pytest_clivsmcp.plugin.markdown import belongs_to_a_task

    return belongs_to_a_task(collection_path, folder, config) or None


def pytest_collect_directory(path: Path, parent: pytest.Collector) -> None:
    if _experiment_folder(path) == path:
        _enter_if_in_experiment(parent.config, path)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Switch to an experiment's own variables before its files are imported."""
    if "pytest_clivsmcp.plugin" in sys.modules and isinstance(
        collector, pytest.Module | pytest.Dir
    ):
        _enter_if_in_experiment(collector.config, collector.path)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if "tasks" not in file_path.parts or file_path.suffix == ".py":
        return None
    folder = _experiment_folder(file_path.parent)
    if folder is None or not _looks_like_ours(folder):
        return None
    from pytest_clivsmcp.plugin.markdown import collect_task

    return collect_task(file_path, folder, parent)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Turn a test that uses our `trial` fixture into one test for each arm and trial number."""
    if "trial" not in metafunc.fixturenames:
        return
    folder = _experiment_folder(metafunc.definition.path.parent)
    if folder is None:
        return
    # A file that does not look like ours may be ours with a mistake, which we should report.
    project_uses_us = "pytest_clivsmcp" in sys.modules or any_option_given(metafunc.config)
    if project_uses_us or _looks_like_ours(folder):
        from pytest_clivsmcp.plugin import parametrize_if_task

        parametrize_if_task(metafunc, folder, fixture_module=__name__)


# xdist


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    """Give `-n auto` no more workers than there is memory for."""
    count = yield
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return count
    experiments = _experiments_in_arguments(config)
    if not experiments:
        return count
    from pytest_clivsmcp.plugin.memory import workers_that_fit

    return min(count, workers_that_fit(experiments) or count)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: list[Any]) -> None:
    """Get ready for workers that may have trials to run."""
    if not _experiments_in_arguments(config):
        return
    from pytest_clivsmcp.plugin import own_shared_folder

    own_shared_folder(config)
    has_remote_workers = any(_is_remote(spec) for spec in specs)
    copies_files = bool(config.getoption("rsyncdir", None))
    if has_remote_workers and not copies_files:  # they then use their own checkout
        from pytest_clivsmcp.plugin.compat import send_paths_as_typed

        send_paths_as_typed(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Tell a worker about this command. A remote one also gets a channel to the store."""
    config = node.config
    node.workerinput[SESSION_KEY] = config.stash[SESSION]
    node.workerinput[DIST_KEY] = config.getoption("dist")
    if _is_remote(node.gateway.spec):
        channel = node.gateway.newchannel()
        node.workerinput[CHANNEL_KEY] = channel
        thread = threading.Thread(target=_serve_remote_worker, args=[config, channel], daemon=True)
        config.stash.setdefault(SERVER_THREADS, {})[node.gateway.id] = thread
        thread.start()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any) -> None:
    """Start the controller if there are trials, which a worker shows by making the folder."""
    if shared_folder(node.config).exists():
        from pytest_clivsmcp.plugin import start_controller

        start_controller(node.config)


def _is_remote(spec: Any) -> bool:
    """Whether the worker of this --tx specification may not share our files."""
    return not spec.popen or bool(spec.chdir or spec.via)


def _serve_remote_worker(config: pytest.Config, channel: Any) -> None:
    try:
        first_request = channel.receive()
    except (EOFError, OSError):  # the worker had no trials
        return
    from pytest_clivsmcp.plugin.remote import serve_worker

    serve_worker(config, channel, first_request)


# Finding experiments


@cache
def _experiment_folder(path: Path) -> Path | None:
    """Return the nearest folder upwards that has an experiment.toml, ours or not."""
    # Unlike Path.is_file, this never raises.
    if os.path.isfile(path / _EXPERIMENT_FILE):  # noqa: PTH113
        return path
    if path.parent == path:
        return None
    return _experiment_folder(path.parent)


def _looks_like_ours(folder: Path) -> bool:
    """Whether a folder's experiment.toml is meant for us. Other tools use that name too."""
    content = (folder / _EXPERIMENT_FILE).read_bytes()
    has_tasks = any(_markdown_in(folder / "tasks"))
    if re.search(_ARMS_TABLE, content):
        return has_tasks or re.search(_KIND_KEY, content) is not None
    if any(_markdown_in(folder / "tools")):
        return True
    is_empty = not content.strip()
    return is_empty and has_tasks


def _markdown_in(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("*") if file.suffix.lower() in _MARKDOWN_SUFFIXES)


def _enter_if_in_experiment(config: pytest.Config, path: Path) -> None:
    folder = _experiment_folder(path)
    if folder is not None and _looks_like_ours(folder):
        from pytest_clivsmcp.plugin import enter_experiment

        enter_experiment(config, folder)


def _experiments_in_arguments(config: pytest.Config) -> set[Path]:
    """Find the experiments at, above or up to two folders below the paths on the command line.

    xdist's controller collects nothing, so it has no better way to know.
    """
    folders = set()
    for argument in config.args:
        path = (config.invocation_params.dir / _path_in(argument)).resolve()
        enclosing = _experiment_folder(path)
        if enclosing is not None:
            folders.add(enclosing)
            continue
        for pattern in (f"*/{_EXPERIMENT_FILE}", f"*/*/{_EXPERIMENT_FILE}"):
            folders.update(file.parent for file in path.glob(pattern))
    return {folder for folder in folders if _looks_like_ours(folder)}


def _path_in(argument: str) -> Path:
    """Return the path in an argument such as `test_a.py::test_b`."""
    return Path(argument.partition("::")[0])


# Fixtures


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Iterator[Trial]:
    """One arm doing this task once. A test that uses it is a task."""
    from pytest_clivsmcp.plugin.worker import open_trial

    folder = _experiment_folder(request.path.parent)
    with open_trial(request.node, folder) as opened:
        yield opened


@pytest.fixture
def github_repo(trial: Trial, pytestconfig: pytest.Config) -> Iterator[SandboxRepo]:
    """A private GitHub repository for this trial, which the agent's token can reach."""
    from pytest_clivsmcp.plugin.github import sandbox_repo

    with sandbox_repo(trial, pytestconfig.rootpath) as repo:
        yield repo


@pytest.fixture
def serve() -> Iterator[Callable[[ASGIApp], str]]:
    """A function that serves an ASGI app on 127.0.0.1 until teardown, and returns its URL."""
    from pytest_clivsmcp._util.web import serving

    with ExitStack() as servers:
        yield lambda app: servers.enter_context(serving(app))
