"""clivsmcp verify-arms"""

import argparse
from pathlib import Path

from ..report.terminal import wrap
from ..sandbox.signals import interrupt_on_termination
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
    for kit in preparation.kits:
        faults = faults_of(kit, readiness)
        sound = sound and not faults
        print(f"\n{kit.label}: {'FAULTY' if faults else 'ok'} (confinement: {kit.confinement})")
        facts = [f"fault: {fault}" for fault in faults]
        if offer := readiness.offers.get(kit.label):
            facts += [f"server {name}: {status}" for name, status in offer.servers.items()]
            facts += [f"skill: {skill}" for skill in offer.skills]
            facts += [f"tools: {', '.join(offer.tools)}"]
            if kit.hidden_programs:
                facts.append(f"hidden from its shell: {', '.join(kit.hidden_programs)}")
            facts += [f"cannot be removed: {', '.join(offer.fixed)}"] * bool(offer.fixed)
        for fact in facts:
            print(*wrap(fact, indent="  "), sep="\n")
    for notice in (*readiness.notices, *(n for kit in preparation.kits for n in kit.notices())):
        print(f"\n{notice}")
    return 0 if sound else 1
