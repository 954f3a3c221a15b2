"""clivsmcp setup"""

import argparse
import dataclasses
import shutil
from pathlib import Path

from ..agents.built_in import tool_pins
from ..agents.launch import Preparation
from ..config.experiment import DEFAULT_AGENT, Experiment
from ..sandbox import bubblewrap
from ..sandbox.system_packages import get_programs
from ..sandbox.toolcache import tool_folders
from ..targets.registry import targets_of
from .arguments import AddCommand, add_experiments, add_names, found_experiments, open_experiment
from .arms import hooks_of, toolless


def register(add_command: AddCommand) -> None:
    parser = add_command("setup", help="install the pinned agent, and what experiments need")
    add_experiments(parser)
    add_names(parser, "--agent", "the agents to install; default: claude")
    parser.set_defaults(handler=setup)


def setup(arguments: argparse.Namespace) -> int:
    experiments = list(map(open_experiment, found_experiments(arguments)))
    for line in dict.fromkeys(
        _install_agent(agent, experiment)
        for agent in arguments.agent or [DEFAULT_AGENT]
        for experiment in experiments or [toolless(Path.cwd(), {})]
    ):
        print(line)
    for experiment in experiments:
        get_programs(experiment.system)
        for name in experiment.system:
            print(f"{experiment.name}: {name} at {shutil.which(name)}")
        pins = tool_pins(experiment)
        tool_folders(pins)  # installs them
        for name, version in pins.items():
            print(f"{experiment.name}: {name} {version}")
        for target in targets_of(experiment):
            for line in target.install(experiment):
                print(f"{experiment.name}: {line}")
    reason = bubblewrap.why_unavailable()
    print(f"confinement: {f'no bubblewrap, as {reason}' if reason else 'bubblewrap'}")
    return 0


def _install_agent(agent: str, experiment: Experiment) -> str:
    """An agent that is prepared for no arm is only installed."""
    preparation = Preparation.of(
        agent, experiment, [], model=None, pays=False, executable=None, owner=""
    )
    readiness = hooks_of(experiment).prepare(dataclasses.replace(preparation, sets_up=True))
    return f"agent: {readiness.name} {readiness.version or ''}".strip()
