"""The pinned Codex, and the files that make it one arm."""

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w

from ...config.servers import Server
from ...records.base import SetupError
from ...sandbox.toolcache import npm_package
from .. import ollama
from ..configs import KEY_VARIABLE, install_skill, shell_setup, undoing
from ..launch import Launch
from . import PACKAGE

PINNED_VERSION = "0.177.3"
DEFAULT_MODEL = "gpt-6.2-sol"
# Codex gives a model that it does not know no tool to write a file with, which would leave an MCP
# arm unable to do a task. Such a model gets this one's entry, with every schema sent up front.
PLAIN_MODEL = "gpt-5.5"
# Settings that only OpenAI's models are sure to take. Others refuse a request that has them.
_NO_OPENAI_SETTINGS: dict[str, Any] = {
    "default_reasoning_level": None,
    "supported_reasoning_levels": [],
    "support_verbosity": False,
    "default_verbosity": None,
}
_OPENAI_MODEL = re.compile(r"(?:openai/)?(?:gpt-\d|o\d|codex-)")

_SWITCHED_OFF = (
    *("apps", "plugins", "remote_plugin", "plugin_sharing", "tool_suggest", "hooks"),
    *("api_key_model_discovery", "api_key_cyber_access_programs", "model_catalog_lookup"),
    *("daemon_auto_start", "daemon_updates", "in_app_updates", "skill_mcp_dependency_install"),
    *("unbounded_connection_retries", "system_proxy_fallback", "shell_snapshot"),
    *("goals", "sleep_tool", "image_generation"),
)


def version_of(pins: Mapping[str, str]) -> str:
    return pins.get(PACKAGE, PINNED_VERSION)


def pinned_codex(pins: Mapping[str, str]) -> Path:
    """The program itself: its launcher would come between us and its signals."""
    modules = npm_package(PACKAGE, version_of(pins))
    if program := next(modules.glob(f"{PACKAGE}-*/vendor/*/*/codex"), None):
        return program
    raise SetupError(f"{modules} holds no Codex for this machine")


@cache
def catalogue(program: Path) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as home:
        command = [str(program), "debug", "models", "--bundled"]
        done = subprocess.run(command, env={"HOME": home}, capture_output=True)
    if done.returncode:
        raise SetupError(f"{program} cannot list its models: pin Codex {PINNED_VERSION} or later")
    return {model["slug"]: model for model in json.loads(done.stdout)["models"]}


def is_foreign(launch: Launch, program: Path) -> bool:
    """Whether the model is not OpenAI's, and so gets a plainer request."""
    if launch.prepared_arm.experiment.terms.has_first_setup:
        return False
    return launch.model not in catalogue(program) and not _OPENAI_MODEL.match(launch.model)


def model_entry(launch: Launch, program: Path) -> dict[str, Any]:
    """The model's tools go by its entry, so an arm is limited there."""
    known, arm = catalogue(program), launch.arm
    entry = known.get(launch.model) or known[PLAIN_MODEL] | {"supports_search_tool": False}
    changes: dict[str, Any] = {"slug": ollama.own_name(launch.model)}
    changes["experimental_supported_tools"] = []
    if is_foreign(launch, program):
        changes |= _NO_OPENAI_SETTINGS
    changes |= {} if arm.tool_search else {"supports_search_tool": False}
    changes |= {} if {"Write", "Edit"} & {*arm.tools} else {"apply_patch_tool_type": None}
    changes |= {} if arm.tools or launch.servers else {"tool_mode": None}
    return entry | changes


def write_home(launch: Launch, program: Path, url: str, retries: int) -> Path:
    home = launch.folder.setup / "codex"
    home.mkdir(exist_ok=True)
    if install_skill(launch, home / "skills") and "Bash" not in launch.arm.tools:
        raise SetupError("Codex reads a skill through its shell, which this arm lacks")
    (models := home / "models.json").write_text(
        json.dumps({"models": [model_entry(launch, program)]})
    )
    provider = {"name": "trial", "base_url": url, "env_key": KEY_VARIABLE, "wire_api": "responses"}
    provider_limits = {"request_max_retries": retries, "stream_max_retries": retries}
    if ollama.serves(launch.model):  # it can be silent for long while it reads a prompt
        provider_limits["stream_idle_timeout_ms"] = round(1000 * launch.timeout)
    features = dict.fromkeys(_SWITCHED_OFF, False)
    features["shell_tool"] = "Bash" in launch.arm.tools
    features["view_image"] = launch.arm.has_default_tools
    shell_variables = {}
    if launch.prepared_arm.hidden_programs:
        shell_variables["BASH_ENV"] = str(shell_setup(launch, undoing(launch, ["BASH_ENV"])))
    config = {
        "model": ollama.own_name(launch.model),
        "model_catalog_json": str(models),
        "model_provider": "trial",
        "model_providers": {"trial": provider | provider_limits},
        # Its own sandbox stops a CLI's sockets and lets MCP servers by, which would favour them.
        "sandbox_mode": "danger-full-access",
        "approval_policy": "never",
        "allow_login_shell": False,  # which would reset PATH
        "shell_environment_policy": {
            "inherit": "all",
            "ignore_default_excludes": True,
            "exclude": [KEY_VARIABLE, "CODEX_HOME"],
            "set": shell_variables,
        },
        "mcp_servers": {name: _server(name, s, launch) for name, s in launch.servers.items()},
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
    (home / "config.toml").write_text(tomli_w.dumps(config), "utf-8")
    return home


def _server(name: str, server: Server, launch: Launch) -> dict[str, Any]:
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
