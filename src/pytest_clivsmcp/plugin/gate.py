"""Whether another trial may start: the budget, and faults that stop the run."""

from pathlib import Path

from ..analysis.spend import Spend
from ..records.result import Result
from ..store.run_folder import RunFolder, read_if_whole
from .shared import Shared

ERRORS_IN_A_ROW = 5
BUDGET_REACHED = "the budget is reached"


class _Meter:
    """What a run has spent, by this command and any other. After the first reading it looks only
    at the trials that have been written since, so a long run does not slow down."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._spend = run, Spend()
        self._counted: set[object] = set()
        self._position = run.written_since(0)[1]
        self._count([*(slot.result for slot in run.slots()), *run.attempt_files()])

    def read(self) -> float:
        slots, self._position = self._run.written_since(self._position)
        self._count([file for slot in slots for file in (slot.result, *slot.attempt_files())])
        return self._spend.charged

    def _count(self, files: list[Path]) -> None:
        for file in files:
            try:
                status = file.stat()
            except FileNotFoundError:  # another worker is archiving it
                continue
            # An attempt is the same one after it has been archived or recomputed.
            attempt = read_if_whole(file)
            identity = (
                (attempt.key, attempt.started_at)
                if attempt and attempt.started_at
                else status.st_ino
            )
            if identity not in self._counted:
                self._counted.add(identity)
                self._spend.add(attempt)


class Gate:
    """Workers decide this themselves: xdist has handed them trials in advance."""

    def __init__(self, shared: Shared, budget: float | None) -> None:
        self._shared, self._budget = shared, budget
        self._begun: set[bytes] = set()  # the seeds of the pairs that this command has begun
        self._begun_size = 0
        runs = () if budget is None else shared.read().runs.values()
        self._meters = [_Meter(RunFolder(run.path)) for run in runs]

    def refusal(self, blank: Result) -> str | None:
        """Why this trial must be skipped. A pair that has begun is always finished."""
        if stop := self._shared.read().stop:
            return f"the run was stopped: {stop}"
        if self._budget is None:
            return None
        pair = f"{blank.seed}\n".encode()
        with self._shared.lock(), (self._shared.folder / "begun").open("a+b") as begun:
            begun.seek(self._begun_size)
            self._begun.update(begun)
            self._begun_size = begun.tell()
            if pair not in self._begun:
                spent = sum(meter.read() for meter in self._meters)
                # Sums of cents are not exact in binary.
                if round(spent, 9) >= self._budget:
                    return f"{BUDGET_REACHED} (${spent:.2f} counted, of ${self._budget:g})"
                begun.write(pair)
        return None

    def note(self, result: Result, *, fatal: bool) -> str | None:
        """Count a new result, and return the reason if the run must stop now."""
        if not (fatal or result.outcome == "error" or self._shared.read().errors_in_a_row):
            return None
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
