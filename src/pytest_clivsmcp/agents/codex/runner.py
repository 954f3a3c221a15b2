"""Preparing Codex, and running it for one trial."""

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
from functools import cache, partial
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
from ..configs import check_choices, install_skill, missing_key_error
from ..endpoint import Endpoint, run_on_model
from ..launch import Launch, Preparation, Readiness
from ..pins import CODEX, refuse_unknown_model
from ..probing import probe_arms
from ..relay import Api
from ..streams import record_available_tools, record_start, record_turn_limit
from . import NAME
from .session_log import SessionLog
from .stream import CodexReader
from .translator import CodexTranslator, PlainTools

DEFAULT_MODEL = "gpt-6.2-sol"
# Codex gives a model that it does not know no tool to write a file with, which would leave an MCP
# arm unable to do a task. Such a model gets this one's entry, with every schema sent up front.
PLAIN_MODEL = "gpt-5.5"
# This switches off what only OpenAI's models are sure to take. Others refuse a request that has it.
_NO_OPENAI_SETTINGS: dict[str, Any] = {
    "default_reasoning_level": None,
    "supported_reasoning_levels": [],
    "support_verbosity": False,
    "default_verbosity": None,
}
# How the names of OpenAI's models begin, as in gpt-5, o3 and openai/codex-mini.
_OPENAI_MODEL = re.compile(r"(?:openai/)?(?:gpt-\d|o\d|codex-)")


@cache
def catalogue(program: Path) -> dict[str, dict[str, Any]]:
    """Return the entry of each model that this Codex knows, by the model's name."""
    with tempfile.TemporaryDirectory() as home:
        command = [str(program), "debug", "models", "--bundled"]
        listing = subprocess.run(command, env={"HOME": home}, capture_output=True)
    if listing.returncode:
        raise SetupError(f"{program} cannot list its models: pin Codex {CODEX.version} or later")
    return {model["slug"]: model for model in json.loads(listing.stdout)["models"]}


def is_foreign(launch: Launch, program: Path) -> bool:
    """Say whether the model is not OpenAI's, and so gets a plainer request."""
    return launch.model not in catalogue(program) and not _OPENAI_MODEL.match(launch.model)


def model_entry(launch: Launch, program: Path) -> dict[str, Any]:
    """Return the model's entry, changed so that the model has only the arm's tools."""
    arm = launch.arm
    known_models = catalogue(program)
    if launch.model in known_models:
        entry = dict(known_models[launch.model])
    else:
        entry = known_models[PLAIN_MODEL] | {"supports_search_tool": False}
    entry["experimental_supported_tools"] = []
    if is_foreign(launch, program):
        entry.update(_NO_OPENAI_SETTINGS)
    if not arm.tool_search:
        entry["supports_search_tool"] = False
    if "Write" not in arm.tools and "Edit" not in arm.tools:
        entry["apply_patch_tool_type"] = None
    if not arm.tools and not launch.servers:
        entry["tool_mode"] = None
    return entry


# Having Codex run commands with the trial's bash. It ignores SHELL, and takes the account's.
#
# Otherwise an arm's commands would work on one machine, and fail on another. Under bubblewrap the
# account is given that bash. Elsewhere, the account's shell passes each command on to it.

_ACCOUNTS = Path("/etc/passwd")


def account_with_bash(launch: Launch) -> dict[Path, Path]:
    """Return the mount that makes the trial's bash the account's shell, if one is needed."""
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


def is_stuck_with_sh(prepared_arm: PreparedArm) -> bool:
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


# Holds the key of the endpoint.
KEY_VARIABLE = "CLIVSMCP_MODEL_KEY"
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
_SERVER_STARTUP_SECONDS = 30
_LIVE_RETRIES = 5


def write_home(launch: Launch, program: Path, endpoint: Endpoint) -> Path:
    """Write a home folder for Codex, with the arm's skill, model and config. Return its path."""
    home = launch.folder.setup / "codex"
    home.mkdir(exist_ok=True)
    skill_file = install_skill(launch, home / "skills")
    if skill_file and "Bash" not in launch.arm.tools:
        raise SetupError("Codex reads a skill through its shell, which this arm lacks")
    if launch.instructions:
        # Codex sends this file in the same message as a project's, which it is told to leave.
        kept = launch.instructions.encode()[:_PROJECT_DOC_MAX_BYTES]
        (home / "AGENTS.md").write_text(kept.decode(errors="ignore"), "utf-8")
    models_file = home / "models.json"
    entry = model_entry(launch, program) | {"slug": endpoint.model}
    models_file.write_text(json.dumps({"models": [entry]}))
    config = _config(launch, models_file, endpoint)
    (home / "config.toml").write_text(tomli_w.dumps(config), "utf-8")
    return home


def own_server_name(name: str) -> str:
    """Return the name that Codex knows a server by. It refuses one with a space or a bracket."""
    if re.fullmatch(r"[A-Za-z0-9_:@/.-]+", name):
        return name
    return safe_name(name)


def _provider_table(launch: Launch, endpoint: Endpoint) -> dict[str, Any]:
    """Return the settings with which Codex reaches the model's API."""
    retries = 1 if endpoint.is_scripted else _LIVE_RETRIES
    table: dict[str, Any] = {
        "name": "trial",
        "base_url": endpoint.url,
        "env_key": KEY_VARIABLE,
        "wire_api": "responses",
        "request_max_retries": retries,
        "stream_max_retries": retries,
    }
    if endpoint.is_local:
        table["stream_idle_timeout_ms"] = round(1000 * launch.timeout)
    return table


def _config(launch: Launch, models_file: Path, endpoint: Endpoint) -> dict[str, Any]:
    """Return the contents of config.toml."""
    features = dict.fromkeys(_FEATURES_SWITCHED_OFF, False)
    features["shell_tool"] = "Bash" in launch.arm.tools
    # A twin saves to a file each picture that the server's own arm is shown.
    opens_pictures = launch.arm.is_bridged and "Read" in launch.arm.tools
    features["view_image"] = launch.arm.has_default_tools or opens_pictures
    servers = {}
    for name, server in launch.servers.items():
        servers[own_server_name(name)] = _server_table(name, server, launch)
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
            "exclude": [KEY_VARIABLE, "CODEX_HOME"],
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


def _server_table(name: str, server: Server, launch: Launch) -> dict[str, Any]:
    """Return the settings of one MCP server."""
    table: dict[str, Any] = {
        "required": True,
        "default_tools_approval_mode": "approve",  # or each call is refused, and Codex exits with 0
        "startup_timeout_sec": _SERVER_STARTUP_SECONDS,
        "tool_timeout_sec": launch.timeout,
    }
    if server.type == "sse":
        raise SetupError(f"Codex cannot reach {name} by SSE: give its HTTP address")
    if server.url:
        return table | {"url": server.url, "http_headers": server.headers}
    server = server.without_cwd()
    # A server inherits few variables, where the shell has them all.
    return table | {"command": server.command, "args": server.args, "env": launch.env | server.env}


def pinned_codex(pins: Mapping[str, str]) -> Path:
    """Return the path of Codex's program, installing it if need be.

    This is the program itself, since its launcher would come between us and its signals.
    """
    modules = npm_package(CODEX.package, CODEX.version_in(pins))
    program = next(modules.glob(f"{CODEX.package}-*/vendor/*/*/codex"), None)
    if program is None:
        raise SetupError(f"{modules} holds no Codex for this machine")
    return program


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
