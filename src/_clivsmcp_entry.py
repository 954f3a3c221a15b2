"""The pytest entry point.

It is loaded by every pytest run wherever the package is installed, so it stands outside the
package, and imports the package only on meeting an experiment.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from pytest_clivsmcp import SandboxRepo, Trial

SESSION = pytest.StashKey[str]()
SHORT_NAMES_TAKEN = pytest.StashKey[list[str]]()


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _at_least(least: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        wanted = "a whole number" if kind is int else "a number"
        try:
            if least <= (value := kind(text.removeprefix("$"))) < float("inf"):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"give {wanted} of {least} or more, not {text!r}")

    return convert


def _tiers(text: str) -> list[float]:
    return list(map(_at_least(0, int), _names(text)))


def _rate(text: str) -> float:
    try:
        if 0 <= (rate := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return rate
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a rate such as 90% or 0.9, not {text!r}")


def _shard(text: str) -> tuple[int, int]:
    number, _, out_of = text.partition("/")
    if number.isdecimal() and out_of.isdecimal() and 1 <= int(number) <= int(out_of):
        return int(number), int(out_of)
    raise argparse.ArgumentTypeError(f"give I/N, from 1/N to N/N, not {text!r}")


_MANY: dict[str, Any] = {"action": "extend", "default": None}
_FLAG: dict[str, Any] = {"action": "store_true"}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "arm": ("only these arms, comma-separated", _MANY | {"type": _names, "metavar": "NAME"}),
    "trials": ("trials per arm and task (default 1)", {"type": _at_least(1, int), "metavar": "N"}),
    "run": ("the run to start or resume (default: a timestamp)", {"metavar": "NAME"}),
    "tier": ("only tasks of these tiers", _MANY | {"type": _tiers, "metavar": "N"}),
    "agent": ("claude (the default), codex, opencode or a plugin's", {"metavar": "NAME"}),
    "model": ("the model (default: the experiment's)", {"metavar": "MODEL"}),
    "design": ("default: the experiment's", {"choices": ["isolated", "deployed"]}),
    "rehearse": ("use a scripted model: no key, no cost", _FLAG),
    "single-cli-command": ("ask CLI arms for one command a call, and hold them to it", _FLAG),
    "budget": ("start no pair once this is spent", {"type": _at_least(0, float), "metavar": "USD"}),
    "timeout": ("each trial's time limit", {"type": _at_least(1, float), "metavar": "SECONDS"}),
    "confine": ("confine the agent (default auto)", {"choices": ["require", "auto", "off"]}),
    "github": ("default: real if a sandbox owner is set", {"choices": ["real", "local"]}),
    "claude": ("use this Claude Code, not the pinned one", {"metavar": "PATH"}),
    "dir": ("keep runs in DIR/EXPERIMENT/, not in the experiment's runs/", {"metavar": "DIR"}),
    "report": ("write report.md in the run's folder", _FLAG),
    "html": ("write report.html in the run's folder", _FLAG),
    "min-clean": ("pass if each working arm is this clean", {"type": _rate, "metavar": "RATE"}),
    "until-decided": ("stop before --trials once the verdict is in", _FLAG),
    "shard": ("run only this share of the pairs; needs --run", {"type": _shard, "metavar": "I/N"}),
    "report-path": ("write the Markdown report to this file", {"metavar": "FILE"}),
}
_SHORT = (
    "arm",
    "trials",
    "run",
    "tier",
    "agent",
    "model",
    "design",
    "rehearse",
    "single-cli-command",
    "budget",
)


def _add_option(parser: pytest.Parser, flag: str, name: str, description: str) -> None:
    parser.getgroup("clivsmcp", "agent trials, CLI against MCP").addoption(
        flag, dest=f"clivsmcp_{name.replace('-', '_')}", help=description, **_OPTIONS[name][1]
    )


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, (description, _) in _OPTIONS.items():
        also = f"; also --{name}" if name in _SHORT else ""
        _add_option(parser, f"--clivsmcp-{name}", name, description + also)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    for argument in early_config.known_args_namespace.file_or_dir:
        _meet(early_config, Path(argument.partition("::")[0]).absolute())
    yield
    # A short name is added only if it was typed and is free, so that it clashes with nothing.
    typed = {argument.partition("=")[0] for argument in args}
    groups = [*parser._groups, parser._anonymous]
    owned = {flag for group in groups for option in group.options for flag in option.names()}
    early_config.stash[SHORT_NAMES_TAKEN] = [name for name in _SHORT if f"--{name}" in owned]
    for name in _SHORT:
        if f"--{name}" in typed - owned:
            _add_option(parser, f"--{name}", name, argparse.SUPPRESS)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "trial(tier=, arms=, timeout=): a task's tier, its only arms, its time limit"
    )
    own = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    config.stash[SESSION] = getattr(config, "workerinput", {}).get("clivsmcp_session", own)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["clivsmcp_session"] = node.config.stash[SESSION]
    node.workerinput["clivsmcp_dist"] = node.config.getoption("dist")
    if _is_remote(node.gateway.spec):
        channel = node.workerinput["clivsmcp_channel"] = node.gateway.newchannel()
        thread = threading.Thread(target=_receive, args=[node.config, channel], daemon=True)
        node.clivsmcp_reception = thread
        thread.start()


def _is_remote(spec: Any) -> bool:
    return not spec.popen or bool(spec.chdir or spec.via)


def _receive(config: pytest.Config, channel: Any) -> None:
    try:
        request = channel.receive()
    except (EOFError, OSError):  # the worker had no trials
        return
    from pytest_clivsmcp.plugin.remote.reception import serve

    serve(config, channel, request)


def _named_experiments(config: pytest.Config) -> set[Path]:
    """Before collection, which the controller never does: in, above or just below an argument."""
    found = set()
    for argument in config.args:
        path = Path(config.invocation_params.dir, argument.partition("::")[0]).resolve()
        below = (file for depth in ("*", "*/*") for file in path.glob(f"{depth}/experiment.toml"))
        found |= {folder} if (folder := _experiment_of(path)) else {file.parent for file in below}
    return set(filter(_is_ours, found))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: list[Any]) -> None:
    """xdist refuses a path that it does not copy, though the worker has a checkout of its own."""
    copies = config.getoption("rsyncdir", None)
    if any(map(_is_remote, specs)) and not copies and _named_experiments(config):
        config.add_cleanup((patch := pytest.MonkeyPatch()).undo)
        patch.setattr("xdist.workermanage.make_reltoroot", lambda _, args: args, raising=False)


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    count = yield
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not (found := _named_experiments(config)):
        return count
    from pytest_clivsmcp.plugin.memory import workers_that_fit

    return min(count, workers_that_fit(found) or count)


def shared_folder(config: pytest.Config) -> Path:
    """Where the processes of one pytest command meet. It exists once there are trials. A remote
    worker has one to itself."""
    worker = getattr(config, "workerinput", {})
    alone = f"-{worker['workerid']}" if "clivsmcp_channel" in worker else ""
    return Path(tempfile.gettempdir(), f"clivsmcp-{config.stash[SESSION]}{alone}")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any) -> None:
    if shared_folder(node.config).exists():
        from pytest_clivsmcp.plugin import start_controller

        start_controller(node.config)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config: pytest.Config) -> None:
    _experiment_of.cache_clear()
    if SESSION in config.stash and not hasattr(config, "workerinput"):
        shutil.rmtree(shared_folder(config), ignore_errors=True)


def pytest_plugin_registered(plugin: object, manager: pytest.PytestPluginManager) -> None:
    """pytest refuses a hook that has no specification."""
    if "pytest_clivsmcp_" in " ".join(dir(plugin)):
        from pytest_clivsmcp import hookspecs

        known = getattr(manager.hook, "pytest_clivsmcp_result", None)
        if not (known and known.has_spec()):
            manager.add_hookspecs(hookspecs)


@cache
def _experiment_of(folder: Path) -> Path | None:
    if os.path.isfile(folder / "experiment.toml"):  # noqa: PTH113 - never raises
        return folder
    return None if folder.parent == folder else _experiment_of(folder.parent)


def _is_ours(folder: Path) -> bool:
    """Other projects have files of this name too."""
    text = (folder / "experiment.toml").read_bytes()
    return b"arms" in text or any(folder.glob("tools/*.md" if text.strip() else "tasks/*.md"))


def _meet(config: pytest.Config, path: Path) -> None:
    if (folder := _experiment_of(path)) and _is_ours(folder):
        from pytest_clivsmcp.plugin import meet_experiment

        meet_experiment(config, folder)


def pytest_collect_directory(path: Path, parent: pytest.Collector) -> None:
    if _experiment_of(path) == path:
        _meet(parent.config, path)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() == ".md" and file_path.parent.name == "tasks":
        folder = file_path.parent.parent
        if _experiment_of(folder) == folder and _is_ours(folder):
            from pytest_clivsmcp.plugin.markdown import collect_task

            return collect_task(file_path, parent)
    return None


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """An agent can leave a conftest.py among a run's kept files."""
    parent = collection_path.parent
    if collection_path.name == "runs" and _experiment_of(parent) == parent:
        return True
    is_store = collection_path.name in ("results", "attempts") and (parent / "run.json").is_file()
    return (is_store and (parent / "transcripts").is_dir()) or None


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # A fixture of the same name hides ours, unless it builds on ours.
    definitions = reversed(metafunc._arg2fixturedefs.get("trial", ()))
    base = next((each for each in definitions if "trial" not in each.argnames), None)
    is_ours = base is not None and base.func.__module__ == __name__
    if is_ours and (folder := _experiment_of(metafunc.definition.path.parent)):
        from pytest_clivsmcp.plugin import collector

        collector(metafunc.config).parametrize(metafunc, folder)


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Iterator[Trial]:
    """One arm doing this task once. A test that uses it is a task."""
    from pytest_clivsmcp.plugin.worker import open_trial

    with open_trial(request.node) as opened:
        yield opened


@pytest.fixture
def github_repo(trial: Trial, pytestconfig: pytest.Config) -> Iterator[SandboxRepo]:
    """A private GitHub repository for this trial, which the agent's token can reach."""
    from pytest_clivsmcp.plugin.github import sandbox_repo

    with sandbox_repo(trial, pytestconfig.rootpath) as repo:
        yield repo


@pytest.fixture
def serve() -> Iterator[Callable[[ASGIApp], str]]:
    """Serves an ASGI app on 127.0.0.1 until teardown, and returns its URL."""
    from pytest_clivsmcp.targets.web import serving

    with ExitStack() as servers:
        yield lambda app: servers.enter_context(serving(app))
