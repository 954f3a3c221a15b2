"""Installing programs with the system's package manager, and logging what is run."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping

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


def get_programs(names: Iterable[str]) -> None:
    """Install each missing program from the package of the same name, or raise `SetupError`."""
    for name in names:
        if not shutil.which(name):
            install_system_package(name)
        if not shutil.which(name):
            raise SetupError(f"could not install {name}: install it with your package manager")


def require_programs(names: Iterable[str]) -> None:
    """Raise `SetupError` if any of the programs in an experiment's `system` is not on PATH."""
    missing = [name for name in names if not shutil.which(name)]
    if missing:
        raise SetupError(
            f"`system` names {', '.join(missing)}, not found on PATH: run `clivsmcp setup`"
        )


def install_system_package(names: Mapping[str, str] | str) -> None:
    """Try to install a package. The caller must check whether that worked.

    `names` is the package's name, or maps each package manager to its own name for it.
    """
    manager = _find_package_manager()
    if manager is None:
        return
    package = names if isinstance(names, str) else names[manager]

    launcher = [manager]
    is_root = os.geteuid() == 0
    if not is_root and manager != "brew" and shutil.which("sudo"):
        launcher = ["sudo", manager]

    commands = []
    if manager == "apt-get":
        commands.append([*launcher, "update", "-q"])
    commands.append([*launcher, *_INSTALL_ARGUMENTS[manager], package])
    for command in commands:
        setup_log.info("running %s", " ".join(command))
        run_installer(command, DEBIAN_FRONTEND="noninteractive")


def _find_package_manager() -> str | None:
    """Return the first package manager that is on PATH, if any is."""
    for manager in _INSTALL_ARGUMENTS:
        if shutil.which(manager):
            return manager
    return None


def run_installer(command: list[str], **variables: str) -> None:
    """Run an installer with extra environment variables. A failure is logged, and not raised."""
    process = subprocess.run(
        command, env=installer_environment() | variables, capture_output=True, text=True
    )
    if process.returncode != 0:
        lines = (process.stderr or process.stdout).strip().splitlines()
        first_line = lines[0] if lines else ""
        setup_log.info("that failed: %s", first_line)
