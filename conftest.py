"""Trials cost money, so an experiment runs only when the command names it."""

from pathlib import Path

import pytest

EXPERIMENTS = Path(__file__).resolve().parent / "experiments"


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    if not collection_path.resolve().is_relative_to(EXPERIMENTS):
        return None
    typed = [] if config.args_source is config.ArgsSource.INVOCATION_DIR else config.args
    paths = ((config.invocation_params.dir / argument).resolve() for argument in typed)
    return None if any(path.is_relative_to(EXPERIMENTS) for path in paths) else True
