"""The answer: ship this arm, either will do, it depends, or cannot tell yet.

The tests in `verdict.py` may put one arm in the lead. It is shipped only if the single tasks, the
errors and the table of means all allow that. `report/answer.py` words the result.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ..records.result import Result
from ..records.run import RunSettings
from .forecast import MARGIN, Forecast, forecast_for, one_round, rounds_done
from .pairs import NOTABLE_GAP, Matching
from .results import checked, right_rate, without_errors
from .standings import Standing, ignored_its_tool, rivals, standings, unpooled_tasks
from .verdict import TESTS_PER_VERDICT, Verdict, compute_verdict, is_decisive, matchings, side_of

Reason = Literal[
    # Why an arm is shipped:
    "success",
    "tokens",
    "dollars",
    # Why either will do, and why it depends:
    "same",
    "tasks",
    # Why it cannot be told yet:
    "no_model",  # a rehearsal or a replay
    "one_arm",
    "unseen",  # some tasks have no scored pair
    "errors",  # they could hide a gap in success
    "unchecked",  # no task has a check
    "claims",  # the arm claimed success less often, where no check tested it
    "no_pass",  # no pair passed in both arms
    "no_tokens",
    "set_up",  # the built-in tools could be the cause
    "strays",  # the lead needs trials that escaped, or did not use the tool
    "few_pairs",
    "success_open",
    "tokens_open",
    "dollars_open",
    "tasks_open",  # some tasks point the other way, so far
    "disagreement",  # the typical pair and the table's means point different ways
]
Kind = Literal["ship", "either", "depends", "cannot_tell"]

_KINDS: dict[Reason, Kind] = {
    "success": "ship",
    "tokens": "ship",
    "dollars": "ship",
    "same": "either",
    "tasks": "depends",
}
_REASONS_BY_VERDICT: dict[str, Reason] = {
    "cheaper": "tokens",
    "same": "same",
    "undecided": "tokens_open",
    "set_up": "set_up",
    "disagreement": "disagreement",
    "dropout": "no_pass",
    "unpaired": "no_pass",
}
# With fewer pairs, equal rates of success say next to nothing, and one odd trial decides the rest.
FEWEST_PAIRS = 5
# More trials of the same set-up would not settle these.
_BEYOND_TRIALS = ("unchecked", "no_tokens", "set_up")


class Lead(NamedTuple):
    """What some tasks show. `arm` is the one that is ahead, if one is."""

    reason: Reason
    arm: str | None = None

    @property
    def is_shown(self) -> bool:
        return self.reason in _KINDS


@dataclass(frozen=True)
class Answer:
    """The answer about some arms, usually two.

    Attributes:
        rows: The arms' figures. Any arm that leads, or whose lead is in doubt, comes first.
        tasks: The tasks that a doubt is about.
        by_task: Where it depends, what each group of tasks shows.
        forecast: The trials that are still wanted.
        is_final: Whether more trials are unlikely to change it.
        beaten: Of more than two arms, the others that one beats.
        equal: The others that will do as well.
        narrower: The others that were given fewer tasks.
        left_out: The tasks for which one of its arms has no score.
    """

    reason: Reason
    rows: list[Standing]
    tasks: list[str] = field(default_factory=list)
    by_task: dict[Lead, list[str]] = field(default_factory=dict)
    forecast: Forecast | None = None
    is_final: bool = False
    beaten: list[str] = field(default_factory=list)
    equal: list[str] = field(default_factory=list)
    narrower: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.reason, "cannot_tell")

    @property
    def arm(self) -> str | None:
        """The arm to ship."""
        return self.rows[0].arm if self.kind == "ship" else None

    @property
    def arms(self) -> list[str]:
        return [row.arm for row in self.rows]


class Answers:
    """Works out a run's answers.

    Attributes:
        unpooled: The tasks that not every rival has a score for.
        alphas: The matching of every two compared arms, with its chance of a false alarm.
        pairs: The answer about every two compared arms, on the tasks that those two share.
    """

    def __init__(self, settings: RunSettings, results: Sequence[Result]) -> None:
        self._settings = settings
        self._results = results
        self._rivals = rivals(settings, results)
        self.unpooled = unpooled_tasks(self._rivals, results)
        self.pairs: dict[tuple[str, str], Answer] = {}
        self.alphas: dict[Matching, float] = {}
        # A replay holds only the trials that passed, so it cannot say which arm is better.
        if settings.mode != "replay" and not settings.rerecords:
            self.alphas = matchings(settings, results)
        for matching, alpha in self.alphas.items():
            arms = (matching.a, matching.b)
            rows = standings(settings, results, arms)
            answer = _TwoArms(settings, matching, alpha / settings.looks, rows).answer()
            self.pairs[arms] = replace(answer, left_out=unpooled_tasks(arms, results))

    def overall(self) -> Answer:
        """Return the run's one answer. Of more than two arms, it is about those that none beats.

        An arm that was given fewer tasks than two others is not among them.
        """
        table = standings(self._settings, self._results, self._rivals)
        rows = [table[arm] for arm in self._rivals if arm in table]
        task_counts = {
            (m.a, m.b): len(m.begun) for m in self.alphas if {m.a, m.b} <= {*self._rivals}
        }
        most_tasks = max(task_counts.values(), default=0)
        widest = [arms for arms, count in task_counts.items() if count == most_tasks]
        answers = [self.pairs[arms] for arms in widest]
        if self._settings.mode != "live" or self._settings.rerecords:
            of_all = Answer("no_model", rows, left_out=self.unpooled)
            return answers[0] if len(task_counts) == 1 else of_all
        # A baseline does not stand in for an arm of the experiment that this run left out.
        lacks_a_rival = any(row.expect != "pass" for row in rows) and any(
            arm not in table for arm in self._settings.arm_order
        )
        if not answers or lacks_a_rival:
            return Answer("one_arm", rows, left_out=self.unpooled)
        contenders = {arm for arms in widest for arm in arms}
        beaten = {each.arms[1] for each in answers if each.kind == "ship"}
        unbeaten = contenders - beaten
        # Go by the answers about two unbeaten arms, or failing that about one, or else by all.
        deciding = [each for each in answers if unbeaten.issuperset(each.arms)]
        deciding = deciding or [each for each in answers if unbeaten.intersection(each.arms)]
        deciding = deciding or answers
        least_settled = ("cannot_tell", "depends", "either", "ship")
        answer = min(deciding, key=lambda each: least_settled.index(each.kind))
        others = [arm for arm in self._rivals if arm not in answer.arms]
        return replace(
            answer,
            is_final=all(each.is_final for each in deciding),
            beaten=[arm for arm in others if arm in beaten],
            equal=[arm for arm in others if arm in unbeaten and answer.kind == "either"],
            narrower=[arm for arm in others if arm not in contenders],
        )


class _TwoArms:
    """Works out the answer about two arms."""

    def __init__(
        self, settings: RunSettings, matching: Matching, alpha: float, rows: Mapping[str, Standing]
    ) -> None:
        self._settings = settings
        self._matching = matching
        self._alpha = alpha
        self._rows = [rows[arm] for arm in (matching.a, matching.b) if arm in rows]
        self._has_unmeasured_tools = has_unmeasured_tools(settings, matching)

    def answer(self) -> Answer:
        whole = self._matching
        tasks = [task for task, pairs in whole.scored.items() if pairs]
        matching = whole.in_tasks(tasks)
        if self._settings.mode != "live":
            by_task = _by_ratio_alone(matching)
            return Answer("no_model", self._rows, by_task=by_task, forecast=one_round(whole))
        unseen = [task for task in whole.begun if not whole.scored.get(task)]
        if unseen or not tasks:
            return Answer("unseen", self._rows, unseen, forecast=self._rest_of_the_run())

        verdict = compute_verdict(matching, self._alpha)
        lead = self._lead(matching, self._alpha)
        by_task = self._by_task(matching, lead)
        leaders = {each.arm for each in by_task if each.arm}
        is_one_sided = len(leaders) == 1 and all(each.is_shown for each in by_task)
        if is_one_sided and (better := Lead("success", *leaders)) in by_task:
            # It is right more often on some tasks, and no worse on the others.
            answer = self._confirmed(matching, verdict, better)
        elif len({each.arm for each in by_task if each.is_shown}) > 1:
            depends = Answer("tasks", self._rows, by_task=by_task, is_final=True)
            answer = self._too_few_pairs(matching, self._rows) or depends
        else:
            answer = self._confirmed(matching, verdict, lead)
        if answer.is_final and self._is_cheaper_arm_in_doubt(answer):
            answer = replace(answer, is_final=False)
        if not checked(matching.results()):
            return Answer("unchecked", self._rows, is_final=answer.is_final)
        return answer

    def _lead(self, matching: Matching, alpha: float) -> Lead:
        """Return what the pairs show, if that does not rest on the favoured arm's off-tool trials.

        Those are the trials that escaped, or did not use the arm's tool.
        """
        lead = self._lead_in_all_trials(matching, alpha)
        if not lead.is_shown:
            return lead
        for arm in [lead.arm] if lead.arm else [matching.a, matching.b]:
            results = matching.results()
            kept = [r for r in results if r.arm != arm or not self._is_off_tool(r)]
            if len(kept) == len(results):
                continue
            rest = matching.among(kept)
            holds = self._lead_in_all_trials(rest, alpha) in (lead, Lead("success", lead.arm))
            loses_a_task = _tasks_passed(rest, arm) != _tasks_passed(matching, arm)
            pairs = self._matching.scored_pairs()
            own = [r for pair in pairs for r in pair if r.arm == arm and not self._is_off_tool(r)]
            leaves_too_few = len(own) < FEWEST_PAIRS <= len(pairs)
            if not holds or loses_a_task or leaves_too_few:
                return Lead("strays", arm)
        return lead

    def _lead_in(self, tasks: Sequence[str], alpha: float) -> Lead:
        """Return what some of the tasks show, if their own figures agree with it."""
        matching = self._matching.in_tasks(tasks)
        lead = self._lead(matching, alpha)
        if not lead.is_shown:
            return lead
        unplanned = self._settings.model_copy(update={"planned": {}})
        rows = standings(unplanned, matching.results(), (matching.a, matching.b))
        doubt = _doubt_from_rows(lead, *sorted(rows.values(), key=lambda row: row.arm != lead.arm))
        return Lead(doubt) if doubt else lead

    def _is_off_tool(self, result: Result) -> bool:
        return result.outcome == "escaped" or ignored_its_tool(self._settings, result)

    def _lead_in_all_trials(self, matching: Matching, alpha: float) -> Lead:
        """Being right comes first, then a clear gap in dollars, and then tokens."""
        verdict = compute_verdict(matching, alpha)
        if verdict.right_more_often:
            return Lead("success", verdict.right_more_often)
        if verdict.success.is_open:
            return Lead("success_open")
        reason = _REASONS_BY_VERDICT[verdict.kind]
        if reason != "no_pass" and verdict.leading.ratio is None:
            return Lead("no_tokens")
        if self._has_unmeasured_tools and reason != "no_pass":
            return Lead("set_up")
        dollars = matching.ratio("dollars", alpha / TESTS_PER_VERDICT)
        if dollars.low and dollars.high and reason != "disagreement":
            tools_factor = (verdict.tokens.ratio or 1) / (verdict.leading.ratio or 1)
            sides = {_side_in_dollars(bound, tools_factor) for bound in (dollars.low, dollars.high)}
            if sides in ({-1}, {1}) and dollars.leaner != verdict.cheaper:
                return Lead("dollars", dollars.leaner)
        return Lead(reason, verdict.cheaper)

    def _by_task(self, matching: Matching, overall: Lead) -> dict[Lead, list[str]]:
        """Group the tasks by their own leads. Return {} if those agree with the overall lead."""
        tasks = list(matching.trials)
        if len(tasks) < 2:
            return {}
        # Each task is one more chance of a false alarm.
        leads = {task: self._lead_in([task], self._alpha / len(tasks)) for task in tasks}
        # While an arm is, or may be, right more often, no lead in one task's tokens counts.
        is_success_at_stake = overall.reason in ("success", "success_open")
        groups: dict[Lead, list[str]] = {}
        for task, lead in leads.items():
            if lead.is_shown and lead.arm and (lead.reason == "success" or not is_success_at_stake):
                groups.setdefault(lead, []).append(task)
        leaders = {lead.arm for lead in groups}
        if not leaders or (overall.is_shown and leaders == {overall.arm}):
            return {}
        rest = [task for task in tasks if task not in groups.get(leads[task], ())]
        of_the_rest = self._lead_in(rest, self._alpha) if rest else None
        if of_the_rest:
            lead = of_the_rest if of_the_rest.is_shown else Lead(of_the_rest.reason)
            groups.setdefault(lead, []).extend(rest)
        return groups

    def _confirmed(self, matching: Matching, verdict: Verdict, lead: Lead) -> Answer:
        """Return the answer that a lead gives, or else the first reason to doubt it."""
        rows = sorted(self._rows, key=lambda row: row.arm != lead.arm)
        reason = lead.reason
        tasks: list[str] = []
        if lead.is_shown:
            tasks = _contrary_tasks(matching, verdict, lead)
            reason = _doubt_from_rows(lead, *rows) or ("tasks_open" if tasks else reason)
        if reason in _KINDS:
            return self._too_few_pairs(matching, rows) or Answer(reason, rows, is_final=True)
        if reason == "claims":
            lower, higher = sorted((row.claimed for row in rows), key=lambda rate: rate.value or 0)
            return Answer(reason, rows, is_final=(lower.high or 1) < (higher.low or 0))
        if reason in _BEYOND_TRIALS:
            return Answer(reason, rows, is_final=is_decisive(verdict.tokens))
        if reason == "strays":
            own = [r for r in without_errors(matching.results()) if r.arm == lead.arm]
            return Answer(reason, rows, is_final=all(map(self._is_off_tool, own)))
        if reason == "errors":
            return Answer(reason, rows, forecast=self._rest_of_the_run())
        forecast = forecast_for(self._matching, rounds_done(self._matching) + 1)
        if verdict.forecast and f"{verdict.forecast.settles}_open" == reason:
            forecast = verdict.forecast
        return Answer(reason, rows, tasks, forecast=forecast)

    def _too_few_pairs(self, matching: Matching, rows: list[Standing]) -> Answer | None:
        if len(matching.scored_pairs()) >= FEWEST_PAIRS:
            return None
        rounds = max(math.ceil(FEWEST_PAIRS / len(matching.trials)), rounds_done(matching) + 1)
        return Answer("few_pairs", rows, forecast=forecast_for(self._matching, rounds))

    def _is_cheaper_arm_in_doubt(self, answer: Answer) -> bool:
        """Say whether an arm that is ahead only on cost is behind on success, or has errors."""
        leads = list(answer.by_task) or [Lead(answer.reason, answer.arm)]
        leaner = min(self._rows, key=lambda row: row.leading_tokens.value or math.inf)
        cheaper = {lead.arm or leaner.arm for lead in leads if lead.reason != "success"}
        for row, other in (self._rows, self._rows[::-1]):
            if row.arm in cheaper and (row.errors or max(_shortfalls(row, other)) > 0):
                return True
        return False

    def _rest_of_the_run(self) -> Forecast:
        """Return what resuming would run: the errors, and the trials that never started."""
        counts = [rounds_done(self._matching)]
        for row in self._rows:
            counts += self._settings.planned.get(row.arm, {}).values()
        forecast = forecast_for(self._matching, max(counts))
        trials = sum(row.errors + row.missing for row in self._rows)
        dollars = forecast.dollars and forecast.dollars * trials / (forecast.trials or 1)
        return replace(forecast, trials=trials, dollars=dollars)


def has_unmeasured_tools(settings: RunSettings, matching: Matching) -> bool:
    """Say whether two arms' built-in tools differed, by an amount that the run did not record."""
    if matching.knows_built_in_tools:
        return False
    if settings.imported:  # the TypeScript harness's arms never had the same
        return True
    arms = [settings.arms[arm] for arm in (matching.a, matching.b) if arm in settings.arms]
    return len({frozenset(arm.surface.tools) for arm in arms}) > 1


def ratio_of(rows: Sequence[Standing], figure: Callable[[Standing], float | None]) -> float | None:
    """Return the first row's figure over the second's, if both have one above 0."""
    first, second = map(figure, rows)
    return first / second if first and second else None


def _side_in_dollars(ratio: float, tools_factor: float) -> int:
    """Return `side_of` a ratio of dollars, or 0 if different built-in tools could be the cause.

    Those multiply the ratio of tokens by `tools_factor`, and that of dollars by at most as much.
    """
    side = side_of(ratio)
    return side if side == side_of(ratio / tools_factor) else 0


def _doubt_from_rows(lead: Lead, first: Standing, second: Standing) -> Reason | None:
    """Say what in the table speaks against a lead. The arm that leads, if any, is the `first`."""
    rows = [first, second]
    orders = [rows] if lead.arm else [rows, rows[::-1]]
    shortfalls = [_shortfalls(*order) for order in orders]
    behind_in_passes = max(passes for passes, _ in shortfalls)
    behind_in_claims = max(claims for _, claims in shortfalls)
    if lead.reason == "success":
        if behind_in_passes >= 0:
            return "disagreement"
        if _shortfalls(first, second, at_worst=True)[0] >= 0:
            return "errors"
        return "claims" if behind_in_claims > NOTABLE_GAP else None
    if behind_in_passes > NOTABLE_GAP:
        return "success_open"
    if behind_in_claims > NOTABLE_GAP:
        return "claims"
    if any(max(_shortfalls(*order, at_worst=True)) > NOTABLE_GAP for order in orders):
        return "errors"
    tokens = ratio_of(rows, lambda row: row.leading_tokens.value) or 1
    as_measured = ratio_of(rows, lambda row: row.tokens.value) or 1
    dollars = ratio_of(rows, lambda row: row.dollars.value) or 1
    dollars_side = _side_in_dollars(dollars, as_measured / tokens)
    if lead.reason == "dollars":
        return None if dollars_side == -1 else "disagreement"
    tokens_agree = not side_of(tokens) if lead.reason == "same" else tokens < 1
    if not tokens_agree:
        return "disagreement"
    if dollars_side == 1 or (dollars_side and lead.reason == "same"):
        return "dollars_open"
    return None


def _shortfalls(row: Standing, other: Standing, *, at_worst: bool = False) -> list[float]:
    """Return how far an arm is behind another in being right, and in claiming success.

    `at_worst` takes its own errors for failures, and the other's for passes.
    """
    own_errors, other_errors = (row.errors, other.errors) if at_worst else (0, 0)
    gaps = []
    for own, others in ((row.right, other.right), (row.claimed, other.claimed)):
        if own.total and others.total:
            own_rate = own.count / (own.total + own_errors)
            gaps.append((others.count + other_errors) / (others.total + other_errors) - own_rate)
            own_errors = other_errors = 0  # they count in one of the rates only
        else:
            gaps.append(0)
    return [round(gap, 9) for gap in gaps]


def _tasks_passed(matching: Matching, arm: str) -> set[str]:
    return {
        r.task for pair in matching.scored_pairs() for r in pair if r.arm == arm and r.got_it_right
    }


def _contrary_tasks(matching: Matching, verdict: Verdict, lead: Lead) -> list[str]:
    """Return the tasks that speak against a lead, though they have too few trials to show it."""
    overall = verdict.leading
    # How wide one task's interval would be, if its trials varied as much as the others' do.
    width = ((overall.high or 1) / (overall.low or 1)) ** (math.sqrt(len(matching.trials)) / 2)
    contrary = []
    for task, (of_a, of_b) in matching.trials.items():
        rates = {
            matching.a: right_rate(without_errors(of_a)),
            matching.b: right_rate(without_errors(of_b)),
        }
        # An arm loses a task that it never passed, if the other passed it more often than not.
        is_doable = any((rate.value or 0) > 1 / 2 for rate in rates.values())
        losers = {arm for arm, rate in rates.items() if is_doable and not rate.count}
        ratio = matching.ratio(overall.metric, 1 - overall.level, task=task).ratio
        if ratio and lead.reason in ("tokens", "same"):
            if ratio > MARGIN * width:
                losers.add(matching.a)
            elif ratio < 1 / MARGIN / width:
                losers.add(matching.b)
        if lead.arm in losers or (losers and not lead.arm):
            contrary.append(task)
    return contrary


def _by_ratio_alone(matching: Matching) -> dict[Lead, list[str]]:
    """Group a rehearsal's tasks by the arm that used notably fewer tokens, if each arm has some."""
    groups: dict[Lead, list[str]] = {}
    for task in matching.trials:
        ratio = matching.ratio(matching.leading_metric, 1, task=task)
        if side_of(ratio.ratio or 1):
            groups.setdefault(Lead("tokens", ratio.leaner), []).append(task)
    return groups if len(groups) > 1 else {}
