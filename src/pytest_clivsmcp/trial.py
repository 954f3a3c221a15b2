"""What a task is given: one trial, from prompt to checks."""

import json
import os
import random
import time
from pathlib import Path
from typing import Any, final

from .attempt import Attempt
from .records.base import SetupError
from .records.result import Check
from .records.transcript import Transcript
from .rehearsal.actions import ArmName, Script
from .sandbox.ledger import Debt, Entry

READ_LIMIT = 50 * 2**20


class AgentStopped(Exception):
    """There is nothing to check: the agent timed out, met an error, or was never started."""


@final
class Trial:
    """One arm doing one task once.

    Attributes:
        arm: The arm's name, a string that also has the arm's `kind`.
        number: Which trial of this task it is, from 1.
        seed: 16 hex digits, the same for each arm of a pair. Keep it from the agent.
        rng: A generator seeded with `seed`.
        id: Unique to this attempt, and safe to show: for naming outside resources.
        workdir: The agent's working folder.
        env: Variables for the agent's shell and MCP servers. Set them before `run`.
    """

    def __init__(self, attempt: Attempt) -> None:
        blank, arm = attempt.assignment.blank, attempt.assignment.kit.arm
        self.arm = ArmName.of(arm.name, arm.kind)
        self.number = blank.trial
        self.seed = blank.seed
        self.rng = random.Random(int(blank.seed, 16))
        self.id = attempt.folder.id
        self.workdir = attempt.folder.work
        self._attempt = attempt
        self._ran = False
        self._deferred: list[Entry] = []

    @property
    def env(self) -> dict[str, str]:
        return self._attempt.env

    def run(self, prompt: str, *, rehearsal: Script | None = None) -> Transcript:
        """Give the agent the prompt, once. Raises on a timeout or an error."""
        __tracebackhide__ = True
        attempt = self._attempt
        if self._ran:
            attempt.error = "trial.run was called twice: a trial is one prompt"
            raise AgentStopped(attempt.error)
        self._ran = True
        if not prompt.strip():
            raise SetupError("the prompt given to trial.run is empty")
        if attempt.assignment.blank.mode == "rehearsal" and rehearsal is None:
            attempt.unrehearsed = True
            raise AgentStopped("there is no script to rehearse")
        attempt.run_agent(prompt, rehearsal)
        if attempt.error or attempt.ending.timed_out:
            raise AgentStopped(attempt.error or "the agent timed out")
        assert attempt.transcript
        return attempt.transcript

    def check(self, name: str, ok: object) -> bool:
        """Record one of several checks, and go on. The score is the share that are met."""
        if self._attempt.concluded:
            raise SetupError("trial.check came after the result was stored: call it in the task")
        self._attempt.checks.append(Check(name=name, ok=bool(ok)))
        return bool(ok)

    def read_bytes(self, name: str | os.PathLike[str]) -> bytes:
        """A file that the agent wrote. The trial fails if there is none."""
        __tracebackhide__ = True
        path = Path(os.path.realpath(self.workdir / name))
        if not path.is_relative_to(self.workdir):
            raise AssertionError(f"{name} leads out of the working folder")
        try:
            if not path.is_file():
                raise AssertionError(f"the agent did not write {name}")
            if path.stat().st_size > READ_LIMIT:
                raise AssertionError(f"{name} is over {READ_LIMIT // 2**20} MB")
            return path.read_bytes()
        except PermissionError:
            raise AssertionError(f"the agent left {name} unreadable") from None

    def read_text(self, name: str | os.PathLike[str]) -> str:
        """As `read_bytes`, and the trial fails unless it is UTF-8."""
        __tracebackhide__ = True
        try:
            return self.read_bytes(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise AssertionError(f"{name} is not UTF-8 text") from None

    def read_json(self, name: str | os.PathLike[str]) -> Any:
        """As `read_text`, and the trial fails unless it is JSON."""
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
        job = self._attempt.assignment
        words = [os.fspath(word) for word in command]
        if not words:
            raise SetupError("trial.defer needs a command")
        debt = Debt(
            owner=job.owner, since=time.time(), command=words, cwd=job.kit.experiment.folder
        )
        self._deferred.append(Entry.open(debt))

    def _tear_down(self) -> None:
        settled = [(entry.debt, entry.settle()) for entry in reversed(self._deferred)]
        if problems := [f"`{debt}` failed: {problem}" for debt, problem in settled if problem]:
            raise SetupError(f"{'; '.join(problems)}. `clivsmcp clean` tries again.")
