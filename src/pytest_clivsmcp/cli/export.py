"""clivsmcp export"""

import argparse
import json
from pathlib import Path

from .._util.text import plural
from ..records.base import SetupError
from ..records.transcript import Transcript
from ..report import write_text
from ..report.atif import trajectory
from ..run.abandoned import stored_hooks
from ..store.transcripts import Lines
from .arguments import AddCommand, add_run, open_run


def register(add_command: AddCommand) -> None:
    parser = add_command("export", help="write each trial as a trajectory, for other tools")
    add_run(parser)
    parser.add_argument("--format", choices=["atif"], default="atif", help="Harbor's format")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: atif/ in the run"
    )
    parser.set_defaults(handler=export)


def export(arguments: argparse.Namespace) -> int:
    run = open_run(arguments.run)
    hooks, folder = stored_hooks(run, run.settings()), arguments.output or arguments.run / "atif"
    if folder.resolve() in (run.path / "results", run.path / ".work"):
        raise SetupError(f"{folder} holds the run's own results: name another folder")
    results, problems = run.results()
    started = [result for result in results if result.agent_started]
    for result in started:
        slot = run.slot(result.key)
        if not slot.transcript.is_file():
            problems.append(f"{result.key} has no transcript, so only its totals are written")
        transcript = (
            hooks.parse(Lines(slot.transcript)) if slot.transcript.is_file() else Transcript()
        )
        text = json.dumps(
            trajectory(result, slot.read_prompt(), transcript), indent=1, ensure_ascii=False
        )
        write_text(folder / result.arm / result.task / f"{result.trial}.json", text + "\n")
    print(*problems, f"wrote {plural(len(started), 'file')} in {folder}", sep="\n")
    if unstarted := len(results) - len(started):
        print(f"left out: {plural(unstarted, 'trial')} whose agent never started")
    return 1 if problems else 0
