"""Writing the files and choosing the variables that set OpenCode up for one arm."""

import json
import re
from pathlib import Path
from typing import Any

from ...config.servers import Server
from ..configs import install_skill, paths_to_deny, trial_values, write_shell_setup
from ..endpoint import Endpoint
from ..launch import Launch
from .calls import NEUTRAL_NAMES, own_prefix
from .models import Model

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


def write_setup(launch: Launch, endpoint: Endpoint) -> dict[str, str]:
    """Write OpenCode's config and the arm's skill, and return the variables to start it with.

    The tool under test may be an OpenCode too, so no shell or server inherits the variables.
    """
    model = Model.parse(launch.model)
    root = launch.folder.setup / "opencode"
    variables = _own_variables(launch, root)
    values_for_tools = trial_values(launch, [*variables, "BASH_ENV"])

    config_folder = root / "CONFIG" / "opencode"
    _prevent_plugin_install(config_folder)
    install_skill(launch, config_folder / "skills")
    if launch.instructions:
        # OpenCode sends this file just as it would a project's, which it is told to leave.
        (config_folder / "AGENTS.md").write_text(launch.instructions, "utf-8")
    (config_folder / "plugins").mkdir(exist_ok=True)
    (config_folder / "plugins" / "unread.js").write_text(_LEAVE_INSTRUCTIONS_UNREAD)
    config = _config(launch, model, endpoint, values_for_tools)
    # Written as a JSON escape, a brace means the same but starts no placeholder.
    text = _PLACEHOLDER_BRACE.sub(r"\\u007b", json.dumps(config))
    (config_folder / "opencode.json").write_text(text)

    variables["BASH_ENV"] = str(write_shell_setup(launch, values_for_tools))
    return variables | launch.unhiding_env


def _own_variables(launch: Launch, root: Path) -> dict[str, str]:
    """Return the variables that are for the agent alone."""
    # Any that the trial has are meant for an OpenCode under test, so the agent gets them empty.
    variables = {}
    for name, value in launch.env.items():
        if name.startswith("OPENCODE_"):
            variables[name] = "0" if value in _SWITCH_VALUES else ""
    for feature in _SWITCHED_OFF:
        variables[f"OPENCODE_DISABLE_{feature}"] = "1"
    for kind in ("CONFIG", "DATA", "CACHE", "STATE"):
        variables[f"XDG_{kind}_HOME"] = str(root / kind)
    variables["OPENCODE_PRINT_LOGS"] = "1"
    variables["OPENCODE_LOG_LEVEL"] = "WARN"
    return variables


def _prevent_plugin_install(config_folder: Path) -> None:
    """Make the folder look as if OpenCode had installed its plugin package there already."""
    (config_folder / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (config_folder / "package-lock.json").write_text(json.dumps(lock))


def _config(
    launch: Launch, model: Model, endpoint: Endpoint, values_for_tools: dict[str, str]
) -> dict[str, Any]:
    """Return the contents of opencode.json."""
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

    A tool that is denied is not offered to the model. The last rule that matches wins.
    """
    rules: dict[str, Any] = {}
    if launch.arm.has_default_tools:
        rules["*"] = "allow"
        for tool in _NEVER_ALLOWED:
            rules[tool] = "deny"
    else:
        rules["*"] = "deny"
        for tool in _allowed_tools(launch):
            rules[tool] = "allow"
        rules["skill"] = _skill_permission(launch)
    rules["external_directory"] = _folder_permissions(launch)
    rules["doom_loop"] = "allow"
    return rules


def _allowed_tools(launch: Launch) -> list[str]:
    """Return OpenCode's own names for the arm's tools, and a pattern for each server's."""
    tools = launch.arm.tools
    allowed = [own_name for own_name, name in NEUTRAL_NAMES.items() if name in tools]
    if "Edit" in tools:
        allowed.append("edit")
    for server in launch.servers:
        allowed.append(f"{own_prefix(server)}*")
    return allowed


def _folder_permissions(launch: Launch) -> dict[str, str]:
    """Return the rules for folders outside the working one. They matter without confinement."""
    rules = {"*": "allow"}
    if not launch.prepared_arm.is_confined:
        for path in paths_to_deny(launch):
            if path.is_dir():
                rules[f"{path}/*"] = "deny"
    return rules


def _skill_permission(launch: Launch) -> dict[str, str] | str:
    """Allow no skill but the arm's. OpenCode's own would add tokens only to arms with this tool."""
    if launch.surface.skill:
        return {"*": "deny", launch.surface.skill: "allow"}
    if "Skill" in launch.arm.tools:
        # The tool is offered as long as some name is allowed.
        return {"*": "deny", "no-such-skill": "allow"}
    return "deny"


def _server_table(
    server: Server, values_for_tools: dict[str, str], timeout_seconds: float
) -> dict[str, Any]:
    """Return the settings of one MCP server."""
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
