"""The example experiments, and the skill for setting one up, that come with the package."""

from pathlib import Path

from ...config.experiment import EXPERIMENT_FILE, Experiment, load_experiment
from .writing import Files

SETUP_SKILL = "clivsmcp-setup"
_PAGES_FOR_SKILL = ("markdown.md", "tasks.md", "arms.md")


def bundled_names() -> list[str]:
    """Return the names of the example experiments."""
    return sorted(
        file.parent.name for file in _bundle_root().glob(f"experiments/*/{EXPERIMENT_FILE}")
    )


def bundled_files(name: str) -> Files:
    """Return the files in the experiment's folder, and the skills and configs that it names."""
    root = _bundle_root()
    experiment = load_experiment(root / "experiments" / name)
    files = {}
    for file_or_folder in [experiment.folder, *_skills_and_configs(experiment)]:
        for file in [file_or_folder, *sorted(file_or_folder.rglob("*"))]:
            if not file.is_file():
                continue
            path = file.relative_to(root)
            if not _is_local_clutter(path):
                files[path] = file.read_bytes()
    return files


def setup_skill_files(skills_folder: Path) -> Files:
    """Return the skill that teaches an agent to set up an experiment, and the pages it needs."""
    root = _bundle_root()
    target = skills_folder / SETUP_SKILL
    files = {target / "SKILL.md": (root / "skills" / SETUP_SKILL / "SKILL.md").read_bytes()}
    for page in _PAGES_FOR_SKILL:
        files[target / "references" / page] = (root / "docs" / page).read_bytes()
    return files


def _bundle_root() -> Path:
    """Return the folder that holds experiments/, skills/, mcp_configs/ and docs/.

    A wheel has them in pytest_clivsmcp/bundled/ (see pyproject.toml), and a checkout at its top.
    """
    # This file is pytest_clivsmcp/cli/scaffold/bundled.py. If it moves, change the count.
    package_folder = Path(__file__).resolve().parents[2]
    in_wheel = package_folder / "bundled"
    if in_wheel.is_dir():
        return in_wheel
    src_folder = package_folder.parent
    return src_folder.parent


def _skills_and_configs(experiment: Experiment) -> list[Path]:
    """Return the paths of the arms' skills and MCP configs, except those in npm packages."""
    paths = []
    for arm in experiment.arms.values():
        configs = [arm.config_for(tier) for tier in arm.config_tiers]
        for path in [arm.skill, *configs]:
            if path and not path.startswith("npm:"):
                paths.append(experiment.resolve(path))
    return paths


def _is_local_clutter(path: Path) -> bool:
    """Whether this is a stored run, a cache or a hidden file such as .env, and not the example."""
    return any(part in ("runs", "__pycache__") or part.startswith(".") for part in path.parts)
