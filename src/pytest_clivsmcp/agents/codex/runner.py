"""Preparing Codex, writing its config for an arm, and running it for one trial."""

import dataclasses
import json
import os
import pwd
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w

from ..._util.text import one_line
from ...config.servers import Server, safe_name
from ...model.apis import openai_api
from ...records.base import SetupError
from ...records.transcript import AvailableTools
from ...sandbox.environment import host_in, users_variables
from ...sandbox.prepared_arm import PreparedArm
from ...sandbox.process import AgentExit, Cue
from ...sandbox.toolcache import npm_package
from ...store.transcripts import decode_event
from .. import ollama
from ..endpoint import Endpoint, model_endpoint
from ..launch import Launch, Preparation, Readiness
from ..pins import CODEX
from ..probing import probe_arms
from ..relay import Api
from ..runners import (
    check_choices,
    install_skill,
    missing_key_error,
    record_available_tools,
    record_start,
    refuse_unknown_model,
)
from ..streams import own_event
from . import NAME
from .session_log import SessionLog
from .stream import CodexReader
from .translator import CodexTranslator, PlainTools

_DEFAULT_MODEL = "gpt-6.2-sol"
# Codex gives a model that it does not know no tool to write a file with, which would leave an MCP
# arm unable to do a task. Such a model gets this one's entry, with every schema sent up front.
_PLAIN_MODEL = "gpt-5.5"
# This switches off what only OpenAI's models are sure to take. Others refuse a request that has it.
_NO_OPENAI_SETTINGS: dict[str, Any] = {
    "default_reasoning_level": None,
    "supported_reasoning_levels": [],
    "support_verbosity": False,
    "default_verbosity": None,
}
# How the names of OpenAI's models begin, as in gpt-5, o3 and openai/codex-mini.
_OPENAI_MODEL = re.compile(r"(?:openai/)?(?:gpt-\d|o\d|codex-)")

_ACCOUNTS = Path("/etc/passwd")

_ENDPOINT_KEY = "CLIVSMCP_MODEL_KEY"
# Codex cuts a project's AGENTS.md here by default, but not the one in its home.
_PROJECT_DOC_MAX_BYTES = 32 * 1024
_FEATURES_SWITCHED_OFF = (
    "apps",
    "plugins",
    "remote_plugin",
    "plugin_sharing",
    "tool_suggest",
    "hooks",
    "api_key_model_discovery",
    "api_key_cyber_access_programs",
    "model_catalog_lookup",
    "daemon_auto_start",
    "daemon_updates",
    "in_app_updates",
    "skill_mcp_dependency_install",
    "unbounded_connection_retries",
    "system_proxy_fallback",
    "shell_snapshot",
    "goals",
    "sleep_tool",
    "image_generation",
)

# These choose which of the key's organisations and projects is billed.
_ACCOUNT_HEADERS = {
    "OPENAI_ORGANIZATION": "OpenAI-Organization",
    "OPENAI_PROJECT": "OpenAI-Project",
}
# What Codex prints as it gives up on a server: the server's name, and then the reason.
_SERVER_DOWN = re.compile(r"required MCP servers failed to initialize: (\S+): (.*)")


def prepare(preparation: Preparation) -> Readiness:
    """Choose the model, check the user's key, install Codex, and probe each arm."""
    key_variable = _key_variable()
    check_choices(preparation, key_variable)
    if not ollama.serves(preparation.model):
        if not preparation.model_is_chosen:
            preparation = dataclasses.replace(preparation, model=_DEFAULT_MODEL)
        if preparation.pays and key_variable is None:
            raise missing_key_error("OPENAI_API_KEY")
        if preparation.pays:
            _users_api()  # raises if its address is no URL
    pins = preparation.experiment.npm
    entry = _catalogue(_pinned_codex(pins)).get(preparation.model, {})
    is_known = bool(entry)
    notices = []
    if not is_known:
        notices.append(
            f"Codex does not know {preparation.model}, so it gets {_PLAIN_MODEL}'s prompt and tools"
        )
    if any(map(_is_stuck_with_sh, preparation.prepared_arms)):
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
    return probe_arms(preparation, run, CodexReader.read, readiness, lists_held_back_tools=False)


def _key_variable() -> str | None:
    """Name the variable that holds the user's key, if any does."""
    names = ("CODEX_API_KEY", "OPENAI_API_KEY")
    return next((name for name in names if os.environ.get(name, "").strip()), None)


def _users_api() -> Api:
    given = users_variables()
    if "OPENAI_BASE_URL" in given:
        host_in("OPENAI_BASE_URL", given)
    return Api(
        url=given.get("OPENAI_BASE_URL", "https://api.openai.com/v1"),
        key=given.get(_key_variable() or "", ""),
        headers={header: given[name] for name, header in _ACCOUNT_HEADERS.items() if name in given},
    )


def _pinned_codex(pins: Mapping[str, str]) -> Path:
    """Return the path of Codex's program, installing it if need be.

    This is the program itself, since its launcher would come between us and its signals.
    """
    modules = npm_package(CODEX.package, CODEX.version_in(pins))
    program = next(modules.glob(f"{CODEX.package}-*/vendor/*/*/codex"), None)
    if program is None:
        raise SetupError(f"{modules} holds no Codex for this machine")
    return program


@cache
def _catalogue(program: Path) -> dict[str, dict[str, Any]]:
    """Return the entry of each model that this Codex knows, by the model's name."""
    with tempfile.TemporaryDirectory() as home:
        command = [str(program), "debug", "models", "--bundled"]
        listing = subprocess.run(command, env={"HOME": home}, capture_output=True)
    if listing.returncode:
        raise SetupError(f"{program} cannot list its models: pin Codex {CODEX.version} or later")
    return {model["slug"]: model for model in json.loads(listing.stdout)["models"]}


def run(launch: Launch) -> AgentExit:
    record_start(launch)
    program = _pinned_codex(launch.prepared_arm.experiment.npm)
    translator = CodexTranslator(launch)
    exchange = PlainTools if _is_foreign(launch, program) else None
    with model_endpoint(
        launch, translator, openai_api, _users_api, base_path="/v1", exchange=exchange
    ) as endpoint:
        home = _write_home(launch, program, endpoint)
        monitor = _Monitor(launch, home)
        ending = launch.execute(
            [str(program), "exec", "--json", "--skip-git-repo-check", "-"],
            # Codex keeps the shell's PATH, so programs stay hidden whichever shell a call chooses.
            env={"CODEX_HOME": str(home), _ENDPOINT_KEY: endpoint.key},
            stdin=launch.prompt,
            cue=monitor.cue,
            poll=monitor.catch_up,
            replaced=account_with_bash(launch),
        )
        monitor.catch_up()
        fault = _record_server_fault(launch, ending.stderr)
    if translator.request:  # only a rehearsal's requests show which tools Codex had
        record_available_tools(launch, translator.available_tools())
    return dataclasses.replace(ending, error=fault or endpoint.script_fault)


def _record_server_fault(launch: Launch, stderr: str) -> str | None:
    """If Codex gave up on a server, add that to the stream, and return the reason."""
    server_down = _SERVER_DOWN.search(stderr)
    if not server_down:
        return None
    own_name, reason = server_down.groups()
    names = {_own_server_name(name): name for name in launch.servers}
    server = names.get(own_name, own_name)
    statuses = dict.fromkeys(launch.servers, "connected") | {server: "failed"}
    record_available_tools(launch, AvailableTools(tools=[], servers=statuses, skills=[]))
    return f"the MCP server {server} did not connect: {one_line(reason, 200)}"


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
        events = list(self._log.new_events())
        for event in events:
            self._launch.record(event)
        max_turns = self._launch.arm.max_turns
        if max_turns and self._log.turns > max_turns and not self._past_turn_limit:
            self._past_turn_limit = True
            self._launch.record(own_event("limit"))
        if self._past_turn_limit:
            return "stop"
        return "active" if events else None

    def cue(self, line: str) -> Cue | None:
        if self.catch_up() == "stop":
            return "stop"
        event = decode_event(line) or {}
        if event.get("type") == "error" and re.search("status 40[13]", str(event)):
            return "stop"
        if event.get("type") == "turn.completed":
            return "finished"
        return None


def _write_home(launch: Launch, program: Path, endpoint: Endpoint) -> Path:
    """Write a home folder for Codex, with the arm's skill, model and config. Return its path."""
    home = launch.folder.setup / "codex"
    home.mkdir(exist_ok=True)
    skill_file = install_skill(launch, home / "skills")
    if skill_file and "Bash" not in launch.arm.tools:
        raise SetupError("Codex reads a skill through its shell, which this arm lacks")
    if launch.instructions:
        # Codex sends this file as it would a project's AGENTS.md, which we switch off.
        kept = launch.instructions.encode()[:_PROJECT_DOC_MAX_BYTES]
        (home / "AGENTS.md").write_text(kept.decode(errors="ignore"), "utf-8")
    models_file = home / "models.json"
    entry = _model_entry(launch, program) | {"slug": endpoint.model}
    models_file.write_text(json.dumps({"models": [entry]}))
    config = _config(launch, models_file, endpoint)
    (home / "config.toml").write_text(tomli_w.dumps(config), "utf-8")
    return home


def _is_foreign(launch: Launch, program: Path) -> bool:
    """Say whether the model is not OpenAI's, and so gets a plainer request."""
    return launch.model not in _catalogue(program) and not _OPENAI_MODEL.match(launch.model)


def _model_entry(launch: Launch, program: Path) -> dict[str, Any]:
    """Return the model's entry, changed so that the model has only the arm's tools."""
    arm = launch.arm
    known_models = _catalogue(program)
    if launch.model in known_models:
        entry = dict(known_models[launch.model])
    else:
        entry = known_models[_PLAIN_MODEL] | {"supports_search_tool": False}
    entry["experimental_supported_tools"] = []
    if _is_foreign(launch, program):
        entry.update(_NO_OPENAI_SETTINGS)
    if not arm.tool_search:
        entry["supports_search_tool"] = False
    if "Write" not in arm.tools and "Edit" not in arm.tools:
        entry["apply_patch_tool_type"] = None
    if not arm.tools and not launch.servers:
        entry["tool_mode"] = None
    return entry


def _config(launch: Launch, models_file: Path, endpoint: Endpoint) -> dict[str, Any]:
    """Return the contents of config.toml."""
    features = dict.fromkeys(_FEATURES_SWITCHED_OFF, False)
    features["shell_tool"] = "Bash" in launch.arm.tools
    # A twin saves to a file each picture that the server's own arm is shown.
    opens_pictures = launch.arm.is_bridged and "Read" in launch.arm.tools
    features["view_image"] = launch.arm.has_default_tools or opens_pictures
    servers = {}
    for name, server in launch.servers.items():
        servers[_own_server_name(name)] = _server_table(name, server, launch)
    return {
        "model": endpoint.model,
        "model_catalog_json": str(models_file),
        "model_provider": "trial",
        "model_providers": {"trial": _provider_table(launch, endpoint)},
        # Its own sandbox stops a CLI's sockets and lets MCP servers by, which would favour them.
        "sandbox_mode": "danger-full-access",
        "approval_policy": "never",
        "allow_login_shell": False,  # which would reset PATH
        "shell_environment_policy": {
            "inherit": "all",
            "ignore_default_excludes": True,
            "exclude": [_ENDPOINT_KEY, "CODEX_HOME"],
            "set": hand_over_variables(launch),
        },
        "mcp_servers": servers,
        "features": features,
        "web_search": "disabled",
        "agents": {"enabled": False},
        "skills": {"bundled": {"enabled": False}},
        "project_doc_max_bytes": 0,
        "cli_auth_credentials_store": "file",
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "otel": {"exporter": "none", "metrics_exporter": "none"},
    }


def _provider_table(launch: Launch, endpoint: Endpoint) -> dict[str, Any]:
    retries = 1 if endpoint.is_scripted else 5
    table: dict[str, Any] = {
        "name": "trial",
        "base_url": endpoint.url,
        "env_key": _ENDPOINT_KEY,
        "wire_api": "responses",
        "request_max_retries": retries,
        "stream_max_retries": retries,
    }
    if endpoint.is_local:
        table["stream_idle_timeout_ms"] = round(1000 * launch.timeout)
    return table


def _server_table(name: str, server: Server, launch: Launch) -> dict[str, Any]:
    table: dict[str, Any] = {
        "required": True,
        "default_tools_approval_mode": "approve",  # or each call is refused, and Codex exits with 0
        "startup_timeout_sec": 30,
        "tool_timeout_sec": launch.timeout,
    }
    if server.type == "sse":
        raise SetupError(f"Codex cannot reach {name} by SSE: give its HTTP address")
    if server.url:
        return table | {"url": server.url, "http_headers": server.headers}
    server = server.without_cwd()
    # A server inherits few variables, where the shell has them all.
    return table | {"command": server.command, "args": server.args, "env": launch.env | server.env}


def _own_server_name(name: str) -> str:
    """Return the name that Codex knows a server by. It refuses one with a space or a bracket."""
    if re.fullmatch(r"[A-Za-z0-9_:@/.-]+", name):
        return name
    return safe_name(name)


def account_with_bash(launch: Launch) -> dict[Path, Path]:
    """Return the mount that makes the trial's bash the account's shell, if one is needed.

    Codex ignores SHELL and takes the account's, so a command could work on one machine and fail on
    another. Only bubblewrap can mount. Elsewhere, `hand_over_variables` serves.
    """
    bash = launch.env["SHELL"]
    if not _can_change_account(launch.prepared_arm) or _is_same(_account_shell(), bash):
        return {}
    lines = []
    for line in _ACCOUNTS.read_bytes().splitlines():
        fields = line.split(b":")
        if fields[2:3] == [b"%d" % os.getuid()]:
            fields[-1] = os.fsencode(bash)
        lines.append(b":".join(fields) + b"\n")
    copy = launch.folder.setup / "passwd"
    copy.write_bytes(b"".join(lines))
    return {_ACCOUNTS.resolve(): copy}


def hand_over_variables(launch: Launch) -> dict[str, str]:
    """Return the variables with which zsh, or another bash, passes a command to the trial's."""
    shell = _account_shell()
    bash = launch.env["SHELL"]
    if _can_change_account(launch.prepared_arm) or _is_same(shell, bash) or shell.stem == "sh":
        return {}
    script = launch.folder.setup / "codex" / ".zshenv"
    if shell.stem == "zsh":
        variable, value, command = "ZDOTDIR", script.parent, '"$ZSH_EXECUTION_STRING"'
    else:
        variable, value, command = "BASH_ENV", script, '"$BASH_EXECUTION_STRING"'
    restore = f"unset {variable}"
    if variable in launch.env:
        restore = f"export {variable}={shlex.quote(launch.env[variable])}"
    script.write_text(f"{restore}\n[ -z {command} ] || exec {shlex.quote(bash)} -c {command}\n")
    return {variable: str(value)}


def _is_stuck_with_sh(prepared_arm: PreparedArm) -> bool:
    """Say whether commands will run in sh, which reads no file that could pass them on."""
    return _account_shell().stem == "sh" and not _can_change_account(prepared_arm)


def _can_change_account(prepared_arm: PreparedArm) -> bool:
    return prepared_arm.confinement == "bubblewrap" and _ACCOUNTS.is_file()


def _account_shell() -> Path:
    """Return the account's shell, or the one that Codex falls back on if it does not know that."""
    try:
        shell = Path(pwd.getpwuid(os.getuid()).pw_shell)
    except KeyError:
        shell = Path()
    if shell.stem in ("bash", "zsh", "sh"):
        return shell
    return Path("zsh" if sys.platform == "darwin" else "bash")


def _is_same(shell: Path, other: str) -> bool:
    return shell.resolve() == Path(other).resolve()
