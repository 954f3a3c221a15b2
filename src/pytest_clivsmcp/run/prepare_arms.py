"""Resolving an experiment's arms on this machine."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..agents import claude
from ..agents.built_in import tool_pins
from ..config.arm import Arm
from ..config.experiment import DEFAULT_AGENT, Experiment
from ..config.server_files import load_servers
from ..records.base import SetupError
from ..records.models import is_claude
from ..sandbox import bridge
from ..sandbox.confinement import Confine
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.runners import with_pinned_program
from ..sandbox.supplies import Supplies
from ..sandbox.system_packages import require_programs
from ..targets.base import Target
from ..targets.registry import targets_of
from .fetch_tools import fetch_tools

# By the arm's name and a task's tier.
PreparedArms = dict[tuple[str, int | None], PreparedArm]

_NEEDED_BY_EVERY_SHELL = {"bash", "sh", "env"}


def prepare_arms(
    experiment: Experiment,
    tiers: Mapping[str, Collection[int | None]],
    confine: Confine,
    hidden: frozenset[Path],
    *,
    single_cli_command: bool = False,
    held: Mapping[str, list[str]] | None = None,
) -> PreparedArms:
    """Prepare each arm that `tiers` names, for each of its tiers there.

    An arm's tiers share one `PreparedArm`, unless they have different MCP configs. `held` has
    the versions that the run has fetched before.
    """
    if single_cli_command and experiment.design == "deployed":
        raise SetupError(
            "--single-cli-command is a rule of the isolated design: in the deployed one any shell "
            "command is in surface. Leave it out, or add --design isolated"
        )
    require_programs(experiment.system)
    commands, servers = _programs_to_hide(experiment)
    targets = targets_of(experiment)
    fetched = fetch_tools(experiment, tiers, held or {})
    prepared_arms: PreparedArms = {}
    for name, arm in experiment.arms.items():
        by_config: dict[str | None, PreparedArm] = {}
        for tier in tiers.get(name, ()):
            config = arm.config_for(tier)
            if config not in by_config:
                can_run_programs = bool(arm.tools or config)
                prepared_arm = PreparedArm(
                    experiment=experiment,
                    arm=arm,
                    confine=confine,
                    hidden=hidden,
                    single_cli_command=single_cli_command,
                    tier=tier,
                    tool_pins=tool_pins(experiment) if can_run_programs else {},
                    fetched=fetched[name],
                    hidden_commands=sorted(commands.difference(arm.commands)),
                    hidden_servers=sorted(servers.difference(arm.commands)),
                )
                by_config[config] = _with_supplies(prepared_arm, targets)
            prepared_arms[name, tier] = by_config[config]
    return prepared_arms


def distinct(prepared_arms: PreparedArms) -> list[PreparedArm]:
    """List each prepared arm once, though several tiers may share it."""
    by_identity = {id(prepared_arm): prepared_arm for prepared_arm in prepared_arms.values()}
    return list(by_identity.values())


def _with_supplies(prepared_arm: PreparedArm, targets: Sequence[Target]) -> PreparedArm:
    supplies = Supplies()
    if prepared_arm.arm.is_bridged:
        supplies = bridge.supplies(prepared_arm.arm.commands[0])
    with contextlib.suppress(SetupError):  # a fault in the config is reported by `check_arm`
        if any(map(prepared_arm.overrides, prepared_arm.all_servers)):
            python, *_, script = bridge.overrides_command()
            supplies = supplies.combined_with(Supplies(programs=[python], files=[Path(script)]))
    for target in targets:
        supplies = supplies.combined_with(target.supplies(prepared_arm))
    return prepared_arm.rebuilt(supplies=supplies)


def _programs_to_hide(experiment: Experiment) -> tuple[set[str], set[str]]:
    """Name all the arms' CLIs, and all their servers' programs.

    In the deployed design every arm has a shell, which must not find another arm's tool. The
    isolated design hides nothing.
    """
    commands: set[str] = set()
    servers: set[str] = set()
    if experiment.design == "deployed":
        for arm in experiment.arms.values():
            commands.update(arm.commands)
            # A fault in the config is reported when its own arm is checked.
            with contextlib.suppress(SetupError):
                servers.update(_server_programs(experiment, arm))
    return commands - _NEEDED_BY_EVERY_SHELL, servers


def _server_programs(experiment: Experiment, arm: Arm) -> set[str]:
    """Name the programs that start the arm's servers, if they have "mcp" in their name.

    Any other may be a runtime that tasks need, such as python or docker.
    """
    names = set()
    for tier in arm.config_tiers:
        config = arm.config_for(tier)
        if not config:
            continue
        servers = load_servers(experiment.resolve(config), experiment.folder, arm.servers)
        for server in servers.values():
            command = with_pinned_program(server, experiment.npm).command or ""
            names.add(Path(command).name)
    return {name for name in names if "mcp" in name.lower()}


def suited_to_model(experiment: Experiment, agent: str | None, model: str | None) -> Experiment:
    """Note the chosen model, and turn tool search off by default if Claude Code cannot use it.

    That is so with a model that is not Claude: only Anthropic's API shows the model a schema that
    a search has found.
    """
    agent = agent or DEFAULT_AGENT
    if model:
        experiment = experiment.model_copy(update={"models": experiment.models | {agent: model}})
    model = experiment.models.get(agent) or experiment.model
    # A plugin that stands in for Claude Code is stored, and so resumed by --lf, as "custom".
    is_claude_code = agent in (claude.NAME, "custom")
    if not is_claude_code or is_claude(model):
        return experiment
    arms = dict(experiment.arms)
    for name, arm in arms.items():
        if not arm.chose_tool_search:
            arms[name] = arm.model_copy(update={"tool_search": False})
    return experiment.model_copy(update={"arms": arms})
