"""Finding and reading what an arm tells its agent: its skill, and its project instructions."""

import os
import re
from pathlib import Path

from ..config.arm import Arm, arm_error
from ..config.experiment import Experiment
from ..config.front_matter import refuse_misplaced_skill_keys
from ..records.base import is_plain_name, read_user_file
from .toolcache import npm_package

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
_HIDDEN_FROM_MODEL = re.compile(
    r"^disable-model-invocation: *[\"']?true", re.MULTILINE | re.IGNORECASE
)
_NAME = re.compile(r"""^name:[ \t]*["']?([^"'#\n]+)""", re.MULTILINE)
# The value may go on in indented lines. Agents accept it even where it is not valid YAML.
_DESCRIPTION = re.compile(
    r"^description:[ \t]*(?:[>|][-+]?)?(.*(?:\n(?:[ \t].*)?$)*)", re.MULTILINE
)
# Claude Code runs these as it loads a skill: !`command` after a blank, and a block opened by ```!.
_COMMAND = re.compile(r"```!\s*(?P<block>.*?)\s*```|(?<!\S)!`(?P<inline>[^`]+)`", re.DOTALL)
# The keys that send a skill's text to another conversation or another model.
_FORK_KEYS = re.compile(r"^(?:context|agent|model):.*\n", re.MULTILINE)

# What one agent or another loads by itself from a project's folders.
_INSTRUCTION_FILES = {"AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md"}
_RULES_FOLDER = "/.claude/rules/"
_NOT_SEARCHED = {".git", "node_modules", ".venv"}
_MOST_LISTED = 20
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# Outside code, Claude Code takes @PATH for a file to load as well.
_IMPORT = re.compile(r"(?<!\S)@(\S+)")


def find_skill_folder(arm: Arm, experiment: Experiment) -> Path | None:
    if arm.skill is None:
        return None
    folder = resolve_shipped(arm.skill, arm, experiment)
    if not (folder / "SKILL.md").is_file():
        raise arm_error(arm, f"`skill` must name a folder with a SKILL.md; {folder} has none")
    if experiment.folder.is_relative_to(folder):
        raise arm_error(
            arm,
            f"the skill's folder {folder} holds the experiment, and the agent gets a copy of "
            "it: move the skill to a folder of its own",
        )
    return folder


def resolve_shipped(written: str, arm: Arm, experiment: Experiment) -> Path:
    """Resolve a path that may be written as npm:PACKAGE/PATH, installing the package if need be."""
    if not written.startswith("npm:"):
        return experiment.resolve(written)
    path = written.removeprefix("npm:")
    for package, version in experiment.npm.items():
        if path.startswith(f"{package}/"):
            return npm_package(package, version) / path
    raise arm_error(arm, f"the package of {written} is not in `npm`: add it")


def read_skill_name(folder: Path, arm: Arm) -> str:
    """Return the name in the skill's front matter, or else the name of its folder."""
    file = folder / "SKILL.md"
    text = read_user_file(file)
    front_matter = _FRONT_MATTER.match(text)
    if front_matter is None:
        if not text.strip() or text.lstrip().startswith("---"):
            raise arm_error(arm, f"{file} is empty, or its front matter has no closing ---")
        refuse_misplaced_skill_keys(file, text)
        return folder.name
    if _HIDDEN_FROM_MODEL.search(front_matter[1]):
        raise arm_error(arm, "its skill has disable-model-invocation, so no agent could load it")
    found = _NAME.search(front_matter[1])
    if found and is_plain_name(found[1].strip()):
        return found[1].strip()
    return folder.name


def read_skill_commands(folder: Path) -> list[str]:
    """Return the shell commands whose output Claude Code puts into the skill's text."""
    _, body = split_skill_text(read_user_file(folder / "SKILL.md"))
    return [found["block"] or found["inline"] or "" for found in _COMMAND.finditer(body)]


def without_commands(text: str) -> str:
    """Break up whatever Claude Code would run as a command if this text were in a skill."""
    return text.replace("```!", "``` !").replace("!`", "! `")


def split_skill_text(text: str) -> tuple[str, str]:
    """Return the description in a SKILL.md's front matter, and the text below that."""
    front_matter = _FRONT_MATTER.match(text)
    if front_matter is None:
        return "", text
    found = _DESCRIPTION.search(front_matter[1])
    description = " ".join(found[1].split()).strip("\"'") if found else ""
    return description, text[front_matter.end() :]


def without_fork(skill_text: str) -> str:
    """Return a SKILL.md whose text is loaded into the agent's own conversation."""
    front_matter = _FRONT_MATTER.match(skill_text)
    if front_matter is None:
        return skill_text
    return _FORK_KEYS.sub("", front_matter[0]) + skill_text[front_matter.end() :]


def read_instructions(arm: Arm, experiment: Experiment) -> str:
    """Return the text of the file in the arm's `instructions`, or "" if it names none."""
    if arm.instructions is None:
        return ""
    file = resolve_shipped(arm.instructions, arm, experiment)
    if not os.path.isfile(file):  # noqa: PTH113 (this never raises)
        raise arm_error(
            arm, f"`instructions` must name a file such as AGENTS.md, and {file} is not one"
        )
    text = read_user_file(file)
    if not text.strip():
        raise arm_error(arm, f"`instructions` names {file}, which is empty")
    for path in _IMPORT.findall(_CODE.sub("", text)):
        if os.path.isfile(file.parent / path):  # noqa: PTH113
            raise arm_error(
                arm,
                f"{file} imports @{path}, and `instructions` delivers one file: name that one, "
                "or put its text in the place of the import",
            )
    return text


def unread_instructions(workdir: Path) -> list[str]:
    """List the project instructions in a trial's folder, which agents are set not to load.

    Any of them may teach one arm's tool to all arms.
    """
    found = []
    for parent, folders, files in os.walk(workdir):
        folders[:] = sorted(set(folders) - _NOT_SEARCHED)
        has_rules = _RULES_FOLDER in f"{parent}/"
        for name in sorted(files):
            if name in _INSTRUCTION_FILES or (has_rules and name.endswith(".md")):
                found.append(str(Path(parent, name).relative_to(workdir)))
    return found[:_MOST_LISTED]


def unread_notice(workdir: Path) -> str | None:
    files = unread_instructions(workdir)
    if not files:
        return None
    return (
        f"the agent will not load {', '.join(files)} from the trial's folder: to give an arm such "
        "a file, name it in the arm's `instructions`"
    )
