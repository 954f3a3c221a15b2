"""Preparing Codex, and running it for one trial."""

import dataclasses
import os
import re
from pathlib import Path

from ..._util.text import one_line
from ..._util.web import serving
from ...records.transcript import AvailableTools
from ...sandbox.process import AgentExit, Cue
from ...store.transcripts import decode_event
from .. import ollama
from ..configs import KEY_VARIABLE, check_choices, missing_key, start_event
from ..launch import Launch, Preparation, Readiness
from ..probing import probe_arms
from ..rehearsal.openai_api import openai_api
from ..rehearsing import rehearse
from ..streams import own_event
from . import NAME
from .config import (
    DEFAULT_MODEL,
    PLAIN_MODEL,
    catalogue,
    is_foreign,
    pinned_codex,
    version_of,
    write_home,
)
from .relay import relay
from .session_log import SessionLog
from .stream import CodexReader
from .translator import CodexTranslator

_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
_RETRIES = 5
_DEAD_SERVER = re.compile(r"required MCP servers failed to initialize: ([\w-]+): (.*)")


def _key_variable() -> str | None:
    return next((name for name in _KEYS if os.environ.get(name, "").strip()), None)


def prepare(preparation: Preparation) -> Readiness:
    check_choices(preparation, _key_variable())
    if not preparation.model_is_chosen and not ollama.serves(preparation.model):
        preparation = dataclasses.replace(preparation, model=DEFAULT_MODEL)
    if preparation.pays and not (_key_variable() or ollama.serves(preparation.model)):
        raise missing_key("OPENAI_API_KEY")
    pins = preparation.experiment.npm
    is_known = preparation.model in catalogue(pinned_codex(pins))
    notice = f"Codex does not know {preparation.model}, so it gets {PLAIN_MODEL}'s prompt and tools"
    notices = [] if is_known else [notice]
    readiness = Readiness(NAME, version_of(pins), tool_search=is_known, notices=notices)
    return probe_arms(
        preparation, run_codex, CodexReader.read, readiness, lists_held_back_tools=False
    )


def _run_live(launch: Launch) -> AgentExit:
    if ollama.serves(launch.model):
        url, key = f"{ollama.address()}/v1", ollama.key()
    else:
        url = os.environ.get("OPENAI_BASE_URL", "").strip() or "https://api.openai.com/v1"
        key = os.environ.get(_key_variable() or "", "").strip()
    if not is_foreign(launch, pinned_codex(launch.prepared_arm.experiment.npm)):
        return _run(launch, url, key, _RETRIES)
    with serving(relay(url.rstrip("/"))) as relay_url:
        return _run(launch, relay_url, key, _RETRIES)


def run_codex(launch: Launch) -> AgentExit:
    launch.record(start_event(launch))
    if launch.mode == "live":
        return _run_live(launch)
    translator = CodexTranslator(launch)
    ending = rehearse(
        launch, translator, openai_api, lambda url: _run(launch, f"{url}/v1", "rehearsal", 1)
    )
    if translator.request:
        launch.record(own_event("offer", **translator.offer().model_dump()))
    return ending


def _run(launch: Launch, url: str, key: str, retries: int) -> AgentExit:
    program = pinned_codex(launch.prepared_arm.experiment.npm)
    home = write_home(launch, program, url, retries)
    watch = _Watch(launch, home)
    ending = launch.execute(
        [str(program), "exec", "--json", "--skip-git-repo-check", "-"],
        env={"CODEX_HOME": str(home), KEY_VARIABLE: key, **launch.unhiding_env},
        stdin=launch.prompt,
        cue=watch.cue,
        poll=watch.catch_up,
    )
    watch.catch_up()
    if dead := _DEAD_SERVER.search(ending.stderr):
        states = dict.fromkeys(launch.servers, "connected") | {dead[1]: "failed"}
        launch.record(
            own_event("offer", **AvailableTools(tools=[], servers=states, skills=[]).model_dump())
        )
        fault = f"the MCP server {dead[1]} did not connect: {one_line(dead[2], 200)}"
        return dataclasses.replace(ending, error=fault)
    return ending


class _Watch:
    """Codex has no limit on turns, and its stream tells of none, so we read its session's log."""

    def __init__(self, launch: Launch, home: Path) -> None:
        self._launch, self._log = launch, SessionLog(home)
        self._over = False

    def catch_up(self) -> Cue | None:
        """A script that calls no tool makes a turn of which the stream says nothing."""
        news = list(map(self._launch.record, self._log.news()))
        if self._log.turns > (self._launch.arm.max_turns or self._log.turns) and not self._over:
            self._over = True
            self._launch.record(own_event("limit"))
        return "stop" if self._over else "active" if news else None

    def cue(self, line: str) -> Cue | None:
        self.catch_up()
        event = decode_event(line) or {}
        refused = event.get("type") == "error" and re.search("status 40[13]", str(event))
        if self._over or refused:
            return "stop"
        return "finished" if event.get("type") == "turn.completed" else None
