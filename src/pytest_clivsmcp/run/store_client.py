"""How a worker reaches the store and the other workers, for one trial at a time."""

from contextlib import ExitStack
from typing import Protocol

from .._util.logs import trial_log
from ..agents.hooks import Hooks
from ..records.result import Result
from ..records.surface import Surface
from ..store.run_folder import Damaged, Slot
from .abandoned import NEVER_ENDED, close_pending
from .limits import RunLimits
from .rounds import mark_ended, mark_running, wait_for_earlier_rounds
from .session_state import SessionStateFile


class StoreClient(Protocol):
    """The steps of a trial, in order. `plugin/remote` has one for a worker on another machine."""

    def wait_for_turn(self, slot: Slot) -> None:
        """Wait until the trial may be claimed."""

    def claim(self, slot: Slot, surface: Surface, hooks: Hooks) -> Result | str | None:
        """Lock the trial. Return its stored result, or a reason to skip it, or None to run it."""

    def begin(self, slot: Slot) -> None:
        """Hear that an attempt has begun, and has written its pending result."""

    def spend(self, slot: Slot, dollars: float) -> str | None:
        """Hear what the attempt has cost so far. Say why it must stop, if the budget is reached."""

    def secure(self, slot: Slot, result: Result) -> None:
        """Make the attempt's result the pending one, so that it stands if this process dies."""

    def store(self, slot: Slot, result: Result) -> None:
        """Store the attempt's result."""

    def count_result(self, result: Result, *, fatal: bool) -> str | None:
        """Count a new result. If it is the one that stops the run, return the reason."""

    def stop(self, reason: str) -> None:
        """Let no further trial start, in any worker."""

    def release(self, slot: Slot) -> None:
        """Unlock the trial, however far it got."""


class LocalStoreClient:
    """The `StoreClient` of a worker that shares the controller's disk."""

    def __init__(self, state_file: SessionStateFile) -> None:
        state = state_file.read()
        self._state_file = state_file
        self._limits = RunLimits(state_file, state.budget)
        self._runs_until_decided = {run.path for run in state.runs.values() if run.until_decided}
        self._decided_after: int | None = None
        self._slot_lock = ExitStack()

    def wait_for_turn(self, slot: Slot) -> None:
        self._decided_after = None
        if slot.run in self._runs_until_decided:
            self._decided_after = wait_for_earlier_rounds(self._state_file, slot)
            mark_running(self._state_file, slot)

    def claim(self, slot: Slot, surface: Surface, hooks: Hooks) -> Result | str | None:
        self._slot_lock.close()  # a rerun plugin claims again without releasing
        self._slot_lock.enter_context(slot.lock())
        close_pending(slot, surface, hooks, NEVER_ENDED)
        try:
            stored = slot.read()
        except Damaged as error:
            trial_log.warning("%s: it is kept in attempts/, and the trial runs again", error)
            stored = None
        if stored is not None and stored.outcome != "error":
            return stored
        if self._decided_after and slot.key.number > self._decided_after:
            return f"the verdict was in after round {self._decided_after}"
        return self._limits.reason_to_skip()

    def begin(self, slot: Slot) -> None:
        """Do nothing: the attempt writes straight into the store."""

    def spend(self, slot: Slot, dollars: float) -> str | None:
        return self._limits.spend(slot, dollars)

    def secure(self, slot: Slot, result: Result) -> None:
        slot.write_pending(result)

    def store(self, slot: Slot, result: Result) -> None:
        slot.write(result)
        self._limits.settle(result)

    def count_result(self, result: Result, *, fatal: bool) -> str | None:
        return self._limits.count_result(result, fatal=fatal)

    def stop(self, reason: str) -> None:
        self._limits.stop(reason)

    def release(self, slot: Slot) -> None:
        self._slot_lock.close()
        if slot.run in self._runs_until_decided:
            mark_ended(self._state_file, slot)
