"""Asking a twin's bridge which subcommands and flags it has made of a server's tools."""

import dataclasses
import re
from typing import Any

from pydantic import BaseModel

from .._util.text import one_line
from ..records.base import SetupError, read_user_file
from ..sandbox import bridge
from .launch import Launch

_TIMEOUT_SECONDS = 30


class Flag(BaseModel):
    """One argument of a tool. `flag` is its name on the command line, without the two dashes."""

    flag: str
    is_required: bool
    json_schema: dict[str, Any]


class Subcommand(BaseModel):
    """One tool. `definitions` has the schemas that its flags refer to."""

    name: str
    description: str
    flags: list[Flag]
    definitions: dict[str, Any]


class BridgedTools(BaseModel):
    """All that a server tells a model."""

    instructions: str
    commands: list[Subcommand]


def bridged_tools(launch: Launch) -> BridgedTools:
    """Ask the bridge, which must be running."""
    lines: list[str] = []

    def record(line: str) -> bool:
        lines.append(line)
        return True

    asking = dataclasses.replace(launch, record=record, timeout=_TIMEOUT_SECONDS)
    ending = asking.execute(bridge.own_command(launch.arm.commands[0], "describe"))
    if ending.code != 0:
        last_line = ending.stderr.strip().rpartition("\n")[2]
        raise SetupError(f"the MCP server did not list its tools: {one_line(last_line, 300)}")
    return BridgedTools.model_validate_json(lines[-1])


def outdated_skill_notice(launch: Launch) -> str | None:
    """Name what a twin's server has gained since its skill was written."""
    if not (launch.arm.is_bridged and launch.all_servers and launch.skill_folder):
        return None
    words = set()
    for file in launch.skill_folder.rglob("*.md"):
        words.update(re.findall(r"[\w.-]*\w", read_user_file(file)))
    missing = []
    for command in bridged_tools(launch).commands:
        if command.name not in words:
            missing.append(command.name)
            continue
        for flag in command.flags:
            if re.fullmatch(r"[\w.-]*\w", flag.flag) and f"--{flag.flag}" not in words:
                missing.append(f"{command.name} --{flag.flag}")
    if not missing:
        return None
    return (
        f"its skill does not mention {one_line(', '.join(missing), 200)}, which the server has, "
        "so the comparison favours the server: add them to the skill"
    )
