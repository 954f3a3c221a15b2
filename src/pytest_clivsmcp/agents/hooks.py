"""Calling our hooks: the built-in adapters and surface rule, with the user's plugins before them.

Most commands only read streams, so this module imports nothing that is needed to start an agent.
"""

from __future__ import annotations

import dataclasses
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, cast

import pluggy

from .. import hookspecs
from .._util.text import suggest
from ..config.experiment import Experiment
from ..hookspecs import hookimpl
from ..records.base import SetupError
from ..records.result import Result
from ..records.surface import Judgement, Surface
from ..records.transcript import ToolCall, Transcript
from ..scoring import surface
from ..store.transcripts import Event, Scrubber
from . import claude, codex, opencode
from .claude.stream import ClaudeReader, ClaudeScrubber
from .codex.stream import CodexReader, CodexScrubber
from .opencode.stream import OpenCodeReader, OpenCodeScrubber
from .pins import CLAUDE, CODEX
from .streams import StreamReader, StreamScrubber

if TYPE_CHECKING:
    from ..sandbox.process import AgentExit
    from .launch import Launch, Preparation, Readiness


HOOK_PREFIX = "pytest_clivsmcp_"


@dataclasses.dataclass(frozen=True)
class Adapter:
    """The hooks of one built-in agent. They run last, so a user's plugin can replace them.

    `name` is what users give to --agent, and also names the agent's package here.
    """

    name: str
    reader: type[StreamReader]
    scrubber: type[StreamScrubber]

    def _runner(self) -> _Runner:
        return cast(_Runner, importlib.import_module(f".{self.name}.runner", __package__))

    @hookimpl(trylast=True)
    def pytest_clivsmcp_prepare(self, preparation: Preparation) -> Readiness | None:
        return self._runner().prepare(preparation) if preparation.agent == self.name else None

    @hookimpl(trylast=True)
    def pytest_clivsmcp_run_agent(self, launch: Launch) -> AgentExit | None:
        return self._runner().run(launch) if launch.agent == self.name else None

    @hookimpl(trylast=True)
    def pytest_clivsmcp_parse(self, lines: Iterable[str]) -> Transcript | None:
        return self.reader.read(lines)

    @hookimpl(trylast=True)
    def pytest_clivsmcp_scrubber(self, surface: Surface) -> Scrubber:
        return self.scrubber(surface)


ADAPTERS = (
    Adapter(claude.NAME, ClaudeReader, ClaudeScrubber),
    Adapter(codex.NAME, CodexReader, CodexScrubber),
    Adapter(opencode.NAME, OpenCodeReader, OpenCodeScrubber),
)
_BUILT_IN = (*ADAPTERS, surface)


class _Runner(Protocol):
    """What an adapter's runner.py must have."""

    def prepare(self, preparation: Preparation) -> Readiness:
        """Install the agent and check that it starts with each arm, free of charge."""

    def run(self, launch: Launch) -> AgentExit:
        """Run the agent on one prompt, with `launch.execute`."""


class Hooks:
    """Calls our hooks without pytest, so that the `clivsmcp` command can use them too."""

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        manager = _Manager("pytest")
        manager.add_hookspecs(hookspecs)
        try:
            for plugin in [*_BUILT_IN, *plugins]:
                if not manager.is_registered(plugin):
                    manager.register(plugin, f"{manager.get_canonical_name(plugin)}-{id(plugin)}")
            manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise SetupError(str(error)) from None
        self._hook = manager.hook

    def plugins_of(self, *names: str, wrappers: bool = True) -> list[object]:
        """Return the user's plugins that implement these hooks, named without their prefix."""
        plugins = []
        for name in names:
            for implementation in getattr(self._hook, HOOK_PREFIX + name).get_hookimpls():
                if implementation.plugin in _BUILT_IN:
                    continue
                is_wrapper = implementation.wrapper or implementation.hookwrapper
                if wrappers or not is_wrapper:
                    plugins.append(implementation.plugin)
        return plugins

    def prepare(self, preparation: Preparation) -> Readiness:
        """Get the agent ready for a run. Raise `SetupError` if no adapter or plugin knows it."""
        from .launch import Readiness

        # A plugin that runs an agent of its own need not prepare it.
        if self.plugins_of("run_agent", wrappers=False) and not self.plugins_of("prepare"):
            return Readiness(name="custom", model=preparation.model)
        readiness = self._prepare_with_model(preparation)
        if readiness is None:
            advice = suggest(preparation.agent, (adapter.name for adapter in ADAPTERS))
            raise SetupError(
                f"no adapter or plugin knows the agent {preparation.agent!r}: {advice}"
            )
        return dataclasses.replace(readiness, model=readiness.model or preparation.model)

    def _prepare_with_model(self, preparation: Preparation) -> Readiness | None:
        """Call the hook, and once more without a chosen model if a user's plugin refuses one.

        --lf and the judge ask for the model that a run has stored. A plugin with one fixed model
        refuses any choice, so we accept it if that model is the one asked for.
        """
        prepare = self._hook.pytest_clivsmcp_prepare
        try:
            readiness = prepare(preparation=preparation)
        except SetupError as refusal:
            is_built_in = any(adapter.name == preparation.agent for adapter in ADAPTERS)
            if is_built_in or not preparation.model_is_chosen:
                raise
            readiness = prepare(preparation=dataclasses.replace(preparation, model_is_chosen=False))
            if readiness is None or readiness.model != preparation.model:
                raise refusal from None
        return cast("Readiness | None", readiness)

    def run_agent(self, launch: Launch) -> AgentExit:
        """Run the agent once. Raise `SetupError` if no adapter or plugin does."""
        ending = self._hook.pytest_clivsmcp_run_agent(launch=launch)
        if ending is None:
            raise SetupError(f"no adapter or plugin ran the agent {launch.agent!r}")
        return cast("AgentExit", ending)

    def parse(self, lines: Iterable[str]) -> Transcript:
        """Read an agent's stream. The transcript is empty if no adapter or plugin knows it."""
        return self._hook.pytest_clivsmcp_parse(lines=lines) or Transcript()

    def classify(self, call: ToolCall, surface: Surface) -> Judgement:
        return cast(Judgement, self._hook.pytest_clivsmcp_classify(call=call, surface=surface))

    def announce(self, result: Result) -> None:
        self._hook.pytest_clivsmcp_result(result=result)

    def scrubber(self, surface: Surface) -> Scrubber:
        """Return a function that passes an event through the scrubber of every plugin."""
        scrubbers: list[Scrubber] = self._hook.pytest_clivsmcp_scrubber(surface=surface)

        def scrub(event: Event) -> Event | None:
            for scrubber in scrubbers:
                kept = scrubber(event)
                if kept is None:
                    return None
                event = kept
            return event

        return scrub


class _Manager(pluggy.PluginManager):
    """Takes any function with the right name for a hook, with no decorator, as pytest does."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if name.startswith(HOOK_PREFIX) and inspect.isroutine(getattr(plugin, name)):
            return super().parse_hookimpl_opts(plugin, name) or {}
        return None


def import_plugins(names: Iterable[str], folder: Path) -> list[ModuleType]:
    """Import the modules named in `plugins`: from the experiment's folder, or else as installed."""
    modules = []
    for name in names:
        file = folder / (name if name.endswith(".py") else name.replace(".", "/") + ".py")
        try:
            if file.is_file():
                modules.append(_import_file(file))
            else:
                modules.append(importlib.import_module(name))
        except Exception as error:
            raise SetupError(
                f"{folder / 'experiment.toml'}: cannot import {name}, named in `plugins`: "
                f"{type(error).__name__}: {error}"
            ) from None
    return modules


def _import_file(file: Path) -> ModuleType:
    """Import a file, which may itself import the files beside it."""
    # Two experiments may each have a hooks.py, so the module goes by its path.
    module_name = str(file.with_suffix("")).replace(".", "_")
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    sys.path.insert(0, str(file.parent))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(file.parent))
    return module


def tool_pins(experiment: Experiment) -> dict[str, str]:
    """Return the experiment's npm packages and their versions, without those of agents.

    An agent's package is installed only when that agent is chosen. OpenCode's is not left out,
    because it can also be the program that a task works on.
    """
    pins = dict(experiment.npm)
    for package in (CLAUDE.package, CODEX.package):
        pins.pop(package, None)
    return pins
