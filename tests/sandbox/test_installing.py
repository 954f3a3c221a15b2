"""Installing, with stand-ins for the installers. `make setup` runs the real ones."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_clivsmcp import SetupError
from pytest_clivsmcp.sandbox.toolcache import npm_package
from pytest_clivsmcp.targets import browser as browsers


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Makes the only programs on PATH."""
    monkeypatch.setenv("CLIVSMCP_CACHE_DIR", str(tmp_path / "cache"))
    system = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(browsers, "_PROGRAMS", ("chromium",))

    def make(name, body=""):
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH='{system}'\n{body}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return make


def test_a_package_is_installed_once_and_without_model_credentials(program, tmp_path, monkeypatch):
    program("node")
    program("npm", f'echo "$ANTHROPIC_API_KEY" "$@" >> {tmp_path}/log; sleep 0.5')
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    code = "from pytest_clivsmcp.sandbox.toolcache import *; npm_package('a', '1.0.0')"
    racers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    (line,) = (tmp_path / "log").read_text().splitlines()
    assert line.startswith(" install ")
    assert line.endswith(" a@1.0.0")


def test_a_failed_install_says_why_and_is_tried_again(program):
    program("node")
    program("npm", "echo no such version >&2; exit 1")
    with pytest.raises(SetupError, match=r"(?s)could not install a@1\.0\.0.*no such version"):
        npm_package("a", "1.0.0")
    program("npm", "mkdir node_modules")
    assert npm_package("a", "1.0.0").is_dir()


def test_a_browser_is_downloaded_or_else_installed(program, tmp_path, caplog):
    caplog.set_level("INFO")
    with pytest.raises(SetupError, match="run `clivsmcp setup`"):
        browsers.require_browser()
    chrome = program("stand-in", "echo Chromium 1")
    place = "$PLAYWRIGHT_BROWSERS_PATH/chromium-1/chrome-linux"
    downloader = program("playwright", f"mkdir -p {place}; cp {chrome} {place}/chrome")
    path, version = browsers.get_browser(downloader)
    assert (path.name, version) == ("chrome", "Chromium 1")

    shutil.rmtree(tmp_path / "cache")
    program("apt-get", f'[ "$1" = install ] && cp {chrome} {tmp_path}/chromium')
    assert browsers.get_browser(program("playwright", "exit 1"))[0] == Path(tmp_path, "chromium")
    assert "running apt-get install -qy chromium" in caplog.text
