"""`clivsmcp recompute`: score a run's stored transcripts again."""

import argparse

from .._util.text import plural
from ..records.base import SetupError
from ..report import Report
from ..run.loading import load_run
from ..run.recompute import has_todays_rules, note_todays_rules, recompute, take_prices
from . import glossary
from .arguments import add_names, add_run, add_tiers
from .inputs import choose_arms, open_run, refuse_replay

SUMMARY = "derive measures and verdicts again from transcripts"
DESCRIPTION = (
    "Work out each trial's tokens and cost again from its stored transcript, and whether the agent "
    "stayed in the arm's surface. No agent is started, and the tasks' checks are not run again. "
    "When it covers the whole run, the run also takes the experiment's present `prices`. "
    f"{glossary.ARM} {glossary.SURFACE}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp recompute`."""
    add_run(parser)
    add_names(parser, "--arm", "only these arms")
    add_tiers(parser)


def main(arguments: argparse.Namespace) -> int:
    """Store the new results, and print each changed outcome. Return 1 if any could not be read."""
    run = open_run(arguments.run)
    refuse_replay(run.settings())
    arms = choose_arms(arguments.arm, list(run.settings().arms))
    results, problems = run.results()
    chosen = [result for result in results if result.arm in arms]
    if arguments.tier:
        chosen = [result for result in chosen if result.tier in arguments.tier]

    # Prices and rules belong to the whole run, so they change only if every result follows.
    is_whole_run = len(chosen) == len(results)
    rules_change = not has_todays_rules(run.settings())
    if rules_change and not is_whole_run:
        raise SetupError(
            f"{arguments.run} was judged by another release's surface rules, and its trials must "
            "all have the same: leave out --arm and --tier"
        )
    if is_whole_run and take_prices(run):
        print("the run now has the experiment's `prices`")

    recomputed_count = 0
    changed_count = 0
    for old, new in recompute(run, chosen):
        if new is None:
            problems.append(f"{old.key} is left as it was: its transcript is missing or cut short")
            continue
        recomputed_count += 1
        if new != old:
            changed_count += 1
        if new.outcome != old.outcome:
            print(f"{old.key}: {old.outcome} -> {new.outcome}")
    if rules_change:
        note_todays_rules(run)
        print("the run now has today's surface rules")
    if changed_count:
        Report(load_run(run.path)).write_in_folder([])  # rebuilds the report files that exist

    for problem in problems:
        print(problem)
    print(f"recomputed {plural(recomputed_count, 'trial')}: {changed_count} changed")
    return 1 if problems else 0
