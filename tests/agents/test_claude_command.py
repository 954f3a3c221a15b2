"""The command line and settings that Claude Code is started with."""

import shutil
import sys
import types
from pathlib import Path

from helpers import ARMS, ROOT, plant
from pytest_clivsmcp.agents.claude.command import settings
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.sandbox import bubblewrap
from pytest_clivsmcp.sandbox.prepared_arm import PreparedArm


def test_on_macos_an_arm_with_hosts_gets_the_bash_sandbox(monkeypatch, tmp_path):
    shutil.copytree(ROOT / "tests/notes", tmp_path, dirs_exist_ok=True)
    plant(tmp_path / "experiment.toml", ARMS.replace("skill = ", 'hosts = ["example.com"]\n#'))
    monkeypatch.setattr(bubblewrap, "why_unavailable", lambda: "not Linux")
    monkeypatch.setattr(sys, "platform", "darwin")
    experiment = load_experiment(tmp_path)

    def chosen(arm):
        prepared_arm = PreparedArm(experiment, experiment.arms[arm], "auto", frozenset([tmp_path]))
        folder = types.SimpleNamespace(home="/h", tmp="/t")
        parts = {
            "arm": prepared_arm.arm,
            "surface": prepared_arm.surface,
            "workdir": Path("/w"),
            "servers": {},
        }
        return settings(types.SimpleNamespace(prepared_arm=prepared_arm, folder=folder, **parts))

    sandbox = chosen("skill")["sandbox"]
    assert (sandbox["allowUnsandboxedCommands"], sandbox["failIfUnavailable"]) == (False, True)
    assert sandbox["enableWeakerNetworkIsolation"]
    assert sandbox["network"] == {"allowedDomains": ["example.com"]}
    assert "sandbox" not in chosen("baseline")
    assert f"Read(/{tmp_path}/**)" in chosen("baseline")["permissions"]["deny"]
