"""The `clivsmcp` command, which does everything but run trials: pytest does that.

Start at `COMMANDS_BY_GROUP`, which names each command's module. `merge.py` is a short example.
The commands share `arguments.py` (their options), `inputs.py` (the runs and experiments that
those name), `arms.py` (starting an arm outside pytest) and `glossary.py` (words for --help).
"""

import argparse
import os
import sys
import textwrap
from collections import ChainMap
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from .._util.logs import attach_handler, detach_handler
from .._util.text import for_terminal
from ..records.base import SetupError

ABOUT_ARM = "An arm is one way of giving the agent a tool, such as a CLI or an MCP server."
ABOUT_TRIAL = "A trial is one task done once in one arm, and a run is a folder of trials' results."
ABOUT_SURFACE = "An arm's surface is the set of tools and programs that the agent may use in it."
ABOUT_REHEARSAL = "A rehearsal is a free run, in which a script plays the model."


# Each command and its module, under its heading in `clivsmcp --help`. To add a command, add a line
# here and write a module that has:
#
#   SUMMARY                 its line in `clivsmcp --help`
#   DESCRIPTION             the text at the top of `clivsmcp COMMAND --help`
#   add_arguments(parser)   declares its arguments, each with a help text
#   main(arguments)         does the work and returns the exit code; raises SetupError on bad input
COMMANDS_BY_GROUP = {
    "get started": {"audit": ".audit", "init": ".init", "setup": ".setup", "doctor": ".doctor"},
    "get the answer, act on it, and guard it": {
        "report": ".report",
        "improve": ".improve",
        "compare": ".compare",
    },
    "before you pay": {"verify-arms": ".verify_arms", "footprint": ".footprint", "plan": ".plan"},
    "look closer": {"judge": ".judge", "export": ".export"},
    "look after stored runs": {
        "merge": ".merge",
        "recompute": ".recompute",
        "redact": ".redact",
        "clean": ".clean",
    },
}
COMMANDS = dict(ChainMap(*reversed(COMMANDS_BY_GROUP.values())))

_HELP_WIDTH = 80
_EXIT_BAD_INPUT = 2
_EXIT_INTERRUPTED = 130  # what a shell reports after Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit code."""
    if argv is None:
        argv = sys.argv[1:]
    arguments = _build_parser(_commands_to_import(argv)).parse_args(argv)
    log_handler = attach_handler(sys.stderr)
    try:
        return int(arguments.handler(arguments))
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python flushes stdout again when it exits,
        # so point it at something that will not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (SetupError, OSError) as error:
        print(f"clivsmcp: {for_terminal(str(error))}", file=sys.stderr)
        return _EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    finally:
        detach_handler(log_handler)


def _commands_to_import(argv: Sequence[str]) -> list[str]:
    """Return only the command that was asked for, because importing them all is slow.

    With no valid command, return them all, so that argparse can list them.
    """
    if argv and argv[0] in COMMANDS:
        return [argv[0]]
    return list(COMMANDS)


def _build_parser(command_names: list[str]) -> argparse.ArgumentParser:
    """Import these commands, and return a parser that knows their arguments."""
    modules = {name: import_module(COMMANDS[name], __name__) for name in command_names}
    closing = f"{ABOUT_ARM} {ABOUT_TRIAL} For more, run `clivsmcp COMMAND --help`."
    parser = argparse.ArgumentParser(
        prog="clivsmcp",
        description=_overview({name: module.SUMMARY for name, module in modules.items()}),
        epilog=textwrap.fill(closing, _HELP_WIDTH),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("pytest-clivsmcp"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", help="one of the above")
    for name, module in modules.items():
        subparser = subparsers.add_parser(name, description=module.DESCRIPTION)
        module.add_arguments(subparser)
        subparser.set_defaults(handler=module.main)
    return parser


def _overview(summaries: dict[str, str]) -> str:
    """List these commands with their summaries, in their groups."""
    lines = ["Set up, inspect and report on experiments. Run one with `pytest EXPERIMENT`."]
    for group, commands in COMMANDS_BY_GROUP.items():
        lines += ["", f"{group}:"]
        lines += [f"  {name:<13}{summaries[name]}" for name in commands if name in summaries]
    return "\n".join(lines)
