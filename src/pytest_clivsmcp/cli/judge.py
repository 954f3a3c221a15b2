"""clivsmcp judge"""

import argparse
from pathlib import Path

from .._util.locks import locked
from .._util.signals import interrupt_on_termination
from .._util.text import one_line
from ..agents.launch import Preparation
from ..judge.client import BudgetReached, JudgeClient
from ..judge.passes import judge_run
from ..records.base import SetupError
from ..records.opinion import Opinion, is_judged
from ..records.run import RunSettings
from ..report import Report
from ..report.opinions import opinions
from ..report.terminal import terminal_lines
from ..run.abandoned import stored_hooks
from ..run.loading import load_run
from ..sandbox.environment import load_env_files
from ..store.run_folder import RunFolder
from .arguments import AddCommand, add_agent_options, add_run, dollars, open_run
from .arms import preparation_of, toolless


def register(add_command: AddCommand) -> None:
    parser = add_command(
        "judge",
        help="ask a model what worked and what failed, and to rank the arms",
        description="This calls a model with your credentials. Its opinion changes no outcome.",
    )
    add_run(parser)
    parser.add_argument(
        "--budget",
        type=dollars,
        metavar="USD",
        help="stop once the judge has spent this on the run",
    )
    parser.add_argument("--rehearse", action="store_true", help="a scripted judge, for a rehearsal")
    add_agent_options(parser, "the run's")
    parser.set_defaults(handler=judge)


def judge(arguments: argparse.Namespace) -> int:
    run = open_run(arguments.run)
    settings = run.settings()
    if arguments.rehearse and settings.mode == "live":
        raise SetupError(
            "--rehearse would put a script's words in a live run's report: leave it out"
        )
    if not any(map(is_judged, run.results()[0])):
        raise SetupError(f"{arguments.run} has no scored trial of a working arm to judge")
    load_env_files((run.path / (settings.source or ".")).resolve(), Path.cwd())
    hooks, preparation = stored_hooks(run, settings), _preparation(run, settings, arguments)
    stop = None
    # A second judge waits, and then finds the first one's answers.
    with interrupt_on_termination(), locked(run.path / ".work" / "judge.lock"):
        try:
            whole = judge_run(
                run, hooks, JudgeClient(run, hooks, preparation, arguments.budget, _tell).ask
            )
        except BudgetReached as reached:
            whole, stop = False, f"the budget is reached ({reached}): raise it to judge the rest"
        finally:
            report = Report(load_run(run.path))
            files = report.write_in_folder([])
    print(*terminal_lines(opinions(report.summary)), *(f"report: {f}" for f in files), sep="\n")
    if not whole:
        print(stop or "some answers were not valid: the same command asks for those again")
    return 0 if whole else 1


def _tell(opinion: Opinion, cached: bool) -> None:
    about = "~" * (opinion.mode == "rehearsal")
    cost = "cost unknown" if opinion.cost_usd is None else f"{about}${opinion.cost_usd:.3f}"
    facts = ", ".join(filter(None, ["cached" if cached else cost, opinion.problem]))
    print(one_line(f"{opinion.task}, {opinion.arm or 'the ranking'}: {facts}", 300), flush=True)


def _preparation(
    run: RunFolder, settings: RunSettings, arguments: argparse.Namespace
) -> Preparation:
    """The run stands in for its experiment, which may be far away."""
    arguments.agent = arguments.agent or settings.agent.name
    experiment = toolless(run.path, settings.npm).model_copy(
        update={
            "models": {settings.agent.name: settings.agent.model},
            "prices": settings.agent.prices,
        }
    )
    return preparation_of(experiment, list(experiment.arms), arguments, pays=not arguments.rehearse)
