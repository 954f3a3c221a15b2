"""The arguments that several commands take, and opening the runs and experiments they name."""

import argparse
import re
import shutil
from pathlib import Path
from typing import get_args

from .._util.text import suggest
from ..config.experiment import DEFAULT_AGENT, EXPERIMENT_FILE, Experiment, load_experiment
from ..records.base import Design, SetupError
from ..records.run import RunSettings
from ..run.loading import close_abandoned, experiment_folder
from ..sandbox.confinement import Confine
from ..sandbox.environment import load_env_files
from ..store.run_folder import RunFolder


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="a run's folder, such as experiments/git/runs/NAME"
    )


def add_experiment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "experiment", type=Path, metavar="EXPERIMENT", help="an experiment's folder"
    )


def add_experiments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "experiments",
        nargs="*",
        type=Path,
        metavar="EXPERIMENT",
        help="an experiment's folder (default: this folder, or those in experiments/)",
    )


def add_names(parser: argparse.ArgumentParser, flag: str, description: str) -> None:
    """Add an option whose value is a list of names: `--arm a,b --arm c` gives three."""
    parser.add_argument(
        flag,
        action="extend",
        type=names,
        default=[],
        metavar="NAME",
        help=f"{description} (repeatable or comma-separated)",
    )


def add_tiers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tier",
        action="extend",
        type=tier,
        default=[],
        help="only the tasks of these tiers, which are numbered groups of tasks "
        "(repeatable or comma-separated)",
    )


def add_agent_options(
    parser: argparse.ArgumentParser,
    default_agent: str = DEFAULT_AGENT,
    default_model: str = "the experiment's",
) -> None:
    """Add the options that `arms.build_preparation` reads. The defaults are only for the help."""
    parser.add_argument(
        "--agent",
        metavar="NAME",
        help=f"the agent: claude, codex, opencode or one from a plugin (default: {default_agent})",
    )
    parser.add_argument("--model", help=f"the model (default: {default_model})")
    add_program_options(parser)


def add_program_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that depend on this machine, which a run does not store."""
    parser.add_argument(
        "--claude", type=program, metavar="PATH", help="use this Claude Code, not the pinned one"
    )
    parser.add_argument(
        "--confine",
        choices=get_args(Confine),
        default="auto",
        help="whether to keep the agent from your files and services: require fails without "
        "a sandbox, and auto uses one where it works (default: auto)",
    )


def add_design(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--design",
        choices=get_args(Design),
        help="isolated gives each arm only its own tool, and deployed also gives it the agent's "
        "usual tools (default: the experiment's)",
    )


# The next five are for `type=`. argparse shows their names: "invalid tier value: 'x'".


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def tier(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def program(text: str) -> Path:
    """Return the absolute path of a program, given its path or its name on PATH."""
    path = shutil.which(text) or text
    return Path(path).expanduser().absolute()


def percentage(text: str) -> float:
    """A bare 10 is refused, because it could mean ten percent or ten times."""
    if re.fullmatch(r"\d+(\.\d+)? ?%", text):  # 10%, 2.5 %
        return float(text.removesuffix("%")) / 100
    if re.fullmatch(r"0|0?\.\d+", text):  # 0, 0.1, .1
        return float(text)
    raise argparse.ArgumentTypeError(f"give a percentage such as 10%, or 0.1, not {text!r}")


def dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(\d+\.?\d*|\.\d+)", text):  # 2, 2.50, $2.50, .5
        raise argparse.ArgumentTypeError(f"give a sum of 0 or more, such as 2.50, not {text!r}")
    return float(text.removeprefix("$"))


def open_run(path: Path) -> RunFolder:
    """Open a stored run, and store a result for each attempt that a killed process left open."""
    run = RunFolder.open(path)
    close_abandoned(run)
    return run


def load_env_files_of_run(run: RunFolder, settings: RunSettings) -> None:
    load_env_files(experiment_folder(run, settings), Path.cwd())


def find_experiments(named_paths: list[Path]) -> list[Path]:
    """Return the paths that the user named, or else the experiments here and in experiments/."""
    if named_paths:
        return named_paths
    here = Path()
    return [*here.glob(EXPERIMENT_FILE), *sorted(here.glob(f"experiments/*/{EXPERIMENT_FILE}"))]


def open_experiment(path: Path, design: Design | None = None) -> Experiment:
    """Load an experiment and its .env files, given its folder or its experiment.toml."""
    folder = path.parent if path.name == EXPERIMENT_FILE else path
    experiment = load_experiment(folder, design)
    load_env_files(experiment.folder, Path.cwd())
    return experiment


def choose_arms(asked_for: list[str], known: list[str]) -> list[str]:
    """Return the arms that --arm names, or all if it names none, in the order of `known`."""
    if not asked_for:
        return known
    for name in asked_for:
        if name not in known:
            raise SetupError(f"--arm {name} is not an arm here: {suggest(name, known)}")
    return [name for name in known if name in asked_for]


def refuse_replay(settings: RunSettings) -> None:
    """For a command that needs a model's own trials."""
    if settings.replay_of is not None:
        raise SetupError(
            f"the run {settings.run} is a replay: use the live run {settings.replay_of.run}"
        )


def refuse_unfinished(run: RunFolder) -> None:
    for slot in run.pending():
        raise SetupError(f"{slot.key} is under way in {run.path}: wait for it to end")
