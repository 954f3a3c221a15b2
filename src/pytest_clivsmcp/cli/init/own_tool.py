"""An experiment for the user's own tool, from the commands that start it."""

import dataclasses
import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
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
from ...sandbox.prepared_arm import PreparedArm
from ...sandbox.runners import fetch, read_call
from ...sandbox.skills import without_commands
from ...store.redaction import Redactor
from .draft import Draft, hide_in_arguments, hide_in_text, hide_in_value, split_command

_HELP_FLAG = "--help"
_HELP_TIMEOUT_SECONDS = 10
_MOST_HELP_CHARACTERS = 6000
_LOOKS_LIKE_HELP = re.compile(r"^ *(?:usage|options|commands)\b", re.IGNORECASE | re.MULTILINE)
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_COLOUR_CODE = r"\x1b\[[\d;]*m"


@dataclass(frozen=True)
class CliArm:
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
    path: list[str]
    flag: str | None
    usage: str
    fence: str
    secrets: Sequence[str] = ()


def add_cli_arm(draft: Draft, typed_command: str) -> CliArm:
    """Find the user's CLI and read its help. Add a launcher to the draft if it needs one."""
    words, executable = _find_program(draft, split_command("--cli", typed_command))
    program, *arguments = words
    if arguments:
        # The arm allows a program by its name. Without a launcher, `python -m tool` would allow
        # `python`, with all that it can do.
        command = draft.name
        path = ["bin"]
        without_secrets = [program, *hide_in_arguments(draft, arguments)]
        draft.texts[f"bin/{command}"] = _launcher_script(command, without_secrets, executable)
        variables = _VARIABLE.findall(" ".join(without_secrets))
        secrets = list(secret_values({name: name for name in variables}).values())
    else:
        command = Path(program).name
        path = []
        secrets = []
        if "/" in program:
            path.append(draft.path_to(executable.parent))

    call = read_call(words)
    if call is not None:  # in the empty home, the runner would download it
        executable = fetch(call, {}, os.environ.get("PATH", ""), draft.npm_pins, {}).program
        arguments = words[len(call.words) :]
        program = command
    usage, exit_code = _read_help([str(executable.absolute()), *_with_absolute_paths(arguments)])
    # An agent that copied the program's path from its help would leave the arm's surface.
    usage = usage.replace(str(executable.absolute()), Path(program).name)
    if draft.secrets:  # its help may repeat its arguments
        names = {value: name for name, value in draft.secrets.items()}
        usage = Redactor(names, public=[draft.name, command]).credentials(usage)
    if not usage:
        draft.advice.append(
            f"`{command} {_HELP_FLAG}` gave no help, so describe the tool in "
            f"{draft.folder}/skill/SKILL.md"
        )
    # The example task's rehearsal runs the flag, and would stop at a failure.
    flag = _HELP_FLAG if exit_code == 0 else None
    return CliArm(command, path, flag, usage, _code_fence(usage), sorted(secrets))


def _find_program(draft: Draft, words: list[str]) -> tuple[list[str], Path]:
    """Return the command to run, and the file of its program.

    In an npx call, the pinned package's own program takes the place of npx.
    """
    program = os.path.expanduser(words[0])  # noqa: PTH111 - ./tool must keep its dot
    call = read_call(words)
    pinned = draft.pin_npx_package(words)
    if call and pinned:
        program = str(pinned)
        words = [pinned.name, *words[len(call.words) :]]
    executable = shutil.which(program)
    if not executable:
        raise SetupError(f"--cli: {words[0]} is not a program, here or on PATH")
    return words, Path(executable)


def _launcher_script(launcher_name: str, words: list[str], executable: Path) -> str:
    """Return a shell script that runs the command from any folder, with further arguments."""
    program, *arguments = words
    # By its bare name, a program that is called the same as the launcher would be the launcher.
    if "/" in program or program == launcher_name:
        program = str(executable.absolute())
    command_line = " ".join(map(_shell_word, _with_absolute_paths([program, *arguments])))
    return f'#!/bin/sh\nexec {command_line} "$@"\n'


def _shell_word(word: str) -> str:
    """Quote a word so that the shell fills in each ${VARIABLE} in it, and changes nothing else."""
    if not _VARIABLE.search(word):
        return shlex.quote(word)
    escaped = re.sub(rf'["`\\]|(?!{_VARIABLE.pattern})\$', r"\\\g<0>", word)
    return f'"{escaped}"'


def _with_absolute_paths(words: list[str]) -> list[str]:
    """Return the words, with each relative path in them made absolute."""
    new_words = []
    for word in words:
        flag, path = find_relative_path(word, Path.cwd())
        if path is None:
            new_words.append(word)
        else:
            new_words.append(f"{flag}{path}")
    return new_words


def _read_help(command: list[str]) -> tuple[str, int | None]:
    """Run the command with --help in an empty home. Return its help or "", and its exit code."""
    with tempfile.TemporaryDirectory() as home:
        try:
            process = subprocess.run(
                [*command, _HELP_FLAG],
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
    usage = printable(re.sub(_COLOUR_CODE, "", output)).strip()
    # Some programs exit with an error after their help. Any other failure's output is no help.
    if process.returncode != 0 and not _LOOKS_LIKE_HELP.search(usage):
        return "", process.returncode
    if len(usage) > _MOST_HELP_CHARACTERS:
        usage, _, _ = usage[:_MOST_HELP_CHARACTERS].rpartition("\n")
    return usage, process.returncode


def _code_fence(text: str) -> str:
    """Return three backticks, or more if the text has so many that they would end the block."""
    fence = "```"
    while fence in text:
        fence += "`"
    return fence


_CONFIG_FILE = "servers.json"

_URL = r"https?://\S+$"
_SSE_URL = r"/sse/?(\?|$)"  # the URL's path ends in /sse
_ASSIGNMENT = r"(?P<name>[A-Za-z_]\w*)=(?P<value>.*)"  # API_KEY=abc


def add_mcp_config(draft: Draft, server: str) -> str:
    """Return the path of the arm's MCP config, given a URL, a config file or a command.

    For a URL or a command, add a new config to the draft.
    """
    if re.match(_URL, server):
        entry = _entry_for_url(draft, server)
    elif _is_config_file(server):
        return _use_config_file(draft, Path(server).expanduser())
    else:
        entry = _entry_for_command(draft, split_command("--mcp", server))
    return add_server(draft, entry)


def add_server(draft: Draft, entry: dict[str, Any]) -> str:
    """Add a config with this one server to the draft, and return its path."""
    config = {"mcpServers": {draft.name: entry}}
    draft.texts[_CONFIG_FILE] = json.dumps(config, indent=2) + "\n"
    return _CONFIG_FILE


def _is_config_file(server: str) -> bool:
    """Whether the value of --mcp names a JSON or TOML file that exists."""
    is_named_so = server.lower().endswith((".json", ".jsonc", ".toml"))
    return is_named_so and Path(server).expanduser().is_file()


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


def _entry_for_url(draft: Draft, url: str) -> dict[str, Any]:
    """Return the config's entry for a remote server."""
    url = hide_in_text(draft, url)
    transport = "sse" if re.search(_SSE_URL, url) else "http"
    return {"type": transport, "url": url}


def _entry_for_command(draft: Draft, words: list[str]) -> dict[str, Any]:
    """Return the config's entry for a local server, from `[NAME=value...] program [word...]`."""
    variables, words = _split_off_variables(draft, words)
    program = words[0]
    arguments = hide_in_arguments(draft, words[1:])

    program_path = Path(program).expanduser()
    is_a_path = "/" in program
    if not shutil.which(str(program_path.absolute()) if is_a_path else program):
        raise SetupError(f"--mcp: {program} is not a program, a URL or a config file")
    draft.pin_npx_package([program, *arguments])
    if is_a_path:
        program = draft.path_to(program_path)

    entry: dict[str, Any] = {
        "command": program,
        "args": [_with_path_from_experiment(draft, argument) for argument in arguments],
    }
    if variables:
        entry["env"] = variables
    return entry


def _split_off_variables(draft: Draft, words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables that a command sets in front of its program, and the rest of it."""
    variables = {}
    while len(words) > 1:
        assignment = re.fullmatch(_ASSIGNMENT, words[0])
        if assignment is None:
            break
        name = assignment["name"]
        variables[name] = hide_in_value(draft, name, assignment["value"])
        words = words[1:]
    return variables, words


def _with_path_from_experiment(draft: Draft, argument: str) -> str:
    """If the argument holds a path from the user's folder, make it one from the experiment's."""
    flag, path = find_relative_path(argument, Path.cwd())
    if path is None:
        return argument
    return flag + draft.path_to(path)


# Our Claude Code cuts the description of an MCP tool after 4,096 characters.
_MOST_DESCRIPTION_CHARACTERS = 3900


def with_help_that_fits(cli_arm: CliArm) -> CliArm:
    """Cut the help to what a tool's description can hold, so that both arms are told the same."""
    if len(cli_arm.usage) <= _MOST_DESCRIPTION_CHARACTERS:
        return cli_arm
    start, _, _ = cli_arm.usage[:_MOST_DESCRIPTION_CHARACTERS].rpartition("\n")
    return dataclasses.replace(cli_arm, usage=f"{start}\n\nFor the rest, pass --help.")


def add_server_twin(draft: Draft, cli_arm: CliArm) -> tuple[str, str]:
    """Add the config of a server that runs the CLI. Return its path, and the tool's description."""
    config = add_server(draft, {"command": "python3", "args": ["./server.py"]})
    description = f"Run {cli_arm.command} with these arguments. There is no shell."
    if cli_arm.usage:
        description += f" Its help says:\n\n{cli_arm.usage}"
    return config, description


def read_cli_twin(draft: Draft, config: str, command: str) -> tuple[CliArm, Listing]:
    """Start the server behind the bridge, and return the CLI that this makes, with its tools."""
    folder = draft.folder.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        file = folder / config
        if config in draft.texts:  # the draft's files are not written yet
            file = Path(scratch, config)
            file.write_text(draft.texts[config], "utf-8")
        tools = _ask_server(draft, file.resolve(), command)
    if not tools.tools:
        raise SetupError(
            "--twin: the server lists no tools. If it has some only in a project, run init there, "
            "and then make such a folder for each trial with `setup` in experiment.toml"
        )
    return CliArm(command, path=[], flag="--help", usage="", fence=""), tools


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
        _require_variables(prepared_arm, draft)
        with probe(preparation, prepared_arm) as launch:
            return Listing.of_twin(launch)
    except SetupError as error:
        raise SetupError(f"--twin must ask the server for its tools, but {error}") from None


def _require_variables(prepared_arm: PreparedArm, draft: Draft) -> None:
    for server in prepared_arm.all_servers.values():
        for name in sorted(server.variables(required=True)):
            if not (os.environ.get(name) or name in draft.secrets):
                raise SetupError(f"it needs the variable {name}: set that in the shell")


def draft_experiment(
    name: str, cli_command: str | None, mcp_server: str | None, *, twin: bool = False
) -> Draft:
    """Draft an experiment with a baseline, an arm for each form of the tool, and a first task.

    With `twin`, the form that is not given is generated from the one that is.
    """
    draft = Draft(name)
    skill = _skill_name(name)
    paths_by_template = {"experiment.toml": "experiment.toml", "example.md": "tasks/example.md"}
    variables: dict[str, object] = {"name": name, "skill": skill, "twin": None}
    cli_arm = None
    mcp_config = None
    if cli_command:
        cli_arm = add_cli_arm(draft, cli_command)
        paths_by_template["SKILL.md"] = "skill/SKILL.md"
    if mcp_server:
        mcp_config = add_mcp_config(draft, mcp_server.strip())

    if twin and mcp_config is not None:
        # The tool's bare name may be taken, as `time` and `git` are.
        cli_arm, tools = read_cli_twin(draft, mcp_config, command=f"{skill}-tools")
        variables |= {"twin": "skill", "tools": tools}
        paths_by_template["twin_skill.md"] = "skill/SKILL.md"
    elif twin and cli_arm is not None:
        cli_arm = with_help_that_fits(cli_arm)
        mcp_config, description = add_server_twin(draft, cli_arm)
        variables |= {"twin": "mcp", "description": description}
        paths_by_template["twin_server.py.in"] = "server.py"

    npm = [f"{package}@{version}" for package, version in draft.npm_pins.items()]
    variables |= {"cli": cli_arm, "config": mcp_config, "npm": npm}
    templates = _template_environment()
    for template, path in paths_by_template.items():
        draft.texts[path] = templates.get_template(template).render(variables)
    if cli_arm is not None:  # it quotes the tool
        draft.texts["skill/SKILL.md"] = without_commands(draft.texts["skill/SKILL.md"])
    return draft


def _skill_name(tool_name: str) -> str:
    """Return the name in the form that a skill needs: My_Tool becomes my-tool."""
    hyphenated = re.sub(r"[^a-z0-9]+", "-", tool_name.lower())
    return hyphenated.strip("-") or "tool"


def _template_environment() -> Environment:
    """Return a Jinja environment that reads the files in templates/."""
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        # Tasks have {{placeholders}} of their own.
        variable_start_string="<<",
        variable_end_string=">>",
    )
    environment.filters["quoted"] = _quoted
    environment.filters["subcommands"] = twin_main.subcommands
    environment.filters["describe_tool"] = twin_main.describe_tool
    return environment


def _quoted(value: object) -> str:
    """Write a string or a list as JSON, which TOML and YAML can both read."""
    return json.dumps(value, ensure_ascii=False)
