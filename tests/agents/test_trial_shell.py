"""A trial's commands run in bash 4 or later, whatever the machine's and the account's shell."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers import plant
from pytest_clivsmcp.agents.codex import runner
from pytest_clivsmcp.sandbox import toolcache
from pytest_clivsmcp.sandbox.toolcache import find_bash, outdated_bash


def test_a_newer_bash_on_path_is_taken_and_an_old_one_is_a_problem(tmp_path, monkeypatch):
    newer = plant(tmp_path / "bash", "")
    newer.chmod(0o755)
    monkeypatch.setattr(toolcache, "_is_bash_4_or_later", lambda path: path == str(newer))
    assert "older than bash 4" in outdated_bash()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (find_bash(), outdated_bash()) == (str(newer), None)


def codex_launch(tmp_path, confinement):
    """A launch whose bash only says what it was asked to run."""
    bash = plant(tmp_path / "codex/bash", '#!/bin/sh\necho "handed $2"')
    bash.chmod(0o755)
    return SimpleNamespace(
        env={"SHELL": str(bash)},
        folder=SimpleNamespace(setup=tmp_path),
        prepared_arm=SimpleNamespace(confinement=confinement),
    )


@pytest.mark.parametrize("name", ["bash", *filter(shutil.which, ["zsh"])])
def test_the_accounts_shell_passes_codexs_commands_on(tmp_path, monkeypatch, name):
    program = shutil.which(name)
    monkeypatch.setattr(runner, "_account_shell", lambda: Path(program))
    variables = runner.hand_over_variables(codex_launch(tmp_path, "none"))
    command = [program, "-c", "echo 'a  b'"]
    said = subprocess.check_output(command, env=variables, stdin=subprocess.DEVNULL, text=True)
    assert said == "handed echo 'a  b'\n"


def test_under_bubblewrap_the_account_has_the_trials_bash(tmp_path, monkeypatch):
    own, other = f"me:x:{os.getuid()}:1::/home/me:", "you:x:4321987:1::/home/you:/bin/zsh\n"
    accounts = plant(tmp_path / "accounts", f"{own}/bin/zsh\n{other}")
    monkeypatch.setattr(runner, "_ACCOUNTS", accounts)
    launch = codex_launch(tmp_path, "bubblewrap")
    (copy,) = runner.account_with_bash(launch).values()
    assert copy.read_text() == f"{own}{launch.env['SHELL']}\n{other}"
