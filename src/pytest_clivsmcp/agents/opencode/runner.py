"""Preparing OpenCode, and running it for one trial."""

import dataclasses
import re
import shutil
from datetime import datetime

from ...records.base import SetupError
from ...sandbox.process import AgentExit, Cue
from ...sandbox.system_packages import install_system_package
from ...store.transcripts import decode_event
from ..configs import check_choices, missing_key, start_event
from ..launch import Launch, Preparation, Readiness
from ..probing import probe_arms
from ..rehearsal.openai_api import openai_api
from ..rehearsing import rehearse
from ..streams import own_event
from . import NAME
from .config import Model, pinned_opencode, version_of, write_setup
from .stream import OpenCodeReader
from .translator import OpenCodeTranslator

# It goes on without a server, and retries the API, and tells of both only in its log.
_SERVER_DOWN = re.compile(r'message="(?:server unavailable|MCP connection closed)" \w+="?([\w.-]+)')
_RETRY = re.compile(r'^timestamp=(\S+) level=ERROR .*message="stream error"', re.M)


def prepare(preparation: Preparation) -> Readiness:
    model, pins = Model.of(preparation.model), preparation.experiment.npm
    check_choices(preparation, model.variable("API_KEY"))
    if preparation.pays and not model.key():
        raise missing_key(model.variable("API_KEY"))
    pinned_opencode(pins)
    # Its skill and search tools run on it, and it would download one in each trial.
    if preparation.sets_up and not shutil.which("rg"):
        install_system_package("ripgrep")
    if not shutil.which("rg"):
        raise SetupError("OpenCode needs ripgrep: run `clivsmcp setup --agent opencode`")
    readiness = Readiness(NAME, version_of(pins), deny_rules=True, tool_search=False)
    return probe_arms(preparation, run_opencode, OpenCodeReader.read, readiness)


def run_opencode(launch: Launch) -> AgentExit:
    launch.record(start_event(launch))
    if launch.mode == "live":
        return _run(launch, None)
    translator = OpenCodeTranslator(launch)

    def record(line: str) -> bool:
        translator.hear(decode_event(line) or {})
        return launch.record(line)

    heard = dataclasses.replace(launch, record=record)
    ending = rehearse(launch, translator, openai_api, lambda url: _run(heard, f"{url}/v1"))
    if translator.request:
        offer = translator.offer(down=_SERVER_DOWN.findall(ending.stderr))
        launch.record(own_event("offer", **offer.model_dump()))
    return ending


def _run(launch: Launch, rehearsal_url: str | None) -> AgentExit:
    variables, watch = write_setup(launch, rehearsal_url), _Watch(launch)
    ending = launch.execute(
        [
            str(pinned_opencode(launch.prepared_arm.experiment.npm)),
            *("run", "--format", "json"),
            *("--title", "trial"),  # or it asks the model for one, and does not count that
        ],
        env=variables,
        stdin=launch.prompt,
        cue=watch.cue,
        programs=["rg"],
    )
    for time in _RETRY.findall(ending.stderr):
        launch.record(own_event("retry", timestamp=1000 * datetime.fromisoformat(time).timestamp()))
    down = watch.servers_down(ending.stderr)
    fault = f"the MCP server {down[0]} did not connect, or died" if down else None
    return dataclasses.replace(
        ending, error=fault, timed_out=ending.timed_out and not watch.answered
    )


class _Watch:
    def __init__(self, launch: Launch) -> None:
        self.answered = False
        self._launch, self._turns = launch, 0
        self._log = launch.folder.setup / "opencode/DATA/opencode/log/opencode.log"

    def servers_down(self, also: str = "") -> list[str]:
        text = self._log.read_text("utf-8", "replace") if self._log.exists() else ""
        named = _SERVER_DOWN.findall(text + also)
        return [name for name in self._launch.servers if name in named]

    def cue(self, line: str) -> Cue | None:
        match decode_event(line):
            case {"type": "step_start"}:
                self.answered = False
                return "stop" if self.servers_down() else None
            case {"type": "step_finish", "part": {"reason": reason}}:
                self._turns, self.answered = self._turns + 1, reason == "stop"
                if not self.answered and self._turns == self._launch.arm.max_turns:
                    self._launch.record(own_event("limit"))
                    return "stop"
        return None
