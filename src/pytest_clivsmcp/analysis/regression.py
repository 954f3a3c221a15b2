"""Whether a new run is worse than an old one beyond noise, and what changed between them.

The trials of two runs are not paired, so the tests here are for independent samples.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..records.base import Record
from ..records.result import Result
from ..records.run import RunSettings, changed_fields
from .results import METRICS, clean_rate, grouped, known_values, without_errors
from .starting_context import tokens_for
from .statistics import ALPHA, Rate, chance_of_so_few, difference, ratio_bounds

# One arm's results for one task, in the old run and in the new.
_OldAndNew = tuple[list[Result], list[Result]]


@dataclass(frozen=True)
class Change:
    """How one arm changed, on the tasks that it has in both runs.

    `ratio` is its new tokens over its old, and `low` and `high` bound that at `level`.
    `clean` has the old and the new rate of clean trials.
    `chance` is that of so few clean trials in the new run, if nothing had changed.
    """

    arm: str
    tasks: int
    ratio: float | None
    low: float | None
    high: float | None
    level: float
    clean: tuple[Rate, Rate]
    chance: float
    tokens_rose: bool
    clean_fell: bool


def regressions(old: Sequence[Result], new: Sequence[Result], allowed: float) -> list[Change]:
    """Test each working arm that is in both runs for more tokens and for fewer clean trials.

    `allowed` is the rise in tokens that is accepted: 0.1 for 10%.
    """
    before = _scored_by_arm_and_task(old)
    after = _scored_by_arm_and_task(new)
    arms: dict[str, list[_OldAndNew]] = {}
    for arm, task in after:
        if (arm, task) in before:
            arms.setdefault(arm, []).append((before[arm, task], after[arm, task]))
    if not arms:
        return []
    # Bonferroni's correction: every arm's two one-sided tests share one chance of a false alarm.
    alpha = ALPHA / 2 / len(arms)
    return [_test_arm(arm, tasks, allowed, alpha) for arm, tasks in arms.items()]


def _scored_by_arm_and_task(results: Sequence[Result]) -> dict[tuple[str, str], list[Result]]:
    """Group the scored results of the arms that are expected to pass."""
    working = [result for result in without_errors(results) if result.expect == "pass"]
    return grouped(working, lambda result: (result.arm, result.task))


def _test_arm(arm: str, tasks: list[_OldAndNew], allowed: float, alpha: float) -> Change:
    """Test one arm's tokens with a Welch t interval, and its clean rate with Fisher's exact test.

    Both tests are one-sided at `alpha`, and stratified by task.
    """
    ratio, low, high = _ratio_of_tokens(tasks, 2 * alpha)
    chance = chance_of_so_few((clean_rate(old), clean_rate(new)) for old, new in tasks)
    all_old = []
    all_new = []
    for old, new in tasks:
        all_old += old
        all_new += new
    return Change(
        arm=arm,
        tasks=len(tasks),
        ratio=ratio,
        low=low,
        high=high,
        level=1 - 2 * alpha,
        clean=(clean_rate(all_old), clean_rate(all_new)),
        chance=chance,
        tokens_rose=low is not None and round(low, 9) > 1 + allowed,
        clean_fell=chance < alpha,
    )


def _ratio_of_tokens(
    tasks: list[_OldAndNew], alpha: float
) -> tuple[float | None, float | None, float | None]:
    """Return new tokens over old, and its bounds, in the tasks that were clean in both runs."""
    old_strata = []
    new_strata = []
    for old, new in tasks:
        old_logs = _log_tokens_of_clean(old)
        new_logs = _log_tokens_of_clean(new)
        if old_logs and new_logs:
            old_strata.append(old_logs)
            new_strata.append(new_logs)
    if not new_strata:
        return None, None, None
    estimate = difference(new_strata, old_strata)
    low, high = ratio_bounds(estimate.interval(alpha))
    return math.exp(estimate.mean), low, high


def _log_tokens_of_clean(results: Sequence[Result]) -> list[float]:
    """Return the logarithm of each clean trial's tokens, unless they are unknown or zero."""
    clean = [result for result in results if result.outcome == "clean"]
    return [math.log(tokens) for tokens in known_values(clean, METRICS["tokens"]) if tokens]


def gained_read(arm: str, old: RunSettings, new: RunSettings) -> bool:
    """Say whether the arm has the Read tool in the new run only because of our later set-up."""
    if not old.setup_version == 1 < new.setup_version:
        return False
    if arm not in old.arms or arm not in new.arms:
        return False
    return "Read" in new.arms[arm].surface.tools and "Read" not in old.arms[arm].surface.tools


def without_read_tokens(result: Result, old: RunSettings, new: RunSettings) -> Result:
    """Take the tokens of Read off a new result, if only our later set-up gave its arm that tool.

    They would otherwise look like a regression in the user's tool.
    """
    if not (gained_read(result.arm, old, new) and result.tokens):
        return result
    read_tokens = round(tokens_for(result, ["Read", "read"]))
    tokens = result.tokens.model_copy(update={"input": result.tokens.input - read_tokens})
    return result.model_copy(update={"tokens": tokens})


def what_changed(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> dict[str, list[str] | None]:
    """List the differences in the tool, the agent, the model and the tasks of two runs.

    `results` are the old run's and the new run's. A subject has None in place of a list if a run
    did not record it, as a run imported from another harness may not.
    """
    changes: dict[str, list[str] | None] = {
        "tool": _tool_changes(old, new),
        "agent": _old_to_new("", _agent_name(old), _agent_name(new)),
        "model": _model_changes(old, new, results),
        "tasks": _task_changes(old, new),
    }
    if old.imported or new.imported:
        changes["tool"] = None
        changes["tasks"] = None
        if not (old.agent.version and new.agent.version):
            changes["agent"] = None
    return changes


def _tool_changes(old: RunSettings, new: RunSettings) -> list[str]:
    """List the differences in the arms, and in the versions of their programs."""
    ignored = ["rules_version"]  # which is ours, and not the tool's
    if old.agent.name != new.agent.name:
        ignored += ["fixed_tools", "tool_search"]  # which depend on the agent
    changes = _record_changes(old.arms, new.arms, ignored)
    old_versions = old.npm | old.tool_versions
    new_versions = new.npm | new.tool_versions
    for name in old_versions | new_versions:
        changes += _old_to_new(f"{name} ", old_versions.get(name), new_versions.get(name))
    return changes


def _task_changes(old: RunSettings, new: RunSettings) -> list[str]:
    """List the differences in the tasks, and in the rule that they were run under."""
    changes = _record_changes(old.tasks, new.tasks)
    changes += _old_to_new("one command a call: ", old.single_cli_command, new.single_cli_command)
    return changes


def _model_changes(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> list[str]:
    """List the difference in the model that was asked for, or else in those that answered."""
    if old.agent.model != new.agent.model:
        return _old_to_new("", old.agent.model, new.agent.model)
    # An alias such as "sonnet" can come to mean another model.
    old_models, new_models = map(_models_that_answered, results)
    if old_models and new_models:
        return _old_to_new("", old_models, new_models)
    return []


def _models_that_answered(results: Sequence[Result]) -> str:
    """Name all the models that these results used."""
    models: set[str] = set()
    for result in results:
        models.update(result.models)
    return ", ".join(sorted(models))


def _agent_name(settings: RunSettings) -> str:
    """Return the agent's name, with its version if that is known."""
    return f"{settings.agent.name} {settings.agent.version or ''}".strip()


def _record_changes(
    old: Mapping[str, Record], new: Mapping[str, Record], ignored: Collection[str] = ()
) -> list[str]:
    """Name each arm or task that was added, removed, or changed in a field that is not ignored."""
    changes = []
    for name in {**old, **new}:
        if name not in old:
            changes.append(f"{name} (added)")
        elif name not in new:
            changes.append(f"{name} (removed)")
        else:
            fields = [
                field for field in changed_fields(old[name], new[name]) if field not in ignored
            ]
            if fields:
                changes.append(f"{name} ({', '.join(fields)})")
    return changes


def _old_to_new(prefix: str, old: object, new: object) -> list[str]:
    """Return "old -> new" in a list, or an empty list if the two values are equal."""
    if old == new:
        return []
    return [f"{prefix}{old or 'none'} -> {new or 'none'}"]
