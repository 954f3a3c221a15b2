"""The answer: its decision, and that its words agree with the table under it."""

import math
import random
import re

import pytest

from made_up import arms, result, settings, summary, tool_use
from pytest_clivsmcp.analysis.answer import Answers
from pytest_clivsmcp.analysis.summary import as_shown
from pytest_clivsmcp.records.result import FirstRequest, Parts
from pytest_clivsmcp.records.tools import Definition
from pytest_clivsmcp.report import document
from pytest_clivsmcp.report.blocks import Decision, Table, terminal_text
from pytest_clivsmcp.report.exports import to_data

ARMS = arms(skill="cli", mcp="mcp")
OWN = {"skill": ["cli"], "baseline": []}


def trials(arm, tokens, tasks="abc", numbers=range(1, 6), outcome="clean", dollars=None, **fields):
    """Trials whose tokens vary by a few percent."""
    made = []
    for task in tasks:
        for number in numbers:
            noise = random.Random(f"{arm}{task}{number}").uniform(0.97, 1.03)
            known = {"task": task, "trial": number, "used": OWN.get(arm, ["mcp"])}
            known["cost_usd"] = noise * (tokens / 1e6 if dollars is None else dollars)
            made.append(result(arm, outcome, tokens * noise, **known | fields))
    return made


def answer_to(results, **fields):
    return to_data(summary(*results, **{"arms": ARMS} | fields))["answer"]


def screen_of(results, **fields):
    blocks = document.one_screen(as_shown(summary(*results, **{"arms": ARMS} | fields)))
    return " ".join(terminal_text(blocks).split())


def claims(arm, tokens, tasks="x", **fields):
    return trials(arm, tokens, tasks, self_reported=True, **fields)


def unmeasured(results):
    return [each.model_copy(update={"tokens": None, "cost_usd": None}) for each in results]


SKILL = trials("skill", 70_000)
CASES = {
    "fewer tokens": (
        SKILL + trials("mcp", 50_000),
        ("ship", "mcp", "Ship mcp: it uses fewer tokens on these tasks. mcp was right in 15 of 15"),
    ),
    "alike": (SKILL + trials("mcp", 70_000), ("either", None, "Either will do on these tasks")),
    "a server that crashes on one task": (
        SKILL + trials("mcp", 50_000, "a") + trials("mcp", 9_000, "bc", outcome="failed"),
        ("ship", "skill", "skill was right in 15 of 15 trials and mcp in 5 of 15."),
    ),
    "one task of four is out of reach, and the rest are alike": (
        trials("skill", 7e4, "abcd", range(1, 7))
        + trials("mcp", 7e4, "abc", range(1, 7))
        + trials("mcp", 7e4, "d", range(1, 7), outcome="failed"),
        ("ship", "skill", "skill was right in 24 of 24 trials and mcp in 18 of 24."),
    ),
    "errors in whole tasks": (
        SKILL + trials("mcp", 50_000, "a") + trials("mcp", 9_000, "bc", outcome="error"),
        ("cannot_tell", None, "no trial of b, c has a score in both skill and mcp"),
    ),
    "errors that could hide a gap": (
        SKILL
        + trials("mcp", 50_000, numbers=(1, 2, 3))
        + trials("mcp", 9, numbers=(4, 5), outcome="error"),
        ("cannot_tell", None, "6 errors in mcp. Resume the run to finish these two arms: 6 more"),
    ),
    "one error in many": (
        [*SKILL, *trials("mcp", 50_000)[1:], result("mcp", "error")],
        ("ship", "mcp", "Not in these figures: 1 error in mcp."),
    ),
    "one task dominates": (
        SKILL + trials("mcp", 35_000) + trials("skill", 4e5, "x") + trials("mcp", 1e6, "x"),
        ("depends", None, "mcp uses fewer tokens across a, b, c; skill uses fewer tokens on x."),
    ),
    "opposite tasks": (
        trials("skill", 4e4, "a")
        + trials("mcp", 12e4, "a")
        + trials("skill", 12e4, "b")
        + trials("mcp", 4e4, "b"),
        ("depends", None, "skill uses fewer tokens on a; mcp uses fewer tokens on b."),
    ),
    "one task of many is out of reach": (
        trials("skill", 7e4, "abcdefghijkl")
        + trials("mcp", 5e4, "abcdefghijk")
        + trials("mcp", 5e4, "l", outcome="failed"),
        ("cannot_tell", None, "whether it depends on the task: it may on l."),
    ),
    "the same tokens for three times the dollars": (
        SKILL + trials("mcp", 70_000, dollars=0.21),
        ("ship", "skill", "Ship skill: it costs less"),
    ),
    "fewer tokens for three times the dollars": (
        SKILL + trials("mcp", 60_000, dollars=0.21),
        ("ship", "skill", "In dollars, mcp cost $0.2"),
    ),
    "fewer tokens for the same dollars": (
        SKILL + trials("mcp", 50_000, dollars=0.07),
        ("ship", "mcp", "In dollars, mcp cost $0.070 a trial and skill $0.070."),
    ),
    "a lead by escaping": (
        SKILL + trials("mcp", 50_000, outcome="escaped"),
        ("cannot_tell", None, "Do not ship mcp on this run: its figures rest on trials in which"),
    ),
    "a lead without the tool": (
        SKILL + trials("mcp", 50_000, used=[]),
        ("cannot_tell", None, "in which it did not use its tool."),
    ),
    "a tie without the tool": (
        SKILL + trials("mcp", 70_000, used=[]),
        ("cannot_tell", None, "Do not ship mcp"),
    ),
    "a lead that outlasts an escape": (
        SKILL
        + trials("mcp", 50_000, numbers=range(1, 5))
        + trials("mcp", 50_000, numbers=[5], outcome="escaped"),
        ("ship", "mcp", "mcp was right in 15 of 15"),
    ),
    "timeouts in one task": (
        trials("skill", 7e4, "abcd", (1, 2, 3))
        + trials("mcp", 5e4, "abc", (1, 2, 3))
        + trials("mcp", 5e5, "d", (1, 2, 3), outcome="timeout"),
        ("cannot_tell", None, "To tell which is right more often would take about 56 more trials"),
    ),
    "two pairs": (
        trials("skill", 12e4, "a", (1, 2)) + trials("mcp", 1e4, "a", (1, 2)),
        ("cannot_tell", None, "Going on to --trials 5 may tell whether the result holds: 6 more"),
    ),
    "claims alone": (
        trials("skill", 7e4, self_reported=True) + trials("mcp", 5e4, self_reported=True),
        ("cannot_tell", None, "claimed success in 15 of 15 unchecked trials"),
    ),
    "claims beside checks": (
        SKILL
        + trials("mcp", 5e4)
        + trials("skill", 7e4, "x", self_reported=True)
        + trials("mcp", 5e4, "x", self_reported=True),
        ("ship", "mcp", "right in 15 of 15 trials and skill in 15 of 15. mcp claimed success in 5"),
    ),
    "a task that one arm is not given": (
        SKILL + trials("mcp", 50_000, "ab"),
        ("ship", "mcp", "This answer leaves out c,"),
    ),
    "a clear win beside equal claims": (
        SKILL + trials("mcp", 7e4, outcome="failed") + claims("skill", 7e4) + claims("mcp", 7e4),
        ("ship", "skill", "it is right more often"),
    ),
    "a gap in claims": (
        SKILL + trials("mcp", 7e4) + claims("skill", 7e4) + claims("mcp", 7e4, outcome="failed"),
        ("cannot_tell", None, "Add checks to the self-reported tasks."),
    ),
    "escapes in every trial of most tasks": (
        SKILL + trials("mcp", 5e4, "a") + trials("mcp", 5e4, "bc", outcome="escaped"),
        ("cannot_tell", None, "Do not ship mcp"),
    ),
    "three pairs that used the tool": (
        trials("skill", 7e4, "a")
        + trials("mcp", 5e4, "a", (1, 2, 3))
        + trials("mcp", 5e4, "a", (4, 5), used=[]),
        ("cannot_tell", None, "Do not ship mcp"),
    ),
    "a task whose tokens one arm does not know": (
        SKILL + trials("mcp", 5e4) + trials("skill", 9e5, "x") + unmeasured(trials("mcp", 9, "x")),
        ("ship", "mcp", "29% fewer tokens, 50,122 a trial against 70,242. The tokens and dollars"),
    ),
    "opposite tasks in four pairs": (
        trials("skill", 4e4, "a", (1, 2))
        + trials("mcp", 4e5, "a", (1, 2))
        + trials("skill", 4e5, "b", (1, 2))
        + trials("mcp", 4e4, "b", (1, 2)),
        ("cannot_tell", None, "too few pairs"),
    ),
    "failures with no partner": (
        SKILL + trials("mcp", 5e4) + trials("skill", 7e4, numbers=range(6, 21), outcome="failed"),
        ("ship", "mcp", "skill in 15 of 60, but only 15 pairs could be tested for a gap."),
    ),
    "a cheap model": (
        trials("skill", 7e4, dollars=0.0002) + trials("mcp", 7e4, dollars=0.0004),
        ("ship", "skill", "mcp cost $0.00040 a trial and skill $0.00020."),
    ),
    "one arm": (SKILL, ("cannot_tell", None, "skill was right in 15 of 15 trials.")),
}


@pytest.mark.parametrize(("results", "expected"), CASES.values(), ids=CASES)
def test_the_decision(results, expected):
    answer = answer_to(results, arms={r.arm: ARMS[r.arm] for r in results})
    kind, arm, phrase = expected
    assert (answer["kind"], answer["arm"]) == (kind, arm)
    assert phrase in answer["sentence"]
    assert ("% fewer" in answer["sentence"]) == ("it uses fewer tokens" in answer["sentence"])


def test_tasks_that_never_started_are_in_the_answer_and_its_forecast():
    results = trials("skill", 7e4, "ab", [1]) + trials("mcp", 5e4, "ab", [1])
    planned = dict.fromkeys(ARMS, dict.fromkeys("abcdef", 3))
    screen = screen_of(results, planned=planned)
    assert "no trial of c, d, e, f has a score" in screen and "32 more trials" in screen
    assert "Asked for but without a result: 32 trials." in screen
    (comparison,) = summary(*results, planned=planned).comparisons
    assert (comparison.verdict.forecast.per_task, comparison.verdict.forecast.trials) == (2, 20)


def test_a_task_that_skips_itself_holds_no_answer_back():
    fields = {"planned": dict.fromkeys(ARMS, dict.fromkeys("abcx", 5))}
    fields["skipped"] = dict.fromkeys(ARMS, ["x"])  # noqa: RUF024
    screen = screen_of(SKILL + trials("mcp", 5e4), **fields)
    assert "Ship mcp" in screen and "Skipped by the task itself, in one arm or more: x." in screen


def test_the_screen_names_dropped_pairs_and_tasks_that_no_arm_passed():
    failed = trials("skill", 7e4, "x", outcome="failed") + trials("mcp", 5e4, "x", outcome="failed")
    screen = screen_of(SKILL + trials("mcp", 5e4) + failed)
    assert "No arm passed x" in screen
    assert "5 of 20 pairs (failed in skill and mcp: 5)" in screen


def test_a_baseline_changes_nothing_between_the_working_arms():
    use = {"tool_use": tool_use(get=900)}
    two = trials("skill", 7e4, **use) + trials("mcp", 5e4, **use) + trials("third", 9e4, **use)
    baseline = trials("baseline", 3e4, "ab", expect="either")
    baseline += trials("baseline", 9, "c", outcome="error", expect="either")
    unused = [Definition(name="idle", kind="mcp", start_tokens=900)]
    fields = {"definitions": {each.arm: unused for each in two}}
    alone, beside = summary(*two, **fields), summary(*two, *baseline, **fields)
    assert beside.answer == alone.answer
    assert beside.comparisons[:3] == alone.comparisons
    for run in (alone, beside):
        assert re.findall(r"(?m)^\((\d)\)", terminal_text(document.one_screen(run))) == list("123")


def test_a_lone_arm_is_set_against_the_baseline():
    baseline = trials("baseline", 3e4, expect="either")
    answer = answer_to(SKILL + baseline, arms={}, arm_order=["baseline", "skill"])
    assert (answer["arm"], answer["sentence"][:16]) == ("baseline", "Ship nothing new")
    assert answer_to(SKILL + baseline, arms={})["kind"] == "cannot_tell", "mcp has not run"


@pytest.mark.parametrize(
    ("third", "kind", "phrase"),
    [
        (3e4, "ship", "Ship third"),
        (5e4, "either", "mcp or third. "),
        (9e4, "ship", "Also compared, and beaten: "),
    ],
)
def test_of_three_arms_the_answer_is_about_those_that_none_beats(third, kind, phrase):
    answer = answer_to(SKILL + trials("mcp", 5e4) + trials("third", third))
    assert answer["kind"] == kind and phrase in answer["sentence"]


@pytest.mark.parametrize("tokens", [1e4, 9e4])
def test_a_third_arm_with_one_task_hides_no_other_task(tokens):
    mcp = trials("mcp", 5e4, "a") + trials("mcp", 5e4, "bc", outcome="failed")
    screen = screen_of(SKILL + mcp + trials("third", tokens, "a"))
    assert "Ship skill" in screen and "right in 15 of 15 trials and mcp in 5 of 15" in screen
    assert "Given fewer tasks, so left out of this answer: third." in screen
    assert "mcp 5 of 15 50,122" in screen and "third 5 of 5 - -" in screen


def test_of_three_arms_the_headline_names_the_two_that_it_means():
    answer = answer_to(SKILL + trials("mcp", 5e4) + trials("third", 9, outcome="error"))
    assert "has a score in both mcp and third." in answer["sentence"]


def test_the_full_report_has_its_means_over_the_same_tasks_too():
    x = trials("skill", 9e5, "x") + unmeasured(trials("mcp", 9, "x", outcome="timeout"))
    cells = summary(*SKILL, *trials("mcp", 5e4), *x).cells
    assert [round(cell.tokens.value, -3) for cell in cells[-2:]] == [7e4, 5e4]


def test_the_table_of_tasks_names_the_arms_over_claims_too():
    results = claims("skill", 4e4, "a") + claims("mcp", 12e4, "a")
    results += claims("skill", 12e4, "bcd") + claims("mcp", 4e4, "bcd")
    screen = screen_of(results + trials("skill", 12e4, "e") + trials("mcp", 4e4, "e"))
    assert "task skill claimed tokens cost mcp claimed tokens cost" in screen


def with_bash_for_the_skill(results):
    made = []
    for each in results:
        tools = {"Bash": 2000} if each.arm == "skill" else {}
        request = FirstRequest(agent=1000, built_in_tools=tools, tool=0)
        start = {"start_context": request.total, "parts": Parts(start=10 * request.total)}
        made.append(each.model_copy(update={"first_request": request, **start}))
    return made


def test_dollars_that_our_built_in_tools_explain_decide_nothing():
    answer = answer_to(with_bash_for_the_skill(SKILL + trials("mcp", 5e4)))
    assert answer["kind"] == "either" and "As measured, " in answer["sentence"]
    dear = with_bash_for_the_skill(SKILL + trials("mcp", 5e4, dollars=0.3))
    assert answer_to(dear)["arm"] == "skill"


@pytest.mark.parametrize("mode", ["rehearsal", "replay"])
def test_a_run_with_no_model_cannot_tell_and_leads_with_its_figures(mode):
    answer = answer_to(trials("skill", 7e4, mode=mode) + trials("mcp", 5e4, mode=mode), mode=mode)
    assert (answer["kind"], answer["arm"]) == ("cannot_tell", None)
    assert re.search(r"\d", answer["sentence"].partition(". ")[0])


def test_a_rehearsals_errors_do_not_raise_the_price_of_a_live_round():
    results = trials("skill", 1e5, mode="rehearsal")
    results += trials("mcp", 1e5, numbers=[1], mode="rehearsal")
    results += trials("mcp", 1e5, numbers=range(2, 6), outcome="error", mode="rehearsal")
    sentence = answer_to(results, mode="rehearsal")["sentence"]
    assert float(sentence.rpartition("would cost $")[2][:-1]) == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize(
    ("outcome", "stops"), [("clean", True), ("failed", False), ("error", False)]
)
def test_tokens_do_not_stop_a_run_while_the_cheaper_arm_is_behind_or_has_errors(outcome, stops):
    for blemished, others, is_final in (("mcp", "skill", stops), ("skill", "mcp", True)):
        sizes = {"skill": 7e4, "mcp": 5e4}
        results = trials(others, sizes[others]) + trials(blemished, sizes[blemished])[1:]
        results += trials(blemished, sizes[blemished], "a", [1], outcome)
        answer = Answers(settings(looks=9), results).overall()
        assert (answer.arm, answer.is_final) == ("mcp", is_final)


def random_run(rng):
    """A run in which anything may go wrong: each arm and task has its own cost and troubles."""
    tasks = "abcdef"[: rng.randint(1, 6)]
    count = rng.choice([1, 2, 5, 8])
    names = ["skill", "mcp", "third"][: rng.choice([2, 2, 2, 3])]
    unchecked = {task for task in tasks if rng.random() < 0.1}
    spread = rng.choice([0.01, 0.05, 0.4])
    results = []
    for arm in names:
        level, price = rng.choice([1, 1, 1.5, 3]), rng.choice([1, 1, 1, 3])
        for task in tasks:
            size = 2e4 * (1 + tasks.index(task)) ** 2 * level * rng.choice([1] * 8 + [0.3, 3])
            trouble = rng.choice(["failed", "timeout", "error", "escaped", "unused", "missing"])
            share = rng.choice([0] * 8 + [0.2, 0.5, 1])
            for number in range(1, count + 1):
                fate = trouble if rng.random() < share else "clean"
                tokens = size * math.exp(rng.gauss(0, spread))
                fields = {"task": task, "trial": number, "self_reported": task in unchecked}
                fields["used"] = [] if fate == "unused" else OWN.get(arm, ["mcp"])
                outcome = "clean" if fate == "unused" else fate
                if fate != "missing":
                    results.append(
                        result(arm, outcome, tokens, cost_usd=price * tokens / 1e6, **fields)
                    )
    kinds = arms(**{name: "cli" if name == "skill" else "mcp" for name in names})
    planned = dict.fromkeys(names, dict.fromkeys(tasks, count))
    return results, {"arms": kinds, "planned": planned}


def mean(results, arm, figure):
    by_task = {}
    for each in results:
        if each.arm == arm:
            by_task.setdefault(each.task, []).append(figure(each))
    return sum(sum(values) / len(values) for values in by_task.values()) / len(by_task)


@pytest.mark.slow
def test_no_random_run_gets_an_answer_that_its_own_data_contradict():
    rng = random.Random(22)
    kinds = []
    for _ in range(250):
        results, fields = random_run(rng)
        if not results:
            continue
        run = summary(*results, **fields)
        blocks = document.one_screen(run)
        sentence = next(block for block in blocks if isinstance(block, Decision)).sentence
        table = next(block for block in blocks if isinstance(block, Table))
        screen = " ".join(terminal_text(blocks).split())
        answer = run.answer
        kinds.append(answer.kind)

        figures = r"\$?\d[\d,.]*\d%?|\d%?"
        claims = re.split("To tell which|Going on to|Resume the run", sentence)[0]
        in_table = set(re.findall(figures, " ".join(" ".join(row) for row in table.rows)))
        assert set(re.findall(figures, claims)) <= in_table, sentence
        for row in run.standings:
            counted = row.right.total + row.claimed.total + row.left_out + row.errors + row.missing
            assert counted == sum(fields["planned"][row.arm].values())
            assert row.right.total == sum(
                each.arm == row.arm and each.outcome != "error" and not each.self_reported
                for each in results
                if each.task not in answer.left_out
            )
        assert ("ended in an error" in screen) == any(row.errors for row in run.standings)
        assert ("without a result" in screen) == any(row.missing for row in run.standings)
        if answer.kind == "cannot_tell":
            continue

        scored = [each for each in results if each.outcome != "error"]
        assert {(r.arm, r.task) for r in scored} == {
            (arm, task) for arm, tasks in fields["planned"].items() for task in tasks
        }, "it rests on every task"
        if answer.kind == "depends":
            continue
        first, second = answer.arms
        tokens, dollars = (
            mean(scored, first, figure) / mean(scored, second, figure)
            for figure in (lambda r: r.tokens.total, lambda r: r.cost_usd)
        )
        behind = answer.rows[1].right.value - answer.rows[0].right.value
        assert {
            "success": behind < 0,
            "tokens": tokens < 1 and dollars <= 1.1 and behind <= 0.1001,
            "dollars": dollars < 1 / 1.1 and behind <= 0.1001,
            "same": max(tokens, 1 / tokens, dollars, 1 / dollars) <= 1.1 and abs(behind) <= 0.1001,
        }[answer.reason], sentence
        if (tokens - 1) * (dollars - 1) < 0 and max(dollars, 1 / dollars) > 1.1:
            assert "In dollars" in sentence
        assert any(r.arm == first and r.outcome == "clean" and r.used for r in results)
    assert min(map(kinds.count, ("ship", "either", "depends", "cannot_tell"))) >= 3
