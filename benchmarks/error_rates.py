"""How often the statistics are wrong, on simulated runs whose truth is known.

.venv/bin/python benchmarks/error_rates.py [--runs 4000]
"""

import argparse
import math
import random
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from made_up import simulated
from pytest_clivsmcp.analysis.pairs import Matching
from pytest_clivsmcp.analysis.regression import regressions
from pytest_clivsmcp.analysis.statistics import paired_difference
from pytest_clivsmcp.analysis.verdict import alpha_for, is_decided, judge, matchings

ARMS = ("skill", "mcp")


def covers(rng, blow_ups=0.0, **shape):
    results = simulated(rng, ratio=1.5, unclean=0.1, blow_ups=blow_ups, **shape)
    ratio = Matching(*ARMS, results).ratio("tokens", 0.05)
    return None if ratio.low is None else ratio.low <= 1.5 * math.pow(10, blow_ups) <= ratio.high


def success_covers(rng, pairs, rates):
    passes = [[rng.random() < rate for rate in rates] for _ in range(pairs)]
    only_a, only_b = passes.count([True, False]), passes.count([False, True])
    low, high = paired_difference(only_a, only_b, pairs, 0.05)
    return low <= rates[0] - rates[1] <= high


def names_an_arm(verdict):
    return bool(verdict.cheaper or verdict.right_more_often)


def verdict_alarm(rng, arms=ARMS, **shape):
    each = matchings(simulated(rng, arms=arms, **shape), arms)
    return any(names_an_arm(judge(matching, alpha_for(len(each)))) for matching in each)


def gate_alarm(rng):
    changes = regressions(simulated(rng), simulated(rng), allowed=0)
    return any(change.tokens_rose or change.clean_fell for change in changes)


def stop_alarm(rng, ceiling=10, **shape):
    results = simulated(rng, trials=ceiling, **shape)
    for last in range(2, ceiling + 1):
        so_far = [result for result in results if result.trial <= last]
        if is_decided(so_far, ARMS, ceiling - 1):
            return names_an_arm(judge(Matching(*ARMS, so_far), alpha_for(1, ceiling - 1)))
    return False


CASES = {
    "coverage, 6 tasks x 5 trials": covers,
    "coverage, 6 tasks x 2 trials": partial(covers, trials=2),
    "coverage, 1 task x 5 trials": partial(covers, tasks=1),
    "coverage with blow-ups, 6 tasks x 5 trials": partial(covers, blow_ups=0.05),
    "coverage with blow-ups, 1 task x 5 trials": partial(covers, tasks=1, blow_ups=0.05),
    "coverage of success, 5 pairs at 90% and 50%": partial(
        success_covers, pairs=5, rates=(0.9, 0.5)
    ),
    "coverage of success, 30 pairs at 90% and 70%": partial(
        success_covers, pairs=30, rates=(0.9, 0.7)
    ),
    "false alarms, verdict": verdict_alarm,
    "false alarms, verdict with 40% failing": partial(verdict_alarm, unclean=0.4),
    "false alarms, verdict on 1 task x 5 trials, 40% failing": partial(
        verdict_alarm, tasks=1, unclean=0.4
    ),
    "false alarms, verdict with three arms": partial(verdict_alarm, arms=(*ARMS, "third")),
    "false alarms, compare --max-increase 0%": gate_alarm,
    "false alarms, stop rule with a ceiling of 10": stop_alarm,
    "false alarms, stop rule with 40% failing": partial(stop_alarm, unclean=0.4),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    runs = parser.parse_args().runs
    for name, case in CASES.items():
        generator = random.Random(1)
        found = [hit for _ in range(runs) if (hit := case(generator)) is not None]
        print(f"{sum(found) / len(found):6.1%}  {name}", flush=True)
