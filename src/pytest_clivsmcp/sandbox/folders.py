"""A trial's temporary folders, which are new, have short paths, and lie outside the project."""

import secrets
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from .._util.logs import trial_log
from .gateway import Gateway, Namespace
from .ledger import CleanupAction, LedgerEntry

# Chromium puts a socket in TMPDIR, and dies if that path is longer than this.
_LONGEST_TMPDIR = 62
_LONGEST_PARENT = _LONGEST_TMPDIR - len("/cvm-0123456789ab/tmp")


class TrialFolder:
    """The temporary folder of one trial. It is in the ledger until `close` removes it.

    `avoid` are the folders in which it must not lie.

    Attributes:
        id: A random name for the folder, which also marks the trial's processes.
        work: The agent's working folder.
        copies: The copy in `work` of each of the user's files and folders, by the original.
        gateway: The one way out of the network that its confined processes share.
    """

    def __init__(self, owner: str, avoid: Iterable[Path]) -> None:
        self.id = secrets.token_hex(6)
        parent = _choose_parent(tempfile.gettempdir(), frozenset(avoid))
        self.root = parent / f"cvm-{self.id}"
        self.work = self.root / "work"
        self.copies: dict[Path, Path] = {}
        self.gateway = Namespace() if sys.platform == "linux" else Gateway()
        action = CleanupAction(owner=owner, since=time.time(), folder=self.root, marker=self.id)
        self._ledger_entry = LedgerEntry.open(action)
        try:
            self.root.mkdir(mode=0o700)
            self.work.mkdir(mode=0o700)
        except OSError:
            self.close()
            raise

    @cached_property
    def home(self) -> Path:
        return self._make_subfolder("home")

    @cached_property
    def tmp(self) -> Path:
        return self._make_subfolder("tmp")

    @cached_property
    def setup(self) -> Path:
        """The folder for the agent's configs, which are never stored."""
        return self._make_subfolder("setup")

    def _make_subfolder(self, name: str) -> Path:
        folder = self.root / name
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def close(self) -> None:
        """Remove the folder. If that fails, log a warning and leave it in the ledger."""
        self.gateway.close()
        problem = self._ledger_entry.settle()
        if problem:
            trial_log.warning("could not remove %s: %s", self.root, problem)


@cache
def _choose_parent(temporary_folder: str, avoid: frozenset[Path]) -> Path:
    """Return the user's temporary folder, or /tmp if that is too long or in a folder to avoid.

    The place matters because an agent picks up skills and git state from the folders above its own.
    """
    parent = Path(temporary_folder).resolve()
    is_too_long = len(bytes(parent)) > _LONGEST_PARENT
    if is_too_long or any(parent.is_relative_to(folder) for folder in avoid):
        return Path("/tmp").resolve()
    return parent
