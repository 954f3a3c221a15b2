"""`clivsmcp judge`: ask a model for its opinion of a run. The `judge` package does the asking."""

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

_LONGEST_PROGRESS_LINE = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp judge`."""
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
    """Judge the run and print the opinions. Return 1 if some question has no valid answer."""
    run = open_run(arguments.run)
    settings = run.settings()
    refuse_replay(settings)
    if arguments.rehearse and settings.mode == "live":
        raise SetupError(
            "--rehearse would put a script's words in a live run's report: leave it out"
        )
    if not _has_trials_to_judge(run):
        raise SetupError(f"{arguments.run} has no scored trial of a working arm to judge")
    asker = asker_for(run, settings, arguments, pays=not arguments.rehearse)

    why_unfinished = None
    # A second judge waits for the lock, and then finds the first one's answers.
    with interrupt_on_termination(), locked(run.path / ".work" / "judge.lock"):
        try:
            client = JudgeClient(run, asker, arguments.budget, _print_progress)
            all_answers_valid = judge_run(run, asker.hooks, client.ask)
            if not all_answers_valid:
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


def _has_trials_to_judge(run: RunFolder) -> bool:
    """Whether the run has a scored trial of an arm that is expected to pass."""
    results, _ = run.results()
    return any(is_judged(result) for result in results)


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
    experiment = experiment_without_tools(run.path, settings.npm).model_copy(
        update={"models": {run_agent.name: run_agent.model}, "prices": run_agent.prices}
    )
    arms = list(experiment.arms)
    preparation = build_preparation(experiment, arms, arguments, pays=pays)
    return Asker(hooks, dataclasses.replace(preparation, measures_model=False))


def _print_progress(opinion: Opinion, is_cached: bool) -> None:
    """Print a line on an answer that has just come: what it is about, and what it cost."""
    subject = opinion.arm or "the ranking"
    line = f"{opinion.task}, {subject}: {_describe_cost(opinion, is_cached)}"
    if opinion.problem:
        line += f", {opinion.problem}"
    print(one_line(line, _LONGEST_PROGRESS_LINE), flush=True)


def _describe_cost(opinion: Opinion, is_cached: bool) -> str:
    """Say what one answer cost."""
    if is_cached:
        return "cached"
    if opinion.cost_usd is None:
        return "cost unknown"
    if opinion.mode == "rehearsal":
        return f"~${opinion.cost_usd:.3f}"  # only an estimate
    return f"${opinion.cost_usd:.3f}"
