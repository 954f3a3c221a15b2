"""clivsmcp merge"""

import argparse
from pathlib import Path

from .._util.text import plural
from ..run.merging import merge
from .arguments import AddCommand, open_run


def register(add_command: AddCommand) -> None:
    parser = add_command("merge", help="join the folders of one run's shards in a new folder")
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a shard's folder")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the new run's folder"
    )
    parser.set_defaults(handler=_merge)


def _merge(arguments: argparse.Namespace) -> int:
    run = merge([open_run(path) for path in arguments.runs], arguments.output.resolve())
    print(f"merged {plural(len(list(run.slots())), 'trial')} into {arguments.output}")
    if shards := run.settings().shards:
        print(f"it holds only the shards {', '.join(shards)}")
    return 0
