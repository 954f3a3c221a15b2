"""Entering a command's trials in their runs, on the controller's disk."""

import os
from pathlib import Path

from pydantic import BaseModel

from ..records.base import SetupError
from ..records.result import TrialKey
from ..records.run import RunSettings
from ..records.text import plural
from ..revision import close_abandoned
from ..store.run_folder import RunFolder
from .shared import PreparedAgent, PreparedRun, Shared, State


class Enrolment(BaseModel):
    """One experiment's share of the command, as a worker prepared it. `trials` is by node id."""

    experiment: Path
    run: Path
    settings: RunSettings
    trials: dict[str, TrialKey]
    until_decided: bool
    notices: list[str]
    agent: PreparedAgent


def enrol(shared: Shared, state: State, entries: list[Enrolment]) -> None:
    """The first machine joins the runs. Each other one must agree with it."""
    for entry in entries if state.runs else ():
        stored = RunFolder(entry.run).settings()
        if changes := list(stored.changes(entry.settings, entry.trials.values())):
            raise SetupError(f"the workers' machines differ: {'; '.join(changes)}")
    if not state.runs:
        shared.name_slots({n: (e.run, key) for e in entries for n, key in e.trials.items()})
        for entry in entries:
            _join(state, entry)
        budgets = [e.settings.budget for e in entries if e.settings.budget is not None]
        state.budget = min(budgets, default=None)
    notices = (notice for entry in entries for notice in entry.notices)
    state.header = list(dict.fromkeys([*state.header, *notices]))


def _join(state: State, entry: Enrolment) -> None:
    run, settings = RunFolder(entry.run), entry.settings
    if run.settings_file.exists():
        close_abandoned(run)
    run.join(settings.model_copy(update={"source": os.path.relpath(entry.experiment, run.path)}))
    state.runs[str(entry.experiment)] = PreparedRun(
        path=run.path, until_decided=entry.until_decided
    )
    working = (name for name, arm in settings.arms.items() if arm.expect == "pass")
    state.working_arms += [f"{settings.experiment} {name}" for name in working]
    state.total += len(entry.trials)
    stored, agent = run.count_finished(entry.trials.values()), settings.agent
    facts = [
        plural(len(entry.trials), "trial") + f" ({stored} already stored)" * bool(stored),
        f"{settings.design} design",
        *(f"shard {shard}" for shard in settings.shards),
        " ".join(filter(None, [agent.name, agent.version])),
        agent.model,
        settings.backend,
        None if settings.budget is None else f"budget ${settings.budget:g}",
    ]
    name = f"{settings.experiment}, {settings.mode} run {settings.run}"
    state.header.append(f"{name}: {', '.join(filter(None, facts))}")
