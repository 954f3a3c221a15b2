"""Turning `init --twin` into the surface that a tool lacks."""

import dataclasses
import os
import secrets
import tempfile
from pathlib import Path

from ...agents.launch import Preparation
from ...agents.mcp_client import Listing
from ...agents.probing import probe
from ...config.arm import Arm
from ...config.experiment import DEFAULT_AGENT, Experiment
from ...config.server_files import load_servers
from ...records.base import SetupError
from ...run.prepare_arms import prepare_arms
from ...sandbox.prepared_arm import PreparedArm
from .cli_arm import CliArm
from .draft import Draft
from .mcp_arm import add_server

# Our Claude Code cuts the description of an MCP tool after 4,096 characters.
_MOST_HELP_CHARACTERS = 3900


def with_help_that_fits(cli_arm: CliArm) -> CliArm:
    """Cut the help to what a tool's description can hold, so that both arms are told the same."""
    if len(cli_arm.usage) <= _MOST_HELP_CHARACTERS:
        return cli_arm
    start, _, _ = cli_arm.usage[:_MOST_HELP_CHARACTERS].rpartition("\n")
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
        with probe(preparation, prepared_arm, []) as launch:
            return Listing.of_twin(launch)
    except SetupError as error:
        raise SetupError(f"--twin must ask the server for its tools, but {error}") from None


def _require_variables(prepared_arm: PreparedArm, draft: Draft) -> None:
    for server in prepared_arm.all_servers.values():
        for name in sorted(server.variables(required=True)):
            if not (os.environ.get(name) or name in draft.secrets):
                raise SetupError(f"it needs the variable {name}: set that in the shell")
