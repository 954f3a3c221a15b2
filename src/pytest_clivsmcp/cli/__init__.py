"""The `clivsmcp` command: everything that is not a trial."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from .._util.logs import attach_handler, detach_handler
from .._util.text import printable
from ..records.base import SetupError

# Each command's module, in the order of the help.
_MODULES = {
    name: {"recompute": "revise", "redact": "revise"}.get(name, name.replace("-", "_"))
    for name in (
        *("init", "setup", "doctor", "verify-arms", "footprint"),
        *("report", "compare", "plan", "merge", "judge", "audit", "export"),
        *("recompute", "redact", "clean"),
    )
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="clivsmcp", description="Set up, inspect and report on experiments. pytest runs them."
    )
    parser.add_argument("--version", action="version", version=version("pytest-clivsmcp"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    words = sys.argv[1:] if argv is None else argv
    # Only the command that is asked for is imported.
    asked = [_MODULES[word] for word in words[:1] if word in _MODULES]
    for module in asked or dict.fromkeys(_MODULES.values()):
        import_module(f".{module}", __name__).register(commands.add_parser)
    arguments = parser.parse_args(words)
    handler = attach_handler(sys.stderr)
    try:
        return int(arguments.handler(arguments))
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (SetupError, OSError) as error:
        print(f"clivsmcp: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        detach_handler(handler)
