"""What adapters do alike in setting an agent up for one arm."""

import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..records.base import SetupError, read_user_file
from ..sandbox.hiding import IN_SHELL
from ..sandbox.prepared_arm import refuse_credentials
from ..sandbox.skills import split_skill_text
from .launch import Launch, Preparation


def install_skill(launch: Launch, skills: Path) -> Path | None:
    """Copy the arm's skill into this folder of skills, and return its SKILL.md."""
    source = launch.skill_folder
    name = launch.surface.skill
    if not source or not name:
        return None
    target = skills / name
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(".git", ".env", "SKILL.md"))
    target.chmod(0o700)
    # Front matter is not recognised after a byte-order mark or a blank line.
    text = read_user_file(source / "SKILL.md").lstrip()
    # This key is nothing to the model, but keeps the skill out of the list that we check.
    text = re.sub(r"(?m)^user-invocable:.*\n", "", text, count=1)
    if launch.arm.is_bridged and launch.agent == "claude":
        _, body = split_skill_text(text)
        text = text.removesuffix(body) + _without_substitutions(body)
    (target / "SKILL.md").write_text(text, "utf-8")
    # In a working folder that is a repository, git would list the copy in this arm alone.
    (skills / ".gitignore").write_text("*\n")
    return target / "SKILL.md"


def _without_substitutions(text: str) -> str:
    """Keep Claude Code from filling in $1 and the like, where a twin's skill quotes its server.

    A backslash does that, and is removed. Where none can, an invisible word joiner does.
    """
    text = re.sub(r"(?<=\\)\$(?=\d|ARGUMENTS)|\$(?=\{CLAUDE_)", "$\N{WORD JOINER}", text)
    return re.sub(r"\$(?=\d|ARGUMENTS)", r"\\$", text)


def trial_values(launch: Launch, names: Iterable[str]) -> dict[str, str]:
    """Return the trial's own value of each variable, or "" if it has none.

    Some variables are set for the agent's program alone. Its shell and its MCP servers would
    inherit them, so they are given these values instead.
    """
    return {name: launch.env.get(name, "") for name in names}


def write_shell_setup(launch: Launch, values: Mapping[str, str]) -> Path:
    """Write the script that the agent's shell runs first, and return its path.

    The script sets these variables, unsets the empty ones, and hides the other arms' programs.
    """
    lines = []
    for name, value in values.items():
        if value:
            lines.append(f"export {name}={shlex.quote(value)}")
        else:
            lines.append(f"unset {name}")
    if launch.prepared_arm.hidden_programs:
        # Folders that the agent has put on PATH stay, as they do in an arm that hides nothing.
        lines += [
            f"whole_path={shlex.quote(launch.unhiding_env['PATH'])}",
            f"shell_path={shlex.quote(launch.env['PATH'])}",
            'case "$PATH" in *"$whole_path"*)',
            '    export PATH="${PATH%%"$whole_path"*}$shell_path${PATH#*"$whole_path"}"',
            "esac",
            "unset whole_path shell_path",
            f"export {IN_SHELL}=1",
        ]
    script = launch.folder.setup / "shell.sh"
    script.write_text("\n".join(lines) + "\n")
    return script


def paths_to_deny(launch: Launch) -> list[Path]:
    """Return the paths for an agent's deny rules: those hidden that do not hold its `workdir`."""
    hidden = launch.prepared_arm.hidden
    return sorted(path for path in hidden if not launch.workdir.is_relative_to(path))


def missing_key_error(variable: str) -> SetupError:
    """Return the error for a live run whose key is not set in this variable."""
    return SetupError(
        f"a live run needs model credentials, and {variable} is not set. Set it in the shell or "
        ".env, or add --rehearse to run with a scripted model, free of charge."
    )


def check_choices(preparation: Preparation, key_variable: str | None) -> None:
    """Raise `SetupError` if the user's choices do not suit an agent other than Claude Code.

    They must not name a Claude Code program, and no arm may pass the model's key to its tools.
    """
    if preparation.executable:
        raise SetupError(
            f"--clivsmcp-claude names a Claude Code, but the agent is {preparation.agent}"
        )
    for prepared_arm in preparation.prepared_arms:
        refuse_credentials(prepared_arm, [key_variable or ""])
