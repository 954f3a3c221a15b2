"""Hiding the other arms' programs from an agent's shell, but not from its own tool.

The shell gets a PATH without them. Under bubblewrap, one that is installed system-wide is also
covered by a script, so that the shell cannot start it by its full path either.
"""

import os
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

# Set in the agent's shell, and empty for the agent itself and the tool under test.
IN_SHELL = "CLIVSMCP_IN_SHELL"

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin")
# With -p, bash ignores BASH_ENV, through which some agents set up their shells.
_COVER = """#!/bin/bash -p
if [ -n "${variable}" ]; then
    echo "$0: command not found" >&2
    exit 127
fi
exec -a "$0" {program} "$@"
"""


def shell_path(
    whole_path: str, hidden: Collection[str], own_commands: Collection[str], scratch: Path
) -> str:
    """A PATH that finds all but the hidden programs. Its stand-in folders are made in `scratch`."""
    folders = []
    if own_commands:
        folders.append(str(_launchers(own_commands, whole_path, scratch)))
    for folder in whole_path.split(os.pathsep):
        if any(os.path.lexists(Path(folder, name)) for name in hidden):
            folders.append(str(_folder_without(Path(folder).resolve(), hidden, scratch)))
        else:
            folders.append(folder)
    return os.pathsep.join(dict.fromkeys(folders))


def _launchers(commands: Collection[str], whole_path: str, scratch: Path) -> Path:
    """Scripts that start the arm's own CLIs with nothing hidden, as its servers are started."""
    folder = scratch / "launchers"
    folder.mkdir(exist_ok=True)
    for name in commands:
        if program := shutil.which(name, path=whole_path):
            path, program = shlex.quote(whole_path), shlex.quote(program)
            script = f'#!/bin/sh\nexport PATH={path} {IN_SHELL}=\nexec {program} "$@"\n'
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
    return folder


def _folder_without(folder: Path, names: Collection[str], scratch: Path) -> Path:
    """A folder of links to all else in this one."""
    stand_in = scratch / "path" / str(folder).strip("/").replace("/", "+") / "bin"
    if stand_in.exists():
        return stand_in
    stand_in.mkdir(parents=True)
    for entry in folder.iterdir():
        if entry.name not in names:
            (stand_in / entry.name).symlink_to(entry)
    # A virtualenv's Python looks for its packages beside the folder that it is started from.
    if (folder.parent / "pyvenv.cfg").is_file():
        for part in ("pyvenv.cfg", "lib", "lib64"):
            (stand_in.parent / part).symlink_to(folder.parent / part)
    return stand_in


def covering_mounts(names: Collection[str], scratch: Path) -> dict[Path, Path]:
    """What to mount where, by its place in the sandbox: a script over each system-wide program,
    and the program itself where only that script looks for it."""
    mounts = {}
    for program in _system_programs(names):
        moved = scratch / "programs" / program.relative_to("/")
        cover = moved.with_name(f"{moved.name}.cover")
        moved.parent.mkdir(parents=True, exist_ok=True)
        cover.write_text(_COVER.format(variable=IN_SHELL, program=shlex.quote(str(moved))))
        cover.chmod(0o755)
        mounts[moved] = program
        mounts[program] = cover
    return mounts


def _system_programs(names: Collection[str]) -> set[Path]:
    """The files behind these names that are safe to move.

    A link into a package's own folder is not: such a program finds its other files by where it
    lies. Nor is a link to a program of many names, such as busybox.
    """
    folders = {Path(folder).resolve() for folder in _SYSTEM_FOLDERS}
    found = set()
    for folder in folders:
        for name in names:
            file = (folder / name).resolve()
            if file.is_file() and file.parent in folders and file.name.startswith(name):
                found.add(file)
    return found
