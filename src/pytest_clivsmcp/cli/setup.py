"""clivsmcp setup"""

import argparse
import shutil
from pathlib import Path

from ..agents.claude.install import pinned_claude
from ..agents.equipment import require_github_extra
from ..sandbox import bubblewrap
from ..sandbox.browser import get_browser
from ..sandbox.system_packages import get_programs
from ..sandbox.toolcache import tool_folders
from .arguments import AddCommand, add_experiments, found_experiments, open_experiment


def register(add_command: AddCommand) -> None:
    parser = add_command("setup", help="install the pinned agent, and what experiments need")
    add_experiments(parser)
    parser.set_defaults(handler=setup)


def setup(arguments: argparse.Namespace) -> int:
    experiments = list(map(open_experiment, found_experiments(arguments)))
    for program in dict.fromkeys(
        pinned_claude(pins) for pins in [e.npm for e in experiments] or [{}]
    ):
        print(f"Claude Code: {program}")
    for experiment in experiments:
        get_programs(experiment.system)
        for name in experiment.system:
            print(f"{experiment.name}: {name} at {shutil.which(name)}")
        folders = tool_folders(experiment.npm)
        for name, version in experiment.npm.items():
            print(f"{experiment.name}: {name} {version}")
        if experiment.browser:
            playwrights = (folder.with_name(".bin") / "playwright" for folder in folders)
            browser, version = get_browser(next(filter(Path.exists, playwrights), None))
            print(f"{experiment.name}: {version} at {browser}")
        if experiment.github:
            _set_up_github(experiment.name)
    reason = bubblewrap.why_unavailable()
    print(f"confinement: {f'deny rules only, as {reason}' if reason else 'bubblewrap'}")
    return 0


def _set_up_github(experiment: str) -> None:
    require_github_extra()
    from ..targets.github import programs

    programs.schema_file()
    programs.get_gh()
    print(f"{experiment}: gh {programs.supplies(gh=True, server=False).versions['gh']}")
    print(f"{experiment}: {programs.SERVER} from {programs.find_server() or 'Docker'}")
