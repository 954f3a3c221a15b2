"""Running installers, and saying so."""

import os
import shutil
import subprocess
from collections.abc import Mapping

from ..logs import setup_log
from .environment import installer_environment

_INSTALL = {
    "apt-get": ["install", "-qy"],
    "dnf": ["install", "-y"],
    "pacman": ["-S", "--noconfirm"],
    "zypper": ["--non-interactive", "install"],
    "apk": ["add"],
    "brew": ["install"],
}


def install_system_package(names: Mapping[str, str]) -> None:
    """`names` maps each package manager to its name for the package."""
    if manager := next((name for name in _INSTALL if shutil.which(name)), None):
        sudo = ["sudo"] if os.geteuid() and manager != "brew" and shutil.which("sudo") else []
        for arguments in [["update", "-q"]] * (manager == "apt-get") + [
            [*_INSTALL[manager], names[manager]]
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
