"""The verdict, its error rates, and the forecast of how many trials it needs."""

import math
import random
import statistics

import pytest
from scipy import stats

from helpers import weekly
from made_up import result, settings, simulated, store, summary
from pytest_clivsmcp.analysis.answer import Answers
from pytest_clivsmcp.analysis.forecast import to_decide
from pytest_clivsmcp.analysis.gate import Side, regressions
from pytest_clivsmcp.analysis.pairs import Matching
from pytest_clivsmcp.analysis.statistics import (
    Rate,
    chance_of_so_few,
    difference,
    paired_difference,
    stratified,
)
from pytest_clivsmcp.analysis.summary import agreements
from pytest_clivsmcp.analysis.verdict import is_decisive
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.result import FirstRequest, Parts
from pytest_clivsmcp.report.answer import decision
from pytest_clivsmcp.report.blocks import terminal_text
from pytest_clivsmcp.report.exports import to_data
from pytest_clivsmcp.report.sections import verdicts

RUNS = 300
# Chance alone takes a true 5% to this in about one of a hundred seeds.
ABOUT_5_PERCENT = 0.08


def pairs(*tokens, task="a", first=1, outcome="clean"):
    made = []
    for trial, (skill, mcp) in enumerate(tokens, first):
        made += [result("skill", outcome, skill, task=task, trial=trial, cost_usd=skill / 1e4)]
        made += [result("mcp", "clean", mcp, task=task, trial=trial, cost_usd=mcp / 1e4)]
    return made


def said(results, **fields):
    """The answer, and the section with the tests behind it."""
    whole = summary(*results, **fields)
    return " ".join(terminal_text([decision(whole.answer, whole), *verdicts(whole)]).split())


def is_decided(results, looks):
    return Answers(settings(looks=looks), results).overall().is_final


def test_the_methods_agree_with_scipy():
    for count, total in ((0, 5), (5, 5), (7, 30)):
        wilson = stats.binomtest(count, total).proportion_ci(method="wilson")
        assert (Rate.of(count, total).low, Rate.of(count, total).high) == pytest.approx(
            wilson, abs=1e-12
        )
    first, second = [0.1, 0.5, 0.2, 0.9], [1.0, 1.1, 1.3]
    assert stratified([first]).interval(0.05) == pytest.approx(
        stats.ttest_1samp(first, 0).confidence_interval()
    )
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference([first], [second]).interval(0.05) == pytest.approx(welch)
    fisher = stats.fisher_exact([[3, 7], [9, 1]], alternative="less").pvalue
    assert chance_of_so_few([(Rate.of(9, 10), Rate.of(3, 10))]) == pytest.approx(fisher)


def verdict_on(results):
    return summary(*results).comparisons[0].verdict


def test_a_clear_difference_with_tasks_weighted_equally():
    text = said(
        pairs((190, 100), (210, 100), (200, 100), (200, 100))
        + pairs((800, 100), (800, 100), task="b")
    )
    assert "with 97.5% intervals" in text and "where both passed 6 4.00 (3.83-4.17)" in text
    assert "A passed task cost $0.040 in skill and $0.010 in mcp, failures included." in text


def test_no_difference():
    assert verdict_on(pairs((101, 100), (99, 100), (100, 100))).kind == "same"


def test_cannot_tell_yet():
    # The logs have mean 0.319 and deviation 0.350; (t + 0.84) * 0.350 / sqrt(n) fits at n = 14.
    assert (
        "To tell which uses fewer tokens would take about 22 more trials of these two arms "
        "(--trials 14), for about $0.27."
    ) in said(pairs((100, 100), (200, 100), (130, 100)))
    assert said(pairs((200, 100))).startswith("Cannot tell yet which uses fewer tokens.")


def test_success_comes_first_however_many_pairs_fail():
    results = pairs(*[(50, 100)] * 4) + pairs(*[(50, 100)] * 8, first=5, outcome="failed")
    text = said(results)
    assert text.startswith(
        "Ship mcp: it is right more often on this one task. mcp was right in 12 of 12 trials and "
        "skill in 4 of 12. skill used 50 tokens a trial and mcp 100."
    )
    assert "A passed task cost $0.015 in skill and $0.010 in mcp" in text
    assert "Some pairs did not pass in both arms (failed in skill: 8)." in text
    success = verdict_on(results).success
    assert (success.pairs, success.difference) == (12, pytest.approx(-8 / 12))
    assert success.low < success.difference < success.high < 0


def test_an_arm_that_passes_nothing_still_gets_a_verdict():
    text = said(pairs(*[(50, 100)] * 6, outcome="failed"))
    assert text.startswith("Ship mcp: it is right more often")
    assert "A passed task cost $0.010 in mcp, failures included." in text


def test_the_interval_for_success():
    # By hand: the shares are 4/22 and 2/22, and the error is sqrt((6/22 - (2/22)^2) / 22).
    assert paired_difference(3, 1, 20, 0.05) == pytest.approx((-0.1240, 0.3058), abs=1e-4)
    assert paired_difference(0, 0, 5, 0.05) == pytest.approx((-0.396, 0.396), abs=1e-3)


def test_errors_are_in_no_pass_rate():
    results = pairs((200, 100)) + pairs((200, 100), first=2, outcome="error")
    assert (verdict_on(results).success.pairs, verdict_on(results).success.difference) == (1, 0)
    assert said(pairs((200, 100), outcome="error")).startswith("Cannot tell yet: no trial of a")


def test_escapes_do_not_silence_the_verdict():
    results = pairs(*[(200, 100)] * 2) + pairs(*[(300, 100)] * 6, first=3, outcome="escaped")
    text, whole = said(results), summary(*results)
    assert "where both passed 8 2.71" in text and "without the escapes 2 2.00" in text
    assert (verdict_on(results).cheaper, verdict_on(results).escaped) == ("mcp", (6, 0))
    rows = [row for row in to_data(whole)["comparisons"] if row["metric"] == "tokens"]
    assert {(row["pairs"], round(row["ratio"])) for row in rows} == {(2, 2)}, "still clean pairs"


def test_an_arm_that_wins_by_escaping_is_said_to():
    results = [result("skill", "escaped", trial=n) for n in range(1, 7)]
    text = said(results + [result("mcp", "failed", trial=n) for n in range(1, 7)])
    assert text.startswith(
        "Do not ship skill on this run: its figures rest on trials in which it e"
    )


def test_runs_agree_if_they_would_ship_the_same_arm():
    cheaper = pairs(*[(200, 100)] * 5)
    also_right = cheaper + pairs(*[(200, 100)] * 8, first=6, outcome="failed")

    def holds(*runs):
        return agreements([summary(*run) for run in runs])[0].holds

    assert holds(cheaper, also_right) is True
    assert holds(cheaper[:2], also_right) is None
    assert holds(pairs(*[(50, 100)] * 5), also_right) is False


def with_built_in_tools(results):
    """Ten turns each, in which only the skill carried Bash. Estimates are half the true sizes."""
    made = []
    for each in results:
        tools = {"Write": 1, "Bash": 4} if each.arm == "skill" else {"Write": 1}
        request = FirstRequest(agent=1, built_in_tools=tools, tool=1, task=1)
        start = {"start_context": 2 * request.total, "parts": Parts(start=20 * request.total)}
        made.append(each.model_copy(update={"first_request": request, **start}))
    return made


def test_no_arm_is_named_when_the_built_in_tools_decide():
    results = with_built_in_tools(pairs((170, 120), (171, 120), (169, 120)))
    verdict = verdict_on(results)
    assert (verdict.kind, verdict.cheaper, is_decided(results, 1)) == ("set_up", None, True)
    assert verdict.like_for_like.ratio == pytest.approx(170 / 200, rel=1e-4)
    text = said(results)
    assert "built-in tools differ, which could explain the gap" in text
    assert "where both passed 3 1.42" in text and "like for like 3 0.85" in text
    assert verdict_on(with_built_in_tools(pairs((400, 120), (401, 120)))).cheaper == "mcp"


def test_like_for_like_counts_the_agents_advice_on_the_tools_that_an_arm_lacked():
    results = []
    for each in with_built_in_tools(pairs((170, 120), (171, 120), (169, 120))):
        if each.arm == "skill":
            request = each.first_request.model_copy(update={"agent": 2})
            each = each.model_copy(update={"first_request": request})
        results.append(each)
    assert verdict_on(results).like_for_like.ratio == pytest.approx(170 / 220, rel=1e-4)


def test_an_older_run_says_that_its_built_in_tools_differed():
    whole = summary(*pairs((200, 100), (201, 100)), imported=True)
    (comparison,) = whole.comparisons
    assert "the arms' built-in tools differ" in decision(whole.answer, whole).sentence
    assert comparison.overall("tokens_like_for_like").ratio is None


def test_no_arm_is_named_when_survivors_point_the_other_way():
    text = said(pairs(*[(80, 100)] * 9) + pairs((5000, 100), first=10, outcome="timeout"))
    assert text.startswith("Cannot tell yet: the paired trials point one way")
    assert "where both passed 9 0.80" in text and "with the failed pairs 10 1.21" in text
    assert "A trial that timed out counts" in text and "cost at least $0.064 in skill" in text


def test_what_has_no_partner_is_reported_and_not_compared():
    text = said(
        [*pairs((200, 100), (200, 100)), result("mcp", trial=3), result("skill", task="own")]
    )
    assert "where both passed 2 2.00" in text
    assert "Without a partner in the other arm: 1 trial. Not run by both arms: own." in text
    assert "no trial of any task has a score in both" in said(
        [result("skill"), result("mcp", task="b")]
    )


def test_a_far_smaller_ratio_keeps_its_digits():
    text = said(pairs((100, 3200), (101, 3200)) + pairs((100, 3000), (99, 3000), task="b"))
    assert "where both passed 4 0.0323" in text


def test_the_verdict_tells_when_the_means_point_the_other_way():
    small = [pair for task in "bcd" for pair in pairs((50, 100), (51, 100), task=task)]
    text = said(pairs((20_000, 10_000), (20_100, 10_000)) + small)
    assert text.startswith("It depends on the task: mcp uses fewer tokens on a; skill uses fewer")


def test_tokens_do_not_stop_a_run_while_success_is_open():
    clean = pairs(*[(200, 100)] * 5)
    assert is_decided(clean, 9)
    assert not is_decided(clean + pairs(*[(200, 100)] * 2, first=6, outcome="failed"), 9)
    assert is_decided(clean + pairs(*[(200, 100)] * 11, first=6, outcome="failed"), 9)
    assert is_decided(clean + pairs(*[(200, 100)] * 9, first=6, outcome="escaped"), 9)


def test_a_model_with_no_price_is_compared_in_tokens():
    for cost in (None, 0.0):
        results = [r.model_copy(update={"cost_usd": cost}) for r in pairs((200, 100), (200, 100))]
        assert "cost 200 tokens in skill and 100 tokens in mcp" in said(results)
        assert "In dollars" not in said(results)


def test_more_arms_widen_the_intervals():
    results = simulated(random.Random(1), arms=("skill", "mcp", "third"))
    two = summary(*(r for r in results if r.arm != "third")).comparisons[0].verdict.tokens
    three = summary(*results).comparisons[0].verdict.tokens
    assert three.low < two.low < two.ratio == three.ratio < two.high < three.high


def share(trial, seed, runs=RUNS):
    rng = random.Random(seed)
    return statistics.fmean(bool(trial(rng)) for _ in range(runs))


def names_an_arm(answer):
    return answer.kind in ("ship", "depends")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "unclean"),
    [
        weekly(("skill", "mcp"), 0.05),
        (("skill", "mcp"), 0.4),
        weekly(("skill", "mcp", "third"), 0.2),
    ],
)
def test_identical_arms_rarely_get_a_winner(arms, unclean):
    def alarm(rng):
        answers = Answers(settings(), simulated(rng, arms=arms, unclean=unclean))
        return any(map(names_an_arm, answers.pairs.values()))

    assert share(alarm, 1) <= ABOUT_5_PERCENT


@pytest.mark.parametrize(("tasks", "trials"), [(6, 5), (6, 2), (1, 5)])
def test_intervals_cover_the_true_ratio(tasks, trials):
    def covers(rng):
        results = simulated(rng, ratio=1.5, tasks=tasks, trials=trials, unclean=0.1)
        ratio = Matching("skill", "mcp", results).ratio("tokens", 0.05)
        return ratio.low is None or ratio.low <= 1.5 <= ratio.high

    assert share(covers, 2, 1000) >= 0.93


@pytest.mark.slow
def test_the_stop_rule_rarely_stops_on_a_false_difference():
    def alarm(rng):
        results = simulated(rng, trials=8, tasks=3, unclean=0.2)
        for last in range(2, 9):
            so_far = [r for r in results if r.trial <= last]
            answer = Answers(settings(looks=7), so_far).overall()
            if answer.is_final:
                return names_an_arm(answer)
        return False

    assert share(alarm, 3, runs=120) <= 0.05


@pytest.mark.slow
def test_the_gate_is_quiet_on_noise_and_loud_on_a_regression():
    def alarm(**worse):
        def trial(rng):
            old, new = Side(settings(), simulated(rng)), Side(settings(), simulated(rng, **worse))
            return any(change.is_worse for change in regressions(old, new, allowed=0))

        return trial

    assert share(alarm(), 4, 300) <= 0.05
    assert share(alarm(ratio=1.6), 5, 30) >= 0.9
    assert share(alarm(unclean=0.6), 6, 30) >= 0.9


def test_the_forecast_is_about_enough():
    pilot = Matching("skill", "mcp", simulated(random.Random(1), ratio=1.25, trials=200))
    trials = to_decide(pilot, 0.05).per_task

    def decides(rng):
        results = simulated(rng, ratio=1.25, trials=trials)
        return is_decisive(Matching("skill", "mcp", results).ratio("tokens", 0.05))

    assert 0.7 <= share(decides, 7, 200) <= 0.92


def test_plan(tmp_path, capsys):
    store(tmp_path, pairs((100, 100), (200, 100), (130, 100)))
    assert main(["plan", str(tmp_path), "-n", "2", "--precision", "20%"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "which uses fewer tokens 14 22 $0.27 33 s" in lines
    spread = statistics.stdev(map(math.log, (1, 2, 1.3)))
    needed = next(
        n for n in range(2, 99) if stats.t.ppf(0.975, n - 1) * spread / n**0.5 <= math.log(1.2)
    )
    assert any(line.startswith(f"the ratio of tokens within 20% {needed} ") for line in lines)


def test_plan_waits_for_success_and_its_forecast_is_about_enough(tmp_path, capsys):
    pilot = pairs(*[(200, 100)] * 7) + pairs(*[(200, 100)] * 3, first=8, outcome="failed")
    assert main(["plan", str(store(tmp_path, pilot))]) == 0
    assert "To tell which is right more often" in " ".join(capsys.readouterr().out.split())
    trials = verdict_on(pilot).forecast.per_task

    def decides(rng):
        failures = sum(rng.random() < 0.3 for _ in range(trials))
        return paired_difference(0, failures, trials, 0.025)[1] < 0

    assert 0.7 <= share(decides, 8) <= 0.95
