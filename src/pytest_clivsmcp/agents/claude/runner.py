"""Preparing Claude Code, running it for a trial, and stopping it when going on would be a waste."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..._util.text import most_telling_line, one_line
from ...config.arm import BANNED_TOOLS
from ...config.servers import tool_prefix
from ...model.apis import messages_api
from ...model.replies import ApiReply
from ...records.base import SetupError
from ...records.models import is_claude
from ...sandbox.process import AgentExit, Cue
from ...sandbox.toolcache import npm_package
from ...scoring.surface import RESOURCE_TOOLS, delivery_faults
from ...store.transcripts import Event, Lines, decode_event
from .. import ollama
from ..endpoint import model_endpoint
from ..launch import Launch, Preparation, Readiness
from ..mcp_client import twin_files
from ..pins import CLAUDE
from ..probing import probe_arms
from ..runners import (
    install_skill,
    paths_to_deny,
    refuse_unknown_model,
    trial_values,
    write_shell_setup,
)
from . import NAME
from .login import Login, is_on, login_for, login_notices, users_gateway, users_login
from .stream import ClaudeReader, is_refused_login, read_available_tools
from .translator import ClaudeTranslator

_MCP_FILE = "mcp.json"
_SETTINGS_FILE = "settings.json"
_SWITCHED_ON = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_AUTOUPDATER",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    # Its own skills would add 6 KB to each request, in arms with the Skill tool only.
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS",
)
# The last of those leaves these skills on, so each is switched off by name.
_SKILLS_THAT_REMAIN = ("doctor", "plugin-authoring")
# Allowed by name, these would reach outside the working folder.
_FILE_TOOLS = {"Read", "Glob", "Grep", "Write", "Edit", "NotebookEdit"}

# Where Claude Code keeps its logs of each project, on Linux and on macOS.
_LOG_FOLDERS = (".cache/claude-cli-nodejs", "Library/Caches/claude-cli-nodejs")


def prepare(preparation: Preparation) -> Readiness:
    """Check the user's credentials, install Claude Code, and probe each arm."""
    notices = _tool_search_notices(preparation)
    if preparation.pays and not ollama.serves(preparation.model):
        if users_gateway() is None:
            for prepared_arm in preparation.prepared_arms:
                users_login(prepared_arm)  # raises if there is none
        _refuse_search_without_betas(preparation)
        notices += login_notices()
    if preparation.executable:
        program = preparation.executable
        version = None
    else:
        program = pinned_claude(preparation.experiment.npm)
        version = CLAUDE.version_in(preparation.experiment.npm)
    if not program.is_file() or not os.access(program, os.X_OK):
        raise SetupError(f"{program} is not a program: check --clivsmcp-claude")
    readiness = Readiness(NAME, version, deny_rules=True, notices=notices)
    readiness = probe_arms(preparation, run, ClaudeReader.read, readiness)
    refuse_unknown_model(CLAUDE, preparation, readiness)
    return readiness


def _refuse_search_without_betas(preparation: Preparation) -> None:
    """Raise `SetupError` if an arm wants tool search, which is one of the betas that are off."""
    switch = "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"
    wants_search = any(each.arm.tool_search for each in preparation.prepared_arms)
    if wants_search and is_on(switch, os.environ):
        raise SetupError(
            f"{switch} turns tool search off: put `tool_search = false` at the top of "
            f"{preparation.experiment.file}, or unset it"
        )


def _tool_search_notices(preparation: Preparation) -> list[str]:
    """Tell the user how tool search is set, if MCP tools go to a model that is not Claude."""
    model = preparation.model
    arms = [prepared_arm.arm for prepared_arm in preparation.prepared_arms if prepared_arm.servers]
    if is_claude(model) or not arms:
        return []
    if any(arm.tool_search for arm in arms):
        return [f"tool search is on, but {model} is not Claude and may never see an MCP tool"]
    if all(arm.chose_tool_search for arm in arms):
        return []
    return [f"tool search is off, since {model} is not Claude: `tool_search = true` turns it on"]


def pinned_claude(pins: Mapping[str, str]) -> Path:
    """Return the path of Claude Code's program, installing it if need be."""
    modules = npm_package(CLAUDE.package, CLAUDE.version_in(pins))
    # Where npm runs no install scripts, .bin/claude is a stub that only prints an error.
    native_programs = list(modules.glob(f"{CLAUDE.package}-*/claude"))
    if len(native_programs) == 1:
        return native_programs[0]
    return modules / ".bin" / "claude"


def run(launch: Launch) -> AgentExit:
    translator = ClaudeTranslator(launch.surface, launch.workdir, launch.script, launch.folder.home)
    with ExitStack() as stack:
        endpoint = stack.enter_context(
            model_endpoint(launch, translator, messages_api, users_gateway)
        )
        login = login_for(endpoint, launch)
        pipes = {name: _pipe_holding(secret, stack) for name, secret in login.piped.items()}
        _write_files(launch, login)
        monitor = _Monitor(launch, counts=not endpoint.url)
        ending = launch.execute(
            _command(launch, endpoint.model),
            env=_variables(launch, login) | {name: str(pipe) for name, pipe in pipes.items()},
            stdin=launch.prompt,
            cue=monitor.cue,
            pass_fds=list(pipes.values()),
            expose=login.files,
            hosts=login.hosts,
        )
    return dataclasses.replace(ending, error=monitor.describe_faults() or endpoint.script_fault)


def _pipe_holding(secret: str, stack: ExitStack) -> int:
    """Return a file descriptor from which the secret can be read. `stack` closes it."""
    read_end, write_end = os.pipe()
    stack.callback(os.close, read_end)
    with os.fdopen(write_end, "w", encoding="utf-8") as pipe:
        pipe.write(secret)
    return read_end


def _command(launch: Launch, model: str) -> list[str]:
    arm = launch.arm
    program = launch.executable or pinned_claude(launch.prepared_arm.experiment.npm)
    tools = "default" if arm.has_default_tools else ",".join(_built_in_tools(launch))
    command = [str(program), "-p"]
    command += ["--output-format", "stream-json", "--verbose", "--include-partial-messages"]
    command += ["--model", model]
    command += ["--tools", tools]
    command += ["--disallowedTools", ",".join(BANNED_TOOLS)]
    command += ["--permission-mode", "dontAsk", "--allowedTools", ",".join(_allow_rules(launch))]
    command += ["--strict-mcp-config", "--mcp-config", str(launch.folder.setup / _MCP_FILE)]
    command += ["--setting-sources", "project"]
    command += ["--settings", str(launch.folder.setup / _SETTINGS_FILE)]
    command += ["--no-session-persistence"]
    if arm.max_turns:
        command += ["--max-turns", str(arm.max_turns)]
    return command


def _built_in_tools(launch: Launch) -> list[str]:
    """Add the tools for resources. Claude Code shows them only if a server has resources."""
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


def _variables(launch: Launch, login: Login) -> dict[str, str]:
    """Return the variables that Claude Code gets on top of the trial's environment."""
    variables = dict.fromkeys(_SWITCHED_ON, "1")
    if not launch.instructions:
        variables["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    # Its default depends on ANTHROPIC_BASE_URL.
    variables["ENABLE_TOOL_SEARCH"] = "true" if launch.arm.tool_search else "false"
    # About a minute of back-off, which outlasts a per-minute rate limit.
    variables["CLAUDE_CODE_MAX_RETRIES"] = "7"
    variables["CLAUDE_ENV_FILE"] = str(write_shell_setup(launch, _without_login(launch, login)))
    # It runs git for its own prompt, which must be the same in every arm.
    variables |= launch.unhiding_env
    if "HOME" in login.variables:  # a keychain login needs the user's, which must stay untouched
        variables["CLAUDE_CONFIG_DIR"] = f"{launch.folder.home}/.claude"
    return variables | login.variables


def _without_login(launch: Launch, login: Login) -> dict[str, str]:
    """Return the values that keep the login from a shell or a server that Claude Code starts."""
    return trial_values(launch, [*login.variables, *login.piped])


def _write_files(launch: Launch, login: Login) -> None:
    """Write the arm's skill, instructions, MCP config and settings."""
    link_skill(launch)
    if launch.instructions:
        # Claude Code loads it from any folder above the working one.
        (launch.folder.root / "CLAUDE.md").write_text(launch.instructions, "utf-8")
    servers = {}
    for name, server in launch.servers.items():
        servers[name] = server.without_cwd().model_dump(exclude_defaults=True)
        if server.command:
            servers[name]["env"] = _without_login(launch, login) | server.env
    (launch.folder.setup / _MCP_FILE).write_text(json.dumps({"mcpServers": servers}))
    (launch.folder.setup / _SETTINGS_FILE).write_text(json.dumps(_settings(launch)))


def link_skill(launch: Launch) -> Path | None:
    """Make the arm's skill a skill of the project, and return its SKILL.md.

    Skills name their own files as .claude/skills/NAME/..., so that path must lead to them. If any
    arm has a skill, it is a link in every arm, so that listings of the folder do not differ.
    """
    if not any(arm.skill for arm in launch.prepared_arm.experiment.arms.values()):
        return None
    link = launch.workdir / ".claude" / "skills"
    if not link.exists():  # if it does, the arm's skill joins the task's own
        _skills_folder(launch).mkdir(exist_ok=True)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(_skills_folder(launch))
        with (link.parent / ".gitignore").open("a") as ignored:
            ignored.write("\n/skills\n/.gitignore\n")
    return install_skill(launch, link)


def _skills_folder(launch: Launch) -> Path:
    return launch.folder.setup / "skills"


def _settings(launch: Launch) -> dict[str, Any]:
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
        pattern = f"/{path}/**" if path.is_dir() else f"/{path}"
        rules += [f"Read({pattern})", f"Edit({pattern})"]
    return rules


class _Monitor:
    """Follows the stream while Claude Code runs, to stop a trial that cannot count.

    With `counts`, it tells the launch's meter of each reply. Otherwise the relay does.
    """

    def __init__(self, launch: Launch, *, counts: bool) -> None:
        self._launch = launch
        self._counts = counts
        # The id and the tokens of the reply that is being streamed, by its subagent's call.
        self._streaming: dict[str | None, tuple[str, ApiReply]] = {}
        self._faults: list[str] = []
        self._down_servers: list[str] = []
        self._model_replied = False

    def cue(self, line: str) -> Cue | None:
        event = decode_event(line) or {}
        if self._counts:
            self._meter_cost(event)
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                self._check_tools(event)
                return "stop" if self._faults else "working"
            case "system", "api_retry":
                # The first refusal may only mean that a saved login needs refreshing.
                if is_refused_login(event) and event.get("attempt") != 1:
                    return "stop"
                return "working"
            case "system", "status" if event.get("status") == "requesting":
                return "asking"
            case "user", _:  # a tool's result, which the next request carries at once
                return "asking"
            case "result", _:
                if self._launch.prompt.lstrip().startswith("/") and not self._model_replied:
                    self._faults.append(
                        "Claude Code took the prompt for a slash command: reword it"
                    )
                return "finished"
            case "stream_event", _:
                self._model_replied = True
                return "working"
            case "assistant", _:
                return "working"
        return None

    def _meter_cost(self, event: Event) -> None:
        """Count a reply as it comes. If it calls a tool, check the spending limit at once."""
        meter = self._launch.meter
        parent = event.get("parent_tool_use_id")
        match event:
            case {"event": {"type": "message_start", "message": dict(message)} as start}:
                self._streaming[parent] = (
                    str(message.get("id")),
                    ApiReply(str(message.get("model"))),
                )
                self._streaming[parent][1].take(start)
                meter.count(*self._streaming[parent])
            case {"event": {"type": "content_block_start", "content_block": {"type": "tool_use"}}}:
                meter.allows_a_request()  # by the reply's end, a fast tool may have answered
            case {"event": {"type": "message_delta", "delta": dict(delta)} as end}:
                if parent in self._streaming:
                    request, reply = self._streaming[parent]
                    reply.take(end)
                    meter.count(request, reply)
                if delta.get("stop_reason") not in ("end_turn", "refusal"):
                    meter.allows_a_request()
            case {"type": "assistant", "message": dict(message)} if parent:
                # A subagent's replies come whole.
                reply = ApiReply(str(message.get("model")))
                reply.take(message | {"type": "message"})
                meter.count(str(message.get("id")), reply)
                meter.allows_a_request()

    def _check_tools(self, init_event: Event) -> None:
        """Note how the tools that Claude Code has started with differ from the arm's."""
        launch = self._launch
        available_tools = read_available_tools(init_event)
        self._faults = list(
            delivery_faults(available_tools, launch.surface, tool_search=launch.arm.tool_search)
        )
        statuses = available_tools.servers
        self._down_servers = [name for name in launch.servers if statuses.get(name) != "connected"]

    def describe_faults(self) -> str | None:
        """Describe what went wrong, if anything, with what is known of each server that is down."""
        parts = list(self._faults)
        for server in self._down_servers:
            error = next(self._logged_errors(server), None)
            if error is not None:
                parts.append(f"it said: {one_line(most_telling_line(error), 300)}")
        any_is_local = any(self._launch.servers[name].command for name in self._down_servers)
        if any_is_local and self._launch.prepared_arm.is_confined:
            parts.append("if it needs a file that confinement hides, add its folder to `expose`")
        return "; ".join(parts) or None

    def _logged_errors(self, server: str) -> Iterator[str]:
        """Yield the errors in Claude Code's log of a server. The stream does not have them."""
        name = re.sub(r"[^A-Za-z0-9]", "-", server)
        logs: list[Path] = []
        for folder in _LOG_FOLDERS:
            logs += self._launch.folder.home.glob(f"{folder}/*/mcp-logs-{name}/*.jsonl")
        for log in sorted(logs):
            for line in Lines(log):
                entry = decode_event(line) or {}
                error = str(entry.get("error", "")).removeprefix("Server stderr:").strip()
                if error:
                    yield error
