"""Closing attempts whose process died, so that what they spent is still counted."""

from ..agents.hooks import Hooks, import_plugins
from ..records.run import RunSettings
from ..records.surface import Surface
from ..scoring.measures import judge_calls, measure_usage
from ..scoring.outcome import error_outcome
from ..scoring.results import Observations, TrialIdentity, build_result
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, Slot, read_if_whole
from ..store.transcripts import Lines

NEVER_ENDED = "pytest was stopped or killed before the trial ended"


def stored_hooks(run: RunFolder, settings: RunSettings) -> Hooks:
    """Load the plugins that a stored run was made with, to read its transcripts without pytest."""
    experiment_folder = run.path / (settings.source or ".")
    return Hooks(import_plugins(settings.plugins, experiment_folder))


def close_abandoned(run: RunFolder, reason: str = NEVER_ENDED) -> None:
    """Store an error for each attempt that has a pending result and no living process."""
    for slot in run.pending():
        with slot.lock(wait=False) as is_abandoned:
            if is_abandoned:
                settings = run.settings()
                surface = settings.arms[slot.key.arm].surface
                close_pending(slot, surface, stored_hooks(run, settings), reason)


def close_pending(slot: Slot, surface: Surface, hooks: Hooks, reason: str) -> None:
    """Store the slot's unfinished attempt, if any, as an error. The caller holds its lock."""
    pending = read_if_whole(slot.pending)
    if pending is None or slot.result.exists():
        slot.pending.unlink(missing_ok=True)
        return
    identity = TrialIdentity.of(pending)
    observations = Observations(agent_started=slot.transcript.exists())
    usage = None
    calls = None
    if observations.agent_started:
        transcript = hooks.parse(Lines(slot.transcript))
        usage = measure_usage(transcript, identity.mode, identity.agent)
        calls = judge_calls(transcript, surface, hooks.classify)
    result = build_result(identity, error_outcome(reason), observations, usage, calls)
    slot.write(Redactor({}).result(result))
