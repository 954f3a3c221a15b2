"""The bridge that turns an MCP server into a CLI for a twin: mcp2cli, in the tool cache."""

import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from .._util.logs import setup_log
from ..config.servers import Server
from ..records.base import SetupError
from .environment import installer_environment
from .folders import TrialFolder
from .supplies import Supplies
from .toolcache import cache_folder, installing

NAME = "mcp2cli"
VERSION = "3.8.0"

_PINS = [f"{NAME}=={VERSION}", "mcp==2.4.1"]
_SCRIPT = ".bridge.py"
# It names no path of this machine, since a run stores a hash of it.
_COMMAND = """#!/bin/sh
# {pins}
exec "$CLIVSMCP_BRIDGE" -I "${{0%/*}}/{script}" call {name} "$@"
"""
# The bridge would outlive its server, and answer each call with an error. It is slow to stop, so
# its socket, which is $0, is renamed at once. That also shows that the server ended first.
_STOP_BRIDGE_AFTERWARDS = '"$@"; kill -0 "$PPID" && mv "$0" "$0.ended"; kill -TERM "$PPID"'
_ERROR_LINES_SHOWN = 4


def supplies(command: str) -> Supplies:
    """Return what an arm needs in order to have the bridge as a program of this name."""
    python = str(install())
    return Supplies(
        folders=[_command_folder(command)],
        programs=[python],
        env={"CLIVSMCP_BRIDGE": python},
        versions={NAME: VERSION},
    )


def own_command(command: str, action: str) -> list[str]:
    """Return the words that make the bridge "serve" or "describe"."""
    return [str(install()), "-I", str(_command_folder(command) / _SCRIPT), action]


def socket_file(folder: TrialFolder) -> Path:
    """Return the file that exists while the bridge can reach its server."""
    return folder.home / ".cache/mcp2cli/sessions/twin.sock"


def has_lost_its_server(folder: TrialFolder) -> bool:
    """Whether the server that the bridge started has ended before the bridge."""
    return Path(f"{socket_file(folder)}.ended").exists()


def session_for(server: Server, folder: TrialFolder, *, compacts_json: bool) -> str:
    """Describe a server as "serve" reads it."""
    source = server.url
    if server.command:
        local = server.without_cwd()
        wrapper = ["/bin/sh", "-c", _STOP_BRIDGE_AFTERWARDS, str(socket_file(folder))]
        source = shlex.join([*wrapper, local.command or "", *local.args])
    session = {
        "source": source,
        "is_stdio": bool(server.command),
        "transport": "sse" if server.type == "sse" else "streamable",
        "env_vars": server.env,
        "auth_headers": list(server.headers.items()),
        # An agent tells a server where it works, and some servers keep to that folder.
        "roots": [folder.work.as_uri()],
        "compacts_json": compacts_json,
    }
    return json.dumps(session)


def install() -> Path:
    """Install the bridge unless it is there, and return the Python of its virtualenv."""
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
            _run_installer([*pip, "install", "--quiet", *_PINS])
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
            f"a twin needs {NAME}, which could not be installed: check the network, and that "
            f"Python has its venv module.\n{last_lines}"
        )


def _command_folder(name: str) -> Path:
    """Return a folder of the cache that holds the twin's command, and the script behind it."""
    files = {
        _SCRIPT: Path(__file__).with_name("bridge_main.py").read_text("utf-8"),
        name: _COMMAND.format(pins=" ".join(_PINS), script=_SCRIPT, name=shlex.quote(name)),
    }
    folder = cache_folder("twins") / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    with installing(folder):
        if not (folder / name).exists():
            folder.mkdir(exist_ok=True)
            for file_name, text in files.items():
                (folder / file_name).write_text(text, "utf-8")
                (folder / file_name).chmod(0o755)
    return folder
