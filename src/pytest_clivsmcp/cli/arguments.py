"""Arguments that several commands take."""

import argparse
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from .._util.text import suggest
from ..config.experiment import FILE_NAME, Experiment, load_experiment
from ..records.base import Design, SetupError
from ..run.abandoned import close_abandoned
from ..sandbox.environment import load_env_files
from ..store.run_folder import RunFolder

AddCommand = Callable[..., argparse.ArgumentParser]


def add_names(parser: argparse.ArgumentParser, flag: str, description: str) -> None:
    parser.add_argument(
        flag,
        action="extend",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        default=[],
        metavar="NAME",
        help=f"{description} (repeatable or comma-separated)",
    )


def add_tiers(parser: argparse.ArgumentParser) -> None:
    def tier(text: str) -> list[int]:
        return [int(part) for part in text.split(",")]

    parser.add_argument("--tier", action="extend", type=tier, default=[], help="only these tiers")


def percentage(text: str) -> float:
    """Without its sign, 10 could mean ten percent or ten times."""
    if re.fullmatch(r"\d+(\.\d+)? ?%", text):
        return float(text.removesuffix("%")) / 100
    if re.fullmatch(r"0|0?\.\d+", text):
        return float(text)
    raise argparse.ArgumentTypeError(f"give a percentage such as 10%, or 0.1, not {text!r}")


def dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(\d+\.?\d*|\.\d+)", text):
        raise argparse.ArgumentTypeError(f"give a sum of 0 or more, such as 2.50, not {text!r}")
    return float(text.removeprefix("$"))


def add_agent_options(
    parser: argparse.ArgumentParser, whose_model: str = "the experiment's"
) -> None:
    def program(text: str) -> Path:
        return Path(shutil.which(text) or text).expanduser().absolute()

    parser.add_argument("--agent", metavar="NAME", help="claude, codex, opencode or a plugin's")
    parser.add_argument("--model", help=f"default: {whose_model}")
    parser.add_argument("--claude", type=program, metavar="PATH", help="default: the pinned one")
    parser.add_argument("--confine", choices=["require", "auto", "off"], default="auto")


def add_design(parser: argparse.ArgumentParser) -> None:
    choices = ["isolated", "deployed"]
    parser.add_argument("--design", choices=choices, help="default: the experiment's")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")


def open_run(path: Path) -> RunFolder:
    run = RunFolder.open(path)
    close_abandoned(run)
    return run


def add_experiments(parser: argparse.ArgumentParser) -> None:
    description = "default: this folder, or those in experiments/"
    parser.add_argument("experiments", nargs="*", type=Path, metavar="EXPERIMENT", help=description)


def found_experiments(arguments: argparse.Namespace) -> list[Path]:
    found = [*Path().glob(FILE_NAME), *sorted(Path().glob(f"experiments/*/{FILE_NAME}"))]
    return arguments.experiments or found


def open_experiment(path: Path, design: Design | None = None) -> Experiment:
    experiment = load_experiment(path.parent if path.name == FILE_NAME else path, design)
    load_env_files(experiment.folder, Path.cwd())
    return experiment


def chosen_arms(asked: list[str], known: list[str]) -> list[str]:
    for name in asked:
        if name not in known:
            raise SetupError(f"--arm {name} is not an arm here: {suggest(name, known)}")
    return [name for name in known if name in asked or not asked]
