import math
import random
import statistics

import pytest
from scipy import stats

from made_up import result, simulated, store, summary
from pytest_clivsmcp.analysis.forecast import to_decide
from pytest_clivsmcp.analysis.pairs import Matching
from pytest_clivsmcp.analysis.regression import regressions
from pytest_clivsmcp.analysis.statistics import Rate, chance_of_so_few, difference, stratified
from pytest_clivsmcp.analysis.verdict import alpha_for, is_decided, is_decisive, judge, matchings
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.report.sentences import grounds, verdict_sentence

RUNS = 500
# Chance alone takes a true 5% to this in about one of a hundred seeds.
ABOUT_5_PERCENT = 0.073


def pairs(*tokens, task="a", first=1, outcome="clean"):
    made = []
    for trial, (skill, mcp) in enumerate(tokens, first):
        made += [result("skill", outcome, skill, task=task, trial=trial, cost_usd=skill / 1e4)]
        made += [result("mcp", "clean", mcp, task=task, trial=trial, cost_usd=mcp / 1e4)]
    return made


def said(results):
    (comparison,) = (whole := summary(*results)).comparisons
    return " ".join([verdict_sentence(comparison, whole), *grounds(comparison.verdict, 1)])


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


def test_a_clear_difference_with_tasks_weighted_equally():
    text = said(
        pairs((190, 100), (210, 100), (200, 100), (200, 100))
        + pairs((800, 100), (800, 100), task="b")
    )
    assert text.startswith(
        "skill used 4.00x the tokens of mcp (95% interval 3.87 to 4.13 on these 2 tasks, which "
        "range from 2.0 to 8.0) and cost 4.00x as much; both were clean in 6 of 6."
    )


def test_no_difference():
    assert said(pairs((101, 100), (99, 100), (100, 100))).startswith(
        "no difference beyond 10% in tokens: "
    )


def test_cannot_tell_yet():
    # The logs have mean 0.319 and deviation 0.350; (t + 0.84) * 0.350 / sqrt(n) fits at n = 12.
    text = said(pairs((100, 100), (200, 100), (130, 100)))
    assert text.startswith(
        "cannot tell yet: about 18 more trials (--trials 12), about $0.22; so far"
    )
    assert "too few pairs to say how many more" in said(pairs((200, 100)))


def test_no_arm_is_named_when_over_a_fifth_of_pairs_drop_out():
    clean = pairs(*[(200, 100)] * 8)
    assert said(clean + pairs(*[(200, 100)] * 2, first=9, outcome="escaped")).startswith(
        "skill used 2.00x"
    )
    text = said(clean + pairs(*[(200, 100)] * 3, first=9, outcome="escaped"))
    assert text.startswith(
        "no cheaper arm of skill and mcp can be named, as 3 of 11 pairs dropped out; mcp was "
        "clean more often, in 11 of 11 against 8 of 11."
    )
    assert "3 of 11 pairs dropped: 3 for escaped in skill." in text


def test_no_arm_is_named_when_survivors_point_the_other_way():
    text = said(pairs(*[(80, 100)] * 9) + pairs((5000, 100), first=10, outcome="timeout"))
    assert text.startswith(
        "no cheaper arm can be named, as skill used 0.80x the tokens of mcp in clean pairs but 1.2"
    )
    assert "each timeout at its lower bound" in text


def test_what_has_no_partner_is_reported_and_not_compared():
    text = said(
        [*pairs((200, 100), (200, 100)), result("mcp", trial=3), result("skill", task="own")]
    )
    assert "skill used 2.00x" in text
    assert "Without a partner: 1 trial. Not run by both arms: own." in text
    assert "have no pair" in said([result("skill"), result("mcp", task="b")])


def test_a_far_smaller_ratio_keeps_its_digits():
    text = said(pairs((100, 3200), (101, 3200)) + pairs((100, 3000), (99, 3000), task="b"))
    assert text.startswith("skill used 0.0323x")
    assert "range from 0.031 to 0.033" in text


def test_the_verdict_tells_when_the_means_point_the_other_way():
    small = [pair for task in "bcd" for pair in pairs((50, 100), (51, 100), task=task)]
    assert "1.96x, the other way" in said(pairs((20_000, 10_000), (20_100, 10_000)) + small)


def test_a_few_early_dropouts_do_not_stop_a_run():
    clean, order = pairs(*[(200, 100)] * 4), ["skill", "mcp"]
    assert is_decided(clean, order, 9)
    assert not is_decided(clean + pairs(*[(200, 100)] * 2, first=5, outcome="failed"), order, 9)
    assert is_decided(clean + pairs(*[(200, 100)] * 6, first=5, outcome="failed"), order, 9)


def test_unknown_cost_makes_no_ratio():
    results = [r.model_copy(update={"cost_usd": None}) for r in pairs((200, 100), (200, 100))]
    assert "cost" not in said(results)


def test_more_arms_widen_the_intervals():
    results = simulated(random.Random(1), arms=("skill", "mcp", "third"))
    two = summary(*(r for r in results if r.arm != "third")).comparisons[0].verdict.tokens
    three = summary(*results).comparisons[0].verdict.tokens
    assert three.low < two.low < two.ratio == three.ratio < two.high < three.high


def share(trial, seed, runs=RUNS):
    rng = random.Random(seed)
    return statistics.fmean(bool(trial(rng)) for _ in range(runs))


@pytest.mark.parametrize("arms", [("skill", "mcp"), ("skill", "mcp", "third")])
def test_identical_arms_rarely_get_a_winner(arms):
    def alarm(rng):
        each = matchings(simulated(rng, arms=arms), arms)
        return any(judge(matching, alpha_for(len(each))).cheaper for matching in each)

    assert share(alarm, 1) <= ABOUT_5_PERCENT


@pytest.mark.parametrize(("tasks", "trials"), [(6, 5), (6, 2), (1, 5)])
def test_intervals_cover_the_true_ratio(tasks, trials):
    def covers(rng):
        results = simulated(rng, ratio=1.5, tasks=tasks, trials=trials, unclean=0.1)
        ratio = Matching("skill", "mcp", results).ratio("tokens", 0.05)
        return ratio.low is None or ratio.low <= 1.5 <= ratio.high

    assert share(covers, 2, 1000) >= 0.93


def test_the_stop_rule_rarely_stops_on_a_false_difference():
    def alarm(rng):
        results = simulated(rng, trials=8, tasks=3)
        for last in range(2, 9):
            so_far = [r for r in results if r.trial <= last]
            if is_decided(so_far, ["skill", "mcp"], looks=7):
                return judge(Matching("skill", "mcp", so_far), alpha_for(1, 7)).kind != "same"
        return False

    assert share(alarm, 3) <= 0.05


def test_the_gate_is_quiet_on_noise_and_loud_on_a_regression():
    def alarm(**worse):
        def trial(rng):
            changes = regressions(simulated(rng), simulated(rng, **worse), allowed=0)
            return any(change.tokens_rose or change.clean_fell for change in changes)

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
    assert "a verdict 12 18 $0.22 27 s" in lines
    spread = statistics.stdev(map(math.log, (1, 2, 1.3)))
    needed = next(
        n for n in range(2, 99) if stats.t.ppf(0.975, n - 1) * spread / n**0.5 <= math.log(1.2)
    )
    assert any(line.startswith(f"the ratio within 20% {needed} ") for line in lines)
