"""Hashes of what an arm or a Markdown task is made of, by which a resumed run notices a change.

They are stored in run.json. Any change to what is hashed, or to the names under which the hashes
are kept, stops stored runs from resuming.
"""

import hashlib
import json
import shutil
from pathlib import Path

from ..config.servers import Server
from ..config.task_file import TaskFile
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.program_files import SCRIPT_SUFFIXES
from ..sandbox.workspace import Workspace

_HEX_DIGITS = 16


def digest(value: object) -> str:
    """Hash a JSON value. The order of its keys does not count."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_HEX_DIGITS]


def file_digest(file: Path) -> str:
    """Hash a file's content."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:_HEX_DIGITS]


def task_file_digest(task: TaskFile, *, rehearsed: bool) -> str:
    """Hash a Markdown task and the files that it uses. Its steps count only in a rehearsal."""
    fields = {"prompt", "setup", "values", "checks"}
    if rehearsed:
        fields.add("rehearsal")
    files: list[tuple[str, str | bool]] = []
    for name, path in [*task.copies.items(), *task.scripts.items()]:
        if path.is_file():
            files.append((name, file_digest(path)))
        else:
            files.append((name, False))
    content = task.model_dump(include=fields, exclude_defaults=True)
    # Values are drawn in this order, so it decides what each trial gets.
    value_names = list(task.values)
    return digest([content, value_names, files])


def arm_digests(prepared_arm: PreparedArm) -> dict[str, str]:
    """Hash each part of an arm. The keys are how a message names the part that has changed."""
    arm = prepared_arm.arm
    digests = {"env": digest(arm.env), "hosts": digest(arm.hosts)}
    if arm.setup:
        digests["setup"] = digest(arm.setup)
    if prepared_arm.workspace:
        digests["workspace"] = _workspace_digest(prepared_arm.workspace)
    if arm.sheet:
        digests["cheat sheet"] = digest(arm.sheet)
    if prepared_arm.instructions:
        digests["project instructions"] = digest(prepared_arm.instructions)
    if prepared_arm.all_servers:
        digests["MCP config"] = _config_digest(prepared_arm)
    if arm.has_overrides:
        digests["overrides"] = digest([arm.hide, arm.describe, arm.server_instructions])
    if prepared_arm.skill_folder:
        digests["skill text"] = _skill_digest(prepared_arm.skill_folder)

    programs = [*arm.commands, *prepared_arm.wrapped_commands]
    for name, server in prepared_arm.configured_servers.items():
        expanded = server.expand({}, prepared_arm.experiment.folder)
        programs.append(expanded.command or "")
        scripts = _scripts_of(expanded)
        if scripts:
            digests[f"the script of {name}"] = digest([file_digest(file) for file in scripts])
    for program in programs:
        found = shutil.which(program, path=prepared_arm.search_path)
        # A runner's stand-in has paths of this machine.
        if found and Path(found).parent != prepared_arm.stand_in_folder:
            digests[f"the program {Path(program).name}"] = file_digest(Path(found))
    return digests


def _config_digest(prepared_arm: PreparedArm) -> str:
    """Hash an arm's MCP configs before ${VAR} is filled in, so a new token or port is no change."""
    configs = []
    # Every tier's, so that running one tier and then another is no change.
    for tier in prepared_arm.arm.config_tiers:
        config = {}
        for name, server in prepared_arm.rebuilt(tier=tier).configured_servers.items():
            config[name] = server.model_dump(exclude_defaults=True)
            if server.tool_filter:
                config[name]["tool_filter"] = server.tool_filter.model_dump()
        # Nor is adding an optional tier that shares another's config.
        if tier in prepared_arm.experiment.optional_tiers and config in configs:
            continue
        configs.append(config)
    return digest(configs)


def _skill_digest(folder: Path) -> str:
    """Hash a skill's files, apart from hidden ones and those in folders such as __pycache__."""
    files = {}
    for file in folder.rglob("*"):
        name = file.relative_to(folder)
        is_hidden = any(part.startswith((".", "__")) for part in name.parts)
        if file.is_file() and not is_hidden:
            files[str(name)] = file_digest(file)
    return digest(files)


def _workspace_digest(workspace: Workspace) -> str:
    """Hash a workspace's scripts. Its other files may be reports, which each command changes."""
    scripts = {}
    for file in workspace.copied:
        if file.suffix in SCRIPT_SUFFIXES and file.is_file():
            scripts[str(file.relative_to(workspace.root))] = file_digest(file)
    return digest(scripts)


def _scripts_of(expanded_server: Server) -> list[Path]:
    """Return the script files among a server's arguments, such as the server.py that it runs."""
    scripts = []
    for argument in expanded_server.args:
        looks_like_script = argument.startswith("/") and argument.endswith(tuple(SCRIPT_SUFFIXES))
        if looks_like_script and Path(argument).is_file():
            scripts.append(Path(argument))
    return scripts
