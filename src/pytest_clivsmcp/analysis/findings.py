"""What the owner of a tool should change: for right results, fewer turns and less text.

`records.tools` lists the kinds of finding. Each trial stores its own `Waste`, and this module makes
a `Finding` of the waste that recurs. It also finds what only several trials show.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, assert_never, get_args

from .._util.text import plural
from ..records.result import Result, TrialKey, tokens_per_estimated_token
from ..records.run import RunSettings
from ..records.tools import Cost, Definition, FindingKind, Opening, Waste
from ..scoring.waste import CUT, IN_A_FILE, SAVED, error_pattern
from .definitions import cuts_in
from .results import by_arm, by_task, grouped, with_weights, without_errors
from .tools import MeanCost, Subcommands, ToolRow, accounted, tool_rows, tools_called
from .wrong_results import wrong_results

# In the order in which they matter.
Group = Literal["wrong_results", "wasted_turns", "size"]

# Advice to drop an unused tool needs this many different tasks that the arm passed.
_ENOUGH_TASKS = 5
# A saving of less than this share of a trial's tokens is not worth a change.
LEAST_SHARE = 0.005
# Waste in a single trial counts only if the arm has this few trials, or if it is this large.
_FEW_TRIALS = 5
_LARGE_SHARE = 0.1
# The share of the trials that must begin with the same calls.
_NEARLY_ALL = 0.8
# The tokens from which the definition of one tool, and a whole text such as a skill, are large.
_LARGE_DEFINITION = 300
_LARGE_TEXT = 2000


@dataclass(frozen=True)
class Finding:
    """One thing to fix. `tokens` and `dollars` are what that would save a trial of the arm.

    Attributes:
        tool: The row of the table of tools that it is most about, or "" if there is none.
        advice: What to change, as a sentence.
        evidence: What was seen.
        trial: A trial that shows it.
        call: The number of the call in that trial, if one call shows it.
        bound: Whether the saving is only an upper bound.
    """

    arm: str
    group: Group
    kind: FindingKind
    tool: str
    advice: str
    evidence: str
    trial: TrialKey
    call: int | None = None
    tokens: float = 0
    dollars: float | None = 0
    bound: bool = False


class _TrialWaste(NamedTuple):
    """One trial's `Waste`. `tool` is the name in reports, and `weight` the trial's in a mean."""

    waste: Waste
    tool: str
    trial: TrialKey
    weight: float


def findings_in(
    settings: RunSettings, results: Sequence[Result], *, unit: str = "trial"
) -> list[Finding]:
    """Return the findings that these results support, in the order in which they matter.

    `unit` is what the evidence calls one result.
    """
    scored = without_errors(results)
    commands = {arm: Subcommands(settings, accounted(own)) for arm, own in by_arm(scored).items()}
    findings: list[Finding] = []
    for arm, trials in by_arm(accounted(results)).items():
        finder = _ArmFinder(settings, trials, commands[arm], unit)
        findings += finder.wasted_calls()
        findings += finder.definitions([result for result in results if result.arm == arm])
    findings.sort(key=lambda finding: (get_args(Group).index(finding.group), -finding.tokens))
    # A script's failure says nothing of how a model would do.
    if settings.mode != "live":
        return findings
    return [*_wrong_results(scored, commands), *findings]


def _wrong_results(scored: Sequence[Result], commands: dict[str, Subcommands]) -> list[Finding]:
    """Return a finding for the tasks that an arm gets wrong, the most often wrong first."""
    names = {arm: each.name_of for arm, each in commands.items()}
    ranked = []
    for arm in by_arm(result for result in scored if result.expect == "pass"):
        found = wrong_results(arm, scored, names)
        for same in grouped(found, lambda wrong: (wrong.is_the_arms, wrong.lead.advice)).values():
            same.sort(key=lambda wrong: -wrong.failed / wrong.trials)
            first = same[0]
            tasks = _named([f"{w.task} (wrong in {w.failed} of {w.trials})" for w in same])
            subject = "It" if len(same) == 1 else "The first"
            sentences = [f'{subject} failed with: "{first.check}".'] if first.check else []
            sentences.append(first.lead.evidence)
            if not first.is_the_arms:
                sentences.append("No arm got it right, so the task or its check may be at fault.")
            finding = Finding(
                arm=arm,
                group="wrong_results",
                kind="wrong_result",
                tool=first.lead.tool,
                advice=f"To get {tasks} right, {first.lead.advice}.",
                evidence=" ".join(filter(None, sentences)),
                trial=first.trial,
                call=first.lead.call,
            )
            share = sum(wrong.failed / wrong.trials for wrong in same)
            ranked.append(((not first.is_the_arms, -share), finding))
    return [finding for _, finding in sorted(ranked, key=lambda pair: pair[0])]


class _ArmFinder:
    """Finds the wasted turns and the large texts of one arm, from its trials that were counted."""

    def __init__(
        self, settings: RunSettings, trials: Sequence[Result], commands: Subcommands, unit: str
    ) -> None:
        self._settings = settings
        self._trials = trials
        self._commands = commands
        self._unit = unit
        self._arm = trials[0].arm
        arm = settings.arms.get(self._arm)
        self._twin_of = arm.twin if arm else None
        self._task_count = len(by_task(trials))
        self._rows = tool_rows(settings, trials)
        # Each definition, with the first trial that had it.
        self._definitions: dict[str, tuple[Definition, Result]] = {}
        for trial in trials:
            for definition in settings.definitions_for(trial):
                self._definitions.setdefault(definition.name, (definition, trial))
        mean_tokens = sum(t.tokens.total * weight for t, weight in with_weights(trials) if t.tokens)
        of_replies = sum(row.replies.tokens for row in self._rows)
        self._least_saving = LEAST_SHARE * (mean_tokens or of_replies)
        self._large_saving = _LARGE_SHARE * (mean_tokens or of_replies)

    def _where(self, count: int) -> str:
        return f"in {count:,} of {plural(len(self._trials), self._unit)}"

    def wasted_calls(self) -> Iterator[Finding]:
        """Yield the opening calls, and a finding for each cause of waste that recurs."""
        openings = self._habitual_openings()
        if openings:
            yield self._opening_finding(openings)
        seen = []
        for result, weight in with_weights(self._trials):
            assert result.tool_use
            explained = {call.call_number for call in openings.get(result.key, ())}
            for waste in result.tool_use.waste:
                tool = self._commands.name_of(waste.tool)
                if waste.call_number not in explained and not self._is_mistaken(waste, tool):
                    seen.append(_TrialWaste(waste, tool, result.key, weight))
        too_long = {each.tool for each in seen if each.waste.cause in (SAVED, CUT)}
        for wastes in grouped(seen, lambda each: _cause(each, too_long)).values():
            finding = self._waste_finding(wastes)
            # A reply that never reaches the model does harm even where it costs nothing.
            is_lost = any(each.waste.cause in (SAVED, CUT) for each in wastes)
            is_worth_it = is_lost or finding.tokens > self._least_saving
            if is_worth_it and self._recurs(wastes, finding.tokens):
                yield finding

    def _is_mistaken(self, waste: Waste, tool: str) -> bool:
        """Say whether waste rests on taking a subcommand for a value, or a value for a subcommand.

        A single trial cannot tell the two apart.
        """
        if waste.kind == "repeated_call":
            return self._commands.is_group(waste.tool)
        if waste.kind == "guessed_name" and waste.cause in waste.tool.split():
            return waste.cause not in tool.split()
        return False

    def _recurs(self, wastes: Sequence[_TrialWaste], saving: float) -> bool:
        kind = wastes[0].waste.kind
        trials = {each.trial for each in wastes}
        calls = sum(each.waste.calls for each in wastes)
        if kind == "repeated_help" and calls < 2:
            return False
        # If only one of many tasks finds nothing, there may be nothing to find.
        if kind == "empty_result" and self._task_count >= _ENOUGH_TASKS:
            return len({trial.task for trial in trials}) > 1
        return len(trials) > 1 or len(self._trials) <= _FEW_TRIALS or saving > self._large_saving

    def _waste_finding(self, wastes: Sequence[_TrialWaste]) -> Finding:
        shown = max(wastes, key=lambda each: each.waste.saving.tokens)
        waste = shown.waste
        tools = [name for name, _ in Counter(each.tool for each in wastes).most_common()]
        tool = _named(tools)
        calls = self._calls(wastes)
        group: Group = "wasted_turns"
        match waste.kind:
            case "guessed_name":
                is_a_tool = waste.cause in waste.tool.split()
                name = shown.tool if is_a_tool else f"{waste.cause} to {tool}"
                advice = f"Add {name}, or tell the model beforehand what to use in its place."
                evidence = f"{calls} tried it, and had to do without"
                evidence += f': "{waste.note}"' if waste.note else "."
            case "failed_call":
                advice = f"Make {tool} work at the first try, or say in its description how."
                evidence = f'{calls} had to be tried again after "{waste.cause}".'
            case "empty_result":
                advice = f"Let {tool} match more loosely, or say how to write a query."
                evidence = f"{calls} found nothing until the query was changed, as in {waste.note}."
            case "repeated_help":
                advice = f"Teach {tool} in the skill."
                evidence = f"{calls} only looked up its help."
            case "repeated_call":
                advice = f"Give the model one call for many items of {tool}, or point to it."
                if self._takes_many(shown):
                    advice = f"Tell the model that {tool} already takes many items in one call."
                evidence = f"{calls} each did one item of a list, in a turn of its own."
            case "large_reply":
                spilled = [each for each in wastes if each.waste.cause]
                shown = max(spilled or wastes, key=lambda each: each.waste.saving.tokens)
                group = "wasted_turns" if spilled else "size"
                advice, evidence = self._about_large_replies(tool, shown.waste, spilled, wastes)
            case _:
                assert_never(waste.kind)
        saving = _mean((each.waste.saving, each.weight) for each in wastes)
        return Finding(
            arm=self._arm,
            group=group,
            kind=waste.kind,
            tool=tools[0],
            advice=advice,
            evidence=evidence,
            trial=shown.trial,
            call=shown.waste.call_number,
            tokens=max(0, saving.tokens),
            dollars=saving.dollars if saving.tokens > 0 else 0,
            # Each supposes a fix that costs no tokens itself, and that the model then uses well.
            bound=True,
        )

    def _calls(self, wastes: Sequence[_TrialWaste]) -> str:
        calls = plural(sum(each.waste.calls for each in wastes), "call")
        return f"{calls} {self._where(len({each.trial for each in wastes}))}"

    def _about_large_replies(
        self, tool: str, waste: Waste, spilled: Sequence[_TrialWaste], wastes: Sequence[_TrialWaste]
    ) -> tuple[str, str]:
        """Return the advice and the evidence. `spilled` were saved or cut short."""
        example = f", as in `{waste.note}`." if waste.note else "."
        if waste.cause == IN_A_FILE:
            advice = f"Let {tool} answer in its reply."
            return advice, f"{self._calls(spilled)} left a file that had to be read back{example}"
        advice = f"Shorten the replies of {tool}, or let the model ask for a part."
        if spilled:
            done = " or ".join(sorted({each.waste.cause for each in spilled} - {IN_A_FILE}))
            return advice, f"{self._calls(spilled)} got a reply that the agent had {done}{example}"
        size = max(each.waste.size for each in wastes)
        evidence = f"{self._calls(wastes)} got up to {size:,} tokens, and little of that was"
        return advice, f"{evidence} used{example}"

    def _takes_many(self, series: _TrialWaste) -> bool:
        """Say whether a tool's schema, or another call to it, shows that it takes many items."""
        if series.tool in self._definitions:
            properties = self._definitions[series.tool][0].arguments.get("properties")
            for name, schema in properties.items() if isinstance(properties, dict) else ():
                is_the_items = series.waste.note and name.startswith(series.waste.note)
                if is_the_items and "array" in str(schema):
                    return True
        return any(
            use.most_items > series.waste.size + 1
            and self._commands.name_of(use.name) == series.tool
            for trial in self._trials
            for use in tools_called(trial)
        )

    def _habitual_openings(self) -> dict[TrialKey, list[Opening]]:
        """Return each trial's first calls, as far as they are the same whatever the task."""
        accounts = {t.key: t.tool_use for t in self._trials if t.tool_use and t.tool_use.tools}
        trials_by_digest = defaultdict(set)
        for key, account in accounts.items():
            for call in account.opening:
                trials_by_digest[call.digest].add(key)
        habits = set()
        for digest, keys in trials_by_digest.items():
            if len(keys) >= _NEARLY_ALL * len(accounts) and len({key.task for key in keys}) > 1:
                habits.add(digest)
        openings = {}
        for key, account in accounts.items():
            places = [n for n, call in enumerate(account.opening, 1) if call.digest in habits]
            # Whatever came before or among them must be a habit too.
            count = sum(place == n for n, place in enumerate(places, 1))
            if count:
                openings[key] = account.opening[:count]
        return openings if len(openings) >= _NEARLY_ALL * len(accounts) else {}

    def _opening_finding(self, openings: dict[TrialKey, list[Opening]]) -> Finding:
        weights = {trial.key: weight for trial, weight in with_weights(self._trials)}
        saving = _mean((calls[-1].saving, weights[key]) for key, calls in openings.items())
        key, calls = max(openings.items(), key=lambda pair: len(pair[1]))
        tools = list(dict.fromkeys(self._commands.name_of(call.tool) for call in calls))
        turns = statistics.median_low(calls[-1].turns for calls in openings.values())
        advice = f"Spare the model its opening {'call' if len(calls) == 1 else 'calls'} to "
        advice += f"{_named(tools)}: if your instructions ask for that, take it out."
        evidence = "Whatever the task, the model began so and got the same reply, "
        evidence += f"{self._where(len(openings))}. That took {plural(turns, 'turn')}."
        return Finding(
            arm=self._arm,
            group="wasted_turns",
            kind="opening_calls",
            tool=tools[0],
            advice=advice,
            evidence=evidence,
            trial=key,
            call=calls[0].call_number,
            tokens=saving.tokens,
            dollars=saving.dollars,
            bound=True,
        )

    def definitions(self, attempts: Sequence[Result]) -> Iterator[Finding]:
        """Yield what is large, unused or cut. `attempts` has the arm's errors too."""
        called = {
            self._commands.name_of(use.name)
            for attempt in attempts
            for use in tools_called(attempt)
        }
        for row in self._rows:
            if row.kind == "skill":
                is_unused = not any(attempt.skill_used for attempt in attempts)
            else:
                is_called = any(f"{name} ".startswith(f"{row.tool} ") for name in called)
                is_unused = row.kind in ("mcp", "cli") and not is_called
            # A replay has only some trials, and may have stopped them early.
            finding = self._definition_finding(row, is_unused and self._settings.mode != "replay")
            if finding:
                yield finding
        for name, (definition, trial) in self._definitions.items():
            # No edit helps a description that the agent leaves out whole.
            if definition.cut_at or definition.text_cut:
                is_whole_text = definition.text_cut or definition.kind == "text"
                subject = name if is_whole_text else f"the description of {name}"
                advice = f"Shorten {subject}, or put what matters first."
                if self._twin_of:
                    advice += f" Make the same change in {self._twin_of}, so that the arms"
                    advice += " stay alike."
                cuts = "; ".join(cuts_in(definition))
                evidence = f"{cuts[0].upper()}{cuts[1:]}."
                yield Finding(
                    self._arm, "size", "truncated_description", name, advice, evidence, trial.key
                )

    def _definition_finding(self, row: ToolRow, is_unused: bool) -> Finding | None:
        """Advise dropping a tool that enough tasks did without, or else shortening a large one."""
        cost = row.definition or Cost()
        size = self._size_of(row.tool)
        is_text = row.kind in ("skill", "text")
        excess = 1 - (_LARGE_TEXT if is_text else _LARGE_DEFINITION) / max(1, size)
        passed = len(by_task(trial for trial in self._trials if trial.got_it_right))
        trials = plural(len(self._trials), self._unit)
        bound = False
        if is_unused and row.kind == "skill":
            advice = "Say in the skill's description when to load it, or drop the skill."
            evidence = f"It was not loaded in {trials}."
        elif self._twin_of:
            # We generated this text to match the source arm's. Less of it would favour the twin.
            return None
        elif is_unused and passed >= _ENOUGH_TASKS:
            advice = f"Drop what was never used, unless other tasks need it: {row.tool}."
            evidence = f"There was no call in {trials} of {plural(self._task_count, 'task')}."
            if row.definition is None:
                evidence += " The run did not record the sizes of definitions."
        elif excess > 0 and cost.tokens * excess > (0 if is_unused else self._least_saving):
            cost, bound = cost.times(excess), True
            advice = f"Shorten {'' if is_text else 'the definition of '}{row.tool}."
            evidence = f"It takes {size:,.0f} tokens in each turn that carries it."
            if is_unused:
                evidence += " It was never called, but too few tasks ran to say that it can go."
        else:
            return None
        return Finding(
            arm=self._arm,
            group="size",
            kind="unused" if is_unused else "large_definition",
            tool=row.tool,
            advice=advice,
            evidence=evidence,
            trial=self._trials[0].key,
            tokens=cost.tokens,
            dollars=cost.dollars,
            bound=bound,
        )

    def _size_of(self, tool: str) -> float:
        """Return the tokens of a row's definition in one request."""
        size = 0.0
        for name, (definition, trial) in self._definitions.items():
            if self._commands.name_of(name) == tool:
                tokens = max(definition.start_tokens or 0, definition.loaded_tokens)
                size += tokens * tokens_per_estimated_token(trial)
        return size


def _cause(found: _TrialWaste, too_long: set[str]) -> tuple[str, ...]:
    """Return the key by which waste is grouped into findings.

    `too_long` names the tools of which the agent saved a reply to a file, or cut one short.
    """
    waste = found.waste
    match waste.kind:
        case "guessed_name":
            return waste.kind, waste.cause
        case "failed_call":
            return waste.kind, error_pattern(waste.cause)
        case "repeated_help":
            return waste.kind, waste.tool.split()[0]
        case "large_reply" if waste.cause == IN_A_FILE:
            return waste.kind, IN_A_FILE
        case "large_reply" if found.tool in too_long:
            return waste.kind, SAVED
    return waste.kind, found.tool


def _named(tools: Sequence[str]) -> str:
    *others, last = [*tools[:3], f"{len(tools) - 3} more"] if len(tools) > 4 else tools
    return f"{', '.join(others)} and {last}" if others else last


def _mean(weighted: Iterable[tuple[Cost, float]]) -> Cost:
    mean = MeanCost()
    for cost, weight in weighted:
        mean.add(cost, weight)
    return mean.cost()
