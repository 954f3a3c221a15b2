"""Trials cost money, so an experiment runs only when the command names it."""

from pathlib import Path

import pytest

EXPERIMENTS = Path(__file__).resolve().parent / "experiments"


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Ignore experiments/ unless it is asked for. None leaves the decision to other hooks."""
    if _is_in_experiments(collection_path) and not _names_an_experiment(config):
        return True
    return None


def _names_an_experiment(config: pytest.Config) -> bool:
    """Whether pytest was given a path in experiments/."""
    if config.args_source is config.ArgsSource.INVOCATION_DIR:
        return False  # it was given no path, and took the current folder
    current_folder = config.invocation_params.dir
    return any(_is_in_experiments(current_folder / argument) for argument in config.args)


def _is_in_experiments(path: Path) -> bool:
    return path.resolve().is_relative_to(EXPERIMENTS)
