"""What the preparation of a run adds when that run is a replay."""

import dataclasses
import os

from .._util.text import plural
from ..analysis.definitions import all_definitions
from ..records.base import SetupError
from ..records.run import ReplaySource, RunSettings
from ..replay.recording import Recording
from ..trial.spec import TrialSpec
from .plan import RunPlan
from .session_state import PreparedAgent


def check_replay(plan: RunPlan) -> None:
    """Raise `SetupError` if the plan is for a replay that would not test today's tool."""
    if plan.recording is None:
        return
    if plan.run.path == plan.recording.folder.path:
        raise SetupError("a replay is a run of its own: give --run another name, or leave it out")
    # A stored result would stand for a tool that may have changed in ways that we cannot see.
    is_a_replay = plan.choices.mode == "replay"
    if is_a_replay and plan.run.count_finished(trial.key for trial in plan.trials):
        raise SetupError(f"{plan.run.path} has results already: remove it, or use another --run")
    hooks = plan.trials[0].hooks
    if hooks.plugins_of("run_agent", wrappers=False) and not hooks.plugins_of("prepare"):
        raise SetupError("a plugin runs this experiment's agent, and so it cannot be replayed")


def replay_source(plan: RunPlan) -> ReplaySource | None:
    """Return what run.json keeps of the recording, or None if this is no replay."""
    recording = plan.recording
    if recording is None or plan.choices.mode != "replay":
        return None
    settings = recording.settings
    results = [trial.result for trial in recording.trials.values()]
    return ReplaySource(
        run=settings.run,
        updated_at=settings.updated_at,
        definitions=all_definitions(settings, results),
        digests={name: arm.digests for name, arm in settings.arms.items()},
        gone=list(map(str, plan.gone)),
    )


def replay_notices(plan: RunPlan, settings: RunSettings) -> list[str]:
    """Name the recorded trials that are left out, and the tasks that have changed since."""
    recording = plan.recording
    if recording is None:
        return []
    notices = []
    chosen = {trial.key for trial in plan.trials}
    left_out = [key for key in recording.trials if key not in chosen]
    if left_out:
        count = plural(len(left_out), "passed trial")
        notices.append(f"not replayed: {count} of the recording, such as {left_out[0]}")
    for name, task in settings.tasks.items():
        recorded_task = recording.settings.tasks.get(name)
        if recorded_task is not None and recorded_task.code != task.code:
            notices.append(f"the task {name} has changed since it was recorded")
    return notices


def as_replay(spec: TrialSpec, recording: Recording, prepared_agent: PreparedAgent) -> TrialSpec:
    """Give a trial its recording, with the recorded seed and time zone.

    A live trial gets its replay, which is played first.
    """
    recorded = recording.trials[spec.identity.key]
    prepared_arm = spec.prepared_arm
    identity = dataclasses.replace(spec.identity, seed=recorded.result.seed)
    if recording.settings.time_zone:
        env = {"TZ": recording.settings.time_zone} | prepared_arm.arm.env
        prepared_arm = prepared_arm.with_arm_keys(env=env)
    spec = dataclasses.replace(spec, identity=identity, prepared_arm=prepared_arm)
    replay = dataclasses.replace(
        spec,
        identity=dataclasses.replace(
            identity, mode="replay", recorded_outcome=recorded.result.outcome
        ),
        recorded=recorded,
        definitions=prepared_agent.definitions.get(prepared_arm.label, []),
    )
    return dataclasses.replace(spec, replay=replay) if identity.mode == "live" else replay


def time_zone(plan: RunPlan) -> str | None:
    """Name the time zone of the plan's trials, if it has a name."""
    if plan.recording is not None and plan.recording.settings.time_zone:
        return plan.recording.settings.time_zone
    return (
        os.environ.get("TZ") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2] or None
    )
