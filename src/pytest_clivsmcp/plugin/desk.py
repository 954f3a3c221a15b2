"""A worker's dealings with the store and the other workers, for one trial at a time."""

from contextlib import ExitStack
from typing import Protocol

from ..agents.hooks import Hooks
from ..logs import trial_log
from ..records.result import Result
from ..records.surface import Surface
from ..revision import NEVER_ENDED, close_pending
from ..store.run_folder import Damaged, Slot
from .gate import Gate
from .rounds import StopRule, note_progress
from .shared import Shared


class Desk(Protocol):
    def enter(self, slot: Slot) -> None:
        """Wait until the trial's turn has come."""

    def claim(
        self, slot: Slot, blank: Result, surface: Surface, hooks: Hooks
    ) -> Result | str | None:
        """Own the trial. Gives its finished result, a reason to skip it, or None to run it."""

    def begin(self, slot: Slot) -> None:
        """An attempt has begun in the slot."""

    def store(self, slot: Slot, result: Result) -> None: ...

    def note(self, result: Result, *, fatal: bool) -> str | None:
        """Count a new result, and return the reason if the run must stop now."""

    def stop(self, reason: str) -> None: ...

    def leave(self, slot: Slot) -> None: ...


class LocalDesk:
    """For a worker that shares the controller's disk."""

    def __init__(self, shared: Shared) -> None:
        state = shared.read()
        self._shared, self._gate = shared, Gate(shared, state.budget)
        self._stopping = {run.path for run in state.runs.values() if run.until_decided}
        self._stop_rule = StopRule(shared)
        self._decided_after: int | None = None
        self._lock = ExitStack()

    def enter(self, slot: Slot) -> None:
        self._decided_after = None
        if slot.run in self._stopping:
            self._decided_after = self._stop_rule.decided_after(slot)
            note_progress(self._shared, slot, ended=False)

    def claim(
        self, slot: Slot, blank: Result, surface: Surface, hooks: Hooks
    ) -> Result | str | None:
        self._lock.close()  # a rerun plugin claims again without leaving
        self._lock.enter_context(slot.lock())
        close_pending(slot, surface, hooks, NEVER_ENDED)
        try:
            if (stored := slot.read()) and stored.outcome != "error":
                return stored
        except Damaged as error:
            trial_log.warning("%s: it is kept in attempts/, and the trial runs again", error)
        if self._decided_after and slot.key.number > self._decided_after:
            return f"the verdict was in after round {self._decided_after}"
        return self._gate.refusal(blank)

    def begin(self, slot: Slot) -> None:
        pass

    def store(self, slot: Slot, result: Result) -> None:
        slot.write(result)

    def note(self, result: Result, *, fatal: bool) -> str | None:
        return self._gate.note(result, fatal=fatal)

    def stop(self, reason: str) -> None:
        self._gate.stop(reason)

    def leave(self, slot: Slot) -> None:
        self._lock.close()
        if slot.run in self._stopping:
            note_progress(self._shared, slot, ended=True)
