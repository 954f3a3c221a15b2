"""`clivsmcp recompute`: scoring a stored run's transcripts again, by today's rules and prices."""

import dataclasses
from collections.abc import Iterator

from ..agents.hooks import Hooks
from ..config.experiment import EXPERIMENT_FILE, load_experiment
from ..records.base import RULES_VERSION, SetupError
from ..records.result import Result
from ..records.run import RunSettings
from ..records.transcript import Transcript
from ..scoring.measures import CallVerdicts, judge_calls, measure_usage
from ..scoring.outcome import OutcomeDetails, outcome_of_a_pass
from ..scoring.results import Observations, TrialIdentity, build_result
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, Slot, write_record
from ..store.transcripts import Lines
from .abandoned import stored_hooks


def take_prices(run: RunFolder) -> bool:
    """Copy the experiment's present `prices` into run.json. Return whether that changed it."""
    settings = run.settings()
    folder = run.path / (settings.source or ".")
    if not (folder / EXPERIMENT_FILE).is_file():
        return False
    prices = load_experiment(folder).prices
    if not prices or prices == settings.agent.prices:
        return False
    agent = settings.agent.model_copy(update={"prices": prices})
    write_record(run.settings_file, settings.model_copy(update={"agent": agent}))
    return True


def take_todays_rules(run: RunFolder) -> bool:
    """Move run.json to the current surface rules. Return whether it had earlier ones."""
    settings = run.settings()
    if settings.terms.rules_version == RULES_VERSION or settings.conftest_hooks:
        return False
    arms = {}
    for name, arm in settings.arms.items():
        surface = arm.surface.model_copy(update={"rules_version": RULES_VERSION})
        arms[name] = arm.model_copy(update={"surface": surface})
    write_record(run.settings_file, settings.model_copy(update={"arms": arms}))
    return True


def recompute(run: RunFolder, chosen: list[Result]) -> Iterator[tuple[Result, Result | None]]:
    """Score the chosen results again, store them, and yield each as it was and as it now is.

    The second is None if the transcript is missing or cut short. Checks cannot run again, so
    whether a trial passed them does not change.
    """
    settings = run.settings()
    if settings.conftest_hooks:
        raise SetupError(
            f"{run.path} was judged by hooks that only pytest loads: move them to a module, name "
            f"it in `plugins` in run.json, and set `conftest_hooks` there to false"
        )
    hooks = stored_hooks(run, settings)
    for result in chosen:
        if not result.agent_started:
            continue
        slot = run.slot(result.key)
        with slot.lock():
            old = slot.read()
            if old is None:
                continue
            new = _scored_again(old, slot, settings, hooks)
            if new is not None and new != old:
                slot.write(new)
            yield old, new


def _scored_again(old: Result, slot: Slot, settings: RunSettings, hooks: Hooks) -> Result | None:
    if not slot.transcript.exists():
        return None
    transcript = hooks.parse(Lines(slot.transcript))
    if not _is_whole(transcript, old):
        return None
    agent = old.agent.model_copy(update={"prices": settings.agent.prices})
    identity = dataclasses.replace(TrialIdentity.of(old), agent=agent)
    usage = measure_usage(transcript, old.mode, agent)
    calls = judge_calls(transcript, settings.arms[old.arm].surface, hooks.classify)
    # A use can show only in output that was withheld from the stored transcript.
    used = set(calls.used).union(old.used or [])
    calls = dataclasses.replace(calls, used=sorted(used))
    outcome = _revised_outcome(old, transcript, calls)
    return Redactor({}).result(build_result(identity, outcome, Observations.of(old), usage, calls))


def _revised_outcome(old: Result, transcript: Transcript, calls: CallVerdicts) -> OutcomeDetails:
    """Keep the outcome, unless the transcript now shows an error or another verdict on a pass."""
    outcome = OutcomeDetails.of(old)
    if transcript.error and old.outcome != "error":
        return dataclasses.replace(
            outcome, outcome="error", error=transcript.error, passed=None, score=None
        )
    if old.passed:
        name = outcome_of_a_pass(in_surface=bool(calls.in_surface))
        return dataclasses.replace(outcome, outcome=name)
    return outcome


def _is_whole(transcript: Transcript, result: Result) -> bool:
    """Whether the transcript still holds all that the result was made from."""
    if len(transcript.tool_calls) < len(result.tool_calls):
        return False
    if transcript.ending:
        return True
    # It has no last event. That is a loss only if the result shows that it once had one.
    ran_to_its_end = result.passed is not None and result.outcome != "timeout"
    cost_is_ours = bool(result.agent.prices) or result.agent.free
    agent_reported_cost = result.cost_usd is not None and not cost_is_ours
    lost_its_cost = agent_reported_cost and transcript.cost_usd is None
    return not (ran_to_its_end or lost_its_cost)
