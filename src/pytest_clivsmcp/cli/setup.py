"""`clivsmcp setup`: install the agents, and whatever experiments need."""

import argparse
import dataclasses
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from .._util.logs import setup_log
from ..agents.hooks import tool_pins
from ..agents.launch import Preparation
from ..config.experiment import DEFAULT_AGENT, Experiment
from ..records.base import SetupError
from ..run.prepare_arms import fetch_tools, servers_of_all_tiers
from ..sandbox import bridge
from ..sandbox.confinement import SANDBOX, remedy, why_unconfined
from ..sandbox.toolcache import (
    MissingPackage,
    install_commands,
    outdated_bash,
    run_installer,
    tool_folders,
)
from ..targets.registry import targets_of
from .arguments import add_experiments, add_names, find_experiments, open_experiment
from .arms import describe_agent, experiment_without_tools, load_hooks

SUMMARY = "install the pinned agent, and what experiments need"
DESCRIPTION = (
    "Install the pinned version of the agent, and the packages and other programs that the "
    "experiments need. Agents, npm packages and what npx or uvx would download go in the cache "
    "folder (CLIVSMCP_CACHE_DIR). A missing system program, such as bubblewrap, is installed with "
    "the system's package manager, if you agree. With no terminal and no --yes, the command for "
    "that is only printed."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiments(parser)
    add_names(parser, "--agent", f"the agents to install, by default {DEFAULT_AGENT}")
    parser.add_argument(
        "-y", "--yes", action="store_true", help="install system packages without asking"
    )


def main(arguments: argparse.Namespace) -> int:
    experiments = [open_experiment(path) for path in find_experiments(arguments.experiments)]
    installer = _Installer(may_install=arguments.yes)
    for agent in arguments.agent or [DEFAULT_AGENT]:
        # An experiment may pin its own version.
        for experiment in experiments or [experiment_without_tools(Path.cwd())]:
            installer.do("agent", partial(_install_agent, agent, experiment))
    for experiment in experiments:
        for program in experiment.system:
            installer.do(experiment.name, partial(_find_program, program))
        installer.do(experiment.name, partial(_fill_tool_cache, experiment))
        for target in targets_of(experiment):
            installer.do(experiment.name, partial(target.install, experiment))

    if outdated_bash():
        installer.offer("bash")
    if sys.platform == "linux" and not shutil.which("bwrap"):
        installer.offer("bubblewrap")
        why_unconfined.cache_clear()
    reason = why_unconfined()
    if reason:
        print(f"confinement: none, since {reason}. {remedy()}")
    else:
        print(f"confinement: {SANDBOX}")
    if installer.problems:
        raise SetupError("\n".join(dict.fromkeys(installer.problems)))
    return 0


class _Installer:
    """Carries out the steps of setting up, and goes on past one that fails."""

    def __init__(self, *, may_install: bool) -> None:
        self.problems: list[str] = []
        self._may_install = may_install
        self._agreed: dict[str, bool] = {}
        self._printed: set[str] = set()

    def do(self, subject: str, step: Callable[[], list[str]]) -> None:
        """Carry out a step, and print each line that it returns, once."""
        descriptions = []
        try:
            try:
                descriptions = step()
            except MissingPackage as missing:
                if self.offer(missing.names):
                    descriptions = step()
        except SetupError as error:
            self.problems.append(str(error))
        for description in descriptions:
            line = f"{subject}: {description}"
            if line not in self._printed:
                self._printed.add(line)
                print(line)

    def offer(self, names: Mapping[str, str] | str) -> bool:
        """Try to install a system package. Return False if the user has not agreed to that."""
        commands = install_commands(names)
        if not commands:
            return True
        shown = " && ".join(map(shlex.join, commands))
        if shown in self._agreed:
            return self._agreed[shown]
        self._agreed[shown] = self._may_install or _ask(f"Run `{shown}`?")
        if not self._agreed[shown]:
            self.problems.append(f"a system package is missing: add --yes, or run `{shown}`")
            return False
        for command in commands:
            setup_log.info("running %s", shlex.join(command))
            run_installer(command, DEBIAN_FRONTEND="noninteractive")
        return True


def _ask(question: str) -> bool:
    """Ask at the terminal. With no terminal, the answer is no."""
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _install_agent(agent: str, experiment: Experiment) -> list[str]:
    """Install the agent by preparing it for no arms, and return its name and version."""
    preparation = Preparation.of(
        agent, experiment, [], model=None, pays=False, executable=None, owner=""
    )
    preparation = dataclasses.replace(preparation, measures_model=False)
    return [describe_agent(load_hooks(experiment).prepare(preparation))]


def _find_program(name: str) -> list[str]:
    program = shutil.which(name)
    if program is None:
        message = f"could not install {name}: install it with your package manager"
        raise MissingPackage(message, name)
    return [f"{name} at {program}"]


def _fill_tool_cache(experiment: Experiment) -> list[str]:
    """Install the experiment's packages, and return the name and version of each."""
    versions = tool_pins(experiment)
    tool_folders(versions)  # installs any that is not in the cache
    for fetched in fetch_tools(experiment, experiment.arms, held={}).values():
        for tool in fetched.tools:
            versions.update(tool.versions)
    for arm in experiment.arms.values():
        # A twin's bridge runs on the MCP SDK, and so does the listing of a server that has a URL.
        if arm.is_bridged or any(server.url for server in servers_of_all_tiers(experiment, arm)):
            bridge.install()
            versions[bridge.NAME] = bridge.VERSION
    return [f"{package} {version}" for package, version in versions.items()]
