"""Putting our MCP client, a twin's command and the overrides' filter in the tool cache.

The client is the official SDK. It has a virtualenv of its own, since a user's server may be
installed beside the plugin and pin another version.
"""

import os
import shlex
import sys
from pathlib import Path

from .prepared_arm import Supplies
from .toolcache import cache_folder, cached_scripts, install_once, run_installer_or_raise

NAME = "mcp"
VERSION = "2.4.1"

# It names no path of this machine, since a run stores a hash of it. -S makes it start faster.
_COMMAND = """#!/bin/sh
exec "$CLIVSMCP_BRIDGE" -I -S -X utf8 "${{0%/*}}/.twin.py" {name} "$@"
"""


def supplies(command: str) -> Supplies:
    """Return what an arm needs in order to have a twin's command under this name."""
    python = str(install())
    files = {
        ".twin.py": _source("twin_main.py"),
        command: _COMMAND.format(name=shlex.quote(command)),
    }
    return Supplies(
        folders=[cached_scripts("scripts", files)],
        programs=[python],
        env={"CLIVSMCP_BRIDGE": python},
        versions={"MCP SDK": VERSION},
    )


def client_script() -> Path:
    """Return a copy of `bridge_main.py`. A sandbox hides ours if it is in the user's project."""
    return cached_scripts("scripts", {"client.py": _source("bridge_main.py")}) / "client.py"


def overrides_command() -> list[str]:
    """Return the start of the command that puts `overrides_main.py` in front of a server."""
    folder = cached_scripts("scripts", {"overrides.py": _source("overrides_main.py")})
    return [os.path.realpath(sys.executable), "-I", "-S", str(folder / "overrides.py")]


def install() -> Path:
    """Install the SDK unless it is there, and return the Python of its virtualenv."""
    folder = cache_folder("pypi") / f"{NAME}@{VERSION}"
    python = folder / "bin" / "python"
    advice = (
        "a twin or a remote server needs the MCP SDK, which could not be installed: check the "
        "network, and that Python has its venv module."
    )

    def make_virtualenv() -> None:
        venv = [sys.executable, "-m", "venv", str(folder)]
        pip = [str(python), "-I", "-m", "pip", "--disable-pip-version-check"]
        for command in (venv, [*pip, "install", "--quiet", f"{NAME}=={VERSION}"]):
            run_installer_or_raise(command, advice, {}, shown=slice(-4, None))

    install_once(folder, f"{NAME} {VERSION}", make_virtualenv, is_virtualenv=True)
    return python


def _source(script: str) -> str:
    return Path(__file__).with_name(script).read_text("utf-8")
