"""What an attempt holds while it lasts: its folder, variables, secrets and clean-ups."""

import dataclasses
import re
import time

from .._util.logs import trial_log
from ..agents.commands import run_shell
from ..agents.launch import Launch
from ..records.base import SetupError
from ..sandbox.copies import new_trial_folder
from ..sandbox.folders import TrialFolder
from ..sandbox.ledger import CleanupAction, LedgerEntry
from ..sandbox.prepared_arm import ArmEnvironment
from ..store.redaction import Redactor
from .plan import TrialSpec


class TrialResources:
    """Makes them as they are needed, and gives them back in `close`.

    Attributes:
        env: The variables that the task and its fixtures set, as `trial.env`.
        gaps: What the agent asked of a target's stand-in that it lacks. A target's fixture sets it.
        outage: Matches a tool's error when the target itself was at fault. Its fixture sets it.
    """

    def __init__(self, spec: TrialSpec) -> None:
        self.env: dict[str, str] = {}
        self.gaps: list[str] = []
        self.outage: re.Pattern[str] | None = None
        self._spec = spec
        self._folder: TrialFolder | None = None
        self._secrets: dict[str, str] = {}
        self._redactor: Redactor | None = None
        self._deferred: list[LedgerEntry] = []

    @property
    def folder(self) -> TrialFolder:
        if self._folder is None:
            self._folder = new_trial_folder(self._spec.prepared_arm, self._spec.options.session)
        return self._folder

    @property
    def has_folder(self) -> bool:
        return self._folder is not None

    def redactor(self) -> Redactor:
        """Return a redactor that knows every secret that the attempt has had so far."""
        prepared_arm = self._spec.prepared_arm
        # The earlier ones stay: a fixture may take a secret out of `env` before we store anything.
        secrets = self._secrets | ArmEnvironment(prepared_arm, self.env).secrets()
        if self._redactor is None or secrets != self._secrets:
            own_names = [*prepared_arm.arm.commands, *prepared_arm.servers, prepared_arm.arm.name]
            self._secrets = secrets
            self._redactor = Redactor(secrets, own_names)
        return self._redactor

    def launch(self) -> Launch:
        """Describe a start in this folder with the present variables, as yet without a prompt."""
        spec = self._spec
        return Launch(
            spec.prepared_arm,
            self.folder,
            agent=spec.options.agent_or_default,
            model=spec.pending.agent.model,
            bytes_per_token=spec.pending.agent.bytes_per_token,
            # To an agent, a replay is a rehearsal whose script is the recording.
            mode="live" if spec.pending.mode == "live" else "rehearsal",
            timeout=spec.trial.timeout,
            executable=spec.options.executable,
            trial_env=dict(self.env),
        )

    def defer(self, command: list[str]) -> None:
        """Write a clean-up command to the ledger, so that it runs even if we are killed."""
        action = CleanupAction(
            owner=self._spec.options.session,
            since=time.time(),
            command=command,
            cwd=self._spec.prepared_arm.experiment.folder,
        )
        self._deferred.append(LedgerEntry.open(action))

    def run_deferred(self) -> None:
        """Run all the deferred commands, newest first, and then raise if any of them failed."""
        failures = []
        for entry in reversed(self._deferred):
            problem = entry.settle()
            if problem:
                failures.append(f"`{entry.action}` failed: {problem}")
        if failures:
            raise SetupError(f"{'; '.join(failures)}. `clivsmcp clean` tries again.")

    def close(self, *, agent_started: bool) -> None:
        """Run the arm's `cleanup` command if the agent ran, and remove the folder."""
        prepared_arm = self._spec.prepared_arm
        command = prepared_arm.arm.cleanup
        try:
            # Outside confinement, a command such as `tmux kill-server` could reach the user's own.
            if agent_started and command and prepared_arm.is_confined:
                done = run_shell(dataclasses.replace(self.launch(), timeout=30), command)
                # A failure is only logged, since often nothing needs cleaning.
                trial_log.info("the cleanup of %s exited with %s", self._spec.slot.key, done.code)
        finally:
            folder, self._folder = self._folder, None
            if folder is not None:
                folder.close()
