"""Getting a run ready before its first trial.

The first worker on a machine calls `prepare_run`, which checks everything and starts the agent
once with each arm. Every worker then calls `build_trial_specs` with what that found.
"""

import dataclasses
from collections.abc import Iterable, Mapping

from ..agents.launch import Preparation, Readiness
from ..analysis.definitions import cuts_by_arm
from ..records.base import SetupError
from ..records.result import Confinement, derive_seed
from ..sandbox.arm_check import arm_notices, check_arm
from ..sandbox.confinement import SWITCH_OFF, require_confinement, why_unconfined
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.system_packages import outdated_bash
from ..scoring.cost import has_price
from ..scoring.results import TrialIdentity
from ..targets.base import ComingRun
from ..trial.spec import TrialSpec
from .plan import PlannedTrial, RunPlan
from .registration import RunRegistration
from .replaying import as_replay, check_replay, replay_notices
from .session_state import PreparedAgent
from .settings import build_settings, count_looks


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
    if plan.choices.mode == "live" and readiness.offers and not has_price(agent):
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
