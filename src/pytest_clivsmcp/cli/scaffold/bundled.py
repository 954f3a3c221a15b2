"""The example experiments. A wheel has them in the package, and a checkout at its top."""

from pathlib import Path

from ...config.experiment import FILE_NAME, load_experiment
from . import Files

_PACKAGE = Path(__file__).resolve().parents[2]
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent


def bundled_names() -> list[str]:
    return sorted(file.parent.name for file in _ROOT.glob(f"experiments/*/{FILE_NAME}"))


def bundled_files(name: str) -> Files:
    """The experiment's folder, and the skills and configs that its arms name."""
    experiment = load_experiment(_ROOT / "experiments" / name)
    named = [
        path
        for arm in experiment.arms.values()
        for path in (arm.skill, *map(arm.config_for, arm.config_tiers))
        if path and not path.startswith("npm:")
    ]
    places = [experiment.folder, *map(experiment.resolve, named)]
    files = (file for place in places for file in [place, *sorted(place.rglob("*"))])
    return {
        path: file.read_bytes()
        for file in files
        if file.is_file() and not any(map(_is_local, (path := file.relative_to(_ROOT)).parts))
    }


def _is_local(name: str) -> bool:
    return name in ("runs", "__pycache__") or name.startswith(".")
