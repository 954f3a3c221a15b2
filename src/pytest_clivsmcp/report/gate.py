"""The wording of `clivsmcp compare`, and its JSON."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from pydantic_core import to_jsonable_python

from .._util.text import in_brief, plural
from ..analysis.gate import Change, Gate, OldAndNew, Rise, TaskChange, ToolChange
from . import figures
from .blocks import Block, Heading, Paragraph, Quote, Table
from .notices import CHANGED_ADVICE, mode_notices, replay_results, self_reported

# How many of each thing are shown, before the rest are only counted.
_MOST_NAMED = 4
_MOST_UNMATCHED = 8
_MOST_TOOLS = 12
_MOST_FAILURES = 10
_MOST_DIFFERENCES = 30
_MOST_DIFFS = 20
_FAILURE_LIMIT = 500  # characters
# Ports and ids vary in length, so a ratio must be under this to count as a gain.
_LEAST_GAIN = 0.99


def gate_blocks(gate: Gate, problems: Sequence[str]) -> Iterator[Block]:
    """Yield the whole comparison. `problems` say what could not be read of the two runs."""
    old = gate.old.settings
    new = gate.new.settings
    yield Heading(f"{new.experiment}: {new.run} against {old.run}", 1)
    for conclusion in _conclusions(gate):
        yield Paragraph(conclusion, lead=True)
    yield from mode_notices(new, gate.new.results)
    yield from self_reported([*gate.old.results, *gate.new.results])
    yield _table_of_arms(gate.changes)
    for caveat in _caveats(gate, problems):
        yield Paragraph(caveat)
    yield from _failures(gate)
    yield from _diffs(gate)
    yield Heading("By task: mean per clean trial, old -> new")
    yield _table_of_tasks(gate.tasks)
    yield from _tools(gate.tools)
    yield Heading("What changed in between")
    for topic, differences in gate.differences.items():
        yield Paragraph(f"{topic.capitalize()}: {_describe_differences(gate, topic, differences)}.")


def _conclusions(gate: Gate) -> list[str]:
    """Say what happened: what got worse, what could not be compared, and what got better."""
    sentences: list[str] = []
    for change in gate.changes:
        sentences += _regressions(change, gate.allowed)
    if gate.broken_tasks:
        listed = figures.some(gate.broken_tasks, _MOST_NAMED)
        sentences.append(
            f"CANNOT COMPARE: there are now only errors or missing trials for {listed}."
        )
    for arm, count in gate.unscored.items():
        sentences.append(
            f"CANNOT COMPARE: {arm} has no score for {plural(count, 'trial')}, which could hide a "
            "regression. Run what ended in an error or never started."
        )
    if gate.gone:
        sentences.append(
            f"CANNOT COMPARE: {plural(len(gate.gone), 'recorded trial')} cannot be played: the "
            f"task or arm has changed or is gone, in {figures.some(gate.gone, _MOST_NAMED)}."
        )
    if gate.outcome == "cannot_tell" and not sentences:
        sentences.append("CANNOT COMPARE: there are too few clean trials to test anything.")
    for change in gate.changes:
        sentences += _gains(change)
    if any(result.replay == "changed" for result in gate.new.results):
        sentences.append(replay_results(gate.new.settings, gate.new.results))
    if gate.outcome == "passed":
        detected = " was detected" if gate.new.settings.mode == "live" else ""
        sentences.append(
            f"No regression{detected}, with {100 * gate.allowed:g}% more tokens allowed."
        )
    return sentences


def _gains(change: Change) -> Iterator[str]:
    """Yield a sentence for each way in which one arm got better. A worse arm has none."""
    if change.is_worse:
        return
    subjects = (
        (f"{change.arm} uses", change.tokens),
        (f"in {change.arm}, the tool itself uses", change.tool_tokens),
    )
    for subject, rise in subjects:
        highest = rise.ratio if change.level is None else rise.high
        if rise.is_tested and rise.ratio and highest and highest < _LEAST_GAIN:
            bound = "" if change.level is None else f" (at least {1 - highest:.0%})"
            yield f"BETTER: {subject} {1 - rise.ratio:.0%} fewer tokens{bound}."
    before, now = change.clean.rates
    if before.value is not None and now.value is not None and now.value > before.value:
        rates = f"was clean in {figures.out_of(before)} and now in {figures.out_of(now)}"
        if change.level is None or (now.low or 0) > (before.high or 1):
            yield f"BETTER: {change.arm} {rates}."


def _regressions(change: Change, allowed: float) -> Iterator[str]:
    limit = f"but only {1 + allowed:g}x is allowed"
    if change.tokens.is_too_high:
        rise = _describe_rise(change.tokens)
        yield f"REGRESSION: {change.arm} uses {rise}, {limit}."
    if change.tool_tokens.is_too_high:
        rise = _describe_rise(change.tool_tokens)
        yield f"REGRESSION: in {change.arm}, the tool itself uses {rise}, {limit}."
    fallen = figures.some(change.fallen_tasks, _MOST_NAMED)
    for label, fall in (("was clean", change.clean), ("claimed success", change.claimed)):
        if fall.is_shown:
            before, now = map(figures.out_of, fall.rates)
            grounds = fallen if fall.chance is None else f"p = {fall.chance:.2g}"
            yield f"REGRESSION: {change.arm} {label} in {before} and now in {now} ({grounds})."
    if change.fallen_tasks and not change.clean_fell:
        yield (
            f"CANNOT COMPARE: in {change.arm}, {fallen} fell from always clean to seldom or never, "
            "in too few trials to rule out chance. Run more."
        )


def _describe_rise(rise: Rise) -> str:
    """Say how far a figure rose: in the worst task, or else with its lower bound."""
    if not rise.by_task:
        return f"{figures.times(rise.ratio)}x the tokens (at least {figures.times(rise.low)}x)"
    worst = max(rise.by_task, key=rise.by_task.__getitem__)
    text = f"{figures.times(rise.by_task[worst])}x the tokens in the task {worst}"
    if len(rise.by_task) > 1:
        text += f", and too many in {plural(len(rise.by_task) - 1, 'other task')}"
    return text


def _table_of_arms(changes: Sequence[Change]) -> Table:
    level = changes[0].level
    heading = "new / old" if level is None else f"new / old ({figures.level(level)})"
    rows = []
    for change in changes:
        ratios = map(figures.ratio, (change.tokens, change.tool_tokens, change.dollars))
        rates = [
            " -> ".join(map(figures.out_of, fall.rates)) if fall.rates[0].total else "-"
            for fall in (change.clean, change.claimed)
        ]
        rows.append([change.arm, *ratios, *rates])
    header = [heading, "tokens", "the tool's tokens", "dollars", "clean", "claimed"]
    return Table(header, rows, labels=1).without_zero_columns()


def _caveats(gate: Gate, problems: Sequence[str]) -> Iterator[str]:
    """Yield a sentence on each thing that the comparison leaves out or does not test."""
    if gate.set_up_changes:
        yield (
            "Only the tool's own tokens and the clean trials are tested. The total tokens are not, "
            f"since more than the tool has changed: {'; '.join(gate.set_up_changes)}. To test them "
            "too, make the old run again."
        )
    if gate.old.token_scale != 1:
        yield (
            "The runs count the same text differently, so the tool's tokens in the old run are "
            f"multiplied by {gate.old.token_scale:.2f}, which is an estimate."
        )
    for change in gate.changes:
        if (change.dollars.ratio or 0) > 1 + gate.allowed and not change.tokens.is_too_high:
            yield (
                f"{change.arm} costs {figures.times(change.dollars.ratio)}x the dollars. Those "
                "depend on prices and the cache, so they never count as a regression."
            )
    untested = ", ".join(change.arm for change in gate.changes if not change.tests_tokens)
    if untested:
        needed = "two clean trials" if gate.new.settings.mode == "live" else "a clean trial"
        needed += " of a task in both runs"
        if gate.set_up_changes:
            needed += ", with tokens counted by tool"
        yield f"Tokens are not tested for {untested}: that needs {needed}."
    results = [*gate.old.results, *gate.new.results]
    if any(result.outcome == "clean" and result.tool_use is None for result in results):
        yield "Some trials stored neither their tokens by tool nor a transcript to count them from."
    elif not gate.counts_definitions:
        yield "A run did not record its definitions, so only the tool's replies are counted."
    if gate.new.settings.mode == "rehearsal" and gate.old.settings.run != gate.new.settings.run:
        yield "The runs' names differ, and so does their seeded data, which can move the tokens."
    if gate.unmatched_tasks:
        listed = figures.some(gate.unmatched_tasks, _MOST_UNMATCHED)
        yield f"Not compared, as only one run has scored trials: {listed}."
    error_count = sum(result.outcome == "error" for result in results)
    if error_count:
        yield f"Left out: {plural(error_count, 'error')}."
    for problem in problems:
        yield f"Left out: {problem}."


def _reasons_for_failures(gate: Gate) -> dict[str, str]:
    """Say why each new trial failed, in the tasks that fell, and give each new error."""
    fallen = {(change.arm, task) for change in gate.changes for task in change.fallen_tasks}
    reasons = {}
    for result in gate.new.results:
        has_fallen = (result.arm, result.task) in fallen and result.outcome != "clean"
        if has_fallen or (result.outcome == "error" and result.expect == "pass"):
            reasons[str(result.key)] = result.error or result.detail or result.outcome
    return reasons


def _failures(gate: Gate) -> Iterator[Block]:
    reasons = _reasons_for_failures(gate)
    if not reasons:
        return
    yield Heading("What fails now")
    for trial, reason in list(reasons.items())[:_MOST_FAILURES]:
        yield Paragraph(f"{trial}: {in_brief(reason, _FAILURE_LIMIT)}")
    if len(reasons) > _MOST_FAILURES:
        yield Paragraph(f"And {len(reasons) - _MOST_FAILURES} more.")


def _diffs(gate: Gate) -> Iterator[Block]:
    """Yield the section on what differs in a replay. Trials with the same diff share it."""
    trials = defaultdict(list)
    for result in gate.new.results:
        for difference in result.differences:
            trials[difference.caption, difference.diff].append(result.key)
    if not trials:
        return
    yield Heading("What differs from the recording")
    if any(result.replay == "changed" for result in gate.new.results):
        yield Paragraph(CHANGED_ADVICE)
    for (caption, diff), keys in list(trials.items())[:_MOST_DIFFS]:
        yield Quote(f"{caption}, in {figures.some(keys, _MOST_NAMED)}", diff, ())
    if len(trials) > _MOST_DIFFS:
        yield Paragraph(f"The JSON has {len(trials) - _MOST_DIFFS} more.")


def _table_of_tasks(tasks: Sequence[TaskChange]) -> Table:
    rows = [
        {
            "arm": task.arm,
            "task": task.task,
            "clean": " -> ".join(f"{rate.count}/{rate.total}" for rate in task.clean),
            "tokens": _both(task.tokens, figures.tokens),
            "the tool's tokens": _both(task.tool_tokens, figures.tokens),
            "dollars": _both(task.dollars, figures.small_dollars),
        }
        for task in tasks
    ]
    return Table.of(rows)


def _tools(tools: Sequence[ToolChange]) -> Iterator[Block]:
    changed = [tool for tool in tools if round(tool.tokens.new - tool.tokens.old)]
    if not changed:
        return
    rows = [
        {
            "arm": tool.arm,
            "tool": tool.tool,
            "calls": _both(tool.calls, "{:.1f}".format),
            "tokens": _both(tool.tokens, figures.tokens),
            "change": f"{tool.tokens.new - tool.tokens.old:+,.0f}",
            "dollars": _both(tool.dollars, figures.small_dollars),
        }
        for tool in sorted(changed[:_MOST_TOOLS], key=lambda tool: tool.arm)
    ]
    yield Heading("By tool: definition and replies per clean trial, old -> new")
    yield Table.of(rows)
    if len(changed) > _MOST_TOOLS:
        yield Paragraph(f"The JSON has {len(changed) - _MOST_TOOLS} more, which changed less.")


def _both(values: tuple[float | None, float | None], write: Callable[[float], str]) -> str:
    """Write an old and a new figure, as "12 -> 15"."""
    if values == (None, None):
        return "-"
    return " -> ".join("unknown" if value is None else write(value) for value in values)


def _describe_differences(gate: Gate, topic: str, differences: list[str] | None) -> str:
    if differences is None:
        return "not recorded"
    text = figures.some(differences, _MOST_DIFFERENCES, separator="; ") or "no change seen"
    has_other_tokens = any(round(tool.tokens.new - tool.tokens.old) for tool in gate.tools)
    if topic == "tool" and not differences and has_other_tokens:
        text = "no change seen in its programs or definitions"
        if not gate.set_up_changes:  # or else it may be the agent that wraps replies differently
            text += ", but its calls or replies differ"
    if topic == "tool" and gate.old.settings.arms and not gate.counts_definitions:
        text += " (a run did not record its tools' descriptions)"
    return text


def gate_json(gate: Gate, problems: Sequence[str]) -> str:
    document = {
        "outcome": gate.outcome,
        "conclusions": _conclusions(gate),
        "old": gate.old.settings.model_dump(include={"experiment", "run", "mode"}),
        "new": gate.new.settings.model_dump(include={"experiment", "run", "mode"}),
        "max_increase": gate.allowed,
        "arms": [_arm_data(change) for change in gate.changes],
        "tasks": [_row_data(task) for task in gate.tasks],
        "tools": [_row_data(tool) for tool in gate.tools],
        "failures": _reasons_for_failures(gate),
        "differences": {str(r.key): r.differences for r in gate.new.results if r.differences},
        "changed": gate.differences,
        "notes": list(_caveats(gate, problems)),
    }
    return json.dumps(to_jsonable_python(document), indent=1)


def _arm_data(change: Change) -> dict[str, object]:
    data: dict[str, object] = {"arm": change.arm, "regression": change.is_worse}
    rises = {"tokens": change.tokens, "tool_tokens": change.tool_tokens, "dollars": change.dollars}
    for name, rise in rises.items():
        data[name] = {"ratio": rise.ratio, "low": rise.low, "high": rise.high}
    data["clean"] = change.clean.rates._asdict()
    data["claimed"] = change.claimed.rates._asdict()
    return data


def _row_data(row: TaskChange | ToolChange) -> dict[str, object]:
    """Return one entry of "tasks" or "tools", with each pair of figures as "old" and "new"."""
    data = {}
    for name, value in vars(row).items():
        data[name] = value._asdict() if isinstance(value, OldAndNew) else value
    return data
