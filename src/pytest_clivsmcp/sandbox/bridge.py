"""Installing our MCP client in the tool cache, and a twin's command with it.

The client is the official SDK. It has a virtualenv of its own, since a user's server may be
installed beside the plugin and pin another version.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from .._util.logs import setup_log
from ..records.base import SetupError
from .environment import installer_environment
from .prepared_arm import Supplies
from .toolcache import cache_folder, installing

NAME = "mcp"
VERSION = "2.4.1"

# It names no path of this machine, since a run stores a hash of it. -S makes it start faster.
_COMMAND = """#!/bin/sh
exec "$CLIVSMCP_BRIDGE" -I -S -X utf8 "${{0%/*}}/.twin.py" {name} "$@"
"""
_ERROR_LINES_SHOWN = 4


def supplies(command: str) -> Supplies:
    """Return what an arm needs in order to have a twin's command under this name."""
    python = str(install())
    files = {
        ".twin.py": _source("twin_main.py"),
        command: _COMMAND.format(name=shlex.quote(command)),
    }
    return Supplies(
        folders=[_folder_with(files)],
        programs=[python],
        env={"CLIVSMCP_BRIDGE": python},
        versions={"MCP SDK": VERSION},
    )


def client_script() -> Path:
    """Return a copy of `bridge_main.py`. A sandbox hides ours if it is in the user's project."""
    return _folder_with({"client.py": _source("bridge_main.py")}) / "client.py"


def overrides_command() -> list[str]:
    """Return the start of the command that puts `overrides_main.py` in front of a server."""
    script = _folder_with({"overrides.py": _source("overrides_main.py")}) / "overrides.py"
    return [os.path.realpath(sys.executable), "-I", "-S", str(script)]


def install() -> Path:
    """Install the SDK unless it is there, and return the Python of its virtualenv."""
    folder = cache_folder("pypi") / f"{NAME}@{VERSION}"
    python = folder / "bin" / "python"
    complete_marker = folder / ".complete"

    def is_installed() -> bool:
        # The Python that it was made from may have been removed.
        return complete_marker.exists() and python.exists()

    if is_installed():
        return python
    with installing(folder):
        if not is_installed():  # another process may have done it while we waited for the lock
            setup_log.info("installing %s %s into %s", NAME, VERSION, folder)
            shutil.rmtree(folder, ignore_errors=True)
            _run_installer([sys.executable, "-m", "venv", str(folder)])
            pip = [str(python), "-I", "-m", "pip", "--disable-pip-version-check"]
            _run_installer([*pip, "install", "--quiet", f"{NAME}=={VERSION}"])
            complete_marker.touch()
    return python


def _run_installer(command: list[str]) -> None:
    done = subprocess.run(
        command,
        env=installer_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        last_lines = "\n".join(done.stdout.strip().splitlines()[-_ERROR_LINES_SHOWN:])
        raise SetupError(
            "a twin or a remote server needs the MCP SDK, which could not be installed: check the "
            f"network, and that Python has its venv module.\n{last_lines}"
        )


def _source(script: str) -> str:
    return Path(__file__).with_name(script).read_text("utf-8")


def _folder_with(programs: dict[str, str]) -> Path:
    """Return a folder of the cache that holds these texts as programs, by their names."""
    folder = cache_folder("scripts") / hashlib.sha256(repr(programs).encode()).hexdigest()[:16]
    with installing(folder):
        folder.mkdir(exist_ok=True)
        for name, text in programs.items():
            if not os.access(folder / name, os.X_OK):
                (folder / name).write_text(text, "utf-8")
                (folder / name).chmod(0o755)
    return folder
