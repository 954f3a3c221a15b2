"""Starting a run: checking its plan, working out run.json, and telling the other processes.

The first worker on a machine calls `check_plan`, which starts the agent once with each arm, and
then `register_runs`.
"""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from .._util.text import plural
from ..agents.definitions import cli_definitions
from ..agents.hooks import Hooks
from ..agents.launch import Preparation, Readiness
from ..analysis.definitions import all_definitions, cuts_by_arm
from ..analysis.spend import DEFAULT_BUDGET
from ..records.base import SETUP_VERSION, SetupError
from ..records.result import TrialKey, is_compared
from ..records.run import ArmSettings, ReplaySource, RunSettings, TaskSettings
from ..records.tools import Definition
from ..replay.playback import Recording
from ..sandbox.confinement import SWITCH_OFF, require_confinement, why_unconfined
from ..sandbox.prepared_arm import arm_notices, check_arm
from ..sandbox.toolcache import outdated_bash
from ..scoring.cost import has_price
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder
from ..targets.base import ComingRun
from .digests import arm_digests, tool_code
from .limits import FIRST_LOOK
from .loading import close_abandoned
from .plan import RunPlan
from .session_state import PreparedAgent, RunState, SessionState, SessionStateFile


class RunRegistration(BaseModel):
    """The trials to add to one run. A remote worker sends it as JSON.

    Attributes:
        trials: By pytest's node id.
        notices: Lines to show before the first trial.
    """

    experiment: Path
    run: Path
    settings: RunSettings
    trials: dict[str, TrialKey]
    until_decided: bool
    notices: list[str]
    agent: PreparedAgent


def check_plan(
    plan: RunPlan, hooks: Hooks, task_digests: Mapping[str, str], *, conftest_hooks: bool
) -> RunRegistration:
    """Raise `SetupError` if the plan cannot be carried out, or return what to add to the run.

    `task_digests` has a hash of each task's code. `conftest_hooks` says whether a plugin that only
    pytest loads will read or judge the transcripts.
    """
    if plan.recording is not None:
        _check_replay(plan, plan.recording, hooks)
    looks = _count_looks(plan)
    readiness = _check_agent(plan, hooks)
    _check_targets(plan)
    settings = _settings(plan, readiness, task_digests, looks, conftest_hooks=conftest_hooks)
    notices = _notices(plan, readiness, settings)
    if plan.recording is not None:
        notices += _replay_notices(plan, plan.recording, settings)
    return RunRegistration(
        experiment=plan.experiment.folder,
        run=plan.run.path,
        settings=settings,
        trials={trial.node_id: trial.key for trial in plan.trials},
        until_decided=plan.options.until_decided,
        notices=notices,
        agent=PreparedAgent(
            agent=settings.agent,
            deny_rules=readiness.deny_rules,
            tool_search=readiness.tool_search,
            first_requests=dict(readiness.first_requests),
            definitions=settings.definitions if plan.recording else {},
        ),
    )


def _check_replay(plan: RunPlan, recording: Recording, hooks: Hooks) -> None:
    """Refuse a replay that would not test today's tool."""
    if plan.run.path == recording.folder.path:
        raise SetupError("a replay is a run of its own: give --run another name, or leave it out")
    # A stored result would stand for a tool that may have changed in ways that we cannot see.
    is_a_replay = plan.options.mode == "replay"
    if is_a_replay and plan.run.count_finished(trial.key for trial in plan.trials):
        raise SetupError(f"{plan.run.path} has results already: remove it, or use another --run")
    if hooks.plugins_of("run_agent", wrappers=False) and not hooks.plugins_of("prepare"):
        raise SetupError("a plugin runs this experiment's agent, and so it cannot be replayed")


def _count_looks(plan: RunPlan) -> int:
    """Return how often the results may be tested for a verdict. More looks widen the intervals."""
    if not plan.options.until_decided:
        return 1
    stored_arms = plan.run.settings().arms if plan.run.settings_file.exists() else {}
    expectations = {name: arm.expect for name, arm in stored_arms.items()}
    expectations |= {trial.arm.name: trial.arm.expect for trial in plan.trials}
    compared_arms = sum(is_compared(expect, plan.options.mode) for expect in expectations.values())
    last_round = max(trial.number for trial in plan.trials)
    if compared_arms < 2 or last_round <= FIRST_LOOK:
        raise SetupError(
            "--clivsmcp-until-decided needs two working arms to compare, and "
            f"--trials {FIRST_LOOK + 1} or more"
        )
    return last_round - FIRST_LOOK + 1


def _check_agent(plan: RunPlan, hooks: Hooks) -> Readiness:
    """Check each arm, and have the agent start with it."""
    options = plan.options
    # A rehearsal runs only the author's own steps.
    if options.mode != "rehearsal" and plan.has_trials_left:
        if options.confine == "auto":
            require_confinement()
        if problem := _shell_problem(plan):
            raise SetupError(problem)
    for prepared_arm in plan.prepared_arms:
        check_arm(prepared_arm)
    preparation = Preparation.of(
        options.agent_or_default,
        plan.experiment,
        plan.prepared_arms,
        model=options.model,
        pays=options.mode == "live" and plan.has_trials_left,
        executable=options.executable,
        owner=options.session,
    )
    if plan.recording is not None:
        rate = plan.recording.settings.agent.bytes_per_token
        preparation = dataclasses.replace(preparation, measures_model=False, recorded_rate=rate)
    readiness = hooks.prepare(preparation)
    if readiness.faults:
        label, fault = next(iter(readiness.faults.items()))
        files = {each.label: each.arm.file for each in plan.prepared_arms}
        file = files.get(label, plan.experiment.file)
        if plan.prepared_arms[0].confinement == "seatbelt":
            fault += f". Seatbelt may be the cause. {SWITCH_OFF}"
        raise SetupError(f"{file}: arm {label} cannot start: {fault}")
    return readiness


def _shell_problem(plan: RunPlan) -> str | None:
    if any("Bash" in prepared_arm.arm.tools for prepared_arm in plan.prepared_arms):
        return outdated_bash()
    return None


def _check_targets(plan: RunPlan) -> None:
    versions: dict[str, str] = {}
    for prepared_arm in plan.prepared_arms:
        versions.update(prepared_arm.supplies.versions)
    coming_run = ComingRun(
        experiment=plan.experiment,
        tiers={trial.tier for trial in plan.trials},
        versions=versions,
        has_trials_left=plan.has_trials_left,
        session=plan.options.session,
        root=plan.root,
    )
    for target in plan.targets:
        target.check(coming_run)


def _settings(
    plan: RunPlan,
    readiness: Readiness,
    task_digests: Mapping[str, str],
    looks: int,
    *,
    conftest_hooks: bool,
) -> RunSettings:
    """Describe everything in the plan that shapes the run's numbers."""
    experiment = plan.experiment
    options = plan.options
    agent = readiness.record(experiment.prices)
    time_zone = os.environ.get("TZ") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
    replay_of = rerecords = None
    if plan.recording is not None:
        recorded = plan.recording.settings
        agent = agent.model_copy(update={"bytes_per_token": recorded.agent.bytes_per_token})
        time_zone = recorded.time_zone or time_zone
        if options.mode == "replay":
            replay_of = _replay_source(plan, plan.recording)
        else:
            rerecords = recorded.run

    tasks = {}
    planned: dict[str, dict[str, int]] = defaultdict(dict)
    for trial in plan.trials:
        arm, task, number = trial.key
        planned[arm][task] = max(number, planned[arm].get(task, 0))
        if task not in tasks:
            tasks[task] = TaskSettings(
                tier=trial.tier,
                size=trial.size,
                timeout=trial.timeout,
                max_cost=trial.max_cost,
                code=task_digests[task],
            )

    fetched: dict[str, list[str]] = {}
    versions = {name: version(name) for name in ("pytest-clivsmcp", "pytest")}
    for prepared_arm in plan.prepared_arms:
        versions.update(prepared_arm.supplies.versions)
        for tool in prepared_arm.fetched.tools:
            fetched.update(tool.locks)
            versions.update(tool.versions)

    return RunSettings(
        experiment=experiment.name,
        run=plan.run.path.name,
        mode=options.mode,
        design=experiment.design,
        setup_version=SETUP_VERSION,
        agent=agent,
        single_cli_command=options.single_cli_command,
        npm=experiment.npm,
        fetched=fetched,
        backend=plan.backend,
        arms=_arm_settings(plan, readiness),
        definitions=_definitions(plan, readiness, agent.bytes_per_token),
        replay_of=replay_of,
        rerecords=rerecords,
        time_zone=time_zone or None,
        arm_order=list(experiment.arms),
        tasks=tasks,
        planned=planned,
        versions=versions,
        plugins=experiment.plugins,
        conftest_hooks=conftest_hooks,
        shards=[str(options.shard)] if options.shard else [],
        looks=looks,
        budget=options.budget,
        updated_at=datetime.now(UTC),
    )


def _replay_source(plan: RunPlan, recording: Recording) -> ReplaySource:
    settings = recording.settings
    results = [trial.result for trial in recording.trials.values()]
    return ReplaySource(
        run=settings.run,
        updated_at=settings.updated_at,
        definitions=all_definitions(settings, results),
        digests={name: arm.digests for name, arm in settings.arms.items()},
        gone=list(map(str, plan.gone)),
    )


def _arm_settings(plan: RunPlan, readiness: Readiness) -> dict[str, ArmSettings]:
    settings: dict[str, ArmSettings] = {}
    for prepared_arm in plan.prepared_arms:
        arm = prepared_arm.arm
        of_another_tier = settings.get(arm.name)
        if of_another_tier and of_another_tier.surface != prepared_arm.surface:
            raise SetupError(f"{arm.file}: the configs of {arm.name} must name the same servers")
        available_tools = readiness.offers.get(prepared_arm.label)
        settings[arm.name] = ArmSettings(
            surface=prepared_arm.surface,
            tool_search=arm.tool_search and readiness.tool_search,
            max_turns=arm.max_turns,
            expect=arm.expect,
            secrets=arm.secrets,
            fixed_tools=available_tools.fixed if available_tools else [],
            digests=arm_digests(prepared_arm),
            code=tool_code(prepared_arm),
            twin=arm.twin,
            lineage=arm.lineage,
        )
    return settings


def _definitions(plan: RunPlan, readiness: Readiness, rate: float) -> dict[str, list[Definition]]:
    """Return what each arm tells the model. A plugin's agent has no probe, and so no tool list."""
    definitions = dict(readiness.definitions)
    for prepared_arm in plan.prepared_arms:
        if prepared_arm.label not in definitions:
            of_cli = cli_definitions(prepared_arm, None, rate)
            definitions[prepared_arm.label] = Redactor({}).definitions(of_cli)
    return definitions


def _notices(plan: RunPlan, readiness: Readiness, settings: RunSettings) -> list[str]:
    """Return what the user should know about the run, though it does not stop it."""
    notices = []
    for prepared_arm in plan.prepared_arms:
        notices += arm_notices(prepared_arm)
    notices += readiness.notices
    notices += cuts_by_arm(readiness.definitions)
    if plan.experiment.design == "deployed":
        for key in ("max_turns", "tool_search"):
            values = {getattr(arm, key) for arm in plan.experiment.arms.values()}
            if len(values) > 1:
                notices.append(f"the arms differ in `{key}`, which can tilt the comparison")
    if plan.options.confine == "auto" and (reason := why_unconfined()):
        notices.append(f"{reason}: a rehearsal goes on unconfined, and a live run will not")
    if problem := _shell_problem(plan):
        notices.append(problem)
    if settings.mode == "live" and readiness.offers and not has_price(settings.agent):
        notices.append(
            f"{settings.agent.model} has no known price, so no limit on dollars can stop a trial: "
            "give it one in `prices`"
        )
    return notices


def _replay_notices(plan: RunPlan, recording: Recording, settings: RunSettings) -> list[str]:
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


def register_runs(
    state_file: SessionStateFile, state: SessionState, registrations: list[RunRegistration]
) -> None:
    """Start or extend the runs. If another machine has done so, check that this one agrees.

    Call it while editing `state`.
    """
    if state.runs:
        for registration in registrations:
            stored = RunFolder(registration.run).settings()
            changes = list(stored.changes(registration.settings, registration.trials.values()))
            if changes:
                raise SetupError(f"the workers' machines differ: {'; '.join(changes)}")
    else:
        places = {}
        for registration in registrations:
            for node_id, key in registration.trials.items():
                places[node_id] = (registration.run, key)
        state_file.write_slots(places)
        for registration in registrations:
            _add_to_run(state, registration)
        budgets = [registration.settings.budget for registration in registrations]
        state.budget = min((budget for budget in budgets if budget is not None), default=None)
    for registration in registrations:
        state.header += registration.notices
    state.header = list(dict.fromkeys(state.header))


def _add_to_run(state: SessionState, registration: RunRegistration) -> None:
    run = RunFolder(registration.run)
    settings = registration.settings
    if run.settings_file.exists():
        close_abandoned(run)
    source = os.path.relpath(registration.experiment, run.path)
    run.join(settings.model_copy(update={"source": source}))
    state.runs[run.path] = RunState(until_decided=registration.until_decided)
    for name, arm in settings.arms.items():
        if arm.expect == "pass":
            state.working_arms.append(f"{settings.experiment} {name}")
    state.total += len(registration.trials)
    already_stored = run.count_finished(registration.trials.values())
    state.header.append(_header_line(settings, len(registration.trials), already_stored))


def _header_line(settings: RunSettings, trial_count: int, already_stored: int) -> str:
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
