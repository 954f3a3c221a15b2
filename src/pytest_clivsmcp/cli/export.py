"""`clivsmcp export`: write each trial of a run in a format that other tools read."""

import argparse
import json
from pathlib import Path

from .._util.text import plural
from ..records.base import SetupError
from ..records.transcript import Transcript
from ..report.document import write_text
from ..report.exports import trajectory
from ..run.loading import abandoned_results, hooks_for_reading
from ..store.run_folder import RunFolder
from ..store.transcripts import Lines
from . import ABOUT_TRIAL
from .arguments import add_run

SUMMARY = "write each trial as a trajectory, for other tools"
DESCRIPTION = (
    "Write each trial of a run as a trajectory: a JSON file of the agent's steps, which other "
    f"tools can read. Exits with 1 if a result or a transcript could not be read. {ABOUT_TRIAL}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--format",
        choices=["atif"],
        default="atif",
        help="the only format is ATIF, Harbor's Agent Trajectory Interchange Format",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder to write in (default: atif/ in the run's folder)",
    )


def main(arguments: argparse.Namespace) -> int:
    """Write ARM/TASK/N.json for each trial whose agent started."""
    run = RunFolder.open(arguments.run)
    hooks = hooks_for_reading(run, run.settings())
    folder: Path = arguments.output or arguments.run / "atif"
    if folder.resolve() in (run.path / "results", run.path / ".work"):
        raise SetupError(f"{folder} holds the run's own results: name another folder")

    results, problems = run.results()
    results += abandoned_results(run, run.settings())
    started_results = [result for result in results if result.agent_started]
    for result in started_results:
        slot = run.slot(result.key)
        if slot.transcript.is_file():
            transcript = hooks.parse(Lines(slot.transcript))
        else:
            transcript = Transcript()
            problems.append(f"{result.key} has no transcript, so only its totals are written")
        document = trajectory(result, slot.read_prompt(), transcript)
        text = json.dumps(document, indent=1, ensure_ascii=False)
        write_text(folder / result.arm / result.task / f"{result.trial}.json", text + "\n")

    for problem in problems:
        print(problem)
    print(f"wrote {plural(len(started_results), 'file')} in {folder}")
    unstarted_count = len(results) - len(started_results)
    if unstarted_count:
        print(f"left out: {plural(unstarted_count, 'trial')} whose agent never started")
    return 1 if problems else 0
