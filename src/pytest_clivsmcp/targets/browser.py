"""A browser as a target: what `browser = true` adds to an experiment."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import platformdirs

from .._util.logs import setup_log
from ..agents.hooks import tool_pins
from ..config.experiment import Experiment
from ..records.base import SetupError
from ..sandbox.environment import installer_environment
from ..sandbox.prepared_arm import ConfigFile, PreparedArm, Supplies
from ..sandbox.toolcache import (
    MissingPackage,
    cache_folder,
    installing,
    run_installer,
    tool_folders,
)
from .base import Target

SETTING = "CLIVSMCP_BROWSER"

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
_DOWNLOADS = ("chromium-*/chrome-linux*/chrome", "chromium-*/chrome-mac*/*.app/Contents/MacOS/*")
_SYSTEM_PACKAGES = {
    "apt-get": "chromium",
    "dnf": "chromium",
    "pacman": "chromium",
    "zypper": "chromium",
    "apk": "chromium",
    "brew": "google-chrome",
}
_PRINT_A_BLANK_PAGE = ("--headless", "--no-sandbox", "--dump-dom", "about:blank")


class Browser(NamedTuple):
    """A Chromium or Chrome that starts."""

    program: Path
    version: str

    def __str__(self) -> str:
        return f"{self.version} at {self.program}"


class BrowserTarget(Target):
    """Gives every arm the same browser, through the config that both Playwright tools read."""

    name = "browser"

    def supplies(self, prepared_arm: PreparedArm) -> Supplies:
        config = _playwright_config(self._browser.program)
        return Supplies(
            programs=[str(self._browser.program)],
            start_check=[str(self._browser.program), *_PRINT_A_BLANK_PAGE],
            config_files=[ConfigFile("playwright.json", config, "PLAYWRIGHT_MCP_CONFIG")],
            versions={self.name: self._browser.version},
        )

    def install(self, experiment: Experiment) -> list[str]:
        return [str(get_browser(_find_playwright(experiment)))]

    def diagnose(self) -> str:
        return str(self._browser)

    @cached_property
    def _browser(self) -> Browser:
        browser = find_browser()
        if browser is None:
            raise SetupError(
                "no browser was found: run `clivsmcp setup`, "
                f"or set {SETTING} to a Chromium or Chrome"
            )
        return browser


def find_browser() -> Browser | None:
    """Return the browser that the user chose, or else the first installed one that starts."""
    chosen = os.environ.get(SETTING)
    if chosen:
        program = Path(shutil.which(chosen) or chosen).expanduser().absolute()
        version = _version(program)
        if version is None:
            raise SetupError(
                f"{SETTING} is {chosen}, which does not start: name a Chromium or Chrome"
            )
        return Browser(program, version)
    for program in _candidates():
        version = _version(program)
        if version is not None:
            return Browser(program, version)
    return None


def _find_playwright(experiment: Experiment) -> Path | None:
    """Find Playwright's own program, which comes with the experiment's Playwright tools."""
    for folder in tool_folders(tool_pins(experiment)):
        playwright = folder.with_name(".bin") / "playwright"
        if playwright.exists():
            return playwright
    return None


def get_browser(playwright: Path | None) -> Browser:
    """Find a browser, or else download Playwright's, or else ask for the system's."""
    browser = find_browser()
    if browser is not None:
        return browser
    if playwright:
        downloads = cache_folder("browsers")
        with installing(downloads):
            setup_log.info("no browser found: downloading Playwright's into %s", downloads)
            command = [str(playwright), "install", "--no-shell", "chromium"]
            run_installer(command, PLAYWRIGHT_BROWSERS_PATH=str(downloads))
        browser = find_browser()
    if browser is None:
        raise MissingPackage(
            f"could not get a browser: install Chromium or Chrome, or set {SETTING}",
            _SYSTEM_PACKAGES,
        )
    return browser


def _candidates() -> Iterator[Path]:
    """Yield the system's browsers, and then those that Playwright has downloaded, newest first."""
    for name in _PROGRAMS:
        program = shutil.which(name)
        # A snap has a /tmp of its own, so it could not see a trial's folder.
        if program and not _is_snap(Path(program)):
            yield Path(program)
    for folder in (cache_folder("browsers"), platformdirs.user_cache_path("ms-playwright")):
        for pattern in _DOWNLOADS:
            yield from sorted(folder.glob(pattern), reverse=True)


def _is_snap(program: Path) -> bool:
    """Whether a program is a link to snap, or a script that starts one."""
    with program.open("rb") as file:
        return program.resolve().name == "snap" or b"/snap/bin/" in file.read(4096)


def _version(program: Path) -> str | None:
    """Ask a browser for its version. Return None if it does not start."""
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
    if done.returncode != 0:
        return None
    return done.stdout.strip() or "unknown version"


def _playwright_config(browser: Path) -> str:
    """Return the JSON that makes Playwright's CLI and its MCP server use this browser alike."""
    launch_options = {
        "executablePath": str(browser),
        "headless": True,
        # Chromium's own sandbox cannot start as root or inside bubblewrap.
        "chromiumSandbox": False,
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            "--no-first-run",
        ],
    }
    settings = {"browserName": "chromium", "isolated": True, "launchOptions": launch_options}
    return json.dumps({"browser": settings})
