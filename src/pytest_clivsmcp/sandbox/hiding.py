"""Hiding the other arms' programs from an agent's shell, but not from the tool under test.

The shell gets a PATH without them. Under bubblewrap, one that is installed system-wide is also
covered by a script, so that the shell cannot start it by its full path either.
"""

import os
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

from .toolcache import write_script

# This variable is set in the agent's shell, and empty for the agent itself and the tool under test.
IN_SHELL = "CLIVSMCP_IN_SHELL"

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin")

# Takes the place of a hidden program, and starts it for anyone but the agent's shell.
# With -p, bash ignores BASH_ENV, through which some agents set up their shells.
_COVER_SCRIPT = """#!/bin/bash -p
if [ -n "${variable}" ]; then
    echo "$0: command not found" >&2
    exit 127
fi
exec -a "$0" {program} "$@"
"""
_LAUNCHER_SCRIPT = """#!/bin/sh
export PATH={path} {variable}=
exec {program} "$@"
"""


def shell_path(
    whole_path: str, hidden: Collection[str], own_commands: Collection[str], scratch: Path
) -> str:
    """Return a PATH that finds all that `whole_path` does, except the hidden programs.

    Each folder that holds a hidden program is replaced by a stand-in, which is made in `scratch`.
    """
    folders = []
    if own_commands:
        folders.append(str(_write_launchers(own_commands, whole_path, scratch)))
    for folder in whole_path.split(os.pathsep):
        if any(os.path.lexists(Path(folder, name)) for name in hidden):
            folder = str(_make_stand_in(Path(folder).resolve(), hidden, scratch))
        folders.append(folder)
    return os.pathsep.join(dict.fromkeys(folders))


def _write_launchers(commands: Collection[str], whole_path: str, scratch: Path) -> Path:
    """Return a folder of scripts that start the arm's CLIs as servers are: with nothing hidden."""
    folder = scratch / "launchers"
    folder.mkdir(exist_ok=True)
    for name in commands:
        program = shutil.which(name, path=whole_path)
        if program:
            script = _LAUNCHER_SCRIPT.format(
                path=shlex.quote(whole_path), variable=IN_SHELL, program=shlex.quote(program)
            )
            write_script(folder / name, script)
    return folder


def _make_stand_in(folder: Path, hidden: Collection[str], scratch: Path) -> Path:
    """Return a folder of links to everything in `folder` but the hidden programs."""
    flat_name = str(folder).strip("/").replace("/", "+")
    stand_in = scratch / "path" / flat_name / "bin"
    if stand_in.exists():
        return stand_in
    stand_in.mkdir(parents=True)
    for entry in folder.iterdir():
        if entry.name not in hidden:
            (stand_in / entry.name).symlink_to(entry)
    # A virtualenv's Python looks for its packages beside the folder that it is started from.
    if (folder.parent / "pyvenv.cfg").is_file():
        for name in ("pyvenv.cfg", "lib", "lib64"):
            (stand_in.parent / name).symlink_to(folder.parent / name)
    return stand_in


def covering_mounts(names: Collection[str], scratch: Path) -> dict[Path, Path]:
    """Return the mounts that hide system-wide programs, as a map from a sandbox path to its file.

    A script is mounted over each program. The program itself is mounted in `scratch`, where only
    that script looks for it.
    """
    mounts = {}
    for program in _movable_system_programs(names):
        new_place = scratch / "programs" / program.relative_to("/")
        new_place.parent.mkdir(parents=True, exist_ok=True)
        cover = new_place.with_name(f"{new_place.name}.cover")
        script = _COVER_SCRIPT.format(variable=IN_SHELL, program=shlex.quote(str(new_place)))
        write_script(cover, script)
        mounts[new_place] = program
        mounts[program] = cover
    return mounts


def _movable_system_programs(names: Collection[str]) -> set[Path]:
    """Return the system's files for these program names, where they are safe to move.

    A link into a package's own folder is not safe, as such a program finds its other files by
    where it lies. Nor is a link to a program with many names, such as busybox.
    """
    folders = {Path(folder).resolve() for folder in _SYSTEM_FOLDERS}
    programs = set()
    for folder in folders:
        for name in names:
            file = (folder / name).resolve()
            if file.is_file() and file.parent in folders and file.name.startswith(name):
                programs.add(file)
    return programs
