"""What a task is given: one trial, from its prompt to its checks."""

import json
import os
import random
from pathlib import Path
from typing import Any, final

from ..model.script import ArmName, Script
from ..records.base import SetupError
from ..records.transcript import Transcript
from .attempt import Attempt

_READ_LIMIT_MB = 50


@final
class Trial:
    """One arm doing one task once.

    Attributes:
        arm: The arm's name, a string that also has the arm's `kind`.
        number: Which trial of this task it is, from 1.
        seed: 16 hex digits, the same for each arm of a pair. Keep it from the agent.
        rng: A generator seeded with `seed`.
        size: The task's size, or None if it declares none.
        id: Unique to this attempt, and safe to show: for naming outside resources.
        workdir: The agent's working folder.
    """

    def __init__(self, attempt: Attempt) -> None:
        pending = attempt.spec.pending
        arm = attempt.spec.prepared_arm.arm
        self.arm = ArmName.of(arm.name_for_tasks, arm.kind, pending.design)
        self.number = pending.trial
        self.seed = pending.seed
        self.rng = random.Random(int(pending.seed, 16))
        self.size = pending.size
        self.id = attempt.resources.folder.id
        self.workdir = attempt.resources.folder.work
        self._attempt = attempt

    @property
    def env(self) -> dict[str, str]:
        """Variables for the agent's shell and MCP servers. Set them before `run`."""
        return self._attempt.resources.env

    def run(self, prompt: str, *, rehearsal: Script | None = None) -> Transcript:
        """Give the agent the prompt, once, and return what it did. Raise on a timeout or error.

        Under --rehearse, the script `rehearsal` plays the model's part.
        """
        __tracebackhide__ = True
        return self._attempt.run(prompt, rehearsal)

    def check(self, name: str, ok: object) -> bool:
        """Record one of several checks, and go on. The score is the share that are met."""
        self._attempt.add_check(name, ok=bool(ok))
        return bool(ok)

    def read_bytes(self, name: str | os.PathLike[str]) -> bytes:
        """Read a file that the agent wrote. The trial fails if there is none."""
        __tracebackhide__ = True
        path = Path(os.path.realpath(self.workdir / name))
        if not path.is_relative_to(self.workdir):
            raise AssertionError(f"{name} leads out of the working folder")
        try:
            if not path.is_file():
                raise AssertionError(f"the agent did not write {name}")
            if path.stat().st_size > _READ_LIMIT_MB * 2**20:
                raise AssertionError(f"{name} is over {_READ_LIMIT_MB} MB")
            return path.read_bytes()
        except PermissionError:
            raise AssertionError(f"the agent left {name} unreadable") from None

    def read_text(self, name: str | os.PathLike[str]) -> str:
        """Read a text file that the agent wrote. The trial fails unless it is there, in UTF-8."""
        __tracebackhide__ = True
        try:
            return self.read_bytes(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise AssertionError(f"{name} is not UTF-8 text") from None

    def read_json(self, name: str | os.PathLike[str]) -> Any:
        """Read a JSON file that the agent wrote. The trial fails unless it is there, and valid."""
        __tracebackhide__ = True
        try:
            return json.loads(self.read_text(name))
        except (ValueError, RecursionError) as error:
            raise AssertionError(f"{name} is not JSON: {error}") from None

    def defer(self, *command: str | os.PathLike[str]) -> None:
        """Name the command that removes an outside resource, before you make the resource.

        It runs at teardown, or after a hard kill in `clivsmcp clean`. It should succeed if the
        resource is already gone. It is stored as it is, so keep credentials out of it.
        """
        if not command:
            raise SetupError("trial.defer needs a command")
        self._attempt.resources.defer([os.fspath(word) for word in command])


def attempt_of(trial: Trial) -> Attempt:
    """Return the attempt behind a trial. It is for our own fixtures, and not for users' tasks."""
    return trial._attempt  # noqa: SLF001
