"""The GitHub experiment, with the real Claude Code, gh and MCP server."""

import importlib
import json
import os
import re
import shutil
import socket
import types
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from helpers import ROOT, Project, leftovers, require
from model_api import bash
from pytest_clivsmcp.targets.github import programs
from pytest_clivsmcp.targets.github.backends import embedded_github
from pytest_clivsmcp.targets.github.programs import READER


@pytest.fixture
def checkout(tmp_path):
    require(shutil.which("gh") and programs.find_server(), "no gh or server: run `make setup`")
    project = Project.copy_of("experiments/github", tmp_path)
    yield project
    project.stop()


@pytest.mark.weekly
def test_every_task_is_clean_in_its_arms(checkout):
    done = checkout.run("--rehearse", "-n", "2")
    assert "15 passed, 7 xfailed" in done.out
    assert {(r["backend"], *r["gaps"]) for r in checkout.results().values()} == {("github:local",)}
    versions = json.loads((checkout.folder() / "run.json").read_bytes())["versions"]
    assert re.fullmatch(r"2\.\d+\.\d+ 0\.12\.1", f"{versions['gh']} {versions[programs.SERVER]}")
    offered = {
        task: '"mcp__github__create_issue"'
        in (checkout.folder() / f"transcripts/mcp/{task}/1.jsonl").read_text()
        for task in ("tier1_issue_triage", "tier2_issue_workflow")
    }
    assert offered == {"tier1_issue_triage": False, "tier2_issue_workflow": True}
    assert "github_pat_" not in checkout.stored_text()
    assert leftovers() == []


def test_the_base64_route_escapes_and_a_gap_is_flagged(checkout):
    checkout.skip_preflight()
    checkout.tasks("""
        def script(prompt, arm):
            yield Shell(f"gh api repos/{prompt}/hooks")
            return (yield Shell(f"gh api repos/{prompt}/readme --jq .content | base64 -d")).text

        @pytest.mark.trial(tier=1)
        def test_decode(trial, github_repo):
            assert "# clivsmcp" in trial.run(github_repo.full_name, rehearsal=script).answer
    """)
    done = checkout.run("--rehearse", "-k", "decode", "--arm", "skill")
    assert checkout.outcomes() == {"decode[skill-1]": "escaped"}
    assert checkout.result()["gaps"] == ["GET /repos/OWNER/REPO/hooks"]
    for text in ("Bash starts base64", "the back end lacked something"):
        assert text in done.out
    assert "GET /repos/OWNER/REPO/hooks" in checkout.full_report()


def test_none_of_the_users_github_reaches_a_live_agent(checkout, api, monkeypatch):
    for name in ("GH_TOKEN", "GITHUB_TOKEN", "GITHUB_CONTROLLER_TOKEN", "GH_HOST", "GH_CONFIG_DIR"):
        monkeypatch.setenv(name, "PLANTED")
    (login := Path.home() / ".config/gh/hosts.yml").parent.mkdir(parents=True)
    login.write_text("github.com: {oauth_token: PLANTED}")
    checkout.tasks(
        "@pytest.mark.trial(tier=1)\ndef test_look(trial, github_repo): trial.run('Go.')"
    )
    api.steps = [bash("env; gh auth token"), bash("ls -A $GH_CONFIG_DIR | grep -c hosts")]
    checkout.run("-k", "look", "--arm", "skill", "--clivsmcp-confine=off")
    seen, logins = api.replies()
    assert ("PLANTED" in seen, "HTTPS_PROXY" in seen, "github_pat_" in seen) == (False, False, True)
    assert logins.endswith("0")


def test_without_a_server_docker_runs_the_pinned_image(checkout, monkeypatch, tmp_path):
    """A stand-in for Docker, which starts the real server and logs what it was asked."""
    (docker := tmp_path / "bin/docker").parent.mkdir()
    docker.write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/docker.log\ncase "$*" in *" run "*)\n'
        f'  while [ "$1" != {programs.IMAGE} ]; do shift; done; shift\n'
        f'  exec {programs.find_server()} "$@";;\n  "image inspect"*) exit 1;;\nesac\n'
    )
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", f"{docker.parent}:{os.environ['PATH']}")
    checkout.write("conftest.py", f"import {programs.__name__} as p\np.find_server = lambda: None")
    flags = ("--rehearse", "-k", "triage", "--arm", "mcp", "--clivsmcp-confine=off")
    assert checkout.run(*flags).returncode == 0
    log = (tmp_path / "docker.log").read_text()
    assert f"pull {programs.IMAGE}" in log
    assert re.search(r"--name (clivsmcp-\w+) [^\n]*--network host.*rm --force \1", log, re.S)
    # As in Docker Desktop, nothing listens on the container's own loopback.
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    docker.write_text(
        docker.read_text().replace("exec ", f"HTTPS_PROXY=http://127.0.0.1:{port} exec ")
    )
    assert "cannot reach the embedded GitHub" in checkout.run(*flags, run="desktop").out
    docker.write_text("#!/bin/sh\nexit 1")
    assert "Docker is not running" in checkout.run(*flags, run="other").out


def test_scripts_use_the_tools_that_the_server_lists(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/github")
    script = importlib.import_module("github_scripts").issue_create
    calls = [
        next(
            script(
                'In the repository o/r, "t", "p", "a", "b"',
                types.SimpleNamespace(kind="mcp", tools=tools),
            )
        )
        for tools in ({"create_issue"}, {"issue_write"})
    ]
    assert [(c.tool, c.arguments.get("method")) for c in calls] == [
        ("create_issue", None),
        ("issue_write", "create"),
    ]


@pytest.mark.parametrize(
    ("version", "host"), [("1.0.4", "github.localhost"), ("1.10.0", "127.0.0.1")]
)
def test_plain_http_uses_a_host_that_the_server_accepts(tmp_path, version, host):
    with embedded_github(READER, tmp_path, tls=False, server_version=version) as backend:
        assert urlsplit(backend.env["GITHUB_HOST"]).hostname == host
        headers = {"Authorization": f"Bearer {backend.agent_token}"}
        assert httpx.get(f"{backend.api}/api/v3/user", headers=headers).is_success
