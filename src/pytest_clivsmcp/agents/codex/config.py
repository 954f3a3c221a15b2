"""Writing the files that set Codex up for one arm."""

import json
import re
from pathlib import Path
from typing import Any

import tomli_w

from ...config.servers import Server, safe_name
from ...records.base import SetupError
from ..configs import install_skill
from ..endpoint import Endpoint
from ..launch import Launch
from .models import model_entry
from .shell import hand_over_variables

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
