"""`clivsmcp init`: start an experiment. The `scaffold` package makes its files."""

import argparse
from pathlib import Path

from ...config.experiment import EXPERIMENT_FILE, Experiment, load_experiment
from ...records.base import PLAIN_NAME_RULE, SetupError, is_plain_name
from ...targets.registry import targets_of
from .draft import Files, write_new_files
from .own_tool import draft_experiment

SETUP_SKILL = "clivsmcp-setup"
_PAGES_FOR_SKILL = ("markdown.md", "tasks.md", "arms.md")


def bundled_names() -> list[str]:
    """Return the names of the example experiments."""
    return sorted(
        file.parent.name for file in _bundle_root().glob(f"experiments/*/{EXPERIMENT_FILE}")
    )


def bundled_files(name: str) -> Files:
    """Return the files in the experiment's folder, and the skills and configs that it names."""
    root = _bundle_root()
    experiment = load_experiment(root / "experiments" / name)
    files = {}
    for file_or_folder in [experiment.folder, *_skills_and_configs(experiment)]:
        for file in [file_or_folder, *sorted(file_or_folder.rglob("*"))]:
            if not file.is_file():
                continue
            path = file.relative_to(root)
            if not _is_local_clutter(path):
                files[path] = file.read_bytes()
    return files


def setup_skill_files(skills_folder: Path) -> Files:
    """Return the skill that teaches an agent to set up an experiment, and the pages it needs."""
    root = _bundle_root()
    target = skills_folder / SETUP_SKILL
    files = {target / "SKILL.md": (root / "skills" / SETUP_SKILL / "SKILL.md").read_bytes()}
    for page in _PAGES_FOR_SKILL:
        files[target / "references" / page] = (root / "docs" / page).read_bytes()
    return files


def _bundle_root() -> Path:
    """Return the folder that holds experiments/, skills/, mcp_configs/ and docs/.

    A wheel has them in pytest_clivsmcp/bundled/ (see pyproject.toml), and a checkout at its top.
    """
    # This file is pytest_clivsmcp/cli/scaffold/bundled.py. If it moves, change the count.
    package_folder = Path(__file__).resolve().parents[2]
    in_wheel = package_folder / "bundled"
    if in_wheel.is_dir():
        return in_wheel
    src_folder = package_folder.parent
    return src_folder.parent


def _skills_and_configs(experiment: Experiment) -> list[Path]:
    """Return the paths of the arms' skills and MCP configs, except those in npm packages."""
    paths = []
    for arm in experiment.arms.values():
        configs = [arm.config_for(tier) for tier in arm.config_tiers]
        for path in [arm.skill, *configs]:
            if path and not path.startswith("npm:"):
                paths.append(experiment.resolve(path))
    return paths


def _is_local_clutter(path: Path) -> bool:
    """Whether this is a stored run, a cache or a hidden file such as .env, and not the example."""
    return any(part in ("runs", "__pycache__") or part.startswith(".") for part in path.parts)


SUMMARY = "start an experiment in experiments/NAME"
DESCRIPTION = (
    "Start an experiment in experiments/NAME. With --cli or --mcp, it is about your own tool. "
    "With neither, it is a copy of a bundled example. No file is overwritten."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp init`."""
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="?",
        help="your tool's name, or a bundled experiment: playwright, github or terminal",
    )
    parser.add_argument("--cli", metavar="COMMAND", help="the command that starts your CLI")
    parser.add_argument(
        "--mcp",
        metavar="SERVER",
        help="your MCP server: the command that starts it, its URL, or a config file such as "
        ".mcp.json, opencode.json or Codex's config.toml",
    )
    parser.add_argument(
        "--twin",
        action="store_true",
        help="generate the surface that your tool lacks: a CLI and a skill from --mcp, "
        "or a server from --cli",
    )
    parser.add_argument(
        "--setup-skill",
        metavar="FOLDER",
        nargs="?",
        const=".claude/skills",
        help="install a skill with which your coding agent sets the experiment up; by default in "
        ".claude/skills, for Claude Code and OpenCode; for Codex, give .agents/skills",
    )


def main(arguments: argparse.Namespace) -> int:
    """Write the experiment's files, and tell the user what to do next."""
    name = arguments.name
    if arguments.setup_skill:
        if name or arguments.cli or arguments.mcp:
            raise SetupError("give --setup-skill alone: the agent then runs `init` for your tool")
        _write(setup_skill_files(Path(arguments.setup_skill).expanduser()))
        print('\nNow ask your agent: "Set up a clivsmcp experiment for this tool."')
        return 0
    if name is None:
        raise SetupError("give your tool's NAME, or --setup-skill to have your agent do the set-up")
    if not is_plain_name(name):
        raise SetupError(f"the name {name!r} must be {PLAIN_NAME_RULE}")
    if arguments.twin and bool(arguments.cli) == bool(arguments.mcp):
        raise SetupError("--twin generates one surface from the other: give --cli or --mcp alone")
    if arguments.cli or arguments.mcp:
        draft = draft_experiment(name, arguments.cli, arguments.mcp, twin=arguments.twin)
        files = draft.files_to_write()
        advice = draft.advice
    elif name in bundled_names():
        files = bundled_files(name)
        advice = []
    else:
        raise SetupError(
            f"{name} is not a bundled experiment ({', '.join(bundled_names())}): "
            "for your own tool, add --cli COMMAND and --mcp SERVER"
        )

    _write(files)
    steps = advice + _steps_to_a_rehearsal(Path("experiments", name))
    print("\nNext, free of charge:")
    for step in steps:
        print(f"  {step}")
    if arguments.cli or arguments.mcp:
        print("\nTo have your coding agent write the tasks: clivsmcp init --setup-skill")
    return 0


def _write(files: Files) -> None:
    written = write_new_files(files)
    for path in files:
        if path in written:
            print(f"wrote {path}")
        else:
            print(f"kept  {path}")


def _steps_to_a_rehearsal(folder: Path) -> list[str]:
    """Return what the user must install for this experiment, and the command that rehearses it."""
    experiment = load_experiment(folder)
    targets = targets_of(experiment)
    steps = []
    for target in targets:
        if target.lacks_python_extra():
            steps.append(
                f"install pytest-clivsmcp again, with [{target.name}] after its path or name"
            )
    if targets or experiment.system:
        steps.append(f"clivsmcp setup {folder}")
    steps.append(f"pytest {folder} --rehearse")
    return steps
