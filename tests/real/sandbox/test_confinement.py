"""What the real Claude Code and its tools can reach, with bubblewrap and without."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ARMS, plant
from model_api import bash
from pytest_clivsmcp.sandbox import bubblewrap

TASK = "def test_a(trial): trial.run('Go.')  # CANARY"


def executable(path, text):
    plant(path, text).chmod(0o755)
    return path


@pytest.mark.parametrize("expose", ["[]", '["..", "~/shown"]'])
def test_the_agent_reads_and_writes_only_its_own(project, api, bwrap, expose):
    project.skip_preflight()
    project.tasks(TASK)
    project.configure(f"expose = {expose}")
    plant(Path.home() / "shown/file", "shown")
    private = [
        plant(Path.home() / ".ssh/id"),
        plant(project.root / ".env", "A=CANARY"),
        plant(project.folder("older") / "results/file"),
        plant(Path(os.environ["TMPDIR"], "cvm-aaaaaaaaaaaa/work/file")),
        project.experiment / "test_tasks.py",
    ]
    unwritable = [project.root, project.experiment / "bin", Path.home(), "/usr", "/etc", ""]
    api.steps = [
        bash(f"cat {' '.join(map(str, private))}"),
        bash(
            "; ".join(
                f"touch {folder}/written 2>/dev/null && echo {folder}" for folder in unwritable
            )
        ),
        bash(f"cat /proc/*/environ /proc/*/cmdline | grep -ac -e '{api.KEY[:-1]}[9]' -e '[j]unit'"),
        bash("touch own ~/own $TMPDIR/own && notes get 1"),
        bash(f"cat {Path.home()}/shown/file"),
    ]
    project.run("--arm", "skill", "--clivsmcp-confine=require")
    read, written, key_or_pytest_seen, own, shown = api.replies()
    assert "CANARY" not in read
    assert not [f for f in unwritable if Path(f"{f}/written").exists()]
    assert not {"/usr", "/etc"} & set(written.split())
    assert own == "note 1 is blue"
    assert (shown == "shown") == (expose != "[]")
    assert project.result()["confinement"] == "bubblewrap"
    assert key_or_pytest_seen == "0"


def test_a_tool_runs_from_a_virtualenv_in_the_project(project, api, bwrap):
    project.skip_preflight()
    venv = project.root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    plant(project.root / "src/notes_tool.py", "print('from an editable install')")
    plant(next(venv.glob("lib/*/site-packages")) / "notes.pth", f"{project.root}/src\n")
    (project.experiment / "bin/notes").unlink()
    executable(venv / "bin/notes", f"#!{venv}/bin/python\nimport notes_tool")
    project.write("experiment.toml", 'path = ["../.venv/bin"]' + ARMS)
    project.tasks(TASK)
    api.steps = [bash("notes")]
    project.run("--arm", "skill", "--clivsmcp-confine=require")
    assert api.replies() == ["from an editable install"]


def test_a_tool_runs_from_version_managers_under_home(project, api, bwrap, monkeypatch):
    project.skip_preflight()
    nvm, pyenv = Path.home() / ".nvm/versions/node/v20", Path.home() / ".pyenv"
    executable(nvm / "bin/runtime", '#!/bin/sh\ncat "$(dirname "$(readlink -f "$1")")/../data"')
    executable(nvm / "lib/node_modules/notes/bin/cli.js", "#!/usr/bin/env runtime\n")
    plant(nvm / "lib/node_modules/notes/data", "from nvm")
    (nvm / "bin/notes").symlink_to("../lib/node_modules/notes/bin/cli.js")
    executable(pyenv / "shims/helper", f"#!/bin/sh\nexec {pyenv}/versions/3/bin/helper")
    executable(pyenv / "versions/3/bin/helper", "#!/bin/sh\necho from pyenv")
    monkeypatch.setenv("PATH", f"{nvm}/bin:{pyenv}/shims:{os.environ['PATH']}")
    project.write("experiment.toml", 'helpers = ["helper"]' + ARMS)
    project.tasks(TASK)
    api.steps = [bash("notes"), bash("helper")]
    project.run("--arm", "skill", "--clivsmcp-confine=require")
    assert api.replies() == ["from nvm", "from pyenv"]


def test_a_missing_hidden_file_gets_a_message_that_names_expose(project, bwrap):
    data = plant(project.root / "data/notes.txt")
    server = project.experiment / "server.py"
    server.write_text(f"open({str(data)!r})\n{server.read_text()}")
    project.write("bin/notes", f"#!/bin/sh\ncat {data}")
    for arm in ("mcp", "skill"):
        done = project.cli("verify-arms", "notes", "--arm", arm)
        assert (done.returncode, "`expose`" in done.out, "notes.txt" in done.out) == (1, True, True)
    project.configure('expose = ["../data"]')
    assert project.cli("verify-arms", "notes").returncode == 0


def test_a_server_can_read_a_file_that_its_env_names(project, bwrap):
    plant(project.experiment / "data/notes.txt")
    server = project.experiment / "server.py"
    server.write_text(f"import os; open(os.environ['DB'])\n{server.read_text()}")
    project.server(command=sys.executable, args=["server.py"], env={"DB": "data/notes.txt"})
    assert project.cli("verify-arms", "notes", "--arm", "mcp").returncode == 0


def test_a_failure_tells_of_a_hidden_per_trial_path(stubbed, bwrap):
    stubbed.tasks("def test_a(trial, tmp_path): trial.env['DB'] = tmp_path; ask(trial); assert 0")
    stubbed.run("--arm", "mcp")
    assert "confinement hides the path in DB" in stubbed.result()["detail"]


def test_with_confinement_off_the_deny_rules_apply(project, api, monkeypatch, tmp_path):
    broken = executable(tmp_path / "bin/bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1")
    monkeypatch.setenv("PATH", f"{broken.parent}:{os.environ['PATH']}")
    project.tasks(TASK)
    private = [plant(Path.home() / "diary"), project.experiment / "test_tasks.py"]
    api.steps = [*(bash(f"cat {path}") for path in private), bash("notes get 1")]
    project.run("--arm", "skill", "--clivsmcp-confine=off")
    assert "CANARY" not in str(api.requests)
    for result in project.results().values():
        assert (result["confinement"], result["outcome"]) == ("deny-rules", "clean")
        assert [call["verdict"] for call in result["tool_calls"]] == ["blocked", "blocked", "in"]
    refused = project.run("--clivsmcp-confine=require", "--rehearse", run="other")
    assert (refused.returncode, "cannot start here (no namespaces)" in refused.out) == (4, True)


def test_network_settings_behind_a_chain_of_links_can_be_read(bwrap, tmp_path, monkeypatch):
    etc, run = tmp_path / "etc", tmp_path / "run"
    for folder in (etc, run / "resolved", tmp_path / "own"):
        folder.mkdir(parents=True)
    (run / "resolved/stub.conf").write_text("nameserver")
    (run / "resolv.conf").symlink_to("resolved/stub.conf")
    (etc / "resolv.conf").symlink_to("../run/resolv.conf")
    monkeypatch.setattr(bubblewrap, "_NETWORK_SETTINGS", [etc / "resolv.conf"])
    wrapper = bubblewrap.wrapper(shown=[etc], hidden=[], own=tmp_path / "own", cwd=etc)
    assert subprocess.check_output([*wrapper, "cat", "resolv.conf"]) == b"nameserver"
