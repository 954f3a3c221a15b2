"""Closing attempts whose process died, so that what they spent is still counted."""

from contextlib import suppress

from ..agents.hooks import Hooks
from ..records.result import Result
from ..records.run import RunSettings
from ..records.surface import Surface
from ..scoring.measures import judge_calls, measure_usage
from ..scoring.outcome import error_outcome
from ..scoring.results import Observations, TrialIdentity, build_result
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, Slot, read_if_whole
from ..store.transcripts import Lines
from .stored_plugins import stored_hooks

NEVER_ENDED = "pytest was stopped or killed before the trial ended"


def close_abandoned(run: RunFolder, reason: str = NEVER_ENDED) -> None:
    """Store the result of each attempt that has a pending result and no living process."""
    for slot in run.pending():
        with slot.lock(wait=False) as is_abandoned:
            if is_abandoned:
                settings = run.settings()
                surface = settings.arms[slot.key.arm].surface
                close_pending(slot, surface, stored_hooks(run, settings), reason)


def abandoned_results(run: RunFolder, settings: RunSettings) -> list[Result]:
    """Work out what `close_abandoned` would store, but write nothing and import no plugin."""
    results = []
    for slot in run.pending():
        if slot.key.arm in settings.arms and not slot.is_locked():
            result = _result_of(slot, settings.arms[slot.key.arm].surface, Hooks(), NEVER_ENDED)
            if result is not None:
                results.append(result)
    return results


def close_pending(slot: Slot, surface: Surface, hooks: Hooks, reason: str) -> None:
    """Store the result of the slot's unfinished attempt, if any. The caller holds its lock."""
    result = _result_of(slot, surface, hooks, reason)
    if result is None:
        slot.pending.unlink(missing_ok=True)
        slot.spending.unlink(missing_ok=True)
        return
    slot.write(result)


def _result_of(slot: Slot, surface: Surface, hooks: Hooks, reason: str) -> Result | None:
    """Return the result of an attempt whose process died, or None if the slot has no such attempt.

    Unless the attempt had been scored by then, that is an error with its transcript's totals.
    """
    pending = read_if_whole(slot.pending)
    if pending is None or slot.result.exists():
        return None
    was_scored = pending.outcome != "error" or pending.error is not None
    if was_scored:
        return pending
    identity = TrialIdentity.of(pending)
    observations = Observations(agent_started=slot.transcript.exists())
    usage = None
    calls = None
    if observations.agent_started:
        # A plugin that fails on half a transcript must not block the run for good.
        with suppress(Exception):
            transcript = hooks.parse(Lines(slot.transcript))
            usage = measure_usage(transcript, identity.mode, identity.agent, identity.started_at)
            calls = judge_calls(transcript, surface, hooks.classify)
    result = build_result(identity, error_outcome(reason), observations, usage, calls)
    return Redactor({}).result(result)
