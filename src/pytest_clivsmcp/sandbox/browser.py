"""Finding or getting a Chromium, and the one config that both Playwright tools read."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from ..logs import setup_log
from ..records.base import SetupError
from .environment import installer_environment
from .system_packages import install_system_package, run_installer
from .toolcache import cache_folder, installing

SETTING = "CLIVSMCP_BROWSER"

_PROGRAMS = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
_DOWNLOADS = ("chromium-*/chrome-linux*/chrome", "chromium-*/chrome-mac*/*.app/Contents/MacOS/*")
_PACKAGES = dict.fromkeys(("apt-get", "dnf", "pacman", "zypper", "apk"), "chromium")
_PACKAGES["brew"] = "google-chrome"


def find_browser() -> tuple[Path, str] | None:
    """A browser that starts, and its version."""
    if chosen := os.environ.get(SETTING):
        program = Path(shutil.which(chosen) or chosen).expanduser().absolute()
        if version := _version(program):
            return program, version
        raise SetupError(f"{SETTING} is {chosen}, which does not start: name a Chromium or Chrome")
    return next(((path, v) for path in _candidates() if (v := _version(path))), None)


def require_browser() -> tuple[Path, str]:
    if found := find_browser():
        return found
    raise SetupError(
        f"no browser was found: run `clivsmcp setup`, or set {SETTING} to a Chromium or Chrome"
    )


def get_browser(playwright: Path | None) -> tuple[Path, str]:
    """Find a browser, or else download Playwright's, or else install the system's."""
    if found := find_browser():
        return found
    downloads = cache_folder("browsers")
    with installing(downloads):
        if playwright:
            setup_log.info("no browser found: downloading Playwright's into %s", downloads)
            command = [str(playwright), "install", "--no-shell", "chromium"]
            run_installer(command, PLAYWRIGHT_BROWSERS_PATH=str(downloads))
        if not find_browser():
            install_system_package(_PACKAGES)
    if found := find_browser():
        return found
    raise SetupError(f"could not get a browser: install Chromium or Chrome, or set {SETTING}")


def _candidates() -> Iterator[Path]:
    for name in _PROGRAMS:
        if (program := shutil.which(name)) and not _is_snap(Path(program)):
            yield Path(program)
    for folder in (cache_folder("browsers"), platformdirs.user_cache_path("ms-playwright")):
        for pattern in _DOWNLOADS:
            yield from sorted(folder.glob(pattern), reverse=True)


def _is_snap(program: Path) -> bool:
    """A snap has a /tmp of its own, so it cannot see a trial's folder."""
    with program.open("rb") as file:
        return program.resolve().name == "snap" or b"/snap/bin/" in file.read(4096)


def _version(program: Path) -> str | None:
    try:
        done = subprocess.run(
            [program, "--version"],
            env=installer_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return (done.stdout.strip() or "unknown version") if done.returncode == 0 else None


def playwright_config(browser: Path) -> str:
    launch = {
        "executablePath": str(browser),
        "headless": True,
        # Chromium's own sandbox cannot start as root or inside bubblewrap.
        "chromiumSandbox": False,
        "args": [
            *("--disable-background-networking", "--disable-component-update"),
            *("--disable-sync", "--disable-quic", "--no-first-run"),
        ],
    }
    return json.dumps(
        {"browser": {"browserName": "chromium", "isolated": True, "launchOptions": launch}}
    )
