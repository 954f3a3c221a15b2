"""Preparing OpenCode, and running it for one trial."""

import dataclasses
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import datetime
from functools import partial

from ...sandbox.process import AgentExit, Cue
from ...sandbox.system_packages import MissingPackage
from ...store.transcripts import decode_event
from .. import ollama
from ..configs import check_choices
from ..endpoint import Endpoint, run_on_model
from ..launch import Launch, Preparation, Readiness
from ..own_events import own_event, record_available_tools, record_start, record_turn_limit
from ..pins import OPENCODE
from ..probing import probe_arms
from ..rehearsal.openai_api import openai_api
from . import NAME
from .config import write_setup
from .install import pinned_opencode
from .models import Model
from .stream import OpenCodeReader
from .translator import OpenCodeTranslator

_DATA = "opencode/DATA/opencode"
# OpenCode goes on without a server, and retries the API, and tells of both only in its log.
# These find the name of a server that never connected, and the time of each request that failed.
_SERVER_DOWN = re.compile(r'message="server unavailable" \w+="?([\w.-]+)')
_RETRY = re.compile(r'^timestamp=(\S+) level=ERROR .*message="stream error"', re.MULTILINE)


def prepare(preparation: Preparation) -> Readiness:
    """Check the user's key, install OpenCode, and probe each arm."""
    model = Model.parse(preparation.model)
    check_choices(preparation, model.key_variable)
    if preparation.pays and not ollama.serves(preparation.model):
        model.api()  # raises if the key or the address is missing
    pins = preparation.experiment.npm
    pinned_opencode(pins)  # installs it
    # OpenCode's skill and search tools run on ripgrep, and it would download one in each trial.
    if not shutil.which("rg"):
        raise MissingPackage(
            "OpenCode needs ripgrep: run `clivsmcp setup --agent opencode`", "ripgrep"
        )
    readiness = Readiness(NAME, OPENCODE.version_in(pins), deny_rules=True, tool_search=False)
    readiness = probe_arms(preparation, run_opencode, OpenCodeReader.read, readiness)
    # No model is refused: OpenCode's users download its list, so a newer version is no remedy.
    if not (readiness.knows_model or model.is_at_its_maker or model.has_own_server):
        # The other providers that it knows have free models, which look like unknown ones.
        return dataclasses.replace(readiness, knows_model=None)
    return readiness


def run_opencode(launch: Launch) -> AgentExit:
    """Run OpenCode once. Only a rehearsal's requests show which tools it had."""
    record_start(launch)
    translator = OpenCodeTranslator(launch)

    def record(line: str) -> bool:
        translator.take_event(decode_event(line) or {})
        return launch.record(line)

    ending = run_on_model(
        launch,
        partial(_run, dataclasses.replace(launch, record=record)),
        translator=translator,
        scripted_api=openai_api,
        provider=Model.parse(launch.model).api,
        base_path="/v1",
    )
    if translator.request:
        down_servers = _SERVER_DOWN.findall(ending.stderr)
        record_available_tools(launch, translator.available_tools(down_servers))
    return ending


def _run(launch: Launch, endpoint: Endpoint) -> AgentExit:
    """Run OpenCode, and then add what only its log tells: retries, and servers that were down."""
    variables = write_setup(launch, endpoint)
    monitor = _Monitor(launch)
    program = pinned_opencode(launch.prepared_arm.experiment.npm)
    # Without a title it asks the model for one, and does not count that request.
    command = [str(program), "run", "--format", "json", "--title", "trial"]
    ending = launch.execute(
        command, env=variables, stdin=launch.prompt, cue=monitor.cue, programs=["rg"]
    )

    for time in _RETRY.findall(ending.stderr):
        milliseconds = 1000 * datetime.fromisoformat(time).timestamp()
        launch.record(own_event("retry", timestamp=milliseconds))
    fault = None
    down_servers = monitor.down_servers(ending.stderr)
    if down_servers:
        fault = f"the MCP server {down_servers[0]} did not connect"
    timed_out = ending.timed_out and not monitor.answered
    if timed_out:
        _record_running_calls(launch)
    return dataclasses.replace(ending, error=fault, timed_out=timed_out)


def _record_running_calls(launch: Launch) -> None:
    """Add the calls that never returned. The stream tells of a call only once it has."""
    file = launch.folder.setup / _DATA / "opencode.db"
    query = "select data from part where json_extract(data, '$.state.status') = 'running'"
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as database:
        for (part,) in database.execute(query):
            launch.record(own_event("running", part=decode_event(part)))


class _Monitor:
    """Follows OpenCode while it runs, and stops it at the turn limit or if a server is missing.

    Attributes:
        answered: The latest turn ended with the model's final answer.
    """

    def __init__(self, launch: Launch) -> None:
        self.answered = False
        self._launch = launch
        self._turns = 0
        self._log = launch.folder.setup / _DATA / "log/opencode.log"

    def down_servers(self, stderr: str = "") -> list[str]:
        """Return the arm's servers that never connected, by OpenCode's log file or by `stderr`."""
        log_text = ""
        if self._log.exists():
            log_text = self._log.read_text("utf-8", "replace")
        reported = _SERVER_DOWN.findall(log_text + stderr)
        return [name for name in self._launch.servers if name in reported]

    def cue(self, line: str) -> Cue | None:
        """Say what a line of the stream means for the running agent."""
        match decode_event(line):
            case {"type": "step_start"}:
                self.answered = False
                if self.down_servers():
                    return "stop"
            case {"type": "step_finish", "part": {"reason": reason}}:
                self._turns += 1
                self.answered = reason == "stop"
                if not self.answered and self._turns == self._launch.arm.max_turns:
                    record_turn_limit(self._launch)
                    return "stop"
        return None
