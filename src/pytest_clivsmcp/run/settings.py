"""Working out the settings that a run stores in run.json."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version

from ..agents.definitions import cli_definitions
from ..agents.launch import Readiness
from ..records.base import SETUP_VERSION, SetupError
from ..records.result import is_compared
from ..records.run import ArmSettings, RunSettings, TaskSettings
from ..records.tools import Definition
from ..store.redaction import Redactor
from .digests import arm_digests
from .plan import RunPlan
from .replaying import replay_source, time_zone
from .rounds import FIRST_LOOK
from .tool_code import tool_code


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
