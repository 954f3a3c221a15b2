"""Opening the runs, experiments and arms that a command's arguments name."""

from pathlib import Path

from .._util.text import suggest
from ..config.experiment import EXPERIMENT_FILE, Experiment, load_experiment
from ..records.base import Design, SetupError
from ..records.run import RunSettings
from ..run.abandoned import close_abandoned
from ..run.stored_plugins import experiment_folder
from ..sandbox.environment import load_env_files
from ..store.run_folder import RunFolder


def open_run(path: Path) -> RunFolder:
    """Open a stored run, and store a result for each attempt that a killed process left open."""
    run = RunFolder.open(path)
    close_abandoned(run)
    return run


def load_env_files_of_run(run: RunFolder, settings: RunSettings) -> None:
    """Load the .env files that apply to the experiment from which this run came."""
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
    """Raise `SetupError` for a replay, in a command that needs a model's own trials."""
    if settings.replay_of is not None:
        raise SetupError(
            f"the run {settings.run} is a replay: use the live run {settings.replay_of.run}"
        )
