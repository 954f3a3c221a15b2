"""Starting from the tool cache what npx or uvx would download.

A trial has a new home and no way to a registry. So a server's command is changed to the program in
the cache, and scripts and shells find a stand-in for the runner, which starts that program.
"""

import hashlib
import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..config.servers import Server
from .hiding import IN_SHELL
from .runner_calls import IGNORED_OPTIONS, RunnerCall, read_call, split_npm_package
from .toolcache import cache_folder, installing, main_program

# Any call that it does not know goes to the next program of its name on PATH.
_STAND_IN = """#!/bin/sh
count=0 typed=
for word in "$@"; do
    count=$((count + 1))
    case "$word" in {ignored}) continue;; esac
    typed="$typed $word"
    case "$typed" in
{cases}
    esac
done
IFS=:
for folder in $PATH; do
    if [ -x "$folder/{name}" ] && ! [ "$folder/{name}" -ef "$0" ]; then
        exec "$folder/{name}" "$@"
    fi
done
echo "{name}: command not found" >&2
exit 127
"""


@dataclass(frozen=True)
class FetchedTool:
    """A program that was put in the tool cache for one call of a runner.

    Attributes:
        words: The call as it is written, up to the program's own arguments.
        program: Its file. The folder that holds it goes on its PATH, as under the runner.
        locks: The exact packages, by what was asked for. A run stores these.
        versions: The same for people: only the versions of the packages that the call names.
    """

    words: Sequence[str]
    program: Path
    locks: Mapping[str, list[str]]
    versions: Mapping[str, str]


@dataclass(frozen=True)
class Fetched:
    """All that was fetched for one arm.

    Attributes:
        for_servers: For the servers whose own command is a runner.
        for_scripts: For the calls that a script or the agent makes.
        notices: A line on each call that is left to its runner.
    """

    for_servers: Sequence[FetchedTool] = ()
    for_scripts: Sequence[FetchedTool] = ()
    notices: Sequence[str] = ()

    @property
    def tools(self) -> list[FetchedTool]:
        return [*self.for_servers, *self.for_scripts]

    def in_place_of(self, server: Server, search_path: str) -> Server:
        """Return the server, changed to start from the tool cache if it was fetched."""
        words = [server.command, *server.args]
        for tool in self.for_servers:
            if words[: len(tool.words)] == list(tool.words):
                path = f"{tool.program.parent}:{server.env.get('PATH', search_path)}"
                changes = {
                    "command": str(tool.program),
                    "args": words[len(tool.words) :],
                    "env": server.env | {"PATH": path},
                }
                return server.model_copy(update=changes)
        return server


def pinnable_package(call: RunnerCall | None) -> tuple[str, str | None] | None:
    """If a call is of the form `npx PACKAGE[@VERSION]`, return that name and version."""
    if call is None or call.program or call.index_options:
        return None
    return split_npm_package(call.packages[0])


def with_pinned_program(server: Server, pins: Mapping[str, str]) -> Server:
    """If npx would run a package in `npm`, return the server with that program, from PATH."""
    words = [server.command or "", *server.args]
    call = read_call(words)
    name, version = pinnable_package(call) or ("", None)
    if call is None or name not in pins or version not in (None, pins[name]):
        return server
    program = main_program(name, pins[name])
    if program is None:
        return server
    return server.model_copy(update={"command": program, "args": words[len(call.words) :]})


def stand_ins(pins: Mapping[str, str], tools: Iterable[FetchedTool]) -> Path | None:
    """Return a folder with a stand-in for each runner that has anything to start from the cache."""
    cases = defaultdict(list)
    for name, version in pins.items():
        program = main_program(name, version)
        if program is not None:
            calls = [[name], [f"{name}@latest"], [f"{name}@{version}"]]
            cases["npx"].append(_case(calls, f'exec {shlex.quote(program)} "$@"'))
    for tool in tools:
        folder = shlex.quote(str(tool.program.parent))
        start = f'PATH={folder}:$PATH; exec {shlex.quote(str(tool.program))} "$@"'
        # A shell from which another arm's CLI is hidden must not reach it this way.
        guard = f'[ -z "${IN_SHELL}" ] || break; '
        cases[tool.words[0]].append(_case(_spellings(tool), start, guard))
    if not cases:
        return None

    scripts = {}
    for runner, lines in cases.items():
        scripts[runner] = _STAND_IN.format(
            name=runner, ignored="|".join(IGNORED_OPTIONS), cases="\n".join(lines)
        )
    place = cache_folder("runners") / hashlib.sha256(repr(scripts).encode()).hexdigest()[:16]
    for runner, script in scripts.items():
        file = place / runner
        if not os.access(file, os.X_OK):
            with installing(place):
                place.mkdir(exist_ok=True)
                if not os.access(file, os.X_OK):
                    file.write_text(script)
                    file.chmod(0o755)
    return place


def _spellings(tool: FetchedTool) -> list[list[str]]:
    """Return the call's arguments as written, and with the same version asked for otherwise."""
    *options, last = [word for word in tool.words[1:] if word not in IGNORED_OPTIONS]
    name = last.removesuffix("@latest")
    spellings = [last]
    for label, version in tool.versions.items():
        if label.partition(" ")[2] == name:
            spellings = [name, f"{name}@latest", f"{name}@{version}"]
    return [[*options, spelling] for spelling in spellings]


def _case(calls: Iterable[list[str]], start: str, guard: str = "") -> str:
    patterns = "|".join(shlex.quote(" " + " ".join(words)) for words in calls)
    return f'        {patterns}) {guard}shift "$count"; {start};;'
