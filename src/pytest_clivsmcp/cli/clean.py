"""`clivsmcp clean`: carry out the clean-ups that a killed run left in the ledger."""

import argparse

from .._util.text import printable
from ..sandbox.ledger import sweep

SUMMARY = "remove what a killed run left behind"
DESCRIPTION = (
    "Remove what a killed run left behind, such as processes, temporary folders and test "
    "repositories. A run notes each of these in a ledger in the cache folder, and nothing else is "
    "touched. Exits with 1 if something could not be removed."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has none."""


def main(arguments: argparse.Namespace) -> int:
    had_entries = False
    exit_code = 0
    for name, problem in sweep():
        had_entries = True
        if problem:
            print(printable(f"could not clean up {name}: {problem}"))
            exit_code = 1
        else:
            print(printable(f"cleaned up {name}"))
    if not had_entries:
        print("nothing to clean up")
    return exit_code
