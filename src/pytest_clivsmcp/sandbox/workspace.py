"""The experiment's `workspace`: a folder of which each trial gets a copy to work in."""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..config.experiment import EXPERIMENT_FILE, Experiment
from ..records.base import SetupError
from .visibility import is_a_stored_run

_SIZE_LIMIT_MB = 100
_COUNT_LIMIT = 20_000

# Installed packages are too large to copy for each trial, so they are linked.
_LINKED = {"node_modules", ".venv"}
_CACHES_AND_HISTORY = {"__pycache__", ".pytest_cache", ".git"}
# These would give an agent more than its arm.
_AGENT_SETTINGS = {".claude", ".agents", ".codex", ".opencode", "opencode.json"}


@dataclass(frozen=True)
class Workspace:
    """What is copied from a folder.

    Attributes:
        copied: The folders, files and links to copy, each after the folder that holds it.
        linked: The folders of installed packages.
    """

    root: Path
    copied: list[Path]
    linked: list[Path]

    @classmethod
    def read(cls, experiment: Experiment, hidden: Collection[Path]) -> "Workspace":
        """List the experiment's workspace, apart from all that an agent must not read."""
        root = experiment.resolve(experiment.workspace or "")
        if not root.is_dir() or root == experiment.folder:
            raise SetupError(
                f"{experiment.file}: `workspace` must name a folder other than the experiment's, "
                f"and {root} is not one"
            )
        # Every arm could read a copy of what is meant for one.
        arms = experiment.arms.values()
        instructions = {experiment.resolve(arm.instructions) for arm in arms if arm.instructions}
        left_out = {*hidden, *instructions}
        copied = []
        linked = []
        size = 0
        for parent, folders, files in os.walk(root):
            for name in [*folders, *files]:
                path = Path(parent, name)
                if name in _LINKED:
                    linked.append(path)
                elif not (_is_left_out(path, left_out) or _links_to(path, instructions)):
                    copied.append(path)
                    size += path.lstat().st_size
                    continue
                if name in folders:
                    folders.remove(name)  # so that the walk does not enter it
            if size > _SIZE_LIMIT_MB * 2**20 or len(copied) > _COUNT_LIMIT:
                raise SetupError(
                    f"{experiment.file}: the workspace {root} is over the limit of "
                    f"{_SIZE_LIMIT_MB} MB or {_COUNT_LIMIT:,} files: name a smaller folder"
                )
        return cls(root, copied, linked)

    def copy_to(self, workdir: Path) -> None:
        for path in self.copied:
            copy = workdir / path.relative_to(self.root)
            if path.is_symlink():
                copy.symlink_to(path.readlink())
            elif path.is_dir():
                copy.mkdir()
            elif path.is_file():
                shutil.copy2(path, copy)
        for path in self.linked:
            (workdir / path.relative_to(self.root)).symlink_to(path)


def _links_to(path: Path, targets: Collection[Path]) -> bool:
    return path.is_symlink() and Path(os.path.realpath(path)) in targets


def _is_left_out(path: Path, hidden: Collection[Path]) -> bool:
    """Say whether a path holds secrets, an experiment's answers, or what no trial should get."""
    is_env_file = path.name == ".env" or path.name.startswith(".env.")
    if is_env_file or path.name in _CACHES_AND_HISTORY | _AGENT_SETTINGS or path in hidden:
        return True
    return is_a_stored_run(path) or os.path.isfile(path / EXPERIMENT_FILE)  # noqa: PTH113
