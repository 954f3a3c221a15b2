"""clivsmcp report"""

import argparse

from ..report import summarise_run, write_markdown
from ..report.document import document
from ..report.terminal import terminal_lines
from .arguments import AddCommand, add_run, open_run


def register(add_command: AddCommand) -> None:
    parser = add_command("report", help="print a stored run's tables and rebuild its report.md")
    add_run(parser)
    parser.set_defaults(handler=report)


def report(arguments: argparse.Namespace) -> int:
    run = open_run(arguments.run)
    summary = summarise_run(run)
    print("\n".join(terminal_lines(document(summary))))
    write_markdown(run.report_file, [summary])
    print(f"\nreport: {run.report_file}")
    return 0
