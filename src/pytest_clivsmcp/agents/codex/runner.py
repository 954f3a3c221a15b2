"""Preparing Codex, and running it for one trial."""

import dataclasses
import os
import re
from functools import partial
from pathlib import Path

from ..._util.text import one_line
from ...records.transcript import AvailableTools
from ...sandbox.environment import host_in, users_variables
from ...sandbox.process import AgentExit, Cue
from ...store.transcripts import decode_event
from .. import ollama
from ..configs import check_choices, missing_key_error
from ..endpoint import Endpoint, run_on_model
from ..launch import Launch, Preparation, Readiness
from ..own_events import record_available_tools, record_start, record_turn_limit
from ..pins import CODEX, refuse_unknown_model
from ..probing import probe_arms
from ..rehearsal.openai_api import openai_api
from ..relay import Api
from . import NAME
from .config import KEY_VARIABLE, own_server_name, write_home
from .install import pinned_codex
from .models import DEFAULT_MODEL, PLAIN_MODEL, catalogue, is_foreign
from .plain_tools import PlainTools
from .session_log import SessionLog
from .shell import account_with_bash, is_stuck_with_sh
from .stream import CodexReader
from .translator import CodexTranslator

_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
_OPENAI_URL = "https://api.openai.com/v1"
# These choose which of the key's organisations and projects is billed.
_ACCOUNT_HEADERS = {
    "OPENAI_ORGANIZATION": "OpenAI-Organization",
    "OPENAI_PROJECT": "OpenAI-Project",
}
# What Codex prints as it gives up on a server: the server's name, and then the reason.
_SERVER_DOWN = re.compile(r"required MCP servers failed to initialize: (\S+): (.*)")
_REFUSED_KEY = re.compile("status 40[13]")


def _key_variable() -> str | None:
    """Return the name of the variable that holds the user's key, if any does."""
    for name in _KEY_VARIABLES:
        if os.environ.get(name, "").strip():
            return name
    return None


def prepare(preparation: Preparation) -> Readiness:
    """Choose the model, check the user's key, install Codex, and probe each arm."""
    key_variable = _key_variable()
    check_choices(preparation, key_variable)
    if not ollama.serves(preparation.model):
        if not preparation.model_is_chosen:
            preparation = dataclasses.replace(preparation, model=DEFAULT_MODEL)
        if preparation.pays and key_variable is None:
            raise missing_key_error("OPENAI_API_KEY")
        if preparation.pays:
            _users_api()  # raises if its address is no URL
    pins = preparation.experiment.npm
    entry = catalogue(pinned_codex(pins)).get(preparation.model, {})
    is_known = bool(entry)
    notices = []
    if not is_known:
        notices.append(
            f"Codex does not know {preparation.model}, so it gets {PLAIN_MODEL}'s prompt and tools"
        )
    if any(map(is_stuck_with_sh, preparation.prepared_arms)):
        notices.append(
            "Codex runs commands with your account's shell, sh, in which some of bash's fail: "
            "change it with `chsh`"
        )
    readiness = Readiness(
        NAME,
        CODEX.version_in(pins),
        tool_search=is_known,
        notices=notices,
        knows_model=is_known,
        code_mode=entry.get("tool_mode") == "code_mode_only",
    )
    refuse_unknown_model(CODEX, preparation, readiness)
    return probe_arms(
        preparation, run_codex, CodexReader.read, readiness, lists_held_back_tools=False
    )


def run_codex(launch: Launch) -> AgentExit:
    """Run Codex once. Only a rehearsal's requests show which tools it had."""
    record_start(launch)
    program = pinned_codex(launch.prepared_arm.experiment.npm)
    translator = CodexTranslator(launch)
    ending = run_on_model(
        launch,
        partial(_run, launch, program),
        translator=translator,
        scripted_api=openai_api,
        provider=_users_api,
        base_path="/v1",
        exchange=PlainTools if is_foreign(launch, program) else None,
    )
    if translator.request:
        record_available_tools(launch, translator.available_tools())
    return ending


def _users_api() -> Api:
    given = users_variables()
    if "OPENAI_BASE_URL" in given:
        host_in("OPENAI_BASE_URL", given)
    return Api(
        url=given.get("OPENAI_BASE_URL", _OPENAI_URL),
        key=given.get(_key_variable() or "", ""),
        headers={header: given[name] for name, header in _ACCOUNT_HEADERS.items() if name in given},
    )


def _run(launch: Launch, program: Path, endpoint: Endpoint) -> AgentExit:
    """Run Codex. Report a server that did not connect as an error."""
    home = write_home(launch, program, endpoint)
    monitor = _Monitor(launch, home)
    ending = launch.execute(
        [str(program), "exec", "--json", "--skip-git-repo-check", "-"],
        # Codex keeps the shell's PATH, so programs stay hidden whichever shell a call chooses.
        env={"CODEX_HOME": str(home), KEY_VARIABLE: endpoint.key},
        stdin=launch.prompt,
        cue=monitor.cue,
        poll=monitor.catch_up,
        replaced=account_with_bash(launch),
    )
    monitor.catch_up()

    server_down = _SERVER_DOWN.search(ending.stderr)
    if not server_down:
        return ending
    own_name, reason = server_down.groups()
    names = {own_server_name(name): name for name in launch.servers}
    server = names.get(own_name, own_name)
    statuses = dict.fromkeys(launch.servers, "connected")
    statuses[server] = "failed"
    record_available_tools(launch, AvailableTools(tools=[], servers=statuses, skills=[]))
    fault = f"the MCP server {server} did not connect: {one_line(reason, 200)}"
    return dataclasses.replace(ending, error=fault)


class _Monitor:
    """Follows Codex while it runs, and stops it at the turn limit or when its key is refused.

    Codex has no limit on turns, and its stream does not count them, so we read its session's log.
    """

    def __init__(self, launch: Launch, home: Path) -> None:
        self._launch = launch
        self._log = SessionLog(home)
        self._past_turn_limit = False

    def catch_up(self) -> Cue | None:
        """Record what is new in the session's log, and say what it means for the running agent.

        This is also polled between lines, because a script that calls no tool makes a turn of
        which the stream says nothing.
        """
        has_news = False
        for event in self._log.new_events():
            self._launch.record(event)
            has_news = True
        max_turns = self._launch.arm.max_turns
        if max_turns and self._log.turns > max_turns and not self._past_turn_limit:
            self._past_turn_limit = True
            record_turn_limit(self._launch)
        if self._past_turn_limit:
            return "stop"
        if has_news:
            return "active"
        return None

    def cue(self, line: str) -> Cue | None:
        """Say what a line of the stream means for the running agent."""
        self.catch_up()
        if self._past_turn_limit:
            return "stop"
        event = decode_event(line) or {}
        if event.get("type") == "error" and _REFUSED_KEY.search(str(event)):
            return "stop"
        if event.get("type") == "turn.completed":
            return "finished"
        return None
