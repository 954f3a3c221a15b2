"""`clivsmcp init`: start an experiment, as a copy of a bundled one or for the user's own tool.

`own_tool.py` makes the second kind from templates/, and `draft.py` keeps credentials out of it.
"""

import argparse
from pathlib import Path

from ...config.experiment import EXPERIMENT_FILE, load_experiment
from ...records.base import PLAIN_NAME_RULE, SetupError, is_plain_name
from ...targets.registry import targets_of
from .own_tool import draft_experiment

SUMMARY = "start an experiment in experiments/NAME"
DESCRIPTION = (
    "Start an experiment in experiments/NAME. With --cli or --mcp, it is about your own tool. "
    "With neither, it is a copy of a bundled example. No file is overwritten."
)

_SETUP_SKILL = "clivsmcp-setup"
_PAGES_FOR_SKILL = ("markdown.md", "tasks.md", "arms.md")

# The content of each file, by its path from the user's folder.
Files = dict[Path, bytes]


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    name = arguments.name
    if arguments.setup_skill:
        if name or arguments.cli or arguments.mcp:
            raise SetupError("give --setup-skill alone: the agent then runs `init` for your tool")
        _write(_setup_skill_files(Path(arguments.setup_skill).expanduser()))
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
        files = {draft.folder / path: text.encode() for path, text in sorted(draft.texts.items())}
        advice = draft.advice
    elif name in _bundled_names():
        files = _bundled_files(name)
        advice = []
    else:
        raise SetupError(
            f"{name} is not a bundled experiment ({', '.join(_bundled_names())}): "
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
    """Write the files that do not exist yet. If anything is in the way of one, write none."""
    new_paths = [path for path in files if not (path.exists() or path.is_symlink())]
    for path, content in files.items():
        if path not in new_paths and not (path.is_file() and path.read_bytes() == content):
            raise SetupError(f"{path} exists, and is not overwritten: move it, or use another name")
        for parent in path.parents:
            if parent.exists() and not parent.is_dir():
                raise SetupError(f"{parent} is a file where a folder is needed: move it")

    for path in new_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(files[path])
        if files[path].startswith(b"#!"):
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
    for path in files:
        print(f"wrote {path}" if path in new_paths else f"kept  {path}")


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


def _bundled_names() -> list[str]:
    return sorted(
        file.parent.name for file in _bundle_root().glob(f"experiments/*/{EXPERIMENT_FILE}")
    )


def _bundled_files(name: str) -> Files:
    """Return the files in the experiment's folder, and the skills and configs that it names."""
    root = _bundle_root()
    experiment = load_experiment(root / "experiments" / name)
    sources = [experiment.folder]
    for arm in experiment.arms.values():
        for written in [arm.skill, *map(arm.config_for, arm.config_tiers)]:
            if written and not written.startswith("npm:"):
                sources.append(experiment.resolve(written))
    files = {}
    for source in sources:
        for file in filter(Path.is_file, [source, *sorted(source.rglob("*"))]):
            path = file.relative_to(root)
            # A checkout may hold stored runs, caches and hidden files such as .env.
            if not any(part in ("runs", "__pycache__") or part[0] == "." for part in path.parts):
                files[path] = file.read_bytes()
    return files


def _setup_skill_files(skills_folder: Path) -> Files:
    """Return the skill that teaches an agent to set up an experiment, and the pages it needs."""
    root = _bundle_root()
    target = skills_folder / _SETUP_SKILL
    files = {target / "SKILL.md": (root / "skills" / _SETUP_SKILL / "SKILL.md").read_bytes()}
    for page in _PAGES_FOR_SKILL:
        files[target / "references" / page] = (root / "docs" / page).read_bytes()
    return files


def _bundle_root() -> Path:
    """Return the folder that holds experiments/, skills/, mcp_configs/ and docs/.

    A wheel has them in pytest_clivsmcp/bundled/ (see pyproject.toml), and a checkout at its top.
    """
    package = Path(__file__).resolve().parents[2]
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1]
