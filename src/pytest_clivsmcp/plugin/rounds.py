"""The stop rule under xdist: a round waits for the one before, so no trial is paid for in vain."""

import time

from ..analysis.verdict import is_decided
from ..loading import load_run
from ..store.run_folder import Slot
from .shared import Rounds, Shared

FIRST_LOOK = 2
# How long no earlier trial must be running before a round stops waiting. After a crash, one can
# be queued behind the very trial that waits for it.
PATIENCE = 3.0


class StopRule:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def decided_after(self, slot: Slot) -> int | None:
        """Wait for the earlier rounds, look at them, and return the round that decided, if any."""
        last, run = slot.key.number - 1, str(slot.run)
        slots = self._shared.slots.values()
        earlier = {str(s.key) for s in slots if s.key.number <= last and s.run == slot.run}
        busy_at = time.monotonic()
        while last >= FIRST_LOOK:
            with self._shared.edit() as state:
                rounds = state.rounds.setdefault(run, Rounds())
                if rounds.decided is None and rounds.looked < last and earlier <= rounds.ended:
                    rounds.looked = last
                    loaded = load_run(slot.run)
                    results = [result for result in loaded.results if result.trial <= last]
                    if is_decided(results, loaded.settings.arm_order, loaded.settings.looks):
                        rounds.decided = last
                if rounds.decided is not None or rounds.looked >= last or state.stop:
                    return rounds.decided
                if earlier & rounds.running:
                    busy_at = time.monotonic()
            if time.monotonic() - busy_at > PATIENCE:
                break
            time.sleep(0.05)
        return None


def note_progress(shared: Shared, slot: Slot, *, ended: bool) -> None:
    with shared.edit() as state:
        rounds = state.rounds.setdefault(str(slot.run), Rounds())
        rounds.running.discard(str(slot.key))
        (rounds.ended if ended else rounds.running).add(str(slot.key))
