"""`clivsmcp init`: start an experiment. The `scaffold` package makes its files."""

import argparse
from pathlib import Path

from ..config.experiment import load_experiment
from ..records.base import PLAIN_NAME_RULE, SetupError, is_plain_name
from ..targets.registry import targets_of
from .scaffold.bundled import bundled_files, bundled_names
from .scaffold.own_tool import draft_experiment
from .scaffold.writing import write_new_files

SUMMARY = "start an experiment in experiments/NAME"
DESCRIPTION = (
    "Start an experiment in experiments/NAME. With --cli or --mcp, it is about your own tool. "
    "With neither, it is a copy of a bundled example. No file is overwritten."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp init`."""
    parser.add_argument(
        "name",
        metavar="NAME",
        help="your tool's name, or a bundled experiment: playwright, github or terminal",
    )
    parser.add_argument("--cli", metavar="COMMAND", help="the command that starts your CLI")
    parser.add_argument(
        "--mcp",
        metavar="SERVER",
        help="your MCP server: the command that starts it, its URL, or a config file such as "
        ".mcp.json, opencode.json or Codex's config.toml",
    )
    parser.add_argument(
        "--twin",
        action="store_true",
        help="generate the surface that your tool lacks: a CLI and a skill from --mcp, "
        "or a server from --cli",
    )


def main(arguments: argparse.Namespace) -> int:
    """Write the experiment's files, and tell the user what to do next."""
    name = arguments.name
    if not is_plain_name(name):
        raise SetupError(f"the name {name!r} must be {PLAIN_NAME_RULE}")
    if arguments.twin and bool(arguments.cli) == bool(arguments.mcp):
        raise SetupError("--twin generates one surface from the other: give --cli or --mcp alone")
    if arguments.cli or arguments.mcp:
        draft = draft_experiment(name, arguments.cli, arguments.mcp, twin=arguments.twin)
        files = draft.files_to_write()
        advice = draft.advice
    elif name in bundled_names():
        files = bundled_files(name)
        advice = []
    else:
        raise SetupError(
            f"{name} is not a bundled experiment ({', '.join(bundled_names())}): "
            "for your own tool, add --cli COMMAND and --mcp SERVER"
        )

    written = write_new_files(files)
    for path in files:
        if path in written:
            print(f"wrote {path}")
        else:
            print(f"kept  {path}")

    steps = advice + _steps_to_a_rehearsal(Path("experiments", name))
    print("\nNext, free of charge:")
    for step in steps:
        print(f"  {step}")
    return 0


def _steps_to_a_rehearsal(folder: Path) -> list[str]:
    """Return what the user must install for this experiment, and the command that rehearses it."""
    experiment = load_experiment(folder)
    targets = targets_of(experiment)
    steps = []
    for target in targets:
        if target.lacks_python_extra():
            steps.append(
                f"install pytest-clivsmcp again, with [{target.name}] after its path or name"
            )
    if targets or experiment.system:
        steps.append(f"clivsmcp setup {folder}")
    steps.append(f"pytest {folder} --rehearse")
    return steps
