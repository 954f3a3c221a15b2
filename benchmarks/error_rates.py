"""Count how often the statistics are wrong, on simulated runs whose truth is known.

Coverage is how often a 95% interval holds the true value. A false alarm is a difference that is
found between arms, or runs, that are in truth the same.

    .venv/bin/python benchmarks/error_rates.py [--runs 4000] [--only improve]
"""

import argparse
import math
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from made_up import settings, simulated, with_tool_tokens
from pytest_clivsmcp.analysis.answer import Answer, Answers
from pytest_clivsmcp.analysis.gate import Side, compare_runs
from pytest_clivsmcp.analysis.pairs import Matching
from pytest_clivsmcp.analysis.statistics import paired_difference
from simulated_loop import CLI_VS_MCP, TERMINALCP, is_proved

ARMS = ("skill", "mcp")
ALPHA = 0.05
TOKEN_RATIO = 1.5
BLOW_UP_FACTOR = 10  # as in `simulated`

# A case simulates one run and answers yes or no, or None if that run does not count.
# `run_shape` holds further arguments for `simulated`, such as `tasks` and `trials`.
Case = Callable[[random.Random], bool | None]


def ratio_is_covered(rng: random.Random, blow_ups: float = 0.0, **run_shape: Any) -> bool | None:
    """Whether the interval of the token ratio holds the truth, or None if there is no interval.

    `blow_ups` is the share of the first arm's trials that take ten times the tokens.
    """
    results = simulated(rng, ratio=TOKEN_RATIO, unclean=0.1, blow_ups=blow_ups, **run_shape)
    ratio = Matching(*ARMS, results).ratio("tokens", ALPHA)
    if ratio.low is None or ratio.high is None:
        return None
    true_ratio = TOKEN_RATIO * math.pow(BLOW_UP_FACTOR, blow_ups)  # a geometric mean
    return ratio.low <= true_ratio <= ratio.high


def success_is_covered(rng: random.Random, pairs: int, rates: tuple[float, float]) -> bool:
    """Whether the interval of the difference between two pass rates holds the truth."""
    rate_a, rate_b = rates
    only_a_passed = 0
    only_b_passed = 0
    for _ in range(pairs):
        a_passed = rng.random() < rate_a
        b_passed = rng.random() < rate_b
        if a_passed and not b_passed:
            only_a_passed += 1
        if b_passed and not a_passed:
            only_b_passed += 1
    low, high = paired_difference(only_a_passed, only_b_passed, pairs, ALPHA)
    return low <= rate_a - rate_b <= high


def names_a_winner(answer: Answer) -> bool:
    """Whether the answer says that one arm is better, in all the tasks or in some."""
    return answer.kind in ("ship", "depends")


def verdict_false_alarm(rng: random.Random, arms: tuple[str, ...] = ARMS, **run_shape: Any) -> bool:
    """Whether the answer about any two of some equal arms names a winner."""
    answers = Answers(settings(), simulated(rng, arms=arms, **run_shape))
    return any(map(names_a_winner, answers.pairs.values()))


def ships_the_leaner_arm(rng: random.Random, **run_shape: Any) -> bool:
    """Whether the answer finds a true gap in tokens, between arms that are right equally often."""
    return (
        Answers(settings(), simulated(rng, ratio=TOKEN_RATIO, **run_shape)).overall().arm == "mcp"
    )


def compare_gives(rng: random.Random, outcome: str, **run_shape: Any) -> bool:
    """Whether `clivsmcp compare` has this outcome between equal runs."""
    old, new = (Side(settings(), with_tool_tokens(rng, simulated(rng, **run_shape))) for _ in "ab")
    return compare_runs(old, new, allowed=0).outcome == outcome


def stop_rule_false_alarm(rng: random.Random, ceiling: int = 10, **run_shape: Any) -> bool:
    """Whether a run of equal arms names a winner, if it stops as soon as it is decided.

    It looks after each trial of a task from the second, up to `ceiling` trials.
    """
    results = simulated(rng, trials=ceiling, **run_shape)
    for trials_done in range(2, ceiling + 1):
        so_far = [result for result in results if result.trial <= trials_done]
        answer = Answers(settings(looks=ceiling - 1), so_far).overall()
        if answer.is_final:
            break
    return names_a_winner(answer)


CASES: dict[str, Case] = {
    "coverage, 6 tasks x 5 trials": ratio_is_covered,
    "coverage, 6 tasks x 2 trials": partial(ratio_is_covered, trials=2),
    "coverage, 1 task x 5 trials": partial(ratio_is_covered, tasks=1),
    "coverage with blow-ups, 6 tasks x 5 trials": partial(ratio_is_covered, blow_ups=0.05),
    "coverage with blow-ups, 1 task x 5 trials": partial(ratio_is_covered, tasks=1, blow_ups=0.05),
    "coverage of success, 5 pairs at 90% and 50%": partial(
        success_is_covered, pairs=5, rates=(0.9, 0.5)
    ),
    "coverage of success, 30 pairs at 90% and 70%": partial(
        success_is_covered, pairs=30, rates=(0.9, 0.7)
    ),
    "false alarms, verdict": verdict_false_alarm,
    "false alarms, verdict with 40% failing": partial(verdict_false_alarm, unclean=0.4),
    "false alarms, verdict on 1 task x 5 trials, 40% failing": partial(
        verdict_false_alarm, tasks=1, unclean=0.4
    ),
    "false alarms, verdict with three arms": partial(verdict_false_alarm, arms=(*ARMS, "third")),
    "false alarms, compare --max-increase 0%": partial(compare_gives, outcome="regression"),
    "the same with 40% failing": partial(compare_gives, outcome="regression", unclean=0.4),
    "compare cannot tell between equal runs": partial(compare_gives, outcome="cannot_tell"),
    "compare cannot tell, 40% failing": partial(compare_gives, outcome="cannot_tell", unclean=0.4),
    "a gap of 1.5x is found": ships_the_leaner_arm,
    "a gap of 1.5x is found, 40% failing": partial(ships_the_leaner_arm, unclean=0.4),
    "false alarms, stop rule with a ceiling of 10": stop_rule_false_alarm,
    "false alarms, stop rule with 40% failing": partial(stop_rule_false_alarm, unclean=0.4),
    "improve proves a change with no effect": is_proved,
    "improve proves it, 3 tasks": partial(is_proved, tasks=3),
    "improve proves it, 30% failing": partial(is_proved, failing=0.3),
    "improve proves a saving of 25%": partial(is_proved, saving=0.25),
    "improve proves 25%, cli-vs-mcp's noise": partial(is_proved, saving=0.25, cells=CLI_VS_MCP),
    "improve proves 25%, terminalcp's noise": partial(is_proved, saving=0.25, cells=TERMINALCP),
    "improve proves 25%, 5% more failing": partial(is_proved, saving=0.25, failing=0.05),
    "improve proves 25% that breaks a held-back task": partial(
        is_proved, saving=0.25, cells=CLI_VS_MCP[:-1], breaks_one=True
    ),
}


def main() -> None:
    """Print, for each case, the share of its runs that answer yes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000, help="simulated runs for each figure")
    parser.add_argument("--only", default="", help="a word that a case's name must have")
    arguments = parser.parse_args()
    for name, case in CASES.items():
        if arguments.only not in name:
            continue
        rng = random.Random(1)
        answers = [case(rng) for _ in range(arguments.runs)]
        counted = [answer for answer in answers if answer is not None]
        print(f"{sum(counted) / len(counted):6.1%}  {name}", flush=True)


if __name__ == "__main__":
    main()
