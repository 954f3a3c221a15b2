"""clivsmcp verify-arms"""

import argparse
from pathlib import Path

from .._util.signals import interrupt_on_termination
from ..report.terminal import wrap
from ..sandbox.arm_check import arm_notices
from .arguments import (
    AddCommand,
    add_agent_options,
    add_design,
    add_names,
    chosen_arms,
    open_experiment,
)
from .arms import faults_of, hooks_of, preparation_of


def register(add_command: AddCommand) -> None:
    parser = add_command("verify-arms", help="start each arm as a trial does, free of charge")
    parser.add_argument("experiment", type=Path, metavar="EXPERIMENT")
    add_names(parser, "--arm", "only these arms")
    add_agent_options(parser)
    add_design(parser)
    parser.set_defaults(handler=verify_arms)


def verify_arms(arguments: argparse.Namespace) -> int:
    experiment = open_experiment(arguments.experiment, arguments.design)
    arms = chosen_arms(arguments.arm, list(experiment.arms))
    preparation = preparation_of(experiment, arms, arguments)
    with interrupt_on_termination():
        readiness = hooks_of(experiment).prepare(preparation)
    print(f"{readiness.name} {readiness.version or ''} with {readiness.model}")
    sound = True
    for prepared_arm in preparation.prepared_arms:
        faults = faults_of(prepared_arm, readiness)
        sound = sound and not faults
        state = "FAULTY" if faults else "ok"
        print(f"\n{prepared_arm.label}: {state} (confinement: {prepared_arm.confinement})")
        facts = [f"fault: {fault}" for fault in faults]
        if offer := readiness.offers.get(prepared_arm.label):
            facts += [f"server {name}: {status}" for name, status in offer.servers.items()]
            facts += [f"skill: {skill}" for skill in offer.skills]
            facts += [f"tools: {', '.join(offer.tools)}"]
            if prepared_arm.hidden_programs:
                facts.append(f"hidden from its shell: {', '.join(prepared_arm.hidden_programs)}")
            facts += [f"cannot be removed: {', '.join(offer.fixed)}"] * bool(offer.fixed)
        for fact in facts:
            print(*wrap(fact, indent="  "), sep="\n")
    for notice in (
        *readiness.notices,
        *(n for prepared_arm in preparation.prepared_arms for n in arm_notices(prepared_arm)),
    ):
        print(f"\n{notice}")
    return 0 if sound else 1
