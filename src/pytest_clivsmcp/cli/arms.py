"""Making an experiment's arms ready outside pytest, for the commands that start them."""

import argparse
import secrets
from pathlib import Path

from ..agents.equipment import distinct, equip, suited_to_model
from ..agents.hooks import Hooks, import_plugins
from ..agents.launch import Preparation, Readiness
from ..records.arm import Arm
from ..records.base import read_user_file
from ..records.experiment import DEFAULT_AGENT, Experiment
from ..records.text import one_line
from ..sandbox.kit import Kit, private_paths
from ..surface.examples import examples


def hooks_of(experiment: Experiment) -> Hooks:
    return Hooks(import_plugins(experiment.plugins, experiment.folder))


def preparation_of(
    experiment: Experiment, arms: list[str], arguments: argparse.Namespace, *, pays: bool = False
) -> Preparation:
    experiment = suited_to_model(experiment, arguments.agent, arguments.model)
    tiers = {arm: experiment.arms[arm].config_tiers for arm in arms}
    kits = distinct(
        equip(experiment, tiers, arguments.confine, private_paths(Path.cwd(), experiment))
    )
    for kit in kits:
        kit.check()
    return Preparation.of(
        arguments.agent or DEFAULT_AGENT,
        experiment,
        kits,
        model=arguments.model,
        pays=pays,
        executable=arguments.claude,
        owner=secrets.token_hex(8),
    )


def toolless(folder: Path, npm: dict[str, str]) -> Experiment:
    """An experiment of one arm, "plain", which has no tools at all."""
    arm = Arm(name="plain", file=folder, kind="baseline", tool_search=False, max_turns=2)
    return Experiment(folder=folder, arms={arm.name: arm}, npm=npm)


def faults_of(kit: Kit, readiness: Readiness) -> list[str]:
    folder = kit.skill_folder
    files = sorted(folder.rglob("*.md")) if folder else []
    texts = {str(f.relative_to(folder)): read_user_file(f) for f in files if folder}
    if kit.arm.commands:
        texts[kit.arm.file.name] = kit.arm.sheet
    return [*filter(None, [readiness.faults.get(kit.label)])] + [
        f"an example in {name} {example.judgement.reason}: {one_line(example.command, 120)} "
        "(change it, or add the program to `helpers`)"
        for name, text in texts.items()
        for example in examples(text, kit.surface)
        if example.judgement.escapes
    ]
