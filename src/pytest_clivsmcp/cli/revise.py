"""clivsmcp recompute, and clivsmcp redact"""

import argparse
import os
from pathlib import Path

from .._util.text import plural
from ..report import Report
from ..run.loading import load_run
from ..run.recompute import recompute, take_prices, take_todays_rules
from ..run.redact import redact_run
from ..sandbox.environment import load_env_files, secret_values
from ..store.redaction import Redactor
from .arguments import AddCommand, add_names, add_run, add_tiers, chosen_arms, open_run


def register(add_command: AddCommand) -> None:
    parser = add_command("recompute", help="derive measures and verdicts again from transcripts")
    add_run(parser)
    add_names(parser, "--arm", "only these arms")
    add_tiers(parser)
    parser.set_defaults(handler=_recompute)

    parser = add_command("redact", help="take credentials and the home path out of a stored run")
    add_run(parser)
    add_names(parser, "--secret", "further variables whose values are secret")
    parser.set_defaults(handler=_redact)


def _recompute(arguments: argparse.Namespace) -> int:
    run = open_run(arguments.run)
    arms = chosen_arms(arguments.arm, list(run.settings().arms))
    results, problems = run.results()
    chosen = [r for r in results if r.arm in arms and r.tier in (arguments.tier or [r.tier])]
    if len(chosen) == len(results) and take_prices(run):
        print("the run now has the experiment's `prices`")
    if len(chosen) == len(results) and take_todays_rules(run):
        print("the run now has today's surface rules")
    count = changed = 0
    for old, new in recompute(run, chosen):
        if new is None:
            problems.append(f"{old.key} is left as it was: its transcript is missing or cut short")
            continue
        count, changed = count + 1, changed + (new != old)
        if new.outcome != old.outcome:
            print(f"{old.key}: {old.outcome} -> {new.outcome}")
    if changed:
        Report(load_run(run.path)).write_in_folder([])
    print(*problems, f"recomputed {plural(count, 'trial')}: {changed} changed", sep="\n")
    return 1 if problems else 0


def _redact(arguments: argparse.Namespace) -> int:
    run = open_run(arguments.run)
    settings = run.settings()
    load_env_files((run.path / (settings.source or ".")).resolve(), Path.cwd())
    names = {*arguments.secret, *(name for arm in settings.arms.values() for name in arm.secrets)}
    unset = sorted(name for name in names if not os.environ.get(name))
    secrets = secret_values(os.environ) | {os.environ[n].strip(): n for n in names - set(unset)}
    surfaces = [arm.surface for arm in settings.arms.values()]
    public = [*settings.arms, *(name for s in surfaces for name in (*s.commands, *s.servers))]
    changed = list(redact_run(run, Redactor(secrets, public)))
    print(*(file.relative_to(run.path) for file in changed), sep="\n", end="\n" * bool(changed))
    print(f"redacted {plural(len(changed), 'file')}")
    if unset:
        print(f"not looked for, since not set here: {', '.join(unset)}")
    return 1 if unset else 0
