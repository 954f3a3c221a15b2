"""Whether a trial may start or go on: the budget, and errors that stop the run."""

from contextlib import suppress
from pathlib import Path

from .._util.text import for_terminal
from ..analysis.spend import DEFAULT_BUDGET, Spend
from ..records.result import BUDGET_REACHED, Result
from ..store.run_folder import RunFolder, Slot, read_if_whole, write_atomically
from ..store.slot import SPENDING
from .session_state import SessionState, SessionStateFile

ERRORS_IN_A_ROW = 5

_ALL_ARMS = ""


class RunLimits:
    """Applies the limits in one process.

    Each worker decides for itself, because xdist hands it trials in advance.
    """

    def __init__(self, state_file: SessionStateFile, budget: float | None) -> None:
        self._state_file = state_file
        self._budget = budget
        self._meters: list[_SpendMeter] = []
        if budget is not None:
            runs = state_file.read().runs.values()
            self._meters = [_SpendMeter(RunFolder(run.path)) for run in runs]

    def reason_to_skip(self) -> str | None:
        """Say why no trial may start now, or return None if one may."""
        stop = self._state_file.read().stop
        if stop:
            return f"the run was stopped: {stop}"
        return self._budget_reached()

    def spend(self, slot: Slot, dollars: float) -> str | None:
        """Note what a trial has cost so far. Say why it may make no further request, if so."""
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
        for run in state.runs.values():
            for file in (run.path / SPENDING).glob("[!.]*"):
                with suppress(OSError, ValueError):
                    spent += float(file.read_bytes())
        # Rounded, because sums of cents are not exact in binary.
        if round(spent, 9) < limit:
            return None
        return f"{BUDGET_REACHED} (${spent:.2f} counted, of {words})"

    def count_result(self, result: Result, *, fatal: bool) -> str | None:
        """Count a new result. If it is the one that stops the run, return the reason.

        `fatal` means that the next trial would meet the same error.
        """
        is_error = result.outcome == "error"
        if not (fatal or is_error or self._state_file.read().errors_in_a_row):
            return None  # nothing would change, so the lock is not needed
        with self._state_file.edit() as state:
            longest_streak = _update_error_streaks(state, result)
            if state.stop:
                return None
            cause = for_terminal((result.error or "").partition("\n")[0])
            if longest_streak >= ERRORS_IN_A_ROW:
                state.stop = f"{ERRORS_IN_A_ROW} errors in a row, the last: {cause}"
            elif fatal:
                state.stop = cause
            else:
                return None
            return state.stop

    def stop(self, reason: str) -> None:
        """Let no further trial start. If the run is stopped already, the first reason stands."""
        with self._state_file.edit() as state:
            state.stop = state.stop or reason


def _update_error_streaks(state: SessionState, result: Result) -> int:
    """Lengthen or end the streaks of the result's arm and of all arms. Return the longest."""
    streaks = state.errors_in_a_row
    for name in (_ALL_ARMS, f"{result.experiment}/{result.arm}"):
        if result.outcome == "error":
            streaks[name] = streaks.get(name, 0) + 1
        else:
            streaks.pop(name, None)
    return max(streaks.values(), default=0)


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
