"""Making an experiment's arms ready outside pytest, for the commands that start them."""

import argparse
import secrets
from pathlib import Path

from .._util.text import one_line
from ..agents.hooks import Hooks, import_plugins
from ..agents.launch import Preparation, Readiness
from ..config.arm import Arm
from ..config.experiment import DEFAULT_AGENT, Experiment
from ..records.base import read_user_file
from ..run.prepare_arms import distinct, prepare_arms, suited_to_model
from ..sandbox.arm_check import check_arm
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.visibility import private_paths
from ..scoring.surface.examples import examples


def hooks_of(experiment: Experiment) -> Hooks:
    return Hooks(import_plugins(experiment.plugins, experiment.folder))


def preparation_of(
    experiment: Experiment, arms: list[str], arguments: argparse.Namespace, *, pays: bool = False
) -> Preparation:
    experiment = suited_to_model(experiment, arguments.agent, arguments.model)
    tiers = {arm: experiment.arms[arm].config_tiers for arm in arms}
    prepared_arms = distinct(
        prepare_arms(experiment, tiers, arguments.confine, private_paths(Path.cwd(), experiment))
    )
    for prepared_arm in prepared_arms:
        check_arm(prepared_arm)
    return Preparation.of(
        arguments.agent or DEFAULT_AGENT,
        experiment,
        prepared_arms,
        model=arguments.model,
        pays=pays,
        executable=arguments.claude,
        owner=secrets.token_hex(8),
    )


def toolless(folder: Path, npm: dict[str, str]) -> Experiment:
    """An experiment of one arm, "plain", which has no tools at all."""
    arm = Arm(name="plain", file=folder, kind="baseline", tool_search=False, max_turns=2)
    return Experiment(folder=folder, arms={arm.name: arm}, npm=npm)


def faults_of(prepared_arm: PreparedArm, readiness: Readiness) -> list[str]:
    folder = prepared_arm.skill_folder
    files = sorted(folder.rglob("*.md")) if folder else []
    texts = {str(f.relative_to(folder)): read_user_file(f) for f in files if folder}
    if prepared_arm.arm.commands:
        texts[prepared_arm.arm.file.name] = prepared_arm.arm.sheet
    return [*filter(None, [readiness.faults.get(prepared_arm.label)])] + [
        f"an example in {name} {example.judgement.reason}: {one_line(example.command, 120)} "
        "(change it, or add the program to `helpers`)"
        for name, text in texts.items()
        for example in examples(text, prepared_arm.surface)
        if example.judgement.escapes
    ]
