"""Making an experiment's arms ready on this machine."""

import contextlib
import dataclasses
import importlib.util
from collections.abc import Collection, Mapping
from pathlib import Path

from ..records.arm import Arm
from ..records.base import SetupError
from ..records.experiment import DEFAULT_AGENT, Experiment
from ..records.server_files import load_servers
from ..sandbox.browser import require_browser
from ..sandbox.kit import Confine, Kit, Supplies
from ..sandbox.runners import from_the_cache
from ..sandbox.system_packages import require_programs
from . import claude, codex

Kits = dict[tuple[str, int | None], Kit]

_NEEDED_BY_EVERY_SHELL = {"bash", "sh", "env"}


def equip(
    experiment: Experiment,
    tiers: Mapping[str, Collection[int | None]],
    confine: Confine,
    hidden: frozenset[Path],
    *,
    single_cli_command: bool = False,
) -> Kits:
    """A kit for each arm and each of its tiers. Tiers share one unless they differ in config."""
    if single_cli_command and experiment.terms.is_deployed:
        raise SetupError(
            "--single-cli-command is a rule of the isolated design: in the deployed one any shell "
            "command is in surface. Leave it out, or add --design isolated"
        )
    require_programs(experiment.system)
    commands, servers = _programs_under_test(experiment)
    browser, version = require_browser() if experiment.browser else (None, "")
    kits: Kits = {}
    for name, arm in experiment.arms.items():
        by_config: dict[str | None, Kit] = {}
        for tier in tiers.get(name, ()):
            if (config := arm.config_for(tier)) not in by_config:
                kit = Kit(
                    experiment,
                    arm,
                    confine,
                    hidden,
                    browser,
                    single_cli_command,
                    tier,
                    tool_pins(experiment) if arm.tools or config else {},
                    hidden_commands=_not_its_own(commands, arm),
                    hidden_servers=_not_its_own(servers, arm),
                )
                supplies = _github_supplies(kit) if experiment.github else Supplies()
                versions = {**supplies.versions, **({"browser": version} if browser else {})}
                by_config[config] = dataclasses.replace(
                    kit, supplies=dataclasses.replace(supplies, versions=versions)
                )
            kits[name, tier] = by_config[config]
    return kits


def _programs_under_test(experiment: Experiment) -> tuple[set[str], set[str]]:
    """All the arms' CLIs, and their servers' programs, if the design keeps shells from them."""
    commands: set[str] = set()
    servers: set[str] = set()
    if experiment.terms.is_deployed:
        for arm in experiment.arms.values():
            commands.update(arm.commands)
            # A fault in the config is reported when its own arm is checked.
            with contextlib.suppress(SetupError):
                servers.update(_server_programs(experiment, arm))
    return commands - _NEEDED_BY_EVERY_SHELL, servers


def _server_programs(experiment: Experiment, arm: Arm) -> set[str]:
    """Those that are named as MCP servers. Any other may be a runtime, such as python or docker."""
    names = set()
    for tier in arm.config_tiers:
        if config := arm.config_for(tier):
            servers = load_servers(experiment.resolve(config), experiment.folder, arm.servers)
            for server in servers.values():
                names.add(Path(from_the_cache(server, experiment.npm).command or "").name)
    return {name for name in names if "mcp" in name.lower()}


def _not_its_own(programs: set[str], arm: Arm) -> list[str]:
    return sorted(programs - set(arm.commands))


def suited_to_model(experiment: Experiment, agent: str | None, model: str | None) -> Experiment:
    """The experiment, with tool search off by default where Claude Code's model is not Claude.

    Only Anthropic's API shows the model a schema that a search has found.
    """
    agent = agent or DEFAULT_AGENT
    model = model or experiment.models.get(agent) or experiment.model
    # A plugin that stands in for Claude Code is stored, and so resumed by --lf, as "custom".
    is_claude_code = agent in (claude.NAME, "custom")
    if not is_claude_code or claude.is_claude(model) or experiment.terms.setup_version == 1:
        return experiment
    arms = dict(experiment.arms)
    for name, arm in arms.items():
        if not arm.chose_tool_search:
            arms[name] = arm.model_copy(update={"tool_search": False})
    return experiment.model_copy(update={"arms": arms})


def tool_pins(experiment: Experiment) -> dict[str, str]:
    """An agent's package is installed only when it is chosen. OpenCode's can be a tool's too."""
    return {k: v for k, v in experiment.npm.items() if k not in (claude.PACKAGE, codex.PACKAGE)}


def distinct(kits: Kits) -> list[Kit]:
    return list({id(kit): kit for kit in kits.values()}.values())


def require_github_extra() -> None:
    if not all(map(importlib.util.find_spec, ("graphql", "trustme"))):
        raise SetupError("`github = true` needs the extra: install pytest-clivsmcp[github]")


def _github_supplies(kit: Kit) -> Supplies:
    require_github_extra()
    from ..targets.github.programs import SERVER, supplies

    commands = {server.command for server in kit.servers.values()}
    return supplies(gh="gh" in (*kit.arm.commands, *kit.arm.helpers), server=SERVER in commands)
