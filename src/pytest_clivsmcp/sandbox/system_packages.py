"""Running installers, and saying so."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping

from .._util.logs import setup_log
from ..records.base import SetupError
from .environment import installer_environment

_INSTALL = {
    "apt-get": ["install", "-qy"],
    "dnf": ["install", "-y"],
    "pacman": ["-S", "--noconfirm"],
    "zypper": ["--non-interactive", "install"],
    "apk": ["add"],
    "brew": ["install"],
}


def get_programs(names: Iterable[str]) -> None:
    """Install each that is missing, from the package of the same name."""
    for name in names:
        if not shutil.which(name):
            install_system_package(name)
        if not shutil.which(name):
            raise SetupError(f"could not install {name}: install it with your package manager")


def require_programs(names: Iterable[str]) -> None:
    if missing := [name for name in names if not shutil.which(name)]:
        raise SetupError(
            f"`system` names {', '.join(missing)}, not found on PATH: run `clivsmcp setup`"
        )


def install_system_package(names: Mapping[str, str] | str) -> None:
    """`names` is the package's name, or maps each package manager to its own."""
    if manager := next((name for name in _INSTALL if shutil.which(name)), None):
        sudo = ["sudo"] if os.geteuid() and manager != "brew" and shutil.which("sudo") else []
        for arguments in [["update", "-q"]] * (manager == "apt-get") + [
            [*_INSTALL[manager], names if isinstance(names, str) else names[manager]]
        ]:
            command = [*sudo, manager, *arguments]
            setup_log.info("running %s", " ".join(command))
            run_installer(command, DEBIAN_FRONTEND="noninteractive")


def run_installer(command: list[str], **variables: str) -> None:
    done = subprocess.run(
        command, env=installer_environment() | variables, capture_output=True, text=True
    )
    if done.returncode:
        said = (done.stderr or done.stdout).strip().splitlines()[:1]
        setup_log.info("that failed: %s", "".join(said))
