"""The decisions of `clivsmcp improve`, on simulated trials whose truth is known."""

import math

from made_up import result, settings
from pytest_clivsmcp.analysis.improvement import Plan, best_proposal, conclude

# The standard deviation of log tokens, and the pass rate, of each task and working arm in two
# published studies: chief-builder/cli-vs-mcp and badlogic/terminalcp.
CLI_VS_MCP = [(spread / 100, 1) for spread in (6, 15, 0, 11, 5, 7, 22, 14, 9, 2, 7, 1, 16, 1)]
CLI_VS_MCP += [(0.24, 0.4)]
TERMINALCP = [(spread / 100, 1) for spread in (38, 38, 35, 30, 29, 17, 20, 25, 5, 23, 26)]
TERMINALCP += [(0.23, 0)]
PUBLISHED = CLI_VS_MCP + TERMINALCP


def is_proved(rng, *, saving=0.0, cells=PUBLISHED, tasks=8, failing=0.0, breaks_one=False):
    """Run a loop of 40 pairs in which every proposal has this true saving.

    `failing` is a further share of all trials that fail by chance. With `breaks_one`, a proposal
    never passes one of the held-back tasks.
    """
    drawn = {f"t{number}": rng.choice(cells) for number in range(tasks)}
    plan = Plan.of(drawn, str(rng.random()), 40)
    broken = rng.choice(plan.tested) if breaks_one else None

    def trials(proposals, names, count):
        results = []
        for task in names:
            spread, pass_rate = drawn[task]
            for arm in ["mcp", *proposals]:
                for trial in range(1, count + 1):
                    tokens = 50_000 * (1 + int(task[1:])) * math.exp(rng.gauss(0, spread))
                    passes = rng.random() < pass_rate * (1 - failing)
                    if arm != "mcp":
                        tokens *= 1 - saving
                        passes &= task != broken
                    known = {"task": task, "trial": trial, "cost_usd": tokens / 1e6}
                    results.append(result(arm, "clean" if passes else "failed", tokens, **known))
        return results

    proposals = [f"v{number}" for number in range(plan.proposals_wanted)]
    chosen = best_proposal("mcp", trials(proposals, plan.seen, plan.try_trials))
    if chosen is None:
        return False
    test = trials([chosen], plan.tested, plan.test_trials)
    return conclude(settings(arm_order=["mcp", chosen]), test, chosen, "mcp").is_proved
