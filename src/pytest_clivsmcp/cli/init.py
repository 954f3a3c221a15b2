"""clivsmcp init"""

import argparse
from pathlib import Path

from ..config.experiment import load_experiment
from ..records.base import PLAIN_NAME_RULE, SetupError, is_plain_name
from ..targets.registry import targets_of
from .arguments import AddCommand
from .scaffold import write_new
from .scaffold.bundled import bundled_files, bundled_names
from .scaffold.own_tool import Scaffold


def register(add_command: AddCommand) -> None:
    parser = add_command(
        "init",
        help="start an experiment in experiments/NAME",
        description="With --cli or --mcp, it starts an experiment on your own tool. With neither, "
        "it copies a bundled one. It overwrites nothing.",
    )
    parser.add_argument(
        "name", metavar="NAME", help="your tool's, or playwright, github or terminal"
    )
    parser.add_argument("--cli", metavar="COMMAND", help="how the CLI is started")
    parser.add_argument("--mcp", metavar="SERVER", help="its command, its URL, or a config file")
    parser.set_defaults(handler=init)


def init(arguments: argparse.Namespace) -> int:
    name, folder = arguments.name, Path("experiments", arguments.name)
    if not is_plain_name(name):
        raise SetupError(f"the name {name!r} must be {PLAIN_NAME_RULE}")
    scaffold = Scaffold(name)
    if arguments.cli or arguments.mcp:
        files = scaffold.files(arguments.cli, arguments.mcp)
    elif name in bundled_names():
        files = bundled_files(name)
    else:
        raise SetupError(
            f"{name} is not a bundled experiment ({', '.join(bundled_names())}): "
            "for your own tool, add --cli COMMAND and --mcp SERVER"
        )
    new = write_new(files)
    for path in files:
        print(f"{'wrote' if path in new else 'kept '} {path}")
    experiment, steps = load_experiment(folder), list(scaffold.advice)
    targets = targets_of(experiment)
    for target in targets:
        if target.lacks_python_extra():
            steps.append(
                f"install pytest-clivsmcp again, with [{target.name}] after its path or name"
            )
    if targets or experiment.system:
        steps.append(f"clivsmcp setup {folder}")
    print("\nNext, free of charge:", *steps, f"pytest {folder} --rehearse", sep="\n  ")
    return 0
