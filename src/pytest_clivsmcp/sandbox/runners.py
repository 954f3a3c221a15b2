"""Servers that are started by a package runner, which downloads them into each trial's new home."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..config.servers import Server
from .toolcache import own_programs

RUNNERS = {"npx", "bunx", "uvx", "pipx", "pnpx"}


class NpxCall(NamedTuple):
    package: str
    version: str | None
    arguments: list[str]


def npx_call(words: Sequence[str]) -> NpxCall | None:
    """For the plain form, `npx [-y] PACKAGE[@VERSION] ARGUMENTS`."""
    rest = list(words[1:])
    while rest[:1] in (["-y"], ["--yes"], ["-q"], ["--quiet"], ["--"]):
        del rest[0]
    named = rest and re.fullmatch(r"((?:@\w[\w.-]*/)?\w[\w.-]*)(?:@(.+))?", rest[0], re.ASCII)
    if not (named and Path(words[0]).name == "npx"):
        return None
    return NpxCall(named[1], None if named[2] == "latest" else named[2], rest[1:])


def pinned_program(call: NpxCall, pins: Mapping[str, str]) -> str | None:
    """The name of the program that npx would run, if the tool cache has that package."""
    if call.package not in pins or call.version not in (None, pins[call.package]):
        return None
    names = [file.name for file in own_programs(call.package, pins[call.package]).iterdir()]
    named = [name for name in names if name == call.package.rpartition("/")[2]]
    return (named or names)[0] if len(named or names) == 1 else None


def from_the_cache(server: Server, pins: Mapping[str, str]) -> Server:
    call = npx_call([server.command or "", *server.args])
    if call and (program := pinned_program(call, pins)):
        return server.model_copy(update={"command": program, "args": call.arguments})
    return server


def download_notice(name: str, server: Server) -> str | None:
    if (runner := Path(server.command or "").name) not in RUNNERS:
        return None
    remedy = "pin its package in `npm`" if runner == "npx" else "install it, and name its program"
    return f"{runner} fetches {name} anew in each trial, which adds to the arm's time: {remedy}"
