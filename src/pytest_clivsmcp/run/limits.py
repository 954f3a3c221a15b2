"""A worker's way to the store, and the limits that decide whether a trial may start or go on.

The limits are the budget, errors that stop the run, and --clivsmcp-until-decided. Under that
option, round N is trial number N of every task and arm. A round waits for the ones before it, so
that no trial is paid for after the verdict.
"""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from .._util.logs import trial_log
from .._util.text import for_terminal
from ..agents.hooks import Hooks
from ..analysis.answer import Answers
from ..analysis.spend import DEFAULT_BUDGET, Spend
from ..records.result import BUDGET_REACHED, Result
from ..records.surface import Surface
from ..store.files import Damaged, write_atomically
from ..store.run_folder import SPENDING, RunFolder, Slot, read_if_whole
from .loading import NEVER_ENDED, close_pending, load_run
from .session_state import RunState, SessionStateFile

ERRORS_IN_A_ROW = 5
_ALL_ARMS = ""
# The first round after which the results are tested for a verdict.
FIRST_LOOK = 2
# A trial stops waiting once no earlier one has been running for this long. After a worker has
# crashed, an earlier trial can be queued behind the very trial that waits for it.
PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.05


class Hold(NamedTuple):
    """Why a limit keeps a trial from running."""

    reason: str
    by_budget: bool = False


class StoreClient(Protocol):
    """The steps of a trial, in order. `plugin/remote` has one for a worker on another machine."""

    def wait_for_turn(self, slot: Slot) -> None:
        """Wait until the trial may be claimed."""

    def claim(self, slot: Slot, surface: Surface, hooks: Hooks) -> Result | Hold | None:
        """Lock the trial. Return its stored result, or why it must not run, or None to run it."""

    def begin(self, slot: Slot) -> None:
        """Start sending the attempt's files to the store, if they are written elsewhere."""

    def spend(self, slot: Slot, dollars: float) -> str | None:
        """Note what the attempt has cost so far. Return a message if the budget is reached."""

    def write_pending(self, slot: Slot, result: Result) -> None:
        """Make the attempt's result the pending one, so that it stands if this process dies."""

    def store(self, slot: Slot, result: Result) -> None:
        """Store the attempt's result."""

    def count_result(self, result: Result, *, fatal: bool) -> str | None:
        """Count a new result. If it is the one that stops the run, return the reason.

        `fatal` means that the next trial would meet the same error.
        """

    def stop(self, reason: str) -> None:
        """Let no further trial start, in any worker. The first reason that is given stands."""

    def release(self, slot: Slot) -> None:
        """Unlock the trial, however far it got."""


class RunLimits:
    """Applies the limits in one process: xdist hands out trials too early to do it centrally."""

    def __init__(self, state_file: SessionStateFile, budget: float | None) -> None:
        self._state_file = state_file
        self._budget = budget
        self._meters: list[_SpendMeter] = []
        if budget is not None:
            self._meters = [_SpendMeter(RunFolder(path)) for path in state_file.read().runs]

    def spend(self, slot: Slot, dollars: float) -> str | None:
        write_atomically(slot.spending, [str(dollars).encode()], durable=False)
        return self._budget_reached()

    def settle(self, result: Result) -> None:
        """Count an attempt that has been stored towards the default budget."""
        if result.mode == "live" and result.cost_usd and self._budget is None:
            with suppress(OSError), self._state_file.edit() as state:  # a full disk stops the run
                state.spent += result.cost_usd

    def _budget_reached(self) -> str | None:
        state = self._state_file.read()
        # Finished attempts are read first, so that one that ends meanwhile is not counted twice.
        if self._budget is None:
            spent = state.spent
            limit, words = DEFAULT_BUDGET, f"the default ${DEFAULT_BUDGET:g}: give --budget"
        else:
            spent = sum(meter.read() for meter in self._meters)
            limit, words = self._budget, f"${self._budget:g}"
        for run in state.runs:
            for file in (run / SPENDING).glob("[!.]*"):
                with suppress(OSError, ValueError):
                    spent += float(file.read_bytes())
        # Rounded, because sums of cents are not exact in binary.
        if round(spent, 9) < limit:
            return None
        return f"{BUDGET_REACHED} (${spent:.2f} counted, of {words})"

    def count_result(self, result: Result, *, fatal: bool) -> str | None:
        is_error = result.outcome == "error"
        if not (fatal or is_error or self._state_file.read().errors_in_a_row):
            return None  # nothing would change, so the lock is not needed
        with self._state_file.edit() as state:
            streaks = state.errors_in_a_row
            for name in (_ALL_ARMS, f"{result.experiment}/{result.arm}"):
                if is_error:
                    streaks[name] = streaks.get(name, 0) + 1
                else:
                    streaks.pop(name, None)
            if state.stop:
                return None
            cause = for_terminal((result.error or "").partition("\n")[0])
            if max(streaks.values(), default=0) >= ERRORS_IN_A_ROW:
                state.stop = f"{ERRORS_IN_A_ROW} errors in a row, the last: {cause}"
            elif fatal:
                state.stop = cause
            else:
                return None
            return state.stop

    def stop(self, reason: str) -> None:
        with self._state_file.edit() as state:
            state.stop = state.stop or reason

    def mark_skipped(self, slot: Slot) -> None:
        """Note that no verdict or report need wait for this task in this arm."""
        with self._state_file.edit() as state:
            state.runs[slot.run].skipped.setdefault(slot.key.arm, set()).add(slot.key.task)

    def mark_ended(self, slot: Slot) -> None:
        """Tell the trials of later rounds that this one is over."""
        with self._state_file.edit() as state:
            state.runs[slot.run].running.discard(str(slot.key))
            state.runs[slot.run].ended.add(str(slot.key))


class LocalStoreClient(RunLimits):
    """The `StoreClient` of a worker that shares the controller's disk."""

    def __init__(self, state_file: SessionStateFile) -> None:
        state = state_file.read()
        super().__init__(state_file, state.budget)
        self._runs_until_decided = {path for path, run in state.runs.items() if run.until_decided}
        self._decided_after: int | None = None
        self._slot_lock = ExitStack()

    def wait_for_turn(self, slot: Slot) -> None:
        self._decided_after = None
        if slot.run in self._runs_until_decided:
            self._decided_after = self._wait_for_earlier_rounds(slot)
            with self._state_file.edit() as state:
                state.runs[slot.run].running.add(str(slot.key))

    def claim(self, slot: Slot, surface: Surface, hooks: Hooks) -> Result | Hold | None:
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
            return Hold(f"the verdict was in after round {self._decided_after}")
        if stop := self._state_file.read().stop:
            return Hold(f"the run was stopped: {stop}")
        if budget_reached := self._budget_reached():
            return Hold(budget_reached, by_budget=True)
        return None

    def begin(self, slot: Slot) -> None:
        pass

    def write_pending(self, slot: Slot, result: Result) -> None:
        slot.write_pending(result)

    def store(self, slot: Slot, result: Result) -> None:
        slot.write(result)
        self.settle(result)

    def release(self, slot: Slot) -> None:
        self._slot_lock.close()
        if slot.run in self._runs_until_decided:
            self.mark_ended(slot)

    def _wait_for_earlier_rounds(self, slot: Slot) -> int | None:
        """Return the round that gave a verdict, if one has."""
        previous_round = slot.key.number - 1
        if previous_round < FIRST_LOOK:
            return None
        earlier_trials = set()
        for other in self._state_file.slots.values():
            if other.run == slot.run and other.key.number <= previous_round:
                earlier_trials.add(str(other.key))
        last_activity = time.monotonic()
        while True:
            with self._state_file.edit() as state:
                run = state.runs[slot.run]
                if run.decided_after is not None or run.last_tested >= previous_round:
                    return run.decided_after
                if earlier_trials <= run.ended:
                    run.last_tested = previous_round
                    if _has_verdict(slot.run, run, previous_round):
                        run.decided_after = previous_round
                    return run.decided_after
                if state.stop:
                    return None
                if earlier_trials & run.running:
                    last_activity = time.monotonic()
            if time.monotonic() - last_activity > PATIENCE_SECONDS:
                return None
            time.sleep(_POLL_SECONDS)


def _has_verdict(folder: Path, state: RunState, last_round: int) -> bool:
    run = load_run(folder)
    results = [result for result in run.results if result.trial <= last_round]
    return Answers(state.add_skipped_to(run.settings), results).overall().is_final


class _SpendMeter:
    """Adds up what a run has spent, in this command and any other.

    After the first reading it opens only new results, so that a long run does not slow down.
    """

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._spend = Spend()
        self._counted: set[object] = set()
        _, self._journal_position = run.written_since(0)
        result_files = [slot.result for slot in run.slots()]
        for file in result_files + run.attempt_files():
            self._count(file)

    def read(self) -> float:
        """Return the dollars that count against the budget."""
        slots, self._journal_position = self._run.written_since(self._journal_position)
        for slot in slots:
            for file in (slot.result, *slot.attempt_files()):
                self._count(file)
        return self._spend.charged

    def _count(self, file: Path) -> None:
        """Add the attempt in this file, unless it has been counted."""
        try:
            identity: object = file.stat().st_ino
        except FileNotFoundError:  # another worker is moving it to attempts/
            return
        attempt = read_if_whole(file)
        if attempt and attempt.started_at:
            # Unlike the inode, this stays the same when a result is recomputed.
            identity = (attempt.key, attempt.started_at)
        if identity not in self._counted:
            self._counted.add(identity)
            self._spend.add(attempt)
