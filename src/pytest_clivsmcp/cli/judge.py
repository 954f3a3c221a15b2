"""`clivsmcp judge`: ask a model for its opinion of a run. `report/judge.py` has the questions."""

import argparse
import dataclasses

from .._util.locks import locked
from .._util.signals import interrupt_on_termination
from .._util.text import one_line
from ..records.base import SetupError
from ..records.run import Opinion, RunSettings, is_judged
from ..report.asking import Asker
from ..report.blocks import terminal_lines
from ..report.document import Report
from ..report.judge import BudgetReached, JudgeClient, judge_run
from ..report.sections import opinions
from ..run.loading import load_run, stored_hooks
from ..store.run_folder import RunFolder
from . import ABOUT_ARM, ABOUT_REHEARSAL
from .arguments import (
    add_agent_options,
    add_run,
    dollars,
    load_env_files_of_run,
    open_run,
    refuse_replay,
)
from .arms import build_preparation, experiment_without_tools

SUMMARY = "ask a model what worked and what failed, and to rank the arms"
DESCRIPTION = (
    "Ask a model what worked and what failed in a run, and to rank the arms. This calls a model "
    "with your credentials. Its opinion goes in the report, and changes no outcome. "
    f"{ABOUT_ARM} {ABOUT_REHEARSAL}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--budget",
        type=dollars,
        metavar="USD",
        help="stop once the judge has spent this on the run (default: $25 for one command)",
    )
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="use a scripted judge: no key, no cost; only for a run that is itself a rehearsal",
    )
    add_agent_options(parser, default_agent="the run's", default_model="the run's")


def main(arguments: argparse.Namespace) -> int:
    run = open_run(arguments.run)
    settings = run.settings()
    refuse_replay(settings)
    if arguments.rehearse and settings.mode == "live":
        raise SetupError(
            "--rehearse would put a script's words in a live run's report: leave it out"
        )
    results, _ = run.results()
    if not any(map(is_judged, results)):
        raise SetupError(f"{arguments.run} has no scored trial of a working arm to judge")
    asker = asker_for(run, settings, arguments, pays=not arguments.rehearse)

    why_unfinished = None
    # A second judge waits for the lock, and then finds the first one's answers.
    with interrupt_on_termination(), locked(run.path / ".work" / "judge.lock"):
        try:
            client = JudgeClient(run, asker, arguments.budget, _print_progress)
            if not judge_run(run, asker.hooks, client.ask):
                why_unfinished = (
                    "some answers were not valid: the same command asks for those again"
                )
        except BudgetReached as reached:
            why_unfinished = f"the budget is reached ({reached}): raise it to judge the rest"
        finally:
            # Even after an error, the run's report files should show the answers so far.
            report = Report(load_run(run.path))
            report_files = report.write_in_folder([])

    lines = list(terminal_lines(opinions(report.summary)))
    lines += [f"report: {file}" for file in report_files]
    print("\n".join(lines))
    if why_unfinished:
        print(why_unfinished)
        return 1
    return 0


def asker_for(
    run: RunFolder, settings: RunSettings, arguments: argparse.Namespace, *, pays: bool
) -> Asker:
    """Prepare an agent with no tools: by default the run's own agent, with the run's model.

    All of it comes from run.json, because the experiment may not be on this machine.
    """
    load_env_files_of_run(run, settings)
    hooks = stored_hooks(run, settings)
    run_agent = settings.agent
    if not arguments.agent:
        arguments.agent = run_agent.name
    experiment = experiment_without_tools(run.path).model_copy(
        update={
            "npm": settings.npm,
            "models": {run_agent.name: run_agent.model},
            "prices": run_agent.prices,
        }
    )
    arms = list(experiment.arms)
    preparation = build_preparation(experiment, arms, arguments, pays=pays)
    return Asker(hooks, dataclasses.replace(preparation, measures_model=False))


def _print_progress(opinion: Opinion, is_cached: bool) -> None:
    if is_cached:
        cost = "cached"
    elif opinion.cost_usd is None:
        cost = "cost unknown"
    elif opinion.mode == "rehearsal":
        cost = f"~${opinion.cost_usd:.3f}"  # only an estimate
    else:
        cost = f"${opinion.cost_usd:.3f}"
    line = f"{opinion.task}, {opinion.arm or 'the ranking'}: {cost}"
    if opinion.problem:
        line += f", {opinion.problem}"
    print(one_line(line, 300), flush=True)
