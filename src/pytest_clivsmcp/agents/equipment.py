"""Making an experiment's arms ready on this machine."""

import dataclasses
import importlib.util
from collections.abc import Collection, Mapping
from pathlib import Path

from ..records.base import SetupError
from ..records.experiment import Experiment
from ..sandbox.browser import require_browser
from ..sandbox.kit import Confine, Kit, Supplies
from ..sandbox.system_packages import require_programs
from . import claude, codex

Kits = dict[tuple[str, int | None], Kit]


def equip(
    experiment: Experiment,
    tiers: Mapping[str, Collection[int | None]],
    confine: Confine,
    hidden: frozenset[Path],
    *,
    single_cli_command: bool = False,
) -> Kits:
    """A kit for each arm and each of its tiers. Tiers share one unless they differ in config."""
    require_programs(experiment.system)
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
                )
                supplies = _github_supplies(kit) if experiment.github else Supplies()
                versions = {**supplies.versions, **({"browser": version} if browser else {})}
                by_config[config] = dataclasses.replace(
                    kit, supplies=dataclasses.replace(supplies, versions=versions)
                )
            kits[name, tier] = by_config[config]
    return kits


def tool_pins(experiment: Experiment) -> dict[str, str]:
    """An agent's package is installed only when it is chosen. OpenCode's can be a tool's too."""
    return {k: v for k, v in experiment.npm.items() if k not in (claude.PACKAGE, codex.PACKAGE)}


def distinct(kits: Kits) -> list[Kit]:
    return list({id(kit): kit for kit in kits.values()}.values())


def require_github_extra() -> None:
    if not all(map(importlib.util.find_spec, ("graphql", "httpx", "trustme"))):
        raise SetupError("`github = true` needs the extra: install pytest-clivsmcp[github]")


def _github_supplies(kit: Kit) -> Supplies:
    require_github_extra()
    from ..targets.github.programs import SERVER, supplies

    commands = {server.command for server in kit.servers.values()}
    return supplies(gh="gh" in (*kit.arm.commands, *kit.arm.helpers), server=SERVER in commands)
