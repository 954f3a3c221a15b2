"""Compare two runs for `clivsmcp compare`: whether the new one is worse, where, and why.

Start at `compare_runs`. Two live runs are independent samples, so a change must be more than chance
explains. A rehearsal or a replay has no model to make it noisy, so it is compared directly, task by
task.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Generic, Literal, NamedTuple, Self, TypeVar

from ..records.base import Record
from ..records.models import bytes_per_token
from ..records.result import Agent, Result
from ..records.run import RunSettings, changed_fields
from ..records.tools import Cost
from .definitions import DefinitionsByArm, all_definitions, definition_changes
from .results import METRICS, Figure, grouped, known_values, models_of, without_errors
from .statistics import ALPHA, Rate, chance_of_so_few, difference, ratio_bounds
from .tools import tool_rows, tool_tokens

# Ports, ids and times differ in length between attempts, so a smaller rise is never a regression.
_LEAST_RISE = 0.01
_LEAST_RISE_IN_TOKENS = 25
# Each arm is tested for its tokens, its tool's tokens and its clean rate.
_TESTS_OF_AN_ARM = 3

Value = TypeVar("Value")


class OldAndNew(NamedTuple, Generic[Value]):
    old: Value
    new: Value


class Side(NamedTuple):
    """One of the two runs. `token_scale` turns its tokens into the new run's, for the same text."""

    settings: RunSettings
    results: Sequence[Result]
    token_scale: float = 1

    def tool_tokens(self, result: Result) -> float | None:
        """Return what the tool itself brought to a trial, in the new run's tokens."""
        tokens = tool_tokens(self.settings, result)
        return tokens and tokens * self.token_scale

    @property
    def definitions(self) -> DefinitionsByArm:
        return all_definitions(self.settings, self.results)

    @property
    def knows_sizes(self) -> bool:
        """Whether the run recorded its definitions, and not only the names of its tools."""
        sizes = [each.start_tokens for of_arm in self.definitions.values() for each in of_arm]
        return bool(self.settings.definitions) and None not in sizes

    def without_definitions(self) -> Self:
        results = [result.model_copy(update={"definitions": []}) for result in self.results]
        settings = self.settings.model_copy(update={"definitions": {}})
        return self._replace(settings=settings, results=results)


@dataclass(frozen=True)
class TaskTrials:
    """One arm's scored trials of one task, in the old run and in the new."""

    task: str
    old: list[Result]
    new: list[Result]
    clean_old: list[Result]
    clean_new: list[Result]

    @property
    def clean(self) -> OldAndNew[Rate]:
        return _clean_rates([self])

    @property
    def compared(self) -> tuple[list[Result], list[Result]]:
        """The old and new trials whose figures are compared: none, unless both runs have some."""
        if not (self.clean_old and self.clean_new):
            return [], []
        if self.new[0].mode == "live":
            return self.clean_old, self.clean_new
        return _same_numbers(self.clean_old, self.clean_new)


@dataclass(frozen=True)
class Rise:
    """A figure of the new run over the old one's. It is None where no task has it in both.

    Attributes:
        low: With `high`, bounds the ratio of two live runs.
        is_tested: Whether a rise could have been found.
        is_too_high: Whether it rose by more than is allowed.
        by_task: In a direct comparison, the ratio in each task that rose by more than is allowed.
    """

    ratio: float | None
    low: float | None
    high: float | None
    is_tested: bool
    is_too_high: bool
    by_task: dict[str, float]


@dataclass(frozen=True)
class Fall:
    """A rate of clean trials in the old run and in the new.

    Attributes:
        chance: The p-value in live runs: the chance of so few, if nothing had changed.
        is_tested: Whether a fall could have been found.
        is_shown: Whether a fall was found.
    """

    rates: OldAndNew[Rate]
    chance: float | None
    is_tested: bool
    is_shown: bool


@dataclass(frozen=True)
class Change:
    """How one arm changed, on the tasks that it has in both runs.

    Attributes:
        level: The confidence level of the intervals, or None in a direct comparison.
        clean: The clean trials of the tasks that have a check.
        claimed: The clean trials of the tasks that have none.
        fallen_tasks: In a direct comparison, the tasks with a trial that is no longer clean. In
            live runs, those that fell from always clean, at least twice, to a quarter or less.
    """

    arm: str
    tasks: list[TaskTrials]
    tokens: Rise
    tool_tokens: Rise
    dollars: Rise
    level: float | None
    clean: Fall
    claimed: Fall
    fallen_tasks: list[str]

    @property
    def clean_fell(self) -> bool:
        return self.clean.is_shown or self.claimed.is_shown

    @property
    def is_worse(self) -> bool:
        """Whether this is a regression. Dollars depend on the cache, and so do not count."""
        return self.tokens.is_too_high or self.tool_tokens.is_too_high or self.clean_fell

    @property
    def tests_tokens(self) -> bool:
        """Whether a rise in the total tokens or the tool's could have been found."""
        return self.tokens.is_tested or self.tool_tokens.is_tested

    @property
    def is_tested(self) -> bool:
        """Whether any regression could have been found."""
        return self.tests_tokens or self.clean.is_tested or self.claimed.is_tested


@dataclass(frozen=True)
class TaskChange:
    """One arm's means per clean trial of one task. They are None unless both runs have one."""

    arm: str
    task: str
    clean: OldAndNew[Rate]
    tokens: OldAndNew[float | None]
    tool_tokens: OldAndNew[float | None]
    dollars: OldAndNew[float | None]


@dataclass(frozen=True)
class ToolChange:
    """One tool's means per clean trial. Its costs are those of its definition and replies."""

    arm: str
    tool: str
    calls: OldAndNew[float]
    tokens: OldAndNew[float]
    dollars: OldAndNew[float | None]


@dataclass(frozen=True)
class Gate:
    """Two runs, compared.

    Attributes:
        allowed: The rise in tokens that is accepted: 0.1 for 10%.
        tools: The largest change comes first.
        broken_tasks: "TASK in ARM", wherever the old run was scored and the new has only errors,
            or trials that never started.
        unscored: By arm, how many errors and missing trials it has, where those could hide a
            regression.
        unmatched_tasks: "TASK in ARM", wherever only one run has scored trials.
        counts_definitions: Whether both runs know their definitions' sizes. If not, a tool's
            tokens are only those of its replies.
        set_up_changes: What differs that moves the total tokens, and is not the tool's doing.
        differences: What changed in the tool, agent, model and tasks. None if it is not known.
    """

    old: Side
    new: Side
    allowed: float
    changes: list[Change]
    tasks: list[TaskChange]
    tools: list[ToolChange]
    broken_tasks: list[str]
    unscored: dict[str, int]
    unmatched_tasks: list[str]
    counts_definitions: bool
    set_up_changes: list[str]
    differences: dict[str, list[str] | None]

    @property
    def gone(self) -> list[str]:
        """The recorded trials that a replay could not play."""
        return self.new.settings.replay_of.gone if self.new.settings.replay_of else []

    @property
    def outcome(self) -> Literal["passed", "regression", "cannot_tell"]:
        if any(change.is_worse for change in self.changes):
            return "regression"
        has_fallen_task = any(change.fallen_tasks for change in self.changes)
        is_tested = any(change.is_tested for change in self.changes)
        if self.gone or self.broken_tasks or self.unscored or has_fallen_task or not is_tested:
            return "cannot_tell"
        return "passed"


def compare_runs(old: Side, new: Side, allowed: float) -> Gate:
    """Compare two runs of one mode, or a live run and its replay."""
    set_up_changes = _set_up_changes(old.settings, new.settings)
    old = old._replace(token_scale=_bytes_per_token(old.settings) / _bytes_per_token(new.settings))
    counts_definitions = old.knows_sizes and new.knows_sizes
    before = old if counts_definitions else old.without_definitions()
    after = new if counts_definitions else new.without_definitions()
    changes = regressions(before, after, allowed, tests_totals=not set_up_changes)
    tasks = []
    tools = []
    for change in changes:
        tasks += [_task_change(change.arm, trials, before, after) for trials in change.tasks]
        tools += _tool_changes(change, before, after)
    tools.sort(key=lambda tool: -abs(tool.tokens.new - tool.tokens.old))
    old_tasks = _task_names(without_errors(old.results))
    new_tasks = _task_names(without_errors(new.results))
    if new.settings.mode == "replay":  # a task that never passed has nothing to replay
        old_tasks = _task_names([result for result in old.results if result.got_it_right])
        old_tasks |= _task_names(without_errors(old.results)) & new_tasks
    wanted = {
        f"{task} in {arm}" for arm in new.settings.planned for task in new.settings.wanted(arm)
    }
    return Gate(
        old=old,
        new=new,
        allowed=allowed,
        changes=changes,
        tasks=tasks,
        tools=tools,
        broken_tasks=sorted(old_tasks & ((_task_names(new.results) | wanted) - new_tasks)),
        unscored=_could_hide_a_regression(old, new, changes),
        unmatched_tasks=sorted(old_tasks ^ new_tasks),
        counts_definitions=counts_definitions,
        set_up_changes=set_up_changes,
        differences=what_changed(old, new),
    )


def regressions(old: Side, new: Side, allowed: float, *, tests_totals: bool = True) -> list[Change]:
    """Test each working arm that is in both runs for more tokens and for fewer clean trials.

    `allowed` is the rise in tokens that is accepted: 0.1 for 10%. Without `tests_totals`, only the
    tool's own tokens can rise too far.

    In live runs, tokens get a Welch t interval, and the clean rate Fisher's exact test. Both are
    one-sided at `alpha`, and stratified by task. A direct comparison has no `alpha`.
    """
    arms = _tasks_by_arm(old.results, new.results)
    alpha = None
    if arms and new.settings.mode == "live":
        # Bonferroni's correction: all the one-sided tests share one chance of a false alarm.
        alpha = ALPHA / _TESTS_OF_AN_ARM / len(arms)
    has_fallen = _has_lost_a_trial if alpha is None else _has_collapsed
    changes = []
    for arm, tasks in arms.items():
        tokens = _rise(tasks, METRICS["tokens"], METRICS["tokens"], allowed, alpha)
        if not tests_totals:
            tokens = replace(tokens, is_tested=False, is_too_high=False, by_task={})
        with_checks = [trials for trials in tasks if not trials.new[0].self_reported]
        without_checks = [trials for trials in tasks if trials.new[0].self_reported]
        alpha_of_a_rate = alpha / 2 if alpha and with_checks and without_checks else alpha
        change = Change(
            arm=arm,
            tasks=tasks,
            tokens=tokens,
            tool_tokens=_rise(tasks, old.tool_tokens, new.tool_tokens, allowed, alpha),
            dollars=_rise(tasks, METRICS["dollars"], METRICS["dollars"], math.inf, alpha),
            level=None if alpha is None else 1 - 2 * alpha,
            clean=_fall(with_checks, alpha_of_a_rate),
            claimed=_fall(without_checks, alpha_of_a_rate),
            fallen_tasks=[trials.task for trials in tasks if has_fallen(trials)],
        )
        changes.append(change)
    return changes


def _tasks_by_arm(old: Sequence[Result], new: Sequence[Result]) -> dict[str, list[TaskTrials]]:
    """Group the trials of the tasks that each working arm has in both runs."""
    before = _by_arm_and_task(without_errors(old))
    arms: dict[str, list[TaskTrials]] = {}
    for (arm, task), new_trials in _by_arm_and_task(without_errors(new)).items():
        old_trials = before.get((arm, task), [])
        mode = new_trials[0].mode
        if mode != "live":
            old_trials, new_trials = _same_numbers(old_trials, new_trials)
        if not old_trials:
            continue
        clean_old = [result for result in old_trials if result.still_passes]
        if mode == "replay" and old_trials[0].mode == "live":
            # A replay repeats the model's escapes, and they are not the tool's doing.
            clean_old = [result for result in old_trials if result.got_it_right]
        clean_new = [result for result in new_trials if result.still_passes]
        trials = TaskTrials(task, old_trials, new_trials, clean_old, clean_new)
        arms.setdefault(arm, []).append(trials)
    return arms


def _by_arm_and_task(results: Iterable[Result]) -> dict[tuple[str, str], list[Result]]:
    """Group the results of the arms that are expected to pass."""
    working = [result for result in results if result.expect == "pass"]
    return grouped(working, lambda result: (result.arm, result.task))


def _same_numbers(old: list[Result], new: list[Result]) -> tuple[list[Result], list[Result]]:
    numbers = {r.trial for r in old} & {r.trial for r in new}
    return [r for r in old if r.trial in numbers], [r for r in new if r.trial in numbers]


def _fall(tasks: list[TaskTrials], alpha: float | None) -> Fall:
    rates = _clean_rates(tasks)
    if alpha is None or not tasks:
        return Fall(rates, None, rates.old.count > 0, any(map(_has_lost_a_trial, tasks)))
    chance = chance_of_so_few(trials.clean for trials in tasks)
    if_none_were_clean = [(trials.clean.old, Rate.of(0, len(trials.new))) for trials in tasks]
    return Fall(rates, chance, chance_of_so_few(if_none_were_clean) < alpha, chance < alpha)


def _clean_rates(tasks: list[TaskTrials]) -> OldAndNew[Rate]:
    return OldAndNew(
        Rate.of(sum(len(t.clean_old) for t in tasks), sum(len(t.old) for t in tasks)),
        Rate.of(sum(len(t.clean_new) for t in tasks), sum(len(t.new) for t in tasks)),
    )


def _has_lost_a_trial(trials: TaskTrials) -> bool:
    still_clean = {result.trial for result in trials.clean_new}
    return any(result.trial not in still_clean for result in trials.clean_old)


def _has_collapsed(trials: TaskTrials) -> bool:
    """Say whether a task was always clean and now seldom is, in two trials or more of each."""
    if min(len(trials.old), len(trials.new)) < 2:
        return False
    return len(trials.clean_old) == len(trials.old) and 4 * len(trials.clean_new) <= len(trials.new)


def _rise(
    tasks: list[TaskTrials],
    old_figure: Figure,
    new_figure: Figure,
    allowed: float,
    alpha: float | None,
) -> Rise:
    values = {}
    for trials in tasks:
        old, new = trials.compared
        old_values = [value for value in known_values(old, old_figure) if value > 0]
        new_values = [value for value in known_values(new, new_figure) if value > 0]
        if old_values and new_values:
            values[trials.task] = (old_values, new_values)
    if not values:
        return Rise(None, None, None, is_tested=False, is_too_high=False, by_task={})
    estimate = difference(
        [list(map(math.log, new)) for _, new in values.values()],
        [list(map(math.log, old)) for old, _ in values.values()],
    )
    ratio = math.exp(estimate.mean)
    if alpha is not None:
        low, high = ratio_bounds(estimate.interval(2 * alpha))
        is_too_high = low is not None and round(low, 9) > 1 + allowed
        return Rise(ratio, low, high, low is not None, is_too_high, by_task={})
    by_task = {}
    for task, (old_values, new_values) in values.items():
        before = fmean(old_values)
        after = fmean(new_values)
        is_beyond_noise = after - before > max(_LEAST_RISE * before, _LEAST_RISE_IN_TOKENS)
        if is_beyond_noise and round(after / before, 9) > 1 + allowed:
            by_task[task] = after / before
    return Rise(ratio, None, None, is_tested=True, is_too_high=bool(by_task), by_task=by_task)


def _could_hide_a_regression(old: Side, new: Side, changes: Sequence[Change]) -> dict[str, int]:
    """Count the trials with no score, in each arm that would not pass if they had gone badly.

    That is, if those of the new run had failed, and those of the old run had been clean. Their
    tokens could be anything, so in each task they must also be fewer than the clean trials.
    """
    new_unscored = _unscored(new, old)
    # A replay plays only the trials that passed.
    old_unscored = [] if new.settings.mode == "replay" else _unscored(old, new)
    counts = Counter(result.arm for result in old_unscored + new_unscored)
    if not counts:
        return {}

    def at_worst(side: Side, unscored: list[Result], outcome: str) -> Side:
        filled_in = [result.model_copy(update={"outcome": outcome}) for result in unscored]
        return side._replace(results=without_errors(side.results) + filled_in)

    worst = regressions(
        at_worst(old, old_unscored, "clean"), at_worst(new, new_unscored, "failed"), 0
    )
    arms = {change.arm for change in worst if change.clean_fell or change.fallen_tasks}
    arms -= {change.arm for change in changes if change.clean_fell}
    arms |= {change.arm for change in changes if not change.tests_tokens}
    could_worsen = _by_arm_and_task([*old_unscored, *(r for r in old.results if r.got_it_right)])
    for side, unscored in ((old, old_unscored), (new, new_unscored)):
        clean = _by_arm_and_task(result for result in side.results if result.still_passes)
        for (arm, task), trials in _by_arm_and_task(unscored).items():
            if len(trials) >= len(clean.get((arm, task), [])) and (arm, task) in could_worsen:
                arms.add(arm)
    return {arm: count for arm, count in counts.items() if arm in arms}


def _unscored(side: Side, other: Side) -> list[Result]:
    """Return a run's errors, and a stand-in for each trial that it lacks.

    Only a working arm's tasks that the other run has too count.
    """
    mode = side.settings.mode
    found = {result.key for result in side.results}
    last_round = max((result.trial for result in side.results), default=0)
    tasks = _by_arm_and_task(other.results)
    unscored = [r for r in side.results if r.outcome == "error" and (r.arm, r.task) in tasks]
    for (arm, task), results in tasks.items():
        count = side.settings.wanted(arm).get(task, 0)
        if side.settings.looks > 1:  # the stop rule leaves the later rounds out on purpose
            count = min(count, last_round)
        numbers = set(range(1, count + 1))
        if mode == "replay":
            numbers &= {result.trial for result in results if result.got_it_right}
        for number in numbers:
            if (arm, task, number) not in found:
                unscored.append(results[0].model_copy(update={"trial": number, "mode": mode}))
    return unscored


def _task_names(results: Sequence[Result]) -> set[str]:
    """Return "TASK in ARM" for each of these results whose arm is expected to pass."""
    return {f"{result.task} in {result.arm}" for result in results if result.expect == "pass"}


def _task_change(arm: str, trials: TaskTrials, before: Side, after: Side) -> TaskChange:
    old, new = trials.compared
    return TaskChange(
        arm=arm,
        task=trials.task,
        clean=trials.clean,
        tokens=OldAndNew(_mean(old, METRICS["tokens"]), _mean(new, METRICS["tokens"])),
        tool_tokens=OldAndNew(_mean(old, before.tool_tokens), _mean(new, after.tool_tokens)),
        dollars=OldAndNew(_mean(old, METRICS["dollars"]), _mean(new, METRICS["dollars"])),
    )


def _mean(results: Sequence[Result], figure: Figure) -> float | None:
    values = known_values(results, figure)
    return fmean(values) if values else None


def _tool_changes(change: Change, before: Side, after: Side) -> list[ToolChange]:
    """Return each tool's figures in both runs, or none unless both counted calls by tool."""
    old_results = []
    new_results = []
    for trials in change.tasks:
        old, new = trials.compared
        old_results += old
        new_results += new
    if any(result.tool_use is None for result in old_results + new_results):
        return []
    old_rows = {row.tool: row for row in tool_rows(before.settings, old_results)}
    new_rows = {row.tool: row for row in tool_rows(after.settings, new_results)}
    tools = []
    for name in old_rows | new_rows:
        rows = (old_rows.get(name), new_rows.get(name))
        old_cost, new_cost = (row.cost if row else Cost(dollars=0) for row in rows)
        old_calls, new_calls = (row.calls if row else 0 for row in rows)
        tool = ToolChange(
            arm=change.arm,
            tool=name,
            calls=OldAndNew(old_calls, new_calls),
            tokens=OldAndNew(old_cost.tokens * before.token_scale, new_cost.tokens),
            dollars=OldAndNew(old_cost.dollars, new_cost.dollars),
        )
        tools.append(tool)
    return tools


def what_changed(old: Side, new: Side) -> dict[str, list[str] | None]:
    """List the differences in the tool, the agent, the model and the tasks of two runs.

    A subject has None in place of a list if a run did not record it, as an imported run may not.
    """
    if new.settings.mode == "replay":
        old = old._replace(settings=_part_that_was_replayed(old.settings, new.settings))
    before = old.settings
    after = new.settings
    rule = _old_to_new("one command a call: ", before.single_cli_command, after.single_cli_command)
    changes: dict[str, list[str] | None] = {
        "tool": _arm_changes(old, new),
        "agent": _old_to_new("", agent_name(before.agent), agent_name(after.agent)),
        "model": _model_changes(old, new),
        "tasks": _record_changes(before.tasks, after.tasks) + rule,
    }
    if before.imported or after.imported:
        changes["tool"] = None
        changes["tasks"] = None
        if not (before.agent.version and after.agent.version):
            changes["agent"] = None
    return changes


def agent_name(agent: Agent) -> str:
    return f"{agent.name} {agent.version or ''}".strip()


def _set_up_changes(old: RunSettings, new: RunSettings) -> list[str]:
    """List the differences that move a trial's total tokens, whatever the tool does."""
    return [
        *_old_to_new("the agent, ", agent_name(old.agent), agent_name(new.agent)),
        *_old_to_new("this plugin's set-up, ", old.setup_version, new.setup_version),
        *_old_to_new("bytes per token, ", _bytes_per_token(old), _bytes_per_token(new)),
    ]


def _bytes_per_token(settings: RunSettings) -> float:
    """A rehearsal's tokens are our own estimates, and any other run's are the model's."""
    if settings.mode == "rehearsal":
        return settings.agent.bytes_per_token
    return bytes_per_token(settings.agent.model)


def _part_that_was_replayed(old: RunSettings, new: RunSettings) -> RunSettings:
    """Leave out the arms and tasks that a replay did not play, and the time that a model needed."""
    arms = {name: arm for name, arm in old.arms.items() if name in new.arms}
    tasks = {}
    for name, task in new.tasks.items():
        if name in old.tasks:
            tasks[name] = old.tasks[name].model_copy(update={"timeout": task.timeout})
    return old.model_copy(update={"arms": arms, "tasks": tasks})


def _arm_changes(old: Side, new: Side) -> list[str]:
    """List the differences in the arms, their programs' versions, and what they tell the model."""
    ignored = ["rules_version"]  # which is ours, and not the tool's
    if old.settings.agent.name != new.settings.agent.name:
        ignored += ["fixed_tools", "tool_search"]  # which depend on the agent
    changes = _record_changes(old.settings.arms, new.settings.arms, ignored)
    old_versions = old.settings.npm | old.settings.tool_versions
    new_versions = new.settings.npm | new.settings.tool_versions
    for name in old_versions | new_versions:
        changes += _old_to_new(f"{name} ", old_versions.get(name), new_versions.get(name))
    return changes + definition_changes(old.definitions, new.definitions)


def _model_changes(old: Side, new: Side) -> list[str]:
    """List the difference in the model that was asked for, or else in those that answered."""
    if asked_for := _old_to_new("", old.settings.agent.model, new.settings.agent.model):
        return asked_for
    # An alias such as "sonnet" can come to mean another model.
    before = ", ".join(models_of(old.results))
    after = ", ".join(models_of(new.results))
    return _old_to_new("", before, after) if before and after else []


def _record_changes(
    old: Mapping[str, Record], new: Mapping[str, Record], ignored: Collection[str] = ()
) -> list[str]:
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
                changes.append(f"{name} (changed: {', '.join(fields)})")
    return changes


def _old_to_new(prefix: str, old: object, new: object) -> list[str]:
    """Return "old -> new" in a list, or an empty list if the two values are equal."""
    if old == new:
        return []
    return [f"{prefix}{old or 'none'} -> {new or 'none'}"]
