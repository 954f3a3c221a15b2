"""Hashes of what an arm is made of, by which a resumed run notices a change."""

import hashlib
import json
import shutil
from pathlib import Path

from ..config.task_file import TaskFile
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.program_files import SCRIPT_SUFFIXES


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _file_digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


def task_file_digest(task: TaskFile, *, rehearsed: bool) -> str:
    parts = {"prompt", "setup", "values", "checks", *["rehearsal"] * rehearsed}
    files = [*task.copies.items(), *task.scripts.items()]
    copies = [(name, path.is_file() and _file_digest(path)) for name, path in files]
    return digest(
        [task.model_dump(include=parts, exclude_defaults=True), list(task.values), copies]
    )


def arm_digests(prepared_arm: PreparedArm) -> dict[str, str]:
    """Configs are taken before `${VAR}` is expanded, so a new token or port is no change."""
    digests = {"env": digest(prepared_arm.arm.env), "hosts": digest(prepared_arm.arm.hosts)}
    if prepared_arm.arm.setup:
        digests["setup"] = digest(prepared_arm.arm.setup)
    if prepared_arm.arm.sheet:
        digests["cheat sheet"] = digest(prepared_arm.arm.sheet)
    if prepared_arm.servers:
        # Every tier's, so that running one tier and then another is no change.
        configs = [
            prepared_arm.rebuilt(tier=tier).servers for tier in prepared_arm.arm.config_tiers
        ]
        digests["MCP config"] = digest(
            [{n: s.model_dump(exclude_defaults=True) for n, s in c.items()} for c in configs]
        )
    if folder := prepared_arm.skill_folder:
        files = (f for f in folder.rglob("*") if f.is_file())
        names = (file.relative_to(folder) for file in files)
        shown = (name for name in names if not any(p.startswith((".", "__")) for p in name.parts))
        digests["skill text"] = digest({str(name): _file_digest(folder / name) for name in shown})
    programs = list(prepared_arm.arm.commands)
    for name, server in prepared_arm.servers.items():
        server = server.expand({}, prepared_arm.experiment.folder)
        programs.append(server.command or "")
        scripts = [
            Path(a) for a in server.args if a.startswith("/") and a.endswith((*SCRIPT_SUFFIXES,))
        ]
        if scripts := [script for script in scripts if script.is_file()]:
            digests[f"the script of {name}"] = digest(list(map(_file_digest, scripts)))
    for program in programs:
        if found := shutil.which(program, path=prepared_arm.search_path):
            digests[f"the program {Path(program).name}"] = _file_digest(Path(found))
    return digests
