"""`clivsmcp merge`: join the shards of one run."""

import argparse
from pathlib import Path

from .._util.text import plural
from ..run.merging import merge
from .inputs import open_run

SUMMARY = "join the folders of one run's shards in a new folder"
DESCRIPTION = (
    "Join the shards of one run in a new folder, so that one report covers them all. A shard is "
    "the share of a run that `pytest --clivsmcp-shard I/N` did."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp merge`."""
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a shard's folder")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the new run's folder"
    )


def main(arguments: argparse.Namespace) -> int:
    """Merge the shards, and say which the new run holds if it lacks some."""
    shards = [open_run(path) for path in arguments.runs]
    merged = merge(shards, arguments.output.resolve())
    trial_count = len(list(merged.slots()))
    print(f"merged {plural(trial_count, 'trial')} into {arguments.output}")
    shard_names = merged.settings().shards  # empty once the run is whole
    if shard_names:
        print(f"it holds only the shards {', '.join(shard_names)}")
    return 0
