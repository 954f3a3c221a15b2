"""A bad option or a missing program is refused before any trial, with its cause."""

import shutil
import sys
from pathlib import Path

import pytest

from helpers import assert_refused

TASK = "def test_a(trial): ask(trial)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("--arm mpc", ["--arm 'mpc' is not an arm", "did you mean 'mcp'?"]),
        ("--arm mpc -n 2", ["--arm 'mpc' is not an arm"]),
        ("--trials 0", ["--trials: give a whole number of 1 or more"]),
        ("--trials 99999999", ["over the limit of 10,000"]),
        ("--budget nan", ["--budget: give a number"]),
        ("--run ../out", ["--run '../out' is not a plain name"]),
        ("--clivsmcp-report-path notes", ["is a folder: name a file"]),
        ("--clivsmcp-dir pytest.ini", ["is a file: name a folder"]),
        ("--clivsmcp-html report.html", ["--clivsmcp-html takes no file name", "--output"]),
        ("--clivsmcp-report r.md -n 2", ["takes no file name", "--clivsmcp-report-path"]),
        ("-n 2 --dist each", ["--dist each"]),
    ],
)
def test_bad_flag(stubbed, arguments, phrases):
    stubbed.tasks(TASK)
    assert_refused(stubbed, stubbed.run(*arguments.split()), *phrases)


def test_no_node(project, monkeypatch):
    project.tasks(TASK)
    project.configure('npm = ["@playwright/cli@0.1.22"]')
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert_refused(project, project.run("--rehearse"), "node is not on PATH", "install Node.js")


def test_no_browser(stubbed, monkeypatch):
    stubbed.tasks(TASK)
    stubbed.configure("browser = true")
    monkeypatch.setenv("CLIVSMCP_BROWSER", shutil.which("false"))
    assert_refused(stubbed, stubbed.run("--rehearse"), "CLIVSMCP_BROWSER is", "does not start")


@pytest.mark.slow
def test_an_env_file_in_another_encoding(stubbed):
    stubbed.tasks(TASK)
    (stubbed.root / ".env").write_text("A=1", "utf-16")
    assert_refused(stubbed, stubbed.run(), ".env is not UTF-8")
    assert_refused(stubbed, stubbed.pytest(), ".env is not UTF-8")
