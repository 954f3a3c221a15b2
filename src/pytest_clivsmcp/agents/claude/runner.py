"""Preparing Claude Code, running it for a trial, and stopping it when going on would be a waste."""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..._util.text import most_telling_line, one_line
from ...records.base import SetupError
from ...records.models import is_claude
from ...sandbox.process import AgentExit, Cue
from ...scoring.surface.delivery import delivery_faults
from ...store.transcripts import Event, Lines, decode_event
from .. import ollama
from ..endpoint import Endpoint, run_on_model
from ..launch import Launch, Preparation, Readiness
from ..pins import CLAUDE, refuse_unknown_model
from ..probing import probe_arms
from ..rehearsal.messages_api import messages_api
from ..replies import Reply
from . import NAME
from .command import variables, write_setup
from .events import is_refused_login, read_available_tools
from .install import pinned_claude
from .login import login_for, login_notices, users_gateway, users_login
from .providers import is_on
from .stream import read_stream
from .translator import ClaudeTranslator

# Where it keeps its logs of each project, on Linux and on macOS.
_LOG_FOLDERS = (".cache/claude-cli-nodejs", "Library/Caches/claude-cli-nodejs")


def prepare(preparation: Preparation) -> Readiness:
    """Check the user's credentials, install Claude Code, and probe each arm."""
    notices = _tool_search_notices(preparation)
    if preparation.pays and not ollama.serves(preparation.model):
        if users_gateway() is None:
            for prepared_arm in preparation.prepared_arms:
                users_login(prepared_arm)  # raises if there is none
        _refuse_search_without_betas(preparation)
        notices += login_notices()
    if preparation.executable:
        program = preparation.executable
        version = None
    else:
        program = pinned_claude(preparation.experiment.npm)
        version = CLAUDE.version_in(preparation.experiment.npm)
    if not program.is_file() or not os.access(program, os.X_OK):
        raise SetupError(f"{program} is not a program: check --clivsmcp-claude")
    readiness = Readiness(NAME, version, deny_rules=True, notices=notices)
    readiness = probe_arms(preparation, run_claude, read_stream, readiness)
    refuse_unknown_model(CLAUDE, preparation, readiness)
    return readiness


def _refuse_search_without_betas(preparation: Preparation) -> None:
    """Raise `SetupError` if an arm wants tool search, which is one of the betas that are off."""
    switch = "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"
    wants_search = any(each.arm.tool_search for each in preparation.prepared_arms)
    if wants_search and is_on(switch, os.environ):
        raise SetupError(
            f"{switch} turns tool search off: put `tool_search = false` at the top of "
            f"{preparation.experiment.file}, or unset it"
        )


def _tool_search_notices(preparation: Preparation) -> list[str]:
    """Tell the user how tool search is set, if MCP tools go to a model that is not Claude."""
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
    translator = ClaudeTranslator(launch.surface, launch.workdir, launch.script, launch.folder.home)
    return run_on_model(
        launch,
        partial(_run, launch),
        translator=translator,
        scripted_api=messages_api,
        provider=users_gateway,
    )


def _run(launch: Launch, endpoint: Endpoint) -> AgentExit:
    """Run Claude Code, and add to its exit any fault that the monitor saw."""
    login = login_for(endpoint, launch)
    monitor = _Monitor(launch, counts=not endpoint.url)
    with ExitStack() as stack:
        pipes = {name: _pipe_holding(secret, stack) for name, secret in login.piped.items()}
        command = write_setup(launch, login, endpoint.model)
        env = variables(launch, login)
        for name, descriptor in pipes.items():
            env[name] = str(descriptor)
        ending = launch.execute(
            command,
            env=env,
            stdin=launch.prompt,
            cue=monitor.cue,
            pass_fds=list(pipes.values()),
            expose=login.files,
            hosts=login.hosts,
        )
    return dataclasses.replace(ending, error=monitor.describe_faults())


def _pipe_holding(secret: str, stack: ExitStack) -> int:
    """Return a file descriptor from which the secret can be read. `stack` closes it."""
    read_end, write_end = os.pipe()
    stack.callback(os.close, read_end)
    with os.fdopen(write_end, "w", encoding="utf-8") as pipe:
        pipe.write(secret)
    return read_end


class _Monitor:
    """Follows the stream while Claude Code runs, to stop a trial that cannot count.

    With `counts`, it feeds the launch's meter, which is otherwise the relay's job.
    """

    def __init__(self, launch: Launch, *, counts: bool) -> None:
        self._launch = launch
        self._counts = counts
        # The id and the tokens of the reply that is being streamed, by its subagent's call.
        self._streaming: dict[str | None, tuple[str, Reply]] = {}
        self._faults: list[str] = []
        self._down_servers: list[str] = []
        self._model_replied = False

    def cue(self, line: str) -> Cue | None:
        """Say what a line of the stream means for the running agent."""
        event = decode_event(line) or {}
        if self._counts:
            self._count(event)
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                self._check_tools(event)
                return "stop" if self._faults else "working"
            case "system", "api_retry":
                # The first refusal may only mean that a saved login needs refreshing.
                if is_refused_login(event) and event.get("attempt") != 1:
                    return "stop"
                return "working"
            case "system", "status" if event.get("status") == "requesting":
                return "asking"
            case "user", _:  # a tool's result, which the next request carries at once
                return "asking"
            case "result", _:
                if self._launch.prompt.lstrip().startswith("/") and not self._model_replied:
                    self._faults.append(
                        "Claude Code took the prompt for a slash command: reword it"
                    )
                return "finished"
            case "stream_event", _:
                self._model_replied = True
                return "working"
            case "assistant", _:
                return "working"
        return None

    def _count(self, event: Event) -> None:
        """Count a reply as it comes. If it calls a tool, ask now for the next request."""
        meter = self._launch.meter
        parent = event.get("parent_tool_use_id")
        match event:
            case {"event": {"type": "message_start", "message": dict(message)} as start}:
                self._streaming[parent] = (str(message.get("id")), Reply(str(message.get("model"))))
                self._streaming[parent][1].take(start)
                meter.count(*self._streaming[parent])
            case {"event": {"type": "content_block_start", "content_block": {"type": "tool_use"}}}:
                meter.allows_a_request()  # by the reply's end, a fast tool may have answered
            case {"event": {"type": "message_delta", "delta": dict(delta)} as end}:
                if parent in self._streaming:
                    request, reply = self._streaming[parent]
                    reply.take(end)
                    meter.count(request, reply)
                if delta.get("stop_reason") not in ("end_turn", "refusal"):
                    meter.allows_a_request()
            case {"type": "assistant", "message": dict(message)} if parent:
                # A subagent's replies come whole.
                reply = Reply(str(message.get("model")))
                reply.take(message | {"type": "message"})
                meter.count(str(message.get("id")), reply)
                meter.allows_a_request()

    def _check_tools(self, init_event: Event) -> None:
        """Note how the tools that Claude Code has started with differ from the arm's."""
        launch = self._launch
        available_tools = read_available_tools(init_event)
        self._faults = list(
            delivery_faults(available_tools, launch.surface, tool_search=launch.arm.tool_search)
        )
        statuses = available_tools.servers
        self._down_servers = [name for name in launch.servers if statuses.get(name) != "connected"]

    def describe_faults(self) -> str | None:
        """Describe what went wrong, if anything, with what is known of each server that is down."""
        parts = list(self._faults)
        for server in self._down_servers:
            error = next(self._logged_errors(server), None)
            if error is not None:
                parts.append(f"it said: {one_line(most_telling_line(error), 300)}")
        any_is_local = any(self._launch.servers[name].command for name in self._down_servers)
        if any_is_local and self._launch.prepared_arm.is_confined:
            parts.append("if it needs a file that confinement hides, add its folder to `expose`")
        return "; ".join(parts) or None

    def _logged_errors(self, server: str) -> Iterator[str]:
        """Yield the errors in Claude Code's log of a server. The stream does not have them."""
        name = re.sub(r"[^A-Za-z0-9]", "-", server)
        logs: list[Path] = []
        for folder in _LOG_FOLDERS:
            logs += self._launch.folder.home.glob(f"{folder}/*/mcp-logs-{name}/*.jsonl")
        for log in sorted(logs):
            for line in Lines(log):
                entry = decode_event(line) or {}
                error = str(entry.get("error", "")).removeprefix("Server stderr:").strip()
                if error:
                    yield error
