"""Programs that come from the system's package manager. Only `clivsmcp setup` installs them."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from functools import cache

from .._util.logs import setup_log
from ..records.base import SetupError
from .environment import installer_environment

# Each package manager's arguments to install without asking. The first one on PATH is used.
_INSTALL_ARGUMENTS = {
    "apt-get": ["install", "-qy"],
    "dnf": ["install", "-y"],
    "pacman": ["-S", "--noconfirm"],
    "zypper": ["--non-interactive", "install"],
    "apk": ["add"],
    "brew": ["install"],
}
# Where Homebrew and MacPorts put programs, which an editor's or a service's PATH may lack.
_MACOS_PACKAGE_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin")


class MissingPackage(SetupError):
    """A program is missing, which `clivsmcp setup` can offer to install.

    `names` is its package's name, or maps each package manager to its own name for it.
    """

    def __init__(self, message: str, names: Mapping[str, str] | str) -> None:
        super().__init__(message)
        self.names = names


def require_programs(names: Iterable[str]) -> None:
    """Raise `SetupError` if any of the programs in an experiment's `system` is not on PATH."""
    missing = [name for name in names if not shutil.which(name)]
    if missing:
        raise SetupError(
            f"`system` names {', '.join(missing)}, not found on PATH: run `clivsmcp setup`"
        )


def find_bash() -> str:
    """Return the bash that runs a trial's commands: the system's, unless only another is new."""
    folders = ["/bin", "/usr/bin", *os.get_exec_path(), *_MACOS_PACKAGE_FOLDERS]
    fallback = ""
    for folder in folders:
        program = shutil.which("bash", path=folder) if folder.startswith("/") else None
        if program and _is_bash_4_or_later(program):
            return program
        fallback = fallback or program or ""
    return fallback


def outdated_bash() -> str | None:
    """Say what is wrong if there is only a bash 3, as on a new Mac."""
    program = find_bash()
    if not program or _is_bash_4_or_later(program):
        return None
    return (
        f"{program} is older than bash 4, and fails on commands that agents often write, such as "
        "a commit message with an apostrophe: run `clivsmcp setup`, or install a newer bash"
    )


@cache
def _is_bash_4_or_later(program: str) -> bool:
    command = [program, "-c", "((BASH_VERSINFO >= 4))"]
    try:
        return subprocess.run(command, env={}, stdin=subprocess.DEVNULL).returncode == 0
    except OSError:
        return False


def install_commands(names: Mapping[str, str] | str) -> list[list[str]]:
    """Return the commands that would install a package: none, if there is no package manager."""
    manager = next(filter(shutil.which, _INSTALL_ARGUMENTS), None)
    if manager is None:
        return []
    package = names if isinstance(names, str) else names[manager]

    launcher = [manager]
    is_root = os.geteuid() == 0
    if not is_root and manager != "brew" and shutil.which("sudo"):
        launcher = ["sudo", manager]

    commands = []
    if manager == "apt-get":
        commands.append([*launcher, "update", "-q"])
    commands.append([*launcher, *_INSTALL_ARGUMENTS[manager], package])
    return commands


def run_installer(command: list[str], **variables: str) -> None:
    """Run an installer with extra environment variables. A failure is logged, and not raised."""
    process = subprocess.run(
        command, env=installer_environment() | variables, capture_output=True, text=True
    )
    if process.returncode != 0:
        lines = (process.stderr or process.stdout).strip().splitlines()
        first_line = lines[0] if lines else ""
        setup_log.info("that failed: %s", first_line)
