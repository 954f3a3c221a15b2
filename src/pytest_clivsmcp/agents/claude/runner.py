"""Preparing Claude Code, running it for a trial, and stopping it when going on would be a waste."""

import dataclasses
import os
from contextlib import ExitStack

from ..._util.text import one_line
from ...records.base import SetupError
from ...sandbox.process import AgentExit, Cue
from ...scoring.surface.delivery import delivery_faults
from ...store.transcripts import Lines, decode_event
from .. import ollama
from ..launch import Launch, Preparation, Readiness
from ..probing import probe_arms
from ..rehearsal.messages_api import messages_api
from ..rehearsing import rehearse, script_to_foresee
from . import NAME, PACKAGE, is_claude
from .command import command_line, variables
from .install import PINNED_VERSION, pinned_claude
from .login import Login, ollama_login, rehearsal_login, users_login
from .stream import is_refused_login, read_offer, read_stream
from .translator import ClaudeTranslator


def prepare(preparation: Preparation) -> Readiness:
    if preparation.pays and not ollama.serves(preparation.model):
        users_login(
            confined=any(
                prepared_arm.confinement == "bubblewrap"
                for prepared_arm in preparation.prepared_arms
            )
        )
    program = preparation.executable or pinned_claude(preparation.experiment.npm)
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise SetupError(f"{program} is not a program: check --clivsmcp-claude")
    pin = (
        None if preparation.executable else preparation.experiment.npm.get(PACKAGE, PINNED_VERSION)
    )
    readiness = Readiness(NAME, pin, deny_rules=True, notices=_tool_search_notices(preparation))
    return probe_arms(preparation, run_claude, read_stream, readiness)


def _tool_search_notices(preparation: Preparation) -> list[str]:
    model = preparation.model
    arms = [prepared_arm.arm for prepared_arm in preparation.prepared_arms if prepared_arm.servers]
    if is_claude(model) or not arms:
        return []
    if any(arm.tool_search for arm in arms):
        return [f"tool search is on, but {model} is not Claude and may never see an MCP tool"]
    if all(arm.chose_tool_search for arm in arms):
        return []
    return [f"tool search is off, since {model} is not Claude: `tool_search = true` turns it on"]


def run_claude(launch: Launch) -> AgentExit:
    if launch.mode == "live" and ollama.serves(launch.model):
        return _run(launch, ollama_login(launch.model, launch.timeout))
    if launch.mode == "live":
        return _run(launch, users_login(confined=launch.prepared_arm.confinement == "bubblewrap"))
    translator = ClaudeTranslator(launch.surface, launch.workdir)
    if script := script_to_foresee(launch):
        translator = ClaudeTranslator(launch.surface, launch.workdir, script, launch.folder.home)
    return rehearse(
        launch, translator, messages_api, lambda url: _run(launch, rehearsal_login(url))
    )


def _run(launch: Launch, login: Login) -> AgentExit:
    watch = _Watch(launch)
    with ExitStack() as stack:
        pipes = {name: _pipe_holding(secret, stack) for name, secret in login.piped.items()}
        ending = launch.execute(
            command_line(launch, login),
            env=variables(launch, login) | {name: str(pipe) for name, pipe in pipes.items()},
            stdin=launch.prompt,
            cue=watch.cue,
            pass_fds=list(pipes.values()),
            expose=login.files,
        )
    return dataclasses.replace(ending, error=watch.explain())


def _pipe_holding(secret: str, stack: ExitStack) -> int:
    read_end, write_end = os.pipe()
    stack.callback(os.close, read_end)
    with os.fdopen(write_end, "w", encoding="utf-8") as pipe:
        pipe.write(secret)
    return read_end


class _Watch:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._faults: list[str] = []
        self._dead_servers: list[str] = []
        self._model_spoke = False

    def cue(self, line: str) -> Cue | None:
        event = decode_event(line) or {}
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                offer, launch = read_offer(event), self._launch
                self._faults = list(
                    delivery_faults(offer, launch.surface, tool_search=launch.arm.tool_search)
                )
                self._dead_servers = [
                    name for name in launch.servers if offer.servers.get(name) != "connected"
                ]
                return "stop" if self._faults else "working"
            # The first refusal may only mean that a saved login needs refreshing.
            case "system", "api_retry" if is_refused_login(event) and event.get("attempt") != 1:
                return "stop"
            case "result", _:
                if self._launch.prompt.lstrip().startswith("/") and not self._model_spoke:
                    self._faults.append(
                        "Claude Code took the prompt for a slash command: reword it"
                    )
                return "finished"
            case "assistant" | "stream_event" as kind, _:
                self._model_spoke |= kind == "stream_event"
                return "working"
        return None

    def explain(self) -> str | None:
        parts = [*self._faults, *filter(None, map(self._last_words, self._dead_servers))]
        local = any(self._launch.servers[name].command for name in self._dead_servers)
        if local and self._launch.prepared_arm.confinement == "bubblewrap":
            parts.append("if it needs a file that confinement hides, add its folder to `expose`")
        return "; ".join(parts) or None

    def _last_words(self, server: str) -> str | None:
        """What Claude Code logged of a server, which is nowhere in its stream."""
        for log in sorted(self._launch.folder.home.rglob(f"mcp-logs-{server}/*.jsonl")):
            for event in filter(None, map(decode_event, Lines(log))):
                if said := str(event.get("error", "")).removeprefix("Server stderr:").strip():
                    lines = [line.strip() for line in said.splitlines() if line.strip()]
                    telling = [line for line in lines if "Error" in line] or lines
                    return f"it said: {one_line(telling[-1], 300)}"
        return None
