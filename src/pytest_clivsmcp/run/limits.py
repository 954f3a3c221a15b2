"""Whether a trial may start or go on: the budget, and errors that stop the run."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from .._util.logs import trial_log
from .._util.text import for_terminal
from ..agents.hooks import Hooks
from ..analysis.answer import Answers
from ..analysis.spend import DEFAULT_BUDGET, Spend
from ..records.result import BUDGET_REACHED, Result
from ..records.surface import Surface
from ..store.run_folder import SPENDING, Damaged, RunFolder, Slot, read_if_whole, write_atomically
from .loading import NEVER_ENDED, close_pending, load_run
from .session_state import RoundProgress, SessionState, SessionStateFile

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


# --clivsmcp-until-decided: stopping a run once its verdict is in.
#
# Round N is trial number N of every task and arm. A round waits for the ones before it, so that no
# trial is paid for after the verdict.

# The first round after which the results are tested for a verdict.
FIRST_LOOK = 2
# A trial stops waiting once no earlier one has been running for this long. After a worker has
# crashed, an earlier trial can be queued behind the very trial that waits for it.
PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.05


def wait_for_earlier_rounds(state_file: SessionStateFile, slot: Slot) -> int | None:
    """Wait until the rounds before this trial's are over. Return the one that decided, if any."""
    previous_round = slot.key.number - 1
    if previous_round < FIRST_LOOK:
        return None
    earlier_trials = set()
    for other in state_file.slots.values():
        if other.run == slot.run and other.key.number <= previous_round:
            earlier_trials.add(str(other.key))
    last_activity = time.monotonic()
    while True:
        with state_file.edit() as state:
            progress = state.rounds.setdefault(str(slot.run), RoundProgress())
            if progress.decided_after is not None or progress.last_tested >= previous_round:
                return progress.decided_after
            if earlier_trials <= progress.ended:
                progress.last_tested = previous_round
                if _has_verdict(slot, previous_round, progress):
                    progress.decided_after = previous_round
                return progress.decided_after
            if state.stop:
                return None
            if earlier_trials & progress.running:
                last_activity = time.monotonic()
        if time.monotonic() - last_activity > PATIENCE_SECONDS:
            return None
        time.sleep(_POLL_SECONDS)


def _has_verdict(slot: Slot, last_round: int, progress: RoundProgress) -> bool:
    """Whether the results of the slot's run, up to this round, give a verdict."""
    run = load_run(slot.run)
    results = [result for result in run.results if result.trial <= last_round]
    skipped = dict(run.settings.skipped)
    for arm, tasks in progress.skipped.items():  # run.json has these only when the command ends
        skipped[arm] = [*skipped.get(arm, ()), *tasks]
    return Answers(run.settings.model_copy(update={"skipped": skipped}), results).overall().is_final


def mark_running(state_file: SessionStateFile, slot: Slot) -> None:
    """Tell the trials of later rounds that this one is under way."""
    with state_file.edit() as state:
        progress = state.rounds.setdefault(str(slot.run), RoundProgress())
        progress.running.add(str(slot.key))


def mark_skipped(state_file: SessionStateFile, slot: Slot) -> None:
    """Tell the trials of later rounds that no verdict need wait for this task in this arm."""
    with state_file.edit() as state:
        progress = state.rounds.setdefault(str(slot.run), RoundProgress())
        progress.skipped.setdefault(slot.key.arm, set()).add(slot.key.task)


def mark_ended(state_file: SessionStateFile, slot: Slot) -> None:
    """Tell the trials of later rounds that this one is over."""
    with state_file.edit() as state:
        progress = state.rounds.setdefault(str(slot.run), RoundProgress())
        progress.running.discard(str(slot.key))
        progress.ended.add(str(slot.key))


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
