"""clivsmcp verify-arms"""

import argparse
import secrets
from pathlib import Path

from ..agents.equipment import distinct, equip
from ..agents.hooks import Hooks, import_plugins
from ..agents.launch import Preparation
from ..records.base import read_user_file
from ..records.text import one_line
from ..report.terminal import wrap
from ..sandbox.kit import Kit, private_paths
from ..sandbox.signals import interrupt_on_termination
from ..surface.examples import examples
from .arguments import AddCommand, add_agent_options, add_names, chosen_arms, open_experiment


def register(add_command: AddCommand) -> None:
    parser = add_command("verify-arms", help="start each arm as a trial does, free of charge")
    parser.add_argument("experiment", type=Path, metavar="EXPERIMENT")
    add_names(parser, "--arm", "only these arms")
    add_agent_options(parser)
    parser.set_defaults(handler=verify_arms)


def verify_arms(arguments: argparse.Namespace) -> int:
    experiment = open_experiment(arguments.experiment)
    arms = chosen_arms(arguments.arm, list(experiment.arms))
    hidden = private_paths(Path.cwd(), experiment)
    tiers = {arm: experiment.arms[arm].config_tiers for arm in arms}
    kits = distinct(equip(experiment, tiers, arguments.confine, hidden))
    for kit in kits:
        kit.check()
    preparation = Preparation(
        experiment=experiment,
        kits=kits,
        model=arguments.model or experiment.model,
        pays=False,
        executable=arguments.claude,
        owner=secrets.token_hex(8),
    )
    with interrupt_on_termination():
        readiness = Hooks(import_plugins(experiment.plugins, experiment.folder)).prepare(
            preparation
        )
    print(f"{readiness.name} {readiness.version or ''} with {preparation.model}")
    sound = True
    for kit in kits:
        faults = [*filter(None, [readiness.faults.get(kit.label)]), *_example_faults(kit)]
        sound = sound and not faults
        print(f"\n{kit.label}: {'FAULTY' if faults else 'ok'} (confinement: {kit.confinement})")
        facts = [f"fault: {fault}" for fault in faults]
        if offer := readiness.offers.get(kit.label):
            facts += [f"server {name}: {status}" for name, status in offer.servers.items()]
            facts += [f"skill: {skill}" for skill in offer.skills]
            facts += [f"tools: {', '.join(offer.tools)}"]
        for fact in facts:
            print(*wrap(fact, indent="  "), sep="\n")
    for notice in readiness.notices:
        print(f"\n{notice}")
    return 0 if sound else 1


def _example_faults(kit: Kit) -> list[str]:
    folder = kit.skill_folder
    files = sorted(folder.rglob("*.md")) if folder else []
    texts = {str(f.relative_to(folder)): read_user_file(f) for f in files if folder}
    if kit.arm.commands:
        texts[kit.arm.file.name] = kit.arm.sheet
    return [
        f"an example in {name} {example.judgement.reason}: {one_line(example.command, 120)}"
        for name, text in texts.items()
        for example in examples(text, kit.surface)
        if example.judgement.escapes
    ]
