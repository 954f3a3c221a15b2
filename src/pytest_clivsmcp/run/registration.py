"""Adding a pytest command's trials to their runs, on the controller's disk."""

import os
from pathlib import Path

from pydantic import BaseModel

from .._util.text import plural
from ..analysis.spend import DEFAULT_BUDGET
from ..records.base import SetupError
from ..records.result import TrialKey
from ..records.run import RunSettings
from ..store.run_folder import RunFolder
from .abandoned import close_abandoned
from .session_state import PreparedAgent, PreparedRun, SessionState, SessionStateFile


class RunRegistration(BaseModel):
    """The trials to add to one run, as a worker prepared them. A remote worker sends it as JSON.

    Attributes:
        experiment: The experiment's folder.
        run: The run's folder.
        trials: The chosen trials, by pytest's node id.
        notices: Lines to show before the first trial.
    """

    experiment: Path
    run: Path
    settings: RunSettings
    trials: dict[str, TrialKey]
    until_decided: bool
    notices: list[str]
    agent: PreparedAgent


def register_runs(
    state_file: SessionStateFile, state: SessionState, registrations: list[RunRegistration]
) -> None:
    """Start or extend the runs. If another machine has done so, check that this one agrees.

    Call it while editing `state`.
    """
    if state.runs:
        for registration in registrations:
            _require_same_settings(registration)
    else:
        _register_first(state_file, state, registrations)
    for registration in registrations:
        state.header += registration.notices
    state.header = list(dict.fromkeys(state.header))


def _require_same_settings(registration: RunRegistration) -> None:
    stored = RunFolder(registration.run).settings()
    changes = list(stored.changes(registration.settings, registration.trials.values()))
    if changes:
        raise SetupError(f"the workers' machines differ: {'; '.join(changes)}")


def _register_first(
    state_file: SessionStateFile, state: SessionState, registrations: list[RunRegistration]
) -> None:
    places = {}
    budgets = []
    for registration in registrations:
        for node_id, key in registration.trials.items():
            places[node_id] = (registration.run, key)
        if registration.settings.budget is not None:
            budgets.append(registration.settings.budget)
    state_file.write_slots(places)
    for registration in registrations:
        _add_to_run(state, registration)
    state.budget = min(budgets, default=None)


def _add_to_run(state: SessionState, registration: RunRegistration) -> None:
    """Write the settings to run.json, and tell the other processes about the run."""
    run = RunFolder(registration.run)
    settings = registration.settings
    if run.settings_file.exists():
        close_abandoned(run)
    source = os.path.relpath(registration.experiment, run.path)
    run.join(settings.model_copy(update={"source": source}))
    prepared_run = PreparedRun(path=run.path, until_decided=registration.until_decided)
    state.runs[str(registration.experiment)] = prepared_run
    for name, arm in settings.arms.items():
        if arm.expect == "pass":
            state.working_arms.append(f"{settings.experiment} {name}")
    state.total += len(registration.trials)
    already_stored = run.count_finished(registration.trials.values())
    state.header.append(_header_line(settings, len(registration.trials), already_stored))


def _header_line(settings: RunSettings, trial_count: int, already_stored: int) -> str:
    """Describe a run in the line that is shown before its first trial."""
    trials = plural(trial_count, "trial")
    if already_stored:
        trials += f" ({already_stored} already stored)"
    facts = [trials, f"{settings.design} design"]
    facts += [f"shard {shard}" for shard in settings.shards]
    agent = settings.agent
    facts.append(f"{agent.name} {agent.version or ''}".strip())
    if agent.model:
        facts.append(agent.model)
    if settings.backend:
        facts.append(settings.backend)
    if settings.budget is not None:
        facts.append(f"budget ${settings.budget:g}")
    elif settings.mode == "live" and not agent.free:
        facts.append(f"stops at ${DEFAULT_BUDGET:g} (--budget)")
    return f"{settings.experiment}, {settings.mode} run {settings.run}: {', '.join(facts)}"
