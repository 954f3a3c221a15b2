"""--clivsmcp-until-decided: stopping a run once its verdict is in.

Round N is trial number N of every task and arm. A round waits for the ones before it, so that no
trial is paid for after the verdict.
"""

import time

from ..analysis.answer import Answers
from ..store.run_folder import Slot
from .loading import load_run
from .session_state import RoundProgress, SessionStateFile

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
