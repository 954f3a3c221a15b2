"""What the three runners do alike: checking the user's choices, and setting up an arm."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..records.base import SetupError, read_user_file
from ..records.transcript import AvailableTools
from ..sandbox.hiding import IN_SHELL
from ..sandbox.prepared_arm import refuse_credentials
from ..sandbox.skills import split_skill_text
from .launch import Launch, Preparation, Readiness
from .pins import Pin
from .streams import own_event

# A cloud's name for a model has more in front, or a date after "@". No maker's API serves gpt-oss.
_MAKERS_NAME = re.compile(r"(?:claude-|gpt-(?!oss))[\w.-]+(?:\[\w+\])?")
# A gateway's own names can begin in the same way, but have no version where the makers put one.
_NAME_WITH_VERSION = re.compile(r"(?:claude-[a-z]+|gpt)-\d")
_GATEWAY_VARIABLES = {"claude": "ANTHROPIC_BASE_URL", "gpt": "OPENAI_BASE_URL"}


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


def missing_key_error(variable: str) -> SetupError:
    return SetupError(
        f"a live run needs model credentials, and {variable} is not set. Set it in the shell or "
        ".env, or add --rehearse to run with a scripted model, free of charge."
    )


def refuse_unknown_model(pin: Pin, preparation: Preparation, readiness: Readiness) -> None:
    """Raise `SetupError` if our own choice of version would change how the model is run.

    An agent gives a model that it does not know another prompt and other settings.
    """
    user_chose_version = preparation.executable or pin.package in preparation.experiment.npm
    if readiness.knows_model is not False or user_chose_version or not preparation.measures_model:
        return
    if _is_makers_name(preparation.model):
        raise SetupError(
            f"{readiness.name} {pin.version} does not know the model {preparation.model}, so the "
            "figures would not be those that the model's users get. Check the name, or get a newer "
            f"agent: {pin.how_to_upgrade()}. To run it anyway, give {pin.version} there."
        )


def _is_makers_name(model: str) -> bool:
    """Say whether Anthropic or OpenAI would call a model so, as against a gateway or a cloud."""
    if not _MAKERS_NAME.fullmatch(model):
        return False
    family = model.partition("-")[0]
    has_gateway = bool(os.environ.get(_GATEWAY_VARIABLES[family], "").strip())
    return not has_gateway or bool(_NAME_WITH_VERSION.match(model))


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
    # The model never sees this key, but it would keep the skill out of the list that we check.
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

    Claude Code takes a backslash as an escape, and removes it. Where a backslash would not work,
    an invisible word joiner goes after the $.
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
    """Return the hidden paths for an agent's deny rules, except those above its working folder."""
    hidden = launch.prepared_arm.hidden
    return sorted(path for path in hidden if not launch.workdir.is_relative_to(path))


def record_start(launch: Launch) -> None:
    """Begin the stream of an agent that does not itself say what it was started with."""
    event = own_event(
        "start",
        agent=launch.agent,
        model=launch.model,
        cwd=str(launch.workdir),
        servers=list(launch.servers),
        skill=launch.surface.skill,
    )
    launch.record(event)


def record_available_tools(launch: Launch, available_tools: AvailableTools) -> None:
    launch.record(own_event("offer", **available_tools.model_dump()))
