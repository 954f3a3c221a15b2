"""Tools that are started by a package runner, such as npx, as an MCP server or in a shell.

Each trial has a new home, so a runner would download the tool again every time. If the experiment
pins the package, the copy in the tool cache is started instead.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..config.servers import Server
from .toolcache import cache_folder, installing, own_programs

RUNNERS = {"npx", "bunx", "uvx", "pipx", "pnpx"}

# The options of npx that do not change what it runs.
_IGNORED_NPX_OPTIONS = {"-y", "--yes", "-q", "--quiet", "--"}
# NAME or @SCOPE/NAME, and perhaps @VERSION.
_PACKAGE = re.compile(r"(?P<name>(?:@\w[\w.-]*/)?\w[\w.-]*)(?:@(?P<version>.+))?", re.ASCII)
# Starts a pinned package's program, which is on PATH. Any other call goes to the next npx on PATH.
_NPX_STAND_IN = """#!/bin/sh
count=0
for word in "$@"; do
    count=$((count + 1))
    case "$word" in
        {options}) ;;
{cases}
        *) break;;
    esac
done
IFS=:
for folder in $PATH; do
    if [ -x "$folder/npx" ] && ! [ "$folder/npx" -ef "$0" ]; then
        exec "$folder/npx" "$@"
    fi
done
echo "npx: command not found" >&2
exit 127
"""


class NpxCall(NamedTuple):
    """What an npx command runs. `version` is None if it asks for none, or for the latest."""

    package: str
    version: str | None
    arguments: list[str]


def npx_call(words: Sequence[str]) -> NpxCall | None:
    """Read a command of the form `npx [-y] PACKAGE[@VERSION] ARGUMENTS`, or else return None."""
    if not words or Path(words[0]).name != "npx":
        return None
    remaining = list(words[1:])
    while remaining and remaining[0] in _IGNORED_NPX_OPTIONS:
        del remaining[0]
    if not remaining:
        return None

    package = _PACKAGE.fullmatch(remaining[0])
    if package is None:
        return None
    version: str | None = package["version"]
    if version == "latest":
        version = None
    return NpxCall(package["name"], version, arguments=remaining[1:])


def pinned_program(call: NpxCall, pins: Mapping[str, str]) -> str | None:
    """Return the name of the program that npx would run, if that version is pinned.

    It is the program that is named after the package, or else the package's only one.
    """
    if call.package not in pins:
        return None
    pinned_version = pins[call.package]
    if call.version is not None and call.version != pinned_version:
        return None

    programs = [file.name for file in own_programs(call.package, pinned_version).iterdir()]
    name_without_scope = call.package.rpartition("/")[2]
    if name_without_scope in programs:
        return name_without_scope
    if len(programs) == 1:
        return programs[0]
    return None


def from_the_cache(server: Server, pins: Mapping[str, str]) -> Server:
    """Return the server, changed to start from the tool cache if npx would run a pinned package."""
    call = npx_call([server.command or "", *server.args])
    if call is None:
        return server
    program = pinned_program(call, pins)
    if program is None:
        return server
    return server.model_copy(update={"command": program, "args": call.arguments})


def npx_stand_in(pins: Mapping[str, str]) -> Path:
    """Return a folder with an `npx` that starts the pinned packages from the tool cache."""
    cases = []
    for package, version in pins.items():
        program = pinned_program(NpxCall(package, None, []), pins)
        if program is not None:
            names = "|".join([package, f"{package}@latest", f"{package}@{version}"])
            cases.append(f'        {names}) shift "$count"; exec {shlex.quote(program)} "$@";;')
    script = _NPX_STAND_IN.format(
        options="|".join(sorted(_IGNORED_NPX_OPTIONS)), cases="\n".join(cases)
    )
    folder = cache_folder("npx") / hashlib.sha256(script.encode()).hexdigest()[:16]
    file = folder / "npx"
    if not os.access(file, os.X_OK):
        with installing(folder):
            folder.mkdir(exist_ok=True)
            if not os.access(file, os.X_OK):
                file.write_text(script)
                file.chmod(0o755)
    return folder


def download_notice(name: str, server: Server) -> str | None:
    """Return a notice for the user if every trial would download this server."""
    runner = Path(server.command or "").name
    if runner not in RUNNERS:
        return None
    remedy = "pin its package in `npm`" if runner == "npx" else "install it, and name its program"
    return f"{runner} fetches {name} anew in each trial, which adds to the arm's time: {remedy}"
