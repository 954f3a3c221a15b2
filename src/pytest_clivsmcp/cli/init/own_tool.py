"""Drafting an experiment for the user's own tool, from the commands that start it."""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._util.text import printable
from ...agents.launch import Preparation
from ...agents.mcp_client import Listing
from ...agents.probing import probe
from ...config.arm import Arm
from ...config.experiment import DEFAULT_AGENT, Experiment
from ...config.server_files import load_servers, server_names
from ...config.servers import find_relative_path
from ...records.base import SetupError
from ...run.prepare_arms import prepare_arms
from ...sandbox import twin_main
from ...sandbox.environment import inherited_variables, secret_values
from ...sandbox.runners import fetch, read_call
from ...sandbox.skills import without_commands
from ...store.redaction import Redactor
from .draft import Draft, hide_in_arguments, hide_in_text, hide_in_value

_HELP_TIMEOUT_SECONDS = 10
_MOST_HELP_CHARACTERS = 6000
_LOOKS_LIKE_HELP = re.compile(r"^ *(?:usage|options|commands)\b", re.IGNORECASE | re.MULTILINE)
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
# Our Claude Code cuts the description of an MCP tool after 4,096 characters.
_MOST_DESCRIPTION_CHARACTERS = 3900
_CONFIG_FILE = "servers.json"
_SHELL_OPERATORS = {"|", "&&", "||", ";", ">", "<"}


@dataclass
class _Cli:
    """What the templates know as `cli`.

    Attributes:
        command: The one word with which the agent starts the tool.
        path: The folders to add to PATH so that it is found.
        flag: The flag that makes the tool describe itself, or None if it then exits with an error.
        usage: What it then printed.
        fence: Enough backticks to put that in a Markdown code block.
        secrets: The variables that its launcher needs.
    """

    command: str
    path: Sequence[str] = ()
    flag: str | None = "--help"
    usage: str = ""
    fence: str = "```"
    secrets: Sequence[str] = ()


def draft_experiment(
    name: str, cli_command: str | None, mcp_server: str | None, *, twin: bool
) -> Draft:
    """Draft an experiment with a baseline, an arm for each form of the tool, and a first task.

    With `twin`, the form that is not given is generated from the one that is.
    """
    draft = Draft(name)
    skill = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "tool"  # My_Tool -> my-tool
    paths_by_template = {"experiment.toml": "experiment.toml", "example.md": "tasks/example.md"}
    variables: dict[str, object] = {"name": name, "skill": skill, "twin": None}
    cli = None
    config = None
    if cli_command:
        cli = _add_cli(draft, cli_command)
        paths_by_template["SKILL.md"] = "skill/SKILL.md"
    if mcp_server:
        config = _add_mcp_config(draft, mcp_server.strip())

    if twin and config is not None:
        cli = _Cli(f"{skill}-tools")  # the tool's bare name may be taken, as `time` and `git` are
        variables |= {"twin": "skill", "tools": _tools_for_twin(draft, config, cli.command)}
        paths_by_template["twin_skill.md"] = "skill/SKILL.md"
    elif twin and cli is not None:
        if len(cli.usage) > _MOST_DESCRIPTION_CHARACTERS:  # both arms must be told the same
            start, _, _ = cli.usage[:_MOST_DESCRIPTION_CHARACTERS].rpartition("\n")
            cli.usage = f"{start}\n\nFor the rest, pass --help."
        description = f"Run {cli.command} with these arguments. There is no shell."
        if cli.usage:
            description += f" Its help says:\n\n{cli.usage}"
        config = _add_server(draft, {"command": "python3", "args": ["./server.py"]})
        variables |= {"twin": "mcp", "description": description}
        paths_by_template["twin_server.py.in"] = "server.py"

    npm = [f"{package}@{version}" for package, version in draft.npm_pins.items()]
    variables |= {"cli": cli, "config": config, "npm": npm}
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        # Tasks have {{placeholders}} of their own.
        variable_start_string="<<",
        variable_end_string=">>",
    )
    # TOML and YAML can both read JSON's strings and lists.
    templates.filters["quoted"] = partial(json.dumps, ensure_ascii=False)
    templates.filters["subcommands"] = twin_main.subcommands
    templates.filters["describe_tool"] = twin_main.describe_tool
    for template, path in paths_by_template.items():
        draft.texts[path] = templates.get_template(template).render(variables)
    if cli is not None:  # the skill quotes the tool's help, in which nothing may be run
        draft.texts["skill/SKILL.md"] = without_commands(draft.texts["skill/SKILL.md"])
    return draft


def _split_command(option: str, command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise SetupError(f"{option}: cannot read {command!r}: {error}") from None
    if not words or _SHELL_OPERATORS.intersection(words):
        raise SetupError(
            f"{option} takes one command, with no pipe or chain: put those in a script"
        )
    return words


def _add_cli(draft: Draft, typed_command: str) -> _Cli:
    """Find the user's CLI and read its help. Add a launcher to the draft if it needs one."""
    words = _split_command("--cli", typed_command)
    wanted = os.path.expanduser(words[0])  # noqa: PTH111 - ./tool must keep its dot
    call = read_call(words)
    pinned = draft.pin_npx_package(words)
    if call and pinned:  # the package's own program takes the place of npx
        wanted = str(pinned)
        words = [pinned.name, *words[len(call.words) :]]
    found = shutil.which(wanted)
    if not found:
        raise SetupError(f"--cli: {words[0]} is not a program, here or on PATH")
    executable = Path(found)

    program, *arguments = words
    if arguments:
        # The arm allows a program by its name. Without a launcher, `python -m tool` would allow
        # `python`, with all that it can do.
        without_secrets = [program, *hide_in_arguments(draft, arguments)]
        draft.texts[f"bin/{draft.name}"] = _launcher_script(draft.name, without_secrets, executable)
        variables = _VARIABLE.findall(" ".join(without_secrets))
        secret_variables = secret_values({name: name for name in variables}).values()
        cli = _Cli(draft.name, path=["bin"], secrets=sorted(secret_variables))
    elif "/" in program:
        cli = _Cli(Path(program).name, path=[draft.path_to(executable.parent)])
    else:
        cli = _Cli(program)

    call = read_call(words)
    if call is not None:  # in the empty home, the runner would download it
        executable = fetch(call, {}, os.environ.get("PATH", ""), draft.npm_pins, {}).program
        arguments = words[len(call.words) :]
        program = cli.command
    usage, exit_code = _read_help([str(executable.absolute()), *_with_paths(arguments)])
    # An agent that copied the program's path from its help would leave the arm's surface.
    usage = usage.replace(str(executable.absolute()), Path(program).name)
    if draft.secrets:  # its help may repeat its arguments
        names = {value: name for name, value in draft.secrets.items()}
        usage = Redactor(names, public=[draft.name, cli.command]).credentials(usage)
    if not usage:
        draft.advice.append(
            f"`{cli.command} --help` gave no help, so describe the tool in "
            f"{draft.folder}/skill/SKILL.md"
        )
    cli.usage = usage
    while cli.fence in usage:
        cli.fence += "`"
    if exit_code != 0:  # the example task's rehearsal runs the flag, and would stop at a failure
        cli.flag = None
    return cli


def _launcher_script(launcher_name: str, words: list[str], executable: Path) -> str:
    """Return a shell script that runs the command from any folder, with further arguments."""
    program, *arguments = words
    # By its bare name, a program that is called the same as the launcher would be the launcher.
    if "/" in program or program == launcher_name:
        program = str(executable.absolute())
    command_line = " ".join(map(_shell_word, _with_paths([program, *arguments])))
    return f'#!/bin/sh\nexec {command_line} "$@"\n'


def _shell_word(word: str) -> str:
    """Quote a word so that the shell fills in each ${VARIABLE} in it, and changes nothing else."""
    if not _VARIABLE.search(word):
        return shlex.quote(word)
    escaped = re.sub(rf'["`\\]|(?!{_VARIABLE.pattern})\$', r"\\\g<0>", word)
    return f'"{escaped}"'


def _with_paths(words: list[str], rewrite: Callable[[Path], str] = str) -> list[str]:
    """Make each path from the user's folder absolute, and then rewrite it."""
    new_words = []
    for word in words:
        flag, path = find_relative_path(word, Path.cwd())
        new_words.append(word if path is None else flag + rewrite(path))
    return new_words


def _read_help(command: list[str]) -> tuple[str, int | None]:
    """Run the command with --help in an empty home. Return its help or "", and its exit code."""
    with tempfile.TemporaryDirectory() as home:
        try:
            process = subprocess.run(
                [*command, "--help"],
                cwd=home,
                env=inherited_variables() | {"PATH": os.environ.get("PATH", ""), "HOME": home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_HELP_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            return "", None
    output = process.stdout or process.stderr
    usage = printable(re.sub(r"\x1b\[[\d;]*m", "", output)).strip()  # without colours
    # Some programs exit with an error after their help. Any other failure's output is no help.
    if process.returncode != 0 and not _LOOKS_LIKE_HELP.search(usage):
        return "", process.returncode
    if len(usage) > _MOST_HELP_CHARACTERS:
        usage, _, _ = usage[:_MOST_HELP_CHARACTERS].rpartition("\n")
    return usage, process.returncode


def _add_mcp_config(draft: Draft, server: str) -> str:
    """Return the path of the arm's MCP config, given a URL, a config file or a command."""
    if re.match(r"https?://\S+$", server):
        url = hide_in_text(draft, server)
        transport = "sse" if re.search(r"/sse/?(\?|$)", url) else "http"
        return _add_server(draft, {"type": transport, "url": url})
    if server.lower().endswith((".json", ".jsonc", ".toml")):
        file = Path(server).expanduser()
        if file.is_file():
            return _use_config_file(draft, file)
    return _add_server(draft, _entry_for_command(draft, _split_command("--mcp", server)))


def _add_server(draft: Draft, entry: dict[str, Any]) -> str:
    """Add a config with this one server to the draft, and return its path."""
    config = {"mcpServers": {draft.name: entry}}
    draft.texts[_CONFIG_FILE] = json.dumps(config, indent=2) + "\n"
    return _CONFIG_FILE


def _use_config_file(draft: Draft, file: Path) -> str:
    """Pin the npx packages in the user's own config, say what is taken, and return its path."""
    servers = load_servers(file.resolve(), draft.folder.resolve())
    for name, server in servers.items():
        draft.pin_npx_package([server.command or "", *server.args])
        draft.advice += server.notices(name)
    switched_off = [name for name in server_names(file) if name not in servers]
    if switched_off or len(servers) > 1:
        left_out = f", but not the disabled {', '.join(switched_off)}" if switched_off else ""
        draft.advice.append(
            f"the mcp arm gets {', '.join(servers)}{left_out}: to choose, list its `servers` in "
            f"{draft.folder}/experiment.toml"
        )
    return draft.path_to(file)


def _entry_for_command(draft: Draft, words: list[str]) -> dict[str, Any]:
    """Return the config's entry for a local server, from `[NAME=value...] program [word...]`."""
    variables = {}
    while len(words) > 1 and (assignment := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0])):
        name, value = assignment.groups()
        variables[name] = hide_in_value(draft, name, value)
        words = words[1:]
    program = words[0]
    arguments = hide_in_arguments(draft, words[1:])

    program_path = Path(program).expanduser()
    is_a_path = "/" in program
    if not shutil.which(str(program_path.absolute()) if is_a_path else program):
        raise SetupError(f"--mcp: {program} is not a program, a URL or a config file")
    draft.pin_npx_package([program, *arguments])
    if is_a_path:
        program = draft.path_to(program_path)

    entry: dict[str, Any] = {"command": program, "args": _with_paths(arguments, draft.path_to)}
    if variables:
        entry["env"] = variables
    return entry


def _tools_for_twin(draft: Draft, config: str, command: str) -> Listing:
    with tempfile.TemporaryDirectory() as scratch:
        file = draft.folder.resolve() / config
        if config in draft.texts:  # the draft's files are not written yet
            file = Path(scratch, config)
            file.write_text(draft.texts[config], "utf-8")
        tools = _ask_server(draft, file.resolve(), command)
    if not tools.tools:
        raise SetupError(
            "--twin: the server lists no tools. If it has some only in a project, run init there, "
            "and then make such a folder for each trial with `setup` in experiment.toml"
        )
    return tools


def _ask_server(draft: Draft, config: Path, command: str) -> Listing:
    """Ask a server for its tools, in an experiment that is made up for the purpose."""
    folder = draft.folder.resolve()
    names = list(load_servers(config, folder))
    if len(names) > 1:
        raise SetupError(
            f"--twin is made from one server, and {config} has {', '.join(names)}: "
            "give --mcp the command or URL of one"
        )
    arm = Arm(
        name="skill",
        file=config,
        kind="cli",
        twin="mcp",
        tools=["Bash"],
        commands=[command],
        config=str(config),
        probe_env=draft.secrets,
    )
    experiment = Experiment(folder=folder, arms={arm.name: arm}, npm=draft.npm_pins)
    prepared_arm = prepare_arms(experiment, {arm.name: [None]}, "off", frozenset())[arm.name, None]
    # The user typed the command for this folder, and no `setup` has made another one fit for it.
    for name, server in prepared_arm.all_servers.items():
        in_users_folder = server.model_copy(update={"cwd": server.cwd or str(Path.cwd())})
        prepared_arm.all_servers[name] = in_users_folder
    preparation = Preparation.of(
        DEFAULT_AGENT,
        experiment,
        [prepared_arm],
        model=None,
        pays=False,
        executable=None,
        owner=secrets.token_hex(8),
    )
    try:
        for server in prepared_arm.all_servers.values():
            for name in sorted(server.variables(required=True)):
                if not (os.environ.get(name) or name in draft.secrets):
                    raise SetupError(f"it needs the variable {name}: set that in the shell")
        with probe(preparation, prepared_arm) as launch:
            return Listing.of_twin(launch)
    except SetupError as error:
        raise SetupError(f"--twin must ask the server for its tools, but {error}") from None
