"""Preparing OpenCode, writing its config for an arm, and running it for one trial."""

import dataclasses
import json
import os
import re
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ...config.experiment import provider_variable
from ...config.servers import Server
from ...model.apis import openai_api
from ...records.base import SetupError
from ...sandbox.environment import host_in
from ...sandbox.process import AgentExit, Cue
from ...sandbox.toolcache import MissingPackage, npm_package
from ...store.transcripts import decode_event
from .. import ollama
from ..endpoint import Endpoint, model_endpoint
from ..launch import Launch, Preparation, Readiness
from ..pins import OPENCODE
from ..probing import probe_arms
from ..relay import Api
from ..runners import (
    check_choices,
    install_skill,
    missing_key_error,
    paths_to_deny,
    record_available_tools,
    record_start,
    trial_values,
    write_shell_setup,
)
from ..streams import own_event
from . import NAME
from .stream import NEUTRAL_NAMES, OpenCodeReader, own_prefix
from .translator import OpenCodeTranslator

# The providers that need not be named, by the first word of their models' names.
_PROVIDER_OF_FAMILY = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}
_USUAL_URLS = {
    "anthropic": "https://api.anthropic.com/v1",
    "cerebras": "https://api.cerebras.ai/v1",
    "deepseek": "https://api.deepseek.com",
    "fireworks-ai": "https://api.fireworks.ai/inference/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "moonshotai": "https://api.moonshot.ai/v1",
    "openai": "https://api.openai.com/v1",
    "opencode": "https://opencode.ai/zen/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "togetherai": "https://api.together.xyz/v1",
    "xai": "https://api.x.ai/v1",
}

_SWITCHED_OFF = (
    "MODELS_FETCH",
    "AUTOUPDATE",
    "DEFAULT_PLUGINS",
    "LSP_DOWNLOAD",
    "CLAUDE_CODE",
    "EXTERNAL_SKILLS",
    "PROJECT_CONFIG",
)
# OpenCode does not start if a switch has any other value, even an empty one.
_SWITCH_VALUES = {"1", "0", "true", "false", "yes", "no", "y", "n", "on", "off"}
# These reach the network, ask the user, or start a subagent, whose tokens the stream leaves out.
_NEVER_ALLOWED = ("webfetch", "websearch", "codesearch", "question", "task")
# OpenCode fills in {env:NAME} and {file:PATH} wherever they stand in its config.
_PLACEHOLDER_BRACE = re.compile(r"\{(?=file:|env:)")
# When `read` opens a file in a subfolder, OpenCode appends that folder's AGENTS.md to the reply,
# and no setting turns this off. This plugin takes it out again.
_LEAVE_INSTRUCTIONS_UNREAD = """export default async () => ({
  "tool.execute.after": async (call, reply) => {
    if (call.tool !== "read" || !reply.metadata?.loaded?.length) return
    const start = reply.output.indexOf("\\n\\n<system-reminder>\\nInstructions from: ")
    if (start >= 0) reply.output = reply.output.slice(0, start)
  },
})
"""

_DATA = "opencode/DATA/opencode"
# OpenCode goes on without a server, and retries the API, and tells of both only in its log.
# These find the name of a server that never connected, and the time of each request that failed.
_SERVER_DOWN = re.compile(r'message="server unavailable" \w+="?([\w.-]+)')
_RETRY = re.compile(r'^timestamp=(\S+) level=ERROR .*message="stream error"', re.MULTILINE)


def prepare(preparation: Preparation) -> Readiness:
    """Check the user's key, install OpenCode, and probe each arm."""
    model = _Model.parse(preparation.model)
    check_choices(preparation, model.key_variable)
    if preparation.pays and not ollama.serves(preparation.model):
        model.api()  # raises if the key or the address is missing
    pins = preparation.experiment.npm
    _pinned_opencode(pins)  # installs it
    # OpenCode's skill and search tools run on ripgrep, and it would download one in each trial.
    if not shutil.which("rg"):
        raise MissingPackage(
            "OpenCode needs ripgrep: run `clivsmcp setup --agent opencode`", "ripgrep"
        )
    readiness = Readiness(NAME, OPENCODE.version_in(pins), deny_rules=True, tool_search=False)
    readiness = probe_arms(preparation, run, OpenCodeReader.read, readiness)
    # No model is refused: OpenCode's users download its list, so a newer version is no remedy.
    if not (readiness.knows_model or model.is_at_its_maker or model.has_own_server):
        # Other providers have free models, and one with no price looks like an unknown one.
        return dataclasses.replace(readiness, knows_model=None)
    return readiness


def _pinned_opencode(pins: Mapping[str, str]) -> Path:
    """Return the path of OpenCode's program, installing it if need be."""
    modules = npm_package(OPENCODE.package, OPENCODE.version_in(pins))
    return (modules / ".bin" / "opencode").resolve()


def run(launch: Launch) -> AgentExit:
    """Run OpenCode, and then add what only its log tells: retries, and servers that were down."""
    record_start(launch)
    translator = OpenCodeTranslator(launch)
    provider = _Model.parse(launch.model).api
    program = _pinned_opencode(launch.prepared_arm.experiment.npm)
    monitor = _Monitor(launch)

    def record(line: str) -> bool:
        translator.take_event(decode_event(line) or {})
        return launch.record(line)

    with model_endpoint(launch, translator, openai_api, provider, base_path="/v1") as endpoint:
        variables = _own_variables(launch)
        # The tool under test may be an OpenCode too, so no shell or server may inherit those.
        values_for_tools = trial_values(launch, [*variables, "BASH_ENV"])
        _write_config(launch, endpoint, values_for_tools)
        variables["BASH_ENV"] = str(write_shell_setup(launch, values_for_tools))
        ending = dataclasses.replace(launch, record=record).execute(
            # Without a title it asks the model for one, and does not count that request.
            [str(program), "run", "--format", "json", "--title", "trial"],
            env=variables | launch.unhiding_env,
            stdin=launch.prompt,
            cue=monitor.cue,
            programs=["rg"],
        )
        for time in _RETRY.findall(ending.stderr):
            milliseconds = 1000 * datetime.fromisoformat(time).timestamp()
            launch.record(own_event("retry", timestamp=milliseconds))
        timed_out = ending.timed_out and not monitor.answered
        if timed_out:
            _record_running_calls(launch)
    if translator.request:  # only a rehearsal's requests show which tools OpenCode had
        available_tools = translator.available_tools(_SERVER_DOWN.findall(ending.stderr))
        record_available_tools(launch, available_tools)
    down = monitor.down_servers(ending.stderr)
    fault = f"the MCP server {down[0]} did not connect" if down else endpoint.script_fault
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
        log_text = self._log.read_text("utf-8", "replace") if self._log.exists() else ""
        reported = _SERVER_DOWN.findall(log_text + stderr)
        return [name for name in self._launch.servers if name in reported]

    def cue(self, line: str) -> Cue | None:
        match decode_event(line):
            case {"type": "step_start"}:
                self.answered = False
                if self.down_servers():
                    return "stop"
            case {"type": "step_finish", "part": {"reason": reason}}:
                self._turns += 1
                self.answered = reason == "stop"
                if not self.answered and self._turns == self._launch.arm.max_turns:
                    self._launch.record(own_event("limit"))
                    return "stop"
        return None


def _own_variables(launch: Launch) -> dict[str, str]:
    """Return the variables that are for the agent alone."""
    # Any that the trial has are meant for an OpenCode under test, so the agent gets them empty.
    variables = {}
    for name, value in launch.env.items():
        if name.startswith("OPENCODE_"):
            variables[name] = "0" if value in _SWITCH_VALUES else ""
    for feature in _SWITCHED_OFF:
        variables[f"OPENCODE_DISABLE_{feature}"] = "1"
    for kind in ("CONFIG", "DATA", "CACHE", "STATE"):
        variables[f"XDG_{kind}_HOME"] = str(launch.folder.setup / "opencode" / kind)
    variables["OPENCODE_PRINT_LOGS"] = "1"
    variables["OPENCODE_LOG_LEVEL"] = "WARN"
    return variables


def _write_config(launch: Launch, endpoint: Endpoint, values_for_tools: dict[str, str]) -> None:
    """Write OpenCode's config folder, with the arm's skill and instructions."""
    folder = launch.folder.setup / "opencode/CONFIG/opencode"
    # With these two, OpenCode believes that it has installed its plugin package already.
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (folder / "package-lock.json").write_text(json.dumps(lock))
    install_skill(launch, folder / "skills")
    if launch.instructions:
        # OpenCode sends this file as it would a project's AGENTS.md, which we switch off.
        (folder / "AGENTS.md").write_text(launch.instructions, "utf-8")
    (folder / "plugins").mkdir(exist_ok=True)
    (folder / "plugins" / "unread.js").write_text(_LEAVE_INSTRUCTIONS_UNREAD)
    config = json.dumps(_config(launch, endpoint, values_for_tools))
    # Written as a JSON escape, a brace means the same but starts no placeholder.
    (folder / "opencode.json").write_text(_PLACEHOLDER_BRACE.sub(r"\\u007b", config))


def _config(launch: Launch, endpoint: Endpoint, values_for_tools: dict[str, str]) -> dict[str, Any]:
    """Return the contents of opencode.json."""
    model = _Model.parse(launch.model)
    servers = {}
    for name, server in launch.servers.items():
        servers[name] = _server_table(server, values_for_tools, launch.timeout)
    model_name = f"{model.provider}/{model.name}"
    return {
        "autoupdate": False,
        "snapshot": False,
        "lsp": False,
        "formatter": False,
        "model": model_name,
        "small_model": model_name,
        "share": "disabled",
        "enabled_providers": [model.provider],
        "provider": {model.provider: model.provider_table(endpoint)},
        "permission": _permissions(launch),
        "mcp": servers,
    }


def _permissions(launch: Launch) -> dict[str, Any]:
    """Return the rules that give OpenCode the arm's tools.

    A tool that is denied is not shown to the model. The last rule that matches wins.
    """
    rules: dict[str, Any]
    if launch.arm.has_default_tools:
        rules = {"*": "allow"} | dict.fromkeys(_NEVER_ALLOWED, "deny")
    else:
        rules = {"*": "deny"} | dict.fromkeys(_allowed_tools(launch), "allow")
        rules["skill"] = _skill_permission(launch)
    rules["external_directory"] = {"*": "allow"}
    if not launch.prepared_arm.is_confined:
        for path in filter(Path.is_dir, paths_to_deny(launch)):
            rules["external_directory"][f"{path}/*"] = "deny"
    rules["doom_loop"] = "allow"
    return rules


def _allowed_tools(launch: Launch) -> list[str]:
    """Return OpenCode's own names for the arm's tools, and a pattern for each server's."""
    tools = launch.arm.tools
    allowed = [own_name for own_name, name in NEUTRAL_NAMES.items() if name in tools]
    if "Edit" in tools:
        allowed.append("edit")
    return allowed + [f"{own_prefix(server)}*" for server in launch.servers]


def _skill_permission(launch: Launch) -> dict[str, str] | str:
    """Allow no skill but the arm's. OpenCode's own would add tokens only to arms with this tool."""
    if launch.surface.skill:
        return {"*": "deny", launch.surface.skill: "allow"}
    if "Skill" in launch.arm.tools:
        # The tool is shown as long as some name is allowed.
        return {"*": "deny", "no-such-skill": "allow"}
    return "deny"


def _server_table(
    server: Server, values_for_tools: dict[str, str], timeout_seconds: float
) -> dict[str, Any]:
    timeout_ms = round(1000 * timeout_seconds)
    if server.url:
        return {
            "timeout": timeout_ms,
            "type": "remote",
            "url": server.url,
            "headers": server.headers,
            "oauth": False,
        }
    server = server.without_cwd()
    return {
        "timeout": timeout_ms,
        "type": "local",
        "command": [server.command, *server.args],
        "environment": values_for_tools | server.env,
    }


@dataclass(frozen=True)
class _Model:
    """A model and its provider.

    The provider's key and address are in the variables PROVIDER_API_KEY and PROVIDER_BASE_URL.
    """

    provider: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "_Model":
        """Read PROVIDER/NAME, or a name alone if it shows the provider."""
        if "/" in text:
            provider, name = text.split("/", 1)
            return cls(provider, name)
        family = text.split("-")[0]
        if family not in _PROVIDER_OF_FAMILY:
            raise SetupError(f"OpenCode needs the model's provider: give --model PROVIDER/{text}")
        return cls(_PROVIDER_OF_FAMILY[family], text)

    @property
    def key_variable(self) -> str:
        return provider_variable(self.provider, "API_KEY")

    @property
    def is_at_its_maker(self) -> bool:
        """Whether the provider is Anthropic, OpenAI or Google, each of which has its own API."""
        return self.provider in _PROVIDER_OF_FAMILY.values()

    @property
    def has_own_server(self) -> bool:
        """Whether the model is at a server of the user's choosing."""
        return self.provider == "ollama" or bool(self._given_url)

    @property
    def _given_url(self) -> str:
        return os.environ.get(provider_variable(self.provider, "BASE_URL"), "").strip().rstrip("/")

    def api(self) -> Api:
        """Return the provider's API. Raise `SetupError` if its key or its address is not known."""
        key = os.environ.get(self.key_variable, "").strip()
        if not key:
            raise missing_key_error(self.key_variable)
        url = self._given_url or _USUAL_URLS.get(self.provider)
        variable = provider_variable(self.provider, "BASE_URL")
        if not url:
            raise SetupError(
                f"the address of {self.provider}'s API is not known: set "
                f"{variable} to its OpenAI-compatible one"
            )
        host_in(variable, {variable: url})  # raises if it is no URL
        if self.provider == "anthropic" and not url.endswith("/v1"):
            url += "/v1"  # Claude Code takes the same variable without it
        return Api(url, key)

    def provider_table(self, endpoint: Endpoint) -> dict[str, Any]:
        """Return the provider's entry in OpenCode's config."""
        options: dict[str, Any] = {"apiKey": endpoint.key, "baseURL": endpoint.url}
        if endpoint.is_local:
            options["headerTimeout"] = False
            options["chunkTimeout"] = False
        table: dict[str, Any] = {"options": options, "models": {self.name: {}}}
        if endpoint.is_scripted or (self.has_own_server and not self.is_at_its_maker):
            table["npm"] = "@ai-sdk/openai-compatible"  # speaks Chat Completions to any server
        return table
