"""All that `clivsmcp compare` says of two runs: whether the new one is worse, where, and why."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Generic, Literal, NamedTuple, TypeVar

from ..records.result import Result
from ..records.tools import Cost
from .definitions import all_definitions
from .regression import Change, Side, TaskTrials, regressions
from .results import METRICS, Figure, grouped, known_values, without_errors
from .run_changes import set_up_changes, token_scale, what_changed
from .statistics import Rate
from .tools import tool_rows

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
