"""clivsmcp clean"""

import argparse

from .._util.text import printable
from ..sandbox.ledger import sweep
from .arguments import AddCommand


def register(add_command: AddCommand) -> None:
    parser = add_command("clean", help="remove what a killed run left, as named in the ledger")
    parser.set_defaults(handler=clean)


def clean(arguments: argparse.Namespace) -> int:
    problems = []
    for name, problem in sweep():
        print(
            printable(f"could not clean up {name}: {problem}" if problem else f"cleaned up {name}")
        )
        problems.append(problem)
    if not problems:
        print("nothing to clean up")
    return 1 if any(problems) else 0
