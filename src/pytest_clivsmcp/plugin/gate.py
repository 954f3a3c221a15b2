"""Whether another trial may start: the budget, and faults that stop the run."""

from pathlib import Path

from ..analysis.spend import charged
from ..records.result import Result
from ..store.run_folder import RunFolder, read_if_whole
from .shared import Shared

ERRORS_IN_A_ROW = 5
BUDGET_REACHED = "the budget is reached"


class Gate:
    """Workers decide this themselves: xdist has handed them trials in advance."""

    def __init__(self, shared: Shared, budget: float | None) -> None:
        self._shared, self._budget = shared, budget
        self._read: dict[tuple[Path, int], Result | None] = {}

    def refusal(self, blank: Result) -> str | None:
        """Why this trial must be skipped. A pair that has begun is always finished."""
        with self._shared.edit() as state:
            if state.stop:
                return f"the run was stopped: {state.stop}"
            pair = f"{blank.experiment}/{blank.task}/{blank.trial}"
            if self._budget is not None and pair not in state.pairs:
                spent = sum(self._spent(RunFolder(run.path)) for run in state.runs.values())
                # Sums of cents are not exact in binary.
                if round(spent, 9) >= self._budget:
                    return f"{BUDGET_REACHED} (${spent:.2f} counted, of ${self._budget:g})"
                state.pairs.add(pair)
        return None

    def _spent(self, run: RunFolder) -> float:
        attempts = []
        for file in [*(slot.result for slot in run.slots()), *run.attempt_files()]:
            try:
                version = (file, file.stat().st_mtime_ns)
            except FileNotFoundError:  # another worker is archiving it
                continue
            if version not in self._read:
                self._read[version] = read_if_whole(file)
            attempts.append(self._read[version])
        return charged(attempts)

    def note(self, result: Result, *, fatal: bool) -> str | None:
        """Count a new result, and return the reason if the run must stop now."""
        with self._shared.edit() as state:
            streaks = state.errors_in_a_row
            for name in ("", f"{result.experiment}/{result.arm}"):
                streak = streaks.pop(name, 0)
                if result.outcome == "error":
                    streaks[name] = streak + 1
            cause = (result.error or "").partition("\n")[0]
            if max(streaks.values(), default=0) >= ERRORS_IN_A_ROW:
                cause, fatal = f"{ERRORS_IN_A_ROW} errors in a row, the last: {cause}", True
            if fatal and not state.stop:
                state.stop = cause
                return cause
        return None

    def stop(self, reason: str) -> None:
        with self._shared.edit() as state:
            state.stop = state.stop or reason
