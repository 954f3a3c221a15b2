"""Claude Code's command line, and the files and variables that make it one arm."""

import json
from typing import Any

from ...config.arm import BANNED_TOOLS
from ...config.servers import tool_prefix
from .. import ollama
from ..configs import install_skill, shell_setup, undoing
from ..launch import Launch
from .install import pinned_claude
from .login import Login

_SWITCHED_ON = (
    *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"),
    *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"),
    *("CLAUDE_CODE_DISABLE_CLAUDE_MDS", "CLAUDE_CODE_DISABLE_AUTO_MEMORY"),
    # These would add 6 KB to each request, in arms with the Skill tool only.
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS",
)
_SKILLS_THAT_REMAIN = ("doctor", "plugin-authoring")
# About a minute of back-off, which outlasts a per-minute rate limit.
_RETRIES = "7"
# Allowed by name, these would reach outside the working folder.
_FILE_TOOLS = {"Read", "Glob", "Grep", "Write", "Edit", "NotebookEdit"}


def command_line(launch: Launch, login: Login) -> list[str]:
    setup, arm = launch.folder.setup, launch.arm
    install_skill(launch, launch.workdir / ".claude" / "skills")
    (setup / "mcp.json").write_text(json.dumps({"mcpServers": _servers(launch, login)}))
    (setup / "settings.json").write_text(json.dumps(settings(launch)))
    allowed = [tool for tool in arm.tools if tool not in _FILE_TOOLS]
    allowed += [tool_prefix(server).removesuffix("__") for server in launch.servers]
    offered = "default" if arm.has_default_tools else ",".join(arm.tools)
    return [
        str(launch.executable or pinned_claude(launch.prepared_arm.experiment.npm)),
        *("-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"),
        *("--model", ollama.own_name(launch.model)),
        *("--tools", offered),
        *("--disallowedTools", ",".join(BANNED_TOOLS)),
        *("--permission-mode", "dontAsk", "--allowedTools", ",".join([*allowed, "Edit(./**)"])),
        *("--strict-mcp-config", "--mcp-config", str(setup / "mcp.json")),
        *("--setting-sources", "project", "--settings", str(setup / "settings.json")),
        "--no-session-persistence",
        *(("--max-turns", str(arm.max_turns)) if arm.max_turns else ()),
    ]


def variables(launch: Launch, login: Login) -> dict[str, str]:
    """What Claude Code gets on top of the trial's environment."""
    return {
        **dict.fromkeys(_SWITCHED_ON, "1"),
        # Left unsaid, this would follow ANTHROPIC_BASE_URL.
        "ENABLE_TOOL_SEARCH": "true" if launch.arm.tool_search else "false",
        "CLAUDE_CODE_MAX_RETRIES": _RETRIES,
        "CLAUDE_ENV_FILE": str(shell_setup(launch, _without_login(launch, login))),
        # It runs git for its own prompt, which must be the same in every arm.
        **launch.unhiding_env,
        **login.variables,
    }


def settings(launch: Launch) -> dict[str, Any]:
    prepared_arm = launch.prepared_arm
    off = [name for name in _SKILLS_THAT_REMAIN if name != launch.surface.skill]
    chosen: dict[str, Any] = {"skillOverrides": dict.fromkeys(off, "off")}
    if prepared_arm.confinement.startswith("deny-rules"):
        hidden = sorted(
            path for path in prepared_arm.hidden if not launch.workdir.is_relative_to(path)
        )
        # With one leading slash, a rule silently matches nothing.
        patterns = [f"/{path}/**" if path.is_dir() else f"/{path}" for path in hidden]
        rules = [f"{tool}({pattern})" for pattern in patterns for tool in ("Read", "Edit")]
        chosen["permissions"] = {"deny": rules}
    if prepared_arm.confinement == "deny-rules+sandbox":
        chosen["sandbox"] = {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            # Go programs such as gh cannot verify TLS without the system's trust service.
            "enableWeakerNetworkIsolation": True,
            "network": {"allowedDomains": launch.arm.hosts},
            "filesystem": {
                "allowRead": sorted(
                    map(str, prepared_arm.visibility.shown([], launch.servers.values()))
                ),
                "allowWrite": [str(launch.folder.home), str(launch.folder.tmp)],
            },
        }
    return chosen


def _without_login(launch: Launch, login: Login) -> dict[str, str]:
    return undoing(launch, [*login.variables, *login.piped])


def _servers(launch: Launch, login: Login) -> dict[str, Any]:
    tables = {}
    for name, server in launch.servers.items():
        tables[name] = server.without_cwd().model_dump(exclude_defaults=True)
        if server.command:
            tables[name]["env"] = _without_login(launch, login) | server.env
    return tables
