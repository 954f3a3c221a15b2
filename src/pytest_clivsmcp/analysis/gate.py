"""All that `clivsmcp compare` says of two runs: whether the new one is worse, where, and why."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Generic, Literal, NamedTuple, TypeVar

from ..records.base import Record
from ..records.models import bytes_per_token
from ..records.result import Result
from ..records.run import RunSettings, changed_fields
from ..records.tools import Cost
from .definitions import all_definitions, definition_changes
from .results import METRICS, Figure, grouped, known_values, without_errors
from .statistics import ALPHA, Rate, chance_of_so_few, difference, ratio_bounds
from .tools import tool_rows, tool_tokens

# Whether a new run is worse than an old one.
#
# Two live runs are independent samples, and are tested for more than chance explains. A rehearsal
# or
# a replay has no model to make it noisy, so it is compared directly, task by task.

# Ports, ids and times differ in length between attempts, so a smaller rise is never a regression.
LEAST_RISE = 0.01
LEAST_RISE_IN_TOKENS = 25
# Each arm is tested for its tokens, its tool's tokens and its clean rate.
_TESTS_OF_AN_ARM = 3


class Side(NamedTuple):
    """One of the two runs. `token_scale` turns its tokens into the new run's, for the same text."""

    settings: RunSettings
    results: Sequence[Result]
    token_scale: float = 1

    def tool_tokens(self, result: Result) -> float | None:
        """Return what the tool itself brought to a trial, in the new run's tokens."""
        tokens = tool_tokens(self.settings, result)
        return tokens and tokens * self.token_scale


@dataclass(frozen=True)
class TaskTrials:
    """One arm's scored trials of one task, in the old run and in the new. `sound` were clean."""

    task: str
    old: list[Result]
    new: list[Result]
    sound_old: list[Result]
    sound_new: list[Result]

    @property
    def clean(self) -> tuple[Rate, Rate]:
        """The old and the new rate of clean trials."""
        return (
            Rate.of(len(self.sound_old), len(self.old)),
            Rate.of(len(self.sound_new), len(self.new)),
        )

    @property
    def for_figures(self) -> tuple[list[Result], list[Result]]:
        """The old and new trials whose figures are compared: none, unless both runs have some."""
        if not (self.sound_old and self.sound_new):
            return [], []
        if self.new[0].mode == "live":
            return self.sound_old, self.sound_new
        numbers = {r.trial for r in self.sound_old} & {r.trial for r in self.sound_new}
        return (
            [result for result in self.sound_old if result.trial in numbers],
            [result for result in self.sound_new if result.trial in numbers],
        )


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

    def untested(self) -> "Rise":
        """Return the same figure, for show only."""
        return replace(self, is_tested=False, is_too_high=False, by_task={})


@dataclass(frozen=True)
class Fall:
    """A rate of clean trials in the old run and in the new.

    Attributes:
        chance: That of so few in a new live run, if nothing had changed.
        is_tested: Whether a fall could have been found.
        is_shown: Whether one was.
    """

    rates: tuple[Rate, Rate]
    chance: float | None
    is_tested: bool
    is_shown: bool


@dataclass(frozen=True)
class Change:
    """How one arm changed, on the tasks that it has in both runs.

    Attributes:
        level: That of the intervals, or None in a direct comparison.
        clean: In the tasks that have a check.
        claimed: In those that have none.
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


def regressions(old: Side, new: Side, allowed: float, *, tests_totals: bool = True) -> list[Change]:
    """Test each working arm that is in both runs for more tokens and for fewer clean trials.

    `allowed` is the rise in tokens that is accepted: 0.1 for 10%. Without `tests_totals`, only the
    tool's own tokens can rise too far.
    """
    arms = _tasks_by_arm(old.results, new.results)
    if not arms:
        return []
    alpha = None
    if new.settings.mode == "live":
        # Bonferroni's correction: all the one-sided tests share one chance of a false alarm.
        alpha = ALPHA / _TESTS_OF_AN_ARM / len(arms)
    tool_figures = (old.tool_tokens, new.tool_tokens)
    changes = [_test_arm(arm, tasks, tool_figures, allowed, alpha) for arm, tasks in arms.items()]
    if tests_totals:
        return changes
    return [replace(change, tokens=change.tokens.untested()) for change in changes]


def _tasks_by_arm(old: Sequence[Result], new: Sequence[Result]) -> dict[str, list[TaskTrials]]:
    """Group the trials of the tasks that each working arm has in both runs."""
    before = _scored_by_arm_and_task(old)
    arms: dict[str, list[TaskTrials]] = {}
    for (arm, task), new_trials in _scored_by_arm_and_task(new).items():
        old_trials = before.get((arm, task), [])
        mode = new_trials[0].mode
        if mode != "live":
            numbers = {r.trial for r in old_trials} & {r.trial for r in new_trials}
            old_trials = [result for result in old_trials if result.trial in numbers]
            new_trials = [result for result in new_trials if result.trial in numbers]
        if not old_trials:
            continue
        sound_old = [result for result in old_trials if result.still_passes]
        if mode == "replay" and old_trials[0].mode == "live":
            # A replay repeats the model's escapes, and they are not the tool's doing.
            sound_old = [result for result in old_trials if result.got_it_right]
        sound_new = [result for result in new_trials if result.still_passes]
        trials = TaskTrials(task, old_trials, new_trials, sound_old, sound_new)
        arms.setdefault(arm, []).append(trials)
    return arms


def _scored_by_arm_and_task(results: Sequence[Result]) -> dict[tuple[str, str], list[Result]]:
    """Group the scored results of the arms that are expected to pass."""
    working = [result for result in without_errors(results) if result.expect == "pass"]
    return grouped(working, lambda result: (result.arm, result.task))


def _test_arm(
    arm: str,
    tasks: list[TaskTrials],
    tool_figures: tuple[Figure, Figure],
    allowed: float,
    alpha: float | None,
) -> Change:
    """Test one arm: directly if there is no `alpha`.

    Otherwise tokens get a Welch t interval, and the clean rate Fisher's exact test. Both are
    one-sided at `alpha`, and stratified by task.
    """
    with_checks = [trials for trials in tasks if not trials.new[0].self_reported]
    without_checks = [trials for trials in tasks if trials.new[0].self_reported]
    alpha_of_a_rate = alpha / 2 if alpha and with_checks and without_checks else alpha
    has_fallen = _has_lost_a_trial if alpha is None else _has_collapsed
    return Change(
        arm=arm,
        tasks=tasks,
        tokens=_rise(tasks, (METRICS["tokens"], METRICS["tokens"]), allowed, alpha),
        tool_tokens=_rise(tasks, tool_figures, allowed, alpha),
        dollars=_rise(tasks, (METRICS["dollars"], METRICS["dollars"]), math.inf, alpha),
        level=None if alpha is None else 1 - 2 * alpha,
        clean=_fall(with_checks, alpha_of_a_rate),
        claimed=_fall(without_checks, alpha_of_a_rate),
        fallen_tasks=[trials.task for trials in tasks if has_fallen(trials)],
    )


def _fall(tasks: list[TaskTrials], alpha: float | None) -> Fall:
    rates = (
        Rate.of(sum(len(t.sound_old) for t in tasks), sum(len(t.old) for t in tasks)),
        Rate.of(sum(len(t.sound_new) for t in tasks), sum(len(t.new) for t in tasks)),
    )
    if alpha is None or not tasks:
        return Fall(rates, None, rates[0].count > 0, any(map(_has_lost_a_trial, tasks)))
    chance = chance_of_so_few(trials.clean for trials in tasks)
    if_none_were_clean = [(trials.clean[0], Rate.of(0, len(trials.new))) for trials in tasks]
    return Fall(rates, chance, chance_of_so_few(if_none_were_clean) < alpha, chance < alpha)


def _has_lost_a_trial(trials: TaskTrials) -> bool:
    """Say whether a trial that was clean is no longer."""
    still_clean = {result.trial for result in trials.sound_new}
    return any(result.trial not in still_clean for result in trials.sound_old)


def _has_collapsed(trials: TaskTrials) -> bool:
    """Say whether a task was always clean and now seldom is, in two trials or more of each."""
    if min(len(trials.old), len(trials.new)) < 2:
        return False
    return len(trials.sound_old) == len(trials.old) and 4 * len(trials.sound_new) <= len(trials.new)


def _rise(
    tasks: list[TaskTrials], figures: tuple[Figure, Figure], allowed: float, alpha: float | None
) -> Rise:
    """Compare one figure. `figures` read it from an old result and from a new one."""
    old_figure, new_figure = figures
    values = {}
    for trials in tasks:
        old, new = trials.for_figures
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
        is_beyond_noise = after - before > max(LEAST_RISE * before, LEAST_RISE_IN_TOKENS)
        if is_beyond_noise and round(after / before, 9) > 1 + allowed:
            by_task[task] = after / before
    return Rise(ratio, None, None, is_tested=True, is_too_high=bool(by_task), by_task=by_task)


def set_up_changes(old: RunSettings, new: RunSettings) -> list[str]:
    """List the differences that move a trial's total tokens, whatever the tool does."""
    changes = _old_to_new("the agent, ", _agent_name(old), _agent_name(new))
    changes += _old_to_new("this plugin's set-up, ", old.setup_version, new.setup_version)
    return changes + _old_to_new("bytes per token, ", _counted_rate(old), _counted_rate(new))


def token_scale(old: RunSettings, new: RunSettings) -> float:
    """Return about how many of the new run's tokens make the text of one of the old run's."""
    return _counted_rate(old) / _counted_rate(new)


def _counted_rate(settings: RunSettings) -> float:
    """Return the bytes in one of a run's tokens. A rehearsal's tokens are our own estimates."""
    if settings.mode == "rehearsal":
        return settings.agent.bytes_per_token
    return bytes_per_token(settings.agent.model)


def what_changed(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> dict[str, list[str] | None]:
    """List the differences in the tool, the agent, the model and the tasks of two runs.

    `results` are the old run's and the new run's. A subject has None in place of a list if a run
    did not record it, as a run imported from another harness may not.
    """
    if new.mode == "replay":
        old = _part_that_was_replayed(old, new)
    changes: dict[str, list[str] | None] = {
        "tool": _arm_changes(old, new, results),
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


def _part_that_was_replayed(old: RunSettings, new: RunSettings) -> RunSettings:
    """Leave out the arms and tasks that a replay did not play, and the time that a model needed."""
    arms = {name: arm for name, arm in old.arms.items() if name in new.arms}
    tasks = {}
    for name, task in new.tasks.items():
        if name in old.tasks:
            tasks[name] = old.tasks[name].model_copy(update={"timeout": task.timeout})
    return old.model_copy(update={"arms": arms, "tasks": tasks})


def _arm_changes(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> list[str]:
    """List the differences in the arms, their programs' versions, and what they tell the model."""
    ignored = ["rules_version"]  # which is ours, and not the tool's
    if old.agent.name != new.agent.name:
        ignored += ["fixed_tools", "tool_search"]  # which depend on the agent
    changes = _record_changes(old.arms, new.arms, ignored)
    old_versions = old.npm | old.tool_versions
    new_versions = new.npm | new.tool_versions
    for name in old_versions | new_versions:
        changes += _old_to_new(f"{name} ", old_versions.get(name), new_versions.get(name))
    old_results, new_results = results
    old_definitions = all_definitions(old, old_results)
    return changes + definition_changes(old_definitions, all_definitions(new, new_results))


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


Value = TypeVar("Value")


class OldAndNew(NamedTuple, Generic[Value]):
    """One figure in each of the two runs."""

    old: Value
    new: Value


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
        unseen: By arm, how many errors and missing trials it has, where those could hide a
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
    unseen: dict[str, int]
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
        """What the comparison shows."""
        if any(change.is_worse for change in self.changes):
            return "regression"
        has_fallen_task = any(change.fallen_tasks for change in self.changes)
        is_tested = any(change.is_tested for change in self.changes)
        if self.gone or self.broken_tasks or self.unseen or has_fallen_task or not is_tested:
            return "cannot_tell"
        return "passed"


def compare_runs(old: Side, new: Side, allowed: float) -> Gate:
    """Compare two runs of one mode, or a live run and its replay."""
    differences = what_changed(old.settings, new.settings, (old.results, new.results))
    counts_definitions = _knows_sizes(old) and _knows_sizes(new)
    not_the_tools = set_up_changes(old.settings, new.settings)
    old = old._replace(token_scale=token_scale(old.settings, new.settings))
    before = old
    after = new
    if not counts_definitions:
        before = _without_definitions(before)
        after = _without_definitions(after)
    changes = regressions(before, after, allowed, tests_totals=not not_the_tools)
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
        unseen=_could_hide_a_regression(old, new, changes),
        unmatched_tasks=sorted(old_tasks ^ new_tasks),
        counts_definitions=counts_definitions,
        set_up_changes=not_the_tools,
        differences=differences,
    )


def _could_hide_a_regression(old: Side, new: Side, changes: Sequence[Change]) -> dict[str, int]:
    """Count the trials with no score, in each arm that would not pass if they had gone badly.

    That is, if those of the new run had failed, and those of the old run had been clean. Their
    tokens could be anything, so in each task they must also be fewer than the clean trials.
    """
    new_unseen = _unseen(new, old)
    # A replay plays only the trials that passed.
    old_unseen = [] if new.settings.mode == "replay" else _unseen(old, new)
    counts = Counter(result.arm for result in old_unseen + new_unseen)
    if not counts:
        return {}

    def at_worst(side: Side, unseen: list[Result], outcome: str) -> Side:
        filled_in = [result.model_copy(update={"outcome": outcome}) for result in unseen]
        return side._replace(results=without_errors(side.results) + filled_in)

    worst = regressions(at_worst(old, old_unseen, "clean"), at_worst(new, new_unseen, "failed"), 0)
    arms = {change.arm for change in worst if change.clean_fell or change.fallen_tasks}
    arms -= {change.arm for change in changes if change.clean_fell}
    arms |= {change.arm for change in changes if not change.tests_tokens}
    could_worsen = _per_task([*old_unseen, *(r for r in old.results if r.got_it_right)])
    for side, unseen in ((old, old_unseen), (new, new_unseen)):
        clean = _per_task(result for result in side.results if result.still_passes)
        for (arm, task), count in _per_task(unseen).items():
            if count >= clean[arm, task] and could_worsen[arm, task]:
                arms.add(arm)
    return {arm: count for arm, count in counts.items() if arm in arms}


def _per_task(results: Iterable[Result]) -> Counter[tuple[str, str]]:
    return Counter((result.arm, result.task) for result in results)


def _unseen(side: Side, other: Side) -> list[Result]:
    """Return a run's errors, and a stand-in for each trial that it lacks.

    Only a working arm's tasks that the other run has too count.
    """
    mode = side.settings.mode
    found = {result.key for result in side.results}
    last_round = max((result.trial for result in side.results), default=0)
    tasks = grouped((r for r in other.results if r.expect == "pass"), lambda r: (r.arm, r.task))
    unseen = [r for r in side.results if r.outcome == "error" and (r.arm, r.task) in tasks]
    for (arm, task), results in tasks.items():
        count = side.settings.wanted(arm).get(task, 0)
        if side.settings.looks > 1:  # the stop rule leaves the later rounds out on purpose
            count = min(count, last_round)
        numbers = set(range(1, count + 1))
        if mode == "replay":
            numbers &= {result.trial for result in results if result.got_it_right}
        for number in numbers:
            if (arm, task, number) not in found:
                unseen.append(results[0].model_copy(update={"trial": number, "mode": mode}))
    return unseen


def _knows_sizes(side: Side) -> bool:
    """Say whether a run recorded its definitions, and not only the names of its tools."""
    for definitions in all_definitions(side.settings, side.results).values():
        if any(definition.start_tokens is None for definition in definitions):
            return False
    return bool(side.settings.definitions)


def _without_definitions(side: Side) -> Side:
    results = [result.model_copy(update={"definitions": []}) for result in side.results]
    settings = side.settings.model_copy(update={"definitions": {}})
    return side._replace(settings=settings, results=results)


def _task_names(results: Sequence[Result]) -> set[str]:
    """Return "TASK in ARM" for each of these results whose arm is expected to pass."""
    return {f"{result.task} in {result.arm}" for result in results if result.expect == "pass"}


def _task_change(arm: str, trials: TaskTrials, before: Side, after: Side) -> TaskChange:
    """Return one task's figures in both runs."""
    old, new = trials.for_figures
    return TaskChange(
        arm=arm,
        task=trials.task,
        clean=OldAndNew(*trials.clean),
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
        old, new = trials.for_figures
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
