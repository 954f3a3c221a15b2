"""Getting a run ready before its first trial.

The first worker on a machine calls `prepare_run`, which checks everything and starts the agent
once with each arm. Every worker then calls `build_trial_specs` with what that found.
"""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from .._util.text import plural
from ..agents.definitions import cli_definitions
from ..agents.launch import Preparation, Readiness
from ..analysis.definitions import all_definitions, cuts_by_arm
from ..analysis.spend import DEFAULT_BUDGET
from ..records.base import SETUP_VERSION, Mode, SetupError
from ..records.result import Confinement, Result, TrialKey, derive_seed, is_compared
from ..records.run import ArmSettings, ReplaySource, RunSettings, TaskSettings
from ..records.tools import Definition
from ..replay.playback import Recording
from ..sandbox.confinement import SWITCH_OFF, require_confinement, why_unconfined
from ..sandbox.prepared_arm import PreparedArm, arm_notices, check_arm
from ..sandbox.toolcache import outdated_bash
from ..scoring.cost import has_price
from ..scoring.results import TrialIdentity
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, read_if_whole
from ..targets.base import ComingRun
from .digests import arm_digests, tool_code
from .limits import FIRST_LOOK
from .loading import close_abandoned
from .plan import PlannedTrial, RunPlan
from .session_state import PreparedAgent, PreparedRun, SessionState, SessionStateFile
from .spec import TrialSpec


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


def build_settings(
    plan: RunPlan,
    readiness: Readiness,
    task_digests: Mapping[str, str],
    looks: int,
    *,
    conftest_hooks: bool,
) -> RunSettings:
    """Describe everything in the plan that shapes the run's numbers."""
    experiment = plan.experiment
    choices = plan.choices
    agent = readiness.record(experiment.prices)
    if plan.recording is not None:
        rate = plan.recording.settings.agent.bytes_per_token
        agent = agent.model_copy(update={"bytes_per_token": rate})
    return RunSettings(
        experiment=experiment.name,
        run=plan.run.path.name,
        mode=choices.mode,
        design=experiment.design,
        setup_version=SETUP_VERSION,
        agent=agent,
        single_cli_command=choices.single_cli_command,
        npm=experiment.npm,
        fetched=_fetched(plan),
        backend=plan.backend,
        arms=_arm_settings(plan, readiness),
        definitions=_definitions(plan, readiness, agent.bytes_per_token),
        replay_of=replay_source(plan),
        rerecords=plan.recording.settings.run
        if plan.recording and choices.mode == "live"
        else None,
        time_zone=time_zone(plan),
        arm_order=list(experiment.arms),
        tasks=_task_settings(plan, task_digests),
        planned=_highest_trial_numbers(plan),
        versions=_versions(plan),
        plugins=experiment.plugins,
        conftest_hooks=conftest_hooks,
        shards=[choices.shard] if choices.shard else [],
        looks=looks,
        budget=choices.budget,
        updated_at=datetime.now(UTC),
    )


def count_looks(plan: RunPlan) -> int:
    """Return how often the results may be tested for a verdict. More looks widen the intervals."""
    if not plan.choices.until_decided:
        return 1
    last_round = max(trial.key.number for trial in plan.trials)
    if _count_compared_arms(plan) < 2 or last_round <= FIRST_LOOK:
        raise SetupError(
            "--clivsmcp-until-decided needs two working arms to compare, and a ceiling of "
            f"at least {FIRST_LOOK + 1} in --trials"
        )
    return last_round - FIRST_LOOK + 1


def _count_compared_arms(plan: RunPlan) -> int:
    """Count the arms that will be in the verdict, whether stored already or chosen now."""
    expectations = {}
    if plan.stored_settings is not None:
        for name, arm in plan.stored_settings.arms.items():
            expectations[name] = arm.expect
    for trial in plan.trials:
        expectations[trial.arm.name] = trial.arm.expect
    return sum(is_compared(expect, plan.choices.mode) for expect in expectations.values())


def _arm_settings(plan: RunPlan, readiness: Readiness) -> dict[str, ArmSettings]:
    settings: dict[str, ArmSettings] = {}
    for prepared_arm in plan.prepared_arms:
        arm = prepared_arm.arm
        of_another_tier = settings.get(arm.name)
        if of_another_tier and of_another_tier.surface != prepared_arm.surface:
            raise SetupError(f"{arm.file}: the configs of {arm.name} must name the same servers")
        available_tools = readiness.available_tools.get(prepared_arm.label)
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


def _task_settings(plan: RunPlan, task_digests: Mapping[str, str]) -> dict[str, TaskSettings]:
    settings = {}
    for trial in plan.trials:
        task = trial.key.task
        if task not in settings:
            code = task_digests[task]
            settings[task] = TaskSettings(
                tier=trial.tier,
                size=trial.size,
                timeout=trial.timeout,
                max_cost=trial.max_cost,
                code=code,
            )
    return settings


def _highest_trial_numbers(plan: RunPlan) -> dict[str, dict[str, int]]:
    """Return the highest trial number that was chosen, by arm and then by task."""
    highest: dict[str, dict[str, int]] = defaultdict(dict)
    for trial in plan.trials:
        arm, task, number = trial.key
        highest[arm][task] = max(number, highest[arm].get(task, 0))
    return highest


def _fetched(plan: RunPlan) -> dict[str, list[str]]:
    locks: dict[str, list[str]] = {}
    for prepared_arm in plan.prepared_arms:
        for tool in prepared_arm.fetched.tools:
            locks.update(tool.locks)
    return locks


def _versions(plan: RunPlan) -> dict[str, str]:
    versions = {name: version(name) for name in ("pytest-clivsmcp", "pytest")}
    for prepared_arm in plan.prepared_arms:
        versions.update(prepared_arm.supplies.versions)
        for tool in prepared_arm.fetched.tools:
            versions.update(tool.versions)
    return versions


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


def prepare_run(
    plan: RunPlan, task_digests: Mapping[str, str], *, conftest_hooks: bool
) -> RunRegistration:
    """Check that the plan can be carried out, and return what must be added to the run.

    `task_digests` has a hash of each task's code. `conftest_hooks` says whether a plugin that only
    pytest loads will read or judge the transcripts.
    """
    check_replay(plan)
    looks = count_looks(plan)
    readiness = prepare_agent(plan)
    _check_targets(plan)
    settings = build_settings(plan, readiness, task_digests, looks, conftest_hooks=conftest_hooks)
    return RunRegistration(
        experiment=plan.experiment.folder,
        run=plan.run.path,
        settings=settings,
        trials={trial.node_id: trial.key for trial in plan.trials},
        until_decided=plan.choices.until_decided,
        notices=_notices(plan, readiness) + replay_notices(plan, settings),
        agent=PreparedAgent(
            agent=settings.agent,
            deny_rules=readiness.deny_rules,
            tool_search=readiness.tool_search,
            first_requests=dict(readiness.first_requests),
            definitions=settings.definitions if plan.recording else {},
        ),
    )


def prepare_agent(plan: RunPlan) -> Readiness:
    """Check each arm, and have the agent start with it. Raise `SetupError` if one cannot."""
    choices = plan.choices
    # A rehearsal runs only the author's own steps.
    if choices.confine == "auto" and choices.mode != "rehearsal" and plan.has_trials_left:
        require_confinement()
    shell_problem = _shell_problem(plan)
    if shell_problem and choices.mode != "rehearsal" and plan.has_trials_left:
        raise SetupError(shell_problem)
    for prepared_arm in plan.prepared_arms:
        check_arm(prepared_arm)
    preparation = Preparation.of(
        choices.agent,
        plan.experiment,
        plan.prepared_arms,
        model=choices.model,
        pays=choices.mode == "live" and plan.has_trials_left,
        executable=choices.executable,
        owner=choices.session,
    )
    if plan.recording is not None:
        rate = plan.recording.settings.agent.bytes_per_token
        preparation = dataclasses.replace(preparation, measures_model=False, recorded_rate=rate)
    readiness = plan.trials[0].hooks.prepare(preparation)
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
    for target in plan.targets:
        coming_run = ComingRun(
            experiment=plan.experiment,
            tiers={trial.tier for trial in plan.trials},
            versions=versions,
            has_trials_left=plan.has_trials_left,
            session=plan.choices.session,
            root=plan.root,
        )
        target.check(coming_run)


def _notices(plan: RunPlan, readiness: Readiness) -> list[str]:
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
    if plan.choices.confine == "auto" and why_unconfined():
        notices.append(
            f"{why_unconfined()}: a rehearsal goes on unconfined, and a live run will not"
        )
    shell_problem = _shell_problem(plan)
    if shell_problem:
        notices.append(shell_problem)
    agent = readiness.record(plan.experiment.prices)
    if plan.choices.mode == "live" and readiness.available_tools and not has_price(agent):
        notices.append(
            f"{agent.model} has no known price, so no limit on dollars can stop a trial: give "
            "it one in `prices`"
        )
    return notices


def build_trial_specs(
    plan: RunPlan, prepared_agent: PreparedAgent, trials: Iterable[PlannedTrial]
) -> list[TrialSpec]:
    """Return the inputs of each of these trials of the plan, in the same order."""
    experiment = plan.experiment
    run_name = plan.run.path.name
    specs = []
    for trial in trials:
        prepared_arm = plan.prepared_arm_for(trial)
        identity = TrialIdentity(
            experiment=experiment.name,
            run=run_name,
            key=trial.key,
            tier=trial.tier,
            size=trial.size,
            seed=derive_seed(experiment.name, run_name, trial.key.task, trial.key.number),
            mode=plan.choices.mode,
            design=experiment.design,
            backend=plan.backend,
            agent=prepared_agent.agent,
            expect=trial.arm.expect,
            self_reported=trial.self_reported,
            tool_search=trial.arm.tool_search and prepared_agent.tool_search,
            confinement=_confinement_in_effect(prepared_arm, prepared_agent),
            first_request=prepared_agent.first_requests.get(prepared_arm.label),
        )
        spec = TrialSpec(
            identity=identity,
            prepared_arm=prepared_arm,
            agent=plan.choices.agent,
            executable=plan.choices.executable,
            hooks=trial.hooks,
            slot=plan.run.slot(trial.key),
            timeout=trial.timeout,
            max_cost=trial.max_cost,
            session=plan.choices.session,
        )
        if plan.recording is not None:
            spec = as_replay(spec, plan.recording, prepared_agent)
        specs.append(spec)
    return specs


def _confinement_in_effect(prepared_arm: PreparedArm, prepared_agent: PreparedAgent) -> Confinement:
    """Outside the sandbox, only an agent that has deny rules of its own is held back at all."""
    if prepared_arm.is_confined or prepared_agent.deny_rules:
        return prepared_arm.confinement
    return "none"


def scored_tasks(run: RunFolder) -> set[str]:
    """Return the tasks that have a scored trial in this run."""
    tasks = {folder.name for folder in run.path.glob("results/*/*")}
    return {task for task in tasks if any(r.outcome != "error" for r in _results(run, task))}


def passed_tasks(
    runs_folders: Iterable[Path], tasks: Collection[str]
) -> dict[str, set[tuple[Mode, str]]]:
    """Return, for each task, the mode and hash of code of every run in which a trial passed it."""
    passed: dict[str, set[tuple[Mode, str]]] = {task: set() for task in tasks}
    for folder in runs_folders if tasks else ():
        for settings_file in folder.glob("*/run.json"):
            run = RunFolder(settings_file.parent)
            with suppress(SetupError):  # a run that cannot be read shows nothing
                settings = run.settings()
                for task in settings.tasks.keys() & passed.keys():
                    if any(result.got_it_right for result in _results(run, task)):
                        passed[task].add((settings.mode, settings.tasks[task].code))
    return passed


def _results(run: RunFolder, task: str) -> Iterator[Result]:
    """Read a task's results one by one, since the first often tells."""
    return filter(None, map(read_if_whole, run.path.glob(f"results/*/{task}/*.json")))
