"""Making an experiment's arms ready outside pytest, for the commands that start an agent."""

import argparse
import secrets
from pathlib import Path

from .._util.text import one_line
from ..agents import claude
from ..agents.claude.runner import link_skill
from ..agents.commands import run_shell
from ..agents.hooks import Hooks, import_plugins
from ..agents.launch import Preparation, Readiness
from ..agents.probing import probe
from ..analysis.definitions import cuts_by_arm
from ..config.arm import Arm
from ..config.experiment import DEFAULT_AGENT, Experiment
from ..records.base import read_user_file
from ..run.prepare_arms import distinct, prepare_arms, suited_to_model
from ..sandbox.prepared_arm import PreparedArm, arm_notices, check_arm
from ..sandbox.visibility import private_paths
from ..scoring.surface import examples, judge_example
from .arguments import choose_arms, open_experiment

NOT_STARTED = "the agent's plugin did not start it, so only its files were checked"

_LONGEST_QUOTED_EXAMPLE = 120


def load_hooks(experiment: Experiment) -> Hooks:
    return Hooks(import_plugins(experiment.plugins, experiment.folder))


def build_preparation(
    experiment: Experiment, arms: list[str], arguments: argparse.Namespace, *, pays: bool = False
) -> Preparation:
    """Resolve and check these arms on this machine, and return what `Hooks.prepare` takes.

    `arguments` holds the options of `add_agent_options`. `pays` means that a real model will be
    called, so the agent needs credentials.
    """
    experiment = suited_to_model(experiment, arguments.agent, arguments.model)
    tiers_by_arm = {arm: experiment.arms[arm].config_tiers for arm in arms}
    hidden_paths = private_paths(Path.cwd(), experiment)
    arms_by_tier = prepare_arms(experiment, tiers_by_arm, arguments.confine, hidden_paths)
    prepared_arms = distinct(arms_by_tier)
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


def preparation_for_chosen_arms(arguments: argparse.Namespace) -> Preparation:
    """Prepare the arms that EXPERIMENT, --arm and --design choose."""
    experiment = open_experiment(arguments.experiment, arguments.design)
    arms = choose_arms(arguments.arm, list(experiment.arms))
    return build_preparation(experiment, arms, arguments)


def experiment_without_tools(folder: Path) -> Experiment:
    """Make up an experiment of one arm, "plain", which has no tools at all."""
    arm = Arm(name="plain", file=folder, kind="baseline", tool_search=False, max_turns=2)
    return Experiment(folder=folder, arms={arm.name: arm})


def describe_agent(readiness: Readiness) -> str:
    return f"{readiness.name} {readiness.version or ''}".strip()


def find_notices(preparation: Preparation, readiness: Readiness) -> list[str]:
    notices = list(readiness.notices)
    for prepared_arm in preparation.prepared_arms:
        notices += arm_notices(prepared_arm)
    return notices + cuts_by_arm(readiness.definitions)


def find_faults(
    preparation: Preparation, prepared_arm: PreparedArm, readiness: Readiness
) -> list[str]:
    """Return why the arm did not start, and each example in its instructions that it forbids.

    An agent that copied such an example would be scored as having left the arm's surface.
    """
    faults = []
    if start_fault := readiness.faults.get(prepared_arm.label):
        faults.append(start_fault)
    faults += _skill_command_faults(preparation, prepared_arm)
    for file_name, text in _instructions(prepared_arm).items():
        for example in examples(text, prepared_arm.surface):
            if example.judgement.escapes:
                command = one_line(example.command, _LONGEST_QUOTED_EXAMPLE)
                faults.append(
                    f"an example in {file_name} {example.judgement.reason}: {command} "
                    "(change it, or add the program to `helpers`)"
                )
    return faults


def _skill_command_faults(preparation: Preparation, prepared_arm: PreparedArm) -> list[str]:
    """Describe each command that runs as the skill loads, and is out of surface or fails."""
    surface = prepared_arm.surface
    if not surface.skill_commands or preparation.agent != claude.NAME:
        return []
    faults = []
    with probe(preparation, prepared_arm) as launch:
        skill_file = link_skill(launch)
        assert skill_file is not None
        for command in surface.skill_commands:
            subject = f"the skill's !`{one_line(command, _LONGEST_QUOTED_EXAMPLE)}`"
            judgement = judge_example(command, surface)
            if judgement.escapes:
                faults.append(f"{subject} {judgement.reason}, so loading the skill is an escape")
            done = run_shell(launch, command.replace("${CLAUDE_SKILL_DIR}", str(skill_file.parent)))
            if done.code:
                faults.append(
                    f"{subject} exits with {done.code}, so the skill cannot load: "
                    "change it, or make what it needs in `setup`"
                )
    return faults


def _instructions(prepared_arm: PreparedArm) -> dict[str, str]:
    """Return the text of the arm's skill files, instructions and cheat sheet, by file name."""
    texts = {}
    skill_folder = prepared_arm.skill_folder
    if skill_folder is not None:
        for file in sorted(skill_folder.rglob("*.md")):
            texts[str(file.relative_to(skill_folder))] = read_user_file(file)
    arm = prepared_arm.arm
    if arm.commands:
        texts[arm.file.name] = arm.sheet
        if arm.instructions:
            texts[arm.instructions] = prepared_arm.instructions
    return texts
