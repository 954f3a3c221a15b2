"""Installing, with stand-ins for the installers. `make setup` runs the real ones."""

import os
import pty
import subprocess
import sys

import pytest

from helpers import plant
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.sandbox import confinement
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


def test_a_browser_is_downloaded(program):
    with pytest.raises(SetupError, match="run `clivsmcp setup`"):
        browsers.BrowserTarget().diagnose()
    chrome = program("stand-in", "echo Chromium 1")
    place = "$PLAYWRIGHT_BROWSERS_PATH/chromium-1/chrome-linux"
    downloader = program("playwright", f"mkdir -p {place}; cp {chrome} {place}/chrome")
    path, version = browsers.get_browser(downloader)
    assert (path.name, version) == ("chrome", "Chromium 1")


@pytest.fixture
def installed(program, here, monkeypatch):
    """An experiment that lacks three system packages. Returns those that apt-get has been given."""
    program("node")
    program("npm", "mkdir node_modules")
    program("sudo", f'PATH={here} exec "$@"')
    stand_in = program("stand-in", "echo Version 1")
    log = plant(here / "log", "")
    install = f"echo $3 >> {log}; [ $3 = unknown ] || cp {stand_in} {here}/$3"
    program("apt-get", f'[ "$1" = update ] || {{ {install}; }}')
    keys = 'system = ["jq"]\nbrowser = true\nnpm = ["a@1.0.0"]\nplugins = ["own_agent"]'
    plant(here / "x/experiment.toml", f'{keys}\n[arms.baseline]\nkind = "baseline"')
    plant(here / "x/own_agent.py", "def pytest_clivsmcp_run_agent(launch): pass")
    monkeypatch.setattr(sys, "platform", "linux")
    yield lambda: log.read_text().split()
    confinement.why_unconfined.cache_clear()
    sys.modules.pop("own_agent", None)


def test_setup_with_no_terminal_prints_the_commands_and_does_the_rest(installed, capsys):
    assert (main(["setup", "x"]), installed()) == (2, [])
    printed = capsys.readouterr()
    assert "x: a 1.0.0" in printed.out
    for package in ("jq", "chromium", "bubblewrap"):
        assert f"apt-get install -qy {package}`" in printed.err


def test_setup_installs_what_the_user_agrees_to(installed, monkeypatch, capsys):
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as typed, os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        typed.write(b"y\n\nno\n")
        assert (main(["setup", "x"]), installed()) == (2, ["jq"])
    assert "apt-get install -qy jq`? [y/N]" in capsys.readouterr().err


def test_setup_with_yes_installs_everything_and_names_a_failure(installed, here, capsys):
    assert (main(["setup", "--yes", "x"]), installed()) == (0, ["jq", "chromium", "bubblewrap"])
    assert f"x: Version 1 at {here}/chromium" in capsys.readouterr().out
    file = here / "x/experiment.toml"
    file.write_text(file.read_text().replace("jq", "unknown"))
    assert main(["setup", "--yes", "x"]) == 2
    assert "could not install unknown" in capsys.readouterr().err
