"""Claude Code's command line, and the files and variables that make it one arm."""

import json
import re
from pathlib import Path
from typing import Any

from ...config.arm import BANNED_TOOLS
from ...config.servers import tool_prefix
from ...scoring.surface.classifier import RESOURCE_TOOLS
from ..configs import install_skill, paths_to_deny, trial_values, write_shell_setup
from ..launch import Launch
from ..mcp_client import twin_files
from .install import pinned_claude
from .login import Login

_SWITCHED_ON = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_AUTOUPDATER",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    # Its own skills would add 6 KB to each request, in arms with the Skill tool only.
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS",
)
# That variable leaves these skills on, so each is switched off by name.
_SKILLS_THAT_REMAIN = ("doctor", "plugin-authoring")
# About a minute of back-off, which outlasts a per-minute rate limit.
_RETRIES = "7"
# Allowed by name, these would reach outside the working folder.
_FILE_TOOLS = {"Read", "Glob", "Grep", "Write", "Edit", "NotebookEdit"}


def write_setup(launch: Launch, login: Login, model: str) -> list[str]:
    """Write the arm's skill, MCP config and settings, and return the command that uses them."""
    arm = launch.arm
    mcp_file = launch.folder.setup / "mcp.json"
    settings_file = launch.folder.setup / "settings.json"
    link_skill(launch)
    if launch.instructions:
        # It is loaded as a project's from any folder above the working one.
        (launch.folder.root / "CLAUDE.md").write_text(launch.instructions, "utf-8")
    mcp_file.write_text(json.dumps({"mcpServers": _server_tables(launch, login)}))
    settings_file.write_text(json.dumps(settings(launch)))

    program = launch.executable or pinned_claude(launch.prepared_arm.experiment.npm)
    tools = "default" if arm.has_default_tools else ",".join(_built_in_tools(launch))
    command = [str(program), "-p"]
    command += ["--output-format", "stream-json", "--verbose", "--include-partial-messages"]
    command += ["--model", model]
    command += ["--tools", tools]
    command += ["--disallowedTools", ",".join(BANNED_TOOLS)]
    command += ["--permission-mode", "dontAsk", "--allowedTools", ",".join(_allow_rules(launch))]
    command += ["--strict-mcp-config", "--mcp-config", str(mcp_file)]
    command += ["--setting-sources", "project", "--settings", str(settings_file)]
    command += ["--no-session-persistence"]
    if arm.max_turns:
        command += ["--max-turns", str(arm.max_turns)]
    return command


def link_skill(launch: Launch) -> Path | None:
    """Make the arm's skill a skill of the project, and return its SKILL.md.

    Skills name their own files as .claude/skills/NAME/..., so that path must lead to them. If any
    arm has a skill, it is a link in every arm, so that listings of the folder do not differ.
    """
    if not any(arm.skill for arm in launch.prepared_arm.experiment.arms.values()):
        return None
    link = launch.workdir / ".claude" / "skills"
    if not link.exists():  # or else the task has skills of its own, which this one joins
        _skills_folder(launch).mkdir(exist_ok=True)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(_skills_folder(launch))
        with (link.parent / ".gitignore").open("a") as ignored:
            ignored.write("\n/skills\n/.gitignore\n")
    return install_skill(launch, link)


def _skills_folder(launch: Launch) -> Path:
    return launch.folder.setup / "skills"


def _built_in_tools(launch: Launch) -> list[str]:
    """Claude Code offers the tools for resources only if a server has resources."""
    if launch.servers:
        return list(dict.fromkeys([*launch.arm.tools, *sorted(RESOURCE_TOOLS)]))
    return launch.arm.tools


def _allow_rules(launch: Launch) -> list[str]:
    """Return the rules that allow the arm's tools, its servers, and edits in the working folder."""
    rules = [tool for tool in _built_in_tools(launch) if tool not in _FILE_TOOLS]
    for server in launch.servers:
        # Without the wildcard, the rule misses a server whose safe name has "__" or ends in "_".
        rules.append(f"{tool_prefix(server)}*")
    rules.append("Edit(./**)")
    # A read through a link needs a rule for both its paths.
    rules += ["Read(./.claude/skills/**)", f"Read(/{_skills_folder(launch)}/**)"]
    if launch.arm.is_bridged:
        rules.append(f"Read(/{twin_files(launch.folder)}/**)")
    return rules


def variables(launch: Launch, login: Login) -> dict[str, str]:
    """Return the variables that Claude Code gets on top of the trial's environment."""
    return {
        **dict.fromkeys(_SWITCHED_ON, "1"),
        **({} if launch.instructions else {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1"}),
        # Left unsaid, this would follow ANTHROPIC_BASE_URL.
        "ENABLE_TOOL_SEARCH": "true" if launch.arm.tool_search else "false",
        "CLAUDE_CODE_MAX_RETRIES": _RETRIES,
        "CLAUDE_ENV_FILE": str(write_shell_setup(launch, _without_login(launch, login))),
        # It runs git for its own prompt, which must be the same in every arm.
        **launch.unhiding_env,
        # A keychain login needs the user's HOME, where nothing must be written.
        **(
            {"CLAUDE_CONFIG_DIR": f"{launch.folder.home}/.claude"}
            if "HOME" in login.variables
            else {}
        ),
        **login.variables,
    }


def settings(launch: Launch) -> dict[str, Any]:
    """Return Claude Code's settings, with its own protections where it is not confined."""
    unwanted_skills = [name for name in _SKILLS_THAT_REMAIN if name != launch.surface.skill]
    table: dict[str, Any] = {"skillOverrides": dict.fromkeys(unwanted_skills, "off")}
    if launch.instructions:
        table["claudeMdExcludes"] = _other_instructions(launch)
    if not launch.prepared_arm.is_confined:
        table["permissions"] = {"deny": _deny_rules(launch)}
    return table


def _other_instructions(launch: Launch) -> list[str]:
    """Return patterns for all the project instructions but the arm's own."""

    def literal(folder: Path) -> str:
        return re.sub(r"[][*?(){}!+@]", r"[\g<0>]", str(folder).rstrip("/"))

    patterns = [f"{literal(launch.workdir)}/**"]
    for folder in launch.folder.root.parents:
        patterns += [f"{literal(folder)}/*.md", f"{literal(folder)}/.claude/**"]
    return patterns


def _deny_rules(launch: Launch) -> list[str]:
    """Return the rules that keep Claude Code's file tools out of the hidden paths."""
    rules = []
    for path in paths_to_deny(launch):
        # The path gets a second leading slash. With only one, a rule silently matches nothing.
        pattern = f"/{path}"
        if path.is_dir():
            pattern += "/**"
        rules.append(f"Read({pattern})")
        rules.append(f"Edit({pattern})")
    return rules


def _without_login(launch: Launch, login: Login) -> dict[str, str]:
    """Return the values that keep the login from a shell or a server that Claude Code starts."""
    return trial_values(launch, [*login.variables, *login.piped])


def _server_tables(launch: Launch, login: Login) -> dict[str, Any]:
    """Return each of the arm's servers as an entry of Claude Code's MCP config."""
    tables = {}
    for name, server in launch.servers.items():
        table = server.without_cwd().model_dump(exclude_defaults=True)
        if server.command:
            table["env"] = _without_login(launch, login) | server.env
        tables[name] = table
    return tables
