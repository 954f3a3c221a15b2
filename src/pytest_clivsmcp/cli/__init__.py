"""The `clivsmcp` command: everything that is not a trial."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from ..logs import attach_handler, detach_handler
from ..records.base import SetupError
from ..records.text import printable
from . import (
    audit,
    clean,
    compare,
    doctor,
    footprint,
    init,
    judge,
    merge,
    plan,
    report,
    revise,
    setup,
    verify_arms,
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="clivsmcp", description="Set up, inspect and report on experiments. pytest runs them."
    )
    parser.add_argument("--version", action="version", version=version("pytest-clivsmcp"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    before_a_run = (init, setup, doctor, verify_arms, footprint)
    for module in (*before_a_run, report, compare, plan, merge, judge, audit, revise, clean):
        module.register(commands.add_parser)
    arguments = parser.parse_args(argv)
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
