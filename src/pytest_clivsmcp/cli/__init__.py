"""The `clivsmcp` command, which does everything but run trials: pytest does that.

Start at `COMMANDS`, which names one module for each command. `merge.py` is a short example.
The commands share `arguments.py` (their options), `inputs.py` (the runs and experiments that
those name), `arms.py` (starting an arm outside pytest) and `glossary.py` (words for --help).
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from .._util.logs import attach_handler, detach_handler
from .._util.text import for_terminal
from ..records.base import SetupError
from . import glossary

# Each command and its module, in the order of `clivsmcp --help`. To add a command, add a line here
# and write a module that has:
#
#   SUMMARY                 its line in `clivsmcp --help`
#   DESCRIPTION             the text at the top of `clivsmcp COMMAND --help`
#   add_arguments(parser)   declares its arguments, each with a help text
#   main(arguments)         does the work and returns the exit code; raises SetupError on bad input
COMMANDS = {
    "init": ".init",
    "setup": ".setup",
    "doctor": ".doctor",
    "verify-arms": ".verify_arms",
    "footprint": ".footprint",
    "report": ".report",
    "compare": ".compare",
    "plan": ".plan",
    "merge": ".merge",
    "judge": ".judge",
    "audit": ".audit",
    "export": ".export",
    "recompute": ".recompute",
    "redact": ".redact",
    "clean": ".clean",
}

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
    parser = argparse.ArgumentParser(
        prog="clivsmcp",
        description="Set up, inspect and report on experiments. pytest runs them.",
        epilog=f"{glossary.ARM} {glossary.TRIAL} For more, run `clivsmcp COMMAND --help`.",
    )
    parser.add_argument("--version", action="version", version=version("pytest-clivsmcp"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in command_names:
        module = import_module(COMMANDS[name], __name__)
        subparser = subparsers.add_parser(name, help=module.SUMMARY, description=module.DESCRIPTION)
        module.add_arguments(subparser)
        subparser.set_defaults(handler=module.main)
    return parser
