"""A trial's own folders: fresh, short, and outside the project."""

import secrets
import tempfile
import time
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from .._util.logs import trial_log
from .ledger import CleanupAction, LedgerEntry

# Chromium puts a socket in TMPDIR, and dies if that path is over 62 characters.
_LONGEST_PARENT = 62 - len("/cvm-0123456789ab/tmp")


class TrialFolder:
    """`work` is the agent's working folder. `setup` holds its configs, which are never kept."""

    def __init__(self, owner: str, avoid: Iterable[Path]) -> None:
        self.id = secrets.token_hex(6)
        self.root = _parent(tempfile.gettempdir(), frozenset(avoid)) / f"cvm-{self.id}"
        self.work = self.root / "work"
        action = CleanupAction(owner=owner, since=time.time(), folder=self.root, marker=self.id)
        self._entry = LedgerEntry.open(action)
        try:
            for folder in (self.root, self.work):
                folder.mkdir(mode=0o700)
        except OSError:
            self.close()
            raise

    @cached_property
    def home(self) -> Path:
        return self._made("home")

    @cached_property
    def tmp(self) -> Path:
        return self._made("tmp")

    @cached_property
    def setup(self) -> Path:
        return self._made("setup")

    def _made(self, name: str) -> Path:
        (self.root / name).mkdir(mode=0o700, exist_ok=True)
        return self.root / name

    def close(self) -> None:
        if problem := self._entry.settle():
            trial_log.warning("could not remove %s: %s", self.root, problem)


@cache
def _parent(temporary: str, avoid: frozenset[Path]) -> Path:
    """An agent picks up skills and git state from the folders above its own."""
    parent = Path(temporary).resolve()
    if len(bytes(parent)) > _LONGEST_PARENT or any(map(parent.is_relative_to, avoid)):
        return Path("/tmp").resolve()
    return parent
