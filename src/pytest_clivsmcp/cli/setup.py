"""`clivsmcp setup`: install the agents, and whatever experiments need."""

import argparse
import dataclasses
import shutil
import sys
from pathlib import Path

from ..agents.built_in import tool_pins
from ..agents.launch import Preparation
from ..config.experiment import DEFAULT_AGENT, Experiment
from ..sandbox import bridge
from ..sandbox.confinement import SANDBOX, remedy, why_unconfined
from ..sandbox.system_packages import get_programs, install_system_package
from ..sandbox.toolcache import tool_folders
from ..targets.registry import targets_of
from .arguments import add_experiments, add_names
from .arms import describe_agent, experiment_without_tools, load_hooks
from .inputs import find_experiments, open_experiment

SUMMARY = "install the pinned agent, and what experiments need"
DESCRIPTION = (
    "Install the pinned version of the agent, and the npm packages and other programs that the "
    "experiments need. Agents and npm packages go in the cache folder (CLIVSMCP_CACHE_DIR). A "
    "missing system program, such as bubblewrap, is installed with the system's package manager."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp setup`."""
    add_experiments(parser)
    add_names(parser, "--agent", f"the agents to install, by default {DEFAULT_AGENT}")


def main(arguments: argparse.Namespace) -> int:
    """Install whatever is missing, and print a line on each program."""
    experiments = [open_experiment(path) for path in find_experiments(arguments.experiments)]
    for description in _install_agents(arguments.agent or [DEFAULT_AGENT], experiments):
        print(f"agent: {description}")
    for experiment in experiments:
        _install_programs(experiment)
    if sys.platform == "linux" and not shutil.which("bwrap"):
        install_system_package("bubblewrap")
        why_unconfined.cache_clear()
    reason = why_unconfined()
    if reason:
        print(f"confinement: none, since {reason}. {remedy()}")
    else:
        print(f"confinement: {SANDBOX}")
    return 0


def _install_agents(agents: list[str], experiments: list[Experiment]) -> list[str]:
    """Install each agent for each experiment, since one may pin its own version.

    Return the name and version of each, without repeats.
    """
    if not experiments:
        experiments = [experiment_without_tools(Path.cwd(), npm={})]
    descriptions = []
    for agent in agents:
        for experiment in experiments:
            description = _install_agent(agent, experiment)
            if description not in descriptions:
                descriptions.append(description)
    return descriptions


def _install_agent(agent: str, experiment: Experiment) -> str:
    """Install the agent by preparing it for no arms, and return its name and version."""
    preparation = Preparation.of(
        agent, experiment, [], model=None, pays=False, executable=None, owner=""
    )
    preparation = dataclasses.replace(preparation, sets_up=True, measures_model=False)
    return describe_agent(load_hooks(experiment).prepare(preparation))


def _install_programs(experiment: Experiment) -> None:
    """Install the experiment's system programs, its npm packages and what its targets need."""
    get_programs(experiment.system)
    for program in experiment.system:
        print(f"{experiment.name}: {program} at {shutil.which(program)}")

    pins = tool_pins(experiment)
    tool_folders(pins)  # installs any that is not in the cache
    for package, version in pins.items():
        print(f"{experiment.name}: {package} {version}")

    if any(arm.is_bridged for arm in experiment.arms.values()):
        bridge.install()
        print(f"{experiment.name}: {bridge.NAME} {bridge.VERSION}")

    for target in targets_of(experiment):
        for line in target.install(experiment):
            print(f"{experiment.name}: {line}")
