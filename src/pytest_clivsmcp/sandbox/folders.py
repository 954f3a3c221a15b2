"""A trial's own folders: fresh, short, and outside the project."""

import secrets
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from ..logs import trial_log
from .ledger import Debt, Entry

# Chromium puts a socket in TMPDIR, and dies if that path is over 62 characters.
_LONGEST_PARENT = 62 - len("/cvm-0123456789ab/tmp")


class TrialFolder:
    """`work` is the agent's working folder. `setup` holds its configs, which are never kept."""

    def __init__(self, owner: str, avoid: Iterable[Path]) -> None:
        self.id = secrets.token_hex(6)
        self.root = _parent(avoid) / f"cvm-{self.id}"
        self.work, self.home, self.tmp, self.setup = (
            self.root / name for name in ("work", "home", "tmp", "setup")
        )
        debt = Debt(owner=owner, since=time.time(), folder=self.root, marker=self.id)
        self._entry = Entry.open(debt)
        try:
            for folder in (self.root, self.work, self.home, self.tmp, self.setup):
                folder.mkdir(mode=0o700)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        if problem := self._entry.settle():
            trial_log.warning("could not remove %s: %s", self.root, problem)


def _parent(avoid: Iterable[Path]) -> Path:
    """An agent picks up skills and git state from the folders above its own."""
    parent = Path(tempfile.gettempdir()).resolve()
    if len(bytes(parent)) > _LONGEST_PARENT or any(map(parent.is_relative_to, avoid)):
        return Path("/tmp").resolve()
    return parent
