"""The `clivsmcp` command, which does everything but run trials: pytest does that.

Start at `COMMANDS_BY_GROUP`. Each command is a module, and `export.py` is a short example. They
share `arguments.py` (options, and the runs and experiments that those name) and `arms.py`
(starting an arm outside pytest).
"""

import argparse
import os
import sys
import textwrap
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

# The commands, under their headings in `clivsmcp --help`. Each has a module of its name, with:
#
#   SUMMARY                 its line in `clivsmcp --help`
#   DESCRIPTION             the text at the top of `clivsmcp COMMAND --help`
#   add_arguments(parser)   declares its arguments, each with a help text
#   main(arguments)         does the work and returns the exit code; raises SetupError on bad input
COMMANDS_BY_GROUP = {
    "get started": ["audit", "init", "setup", "doctor"],
    "get the answer, act on it, and guard it": ["report", "improve", "compare"],
    "before you pay": ["verify-arms", "footprint", "plan"],
    "look closer": ["judge", "export"],
    "look after stored runs": ["merge", "recompute", "redact", "clean"],
}
COMMANDS = [name for names in COMMANDS_BY_GROUP.values() for name in names]

_HELP_WIDTH = 80
_EXIT_BAD_INPUT = 2
_EXIT_INTERRUPTED = 130  # what a shell reports after Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit code."""
    if argv is None:
        argv = sys.argv[1:]
    # Importing every command is slow, so that is done only when argparse must list them.
    needed = [argv[0]] if argv and argv[0] in COMMANDS else COMMANDS
    arguments = _build_parser(needed).parse_args(argv)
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


def _build_parser(command_names: list[str]) -> argparse.ArgumentParser:
    modules = {
        name: import_module("." + name.replace("-", "_"), __name__) for name in command_names
    }
    lines = ["Set up, inspect and report on experiments. Run one with `pytest EXPERIMENT`."]
    for group, names in COMMANDS_BY_GROUP.items():
        lines += ["", f"{group}:"]
        lines += [f"  {name:<13}{modules[name].SUMMARY}" for name in names if name in modules]
    closing = f"{ABOUT_ARM} {ABOUT_TRIAL} For more, run `clivsmcp COMMAND --help`."
    parser = argparse.ArgumentParser(
        prog="clivsmcp",
        description="\n".join(lines),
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
