"""Project instructions, such as AGENTS.md: the file that an arm names, and those left unread."""

import os
import re
from pathlib import Path

from ..config.arm import Arm, arm_error
from ..config.experiment import Experiment
from ..records.base import read_user_file
from .skills import resolve_shipped

# What one agent or another loads by itself from a project's folders.
_FILE_NAMES = {"AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md"}
_RULES_FOLDER = "/.claude/rules/"
_NOT_SEARCHED = {".git", "node_modules", ".venv"}
_MOST_LISTED = 20

_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# Outside code, Claude Code takes @PATH for a file to load as well.
_IMPORT = re.compile(r"(?<!\S)@(\S+)")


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
            if name in _FILE_NAMES or (has_rules and name.endswith(".md")):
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
