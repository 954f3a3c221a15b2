"""The path for real GitHub, pointed at an embedded one through GITHUB_HOST."""

import dataclasses
import json
import os
import signal
import subprocess
import threading
import types

import pytest
from starlette.responses import JSONResponse

from helpers import leftovers, wait_until
from pytest_clivsmcp import SandboxRepo
from pytest_clivsmcp.targets.github import client as clients
from pytest_clivsmcp.targets.github.backends import new_world
from pytest_clivsmcp.targets.github.client import Client, GitHubError, Limiter
from pytest_clivsmcp.targets.github.embedded.app import github_app
from pytest_clivsmcp.targets.github.preflight import check_account
from pytest_clivsmcp.targets.github.programs import CONTROLLER, OWNER, READER, WRITER, Host
from pytest_clivsmcp.targets.github.provisioner import create_repo, delete_repo, removal_command

ID = "0123456789ab"
ARM = '[arms.skill]\nkind = "cli"\ncommands = ["notes"]'


@pytest.fixture
def hub(request, serve, monkeypatch):
    """`faults` are responses to give in place of the next ones."""
    world, tokens = new_world(organisation=getattr(request, "param", True))
    app, faults = github_app(world, None), []
    url = serve(
        lambda_app(lambda scope: faults.pop(0) if faults and scope["type"] == "http" else app)
    )
    for name, value in {**tokens, OWNER: world.owner, "GITHUB_HOST": url}.items():
        monkeypatch.setenv(name, value)
    client = Client(f"{url}/api/v3", tokens[CONTROLLER], paced=False)
    yield types.SimpleNamespace(world=world, tokens=tokens, faults=faults, client=client)
    client.close()


def lambda_app(choose):
    async def app(scope, receive, send):
        await choose(scope)(scope, receive, send)

    return app


@pytest.fixture
def waits(monkeypatch):
    """The waits that were asked for, which then take no time."""
    asked = []
    monkeypatch.setattr(clients, "_wait", lambda seconds, why: asked.append(seconds))
    monkeypatch.setattr("pytest_clivsmcp.targets.github.repo.SETTLING_TRIES", 1)
    return asked


@pytest.mark.parametrize(
    ("host", "api"),
    [
        ("", "https://api.github.com"),
        ("https://github.com/", "https://api.github.com"),
        ("acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example.com", "https://git.example.com/api/v3"),
    ],
)
def test_hosts(monkeypatch, host, api):
    monkeypatch.setenv("GITHUB_HOST", host)
    assert Host.configured().api == api


@pytest.mark.parametrize("hub", [True, False], indirect=True)
def test_a_repository_is_recorded_made_and_deleted(hub):
    recorded = []
    made = create_repo(
        hub.client, hub.world.owner, ID, lambda name: recorded.append((name, len(hub.world.repos)))
    )
    assert (recorded, made["private"]) == ([(made["full_name"], 0)], True)
    for _ in range(2):
        delete_repo(hub.client, made["full_name"])
    assert hub.world.repos == {}


def test_nothing_is_made_under_or_deleted_from_someone_else(hub):
    hub.world.tokens["other"] = dataclasses.replace(
        hub.world.tokens[hub.tokens[READER]], login="other"
    )
    with pytest.raises(GitHubError, match="belongs to sandbox-user"):
        create_repo(hub.client, "other", ID, str)
    for name in ("precious", f"clivsmcp-{ID}"):
        made = hub.client.send("POST", "/orgs/sandbox-org/repos", {"name": name})
        with pytest.raises(GitHubError, match="does not bear our mark"):
            delete_repo(hub.client, made["full_name"])
    assert len(hub.world.repos) == 2


def test_every_page_is_read_and_waiting_has_an_end(hub):
    repo = SandboxRepo(hub.client, hub.client, create_repo(hub.client, "sandbox-org", ID, str))
    for number in range(120):
        hub.world.repos[repo.full_name].add_issue(f"Issue {number}", None, "sandbox-user")
    assert len(repo.get_all("issues")) == 120
    with pytest.raises(GitHubError, match="still cannot see pulls"):
        repo.wait_until("pulls", timeout=0)


def refusal(status, message="no", **headers):
    return JSONResponse(
        {"message": message}, status, {k.replace("_", "-"): v for k, v in headers.items()}
    )


def test_rate_limits_are_waited_out_and_a_write_is_never_repeated(hub, waits):
    secondary = refusal(403, "You have exceeded a secondary rate limit")
    hub.faults += [refusal(429, retry_after="7"), secondary, refusal(502)]
    assert hub.client.send("GET", "/user")["login"] == "sandbox-user"
    assert waits == [7, 120, 4]
    hub.faults += [refusal(502), refusal(502)]
    with pytest.raises(GitHubError, match="502"):
        hub.client.send("POST", "/user/repos", {"name": "a"})
    assert len(hub.faults) == 1
    hub.faults += [secondary] * 9
    with pytest.raises(GitHubError, match="secondary rate limit"):
        hub.client.send("GET", "/user")


def test_writes_take_turns_and_keep_within_the_hour(waits):
    inside, most = [], []

    def write():
        with Limiter("token", "writes", 1, 6).turn():
            inside.append(1)
            threading.Event().wait(0.01)
            most.append(len(inside))
            inside.pop()

    writers = [threading.Thread(target=write) for _ in range(7)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, writers))
    assert most == [1] * 7
    assert waits[0] <= 0 and all(wait <= 1 for wait in waits[1:6]) and waits[6] > 3000


@pytest.mark.parametrize(
    ("variable", "grants", "message"),
    [
        (
            CONTROLLER,
            {"administration": "read"},
            f"{CONTROLLER} lacks the permission Administration",
        ),
        (CONTROLLER, {"workflows": None}, "lacks the permission Workflows: write"),
        (READER, {"issues": None}, f"{READER} lacks the permission Issues: read"),
        (READER, {"contents": "write"}, "must be read-only"),
        (READER, {"issues": "write"}, "must be read-only"),
        (WRITER, {"pull_requests": "read"}, f"{WRITER} lacks the permission Pull requests: write"),
        (WRITER, None, f"does not accept {WRITER}"),
    ],
)
def test_the_preflight_names_what_is_missing(hub, waits, tmp_path, variable, grants, message):
    token = hub.world.tokens.pop(hub.tokens[variable])
    if grants:
        hub.world.tokens[hub.tokens[variable]] = dataclasses.replace(
            token, grants=token.grants | grants
        )
    with pytest.raises(Exception, match=message):
        check_account([READER, WRITER], "session", tmp_path, tmp_path)
    assert (hub.world.repos, leftovers()) == ({}, [])


@pytest.fixture
def real(stubbed, hub):
    stubbed.configure('plugins = ["stub_agent"]\ngithub = true', ARM)
    stubbed.write("conftest.py", f"import {clients.__name__} as client\nclient.WRITE_GAP = 0")
    return stubbed


def test_a_missing_variable_is_named_before_any_trial(real, monkeypatch):
    real.tasks("@pytest.mark.trial(tier=2)\ndef test_a(trial, github_repo): ask(trial)")
    monkeypatch.delenv(WRITER)
    assert f"{WRITER} is not set" in real.run().out
    monkeypatch.setenv(WRITER, os.environ[CONTROLLER])
    assert "which no agent may have" in real.run().out
    real.configure(f'github = true\nsecrets = ["{CONTROLLER}"]', ARM)
    assert f"{CONTROLLER} may not reach an agent" in real.run().out
    assert real.starts() == []


def test_the_tier_picks_the_token_and_back_ends_never_mix(real, hub):
    real.tasks(f"""
        @pytest.mark.trial(tier=1)
        def test_reads(trial, github_repo):
            ask(trial)
            assert trial.env["GH_TOKEN"] == os.environ["{READER}"]

        @pytest.mark.trial(tier=2)
        def test_writes(trial, github_repo):
            ask(trial)
            assert trial.env["GH_TOKEN"] == os.environ["{WRITER}"]

        def test_absent(trial, github_repo):
            ask(trial)
            github_repo.send("GET", "issues/999", None)

        def test_fault(trial, github_repo):
            ask(trial)
            trial.check("unmet", False)
            github_repo.send("POST", "issues", {{"title": " "}})
    """)
    real.run()
    assert real.outcomes() == {
        "reads[skill-1]": "clean",
        "writes[skill-1]": "clean",
        "absent[skill-1]": "failed",
        "fault[skill-1]": "error",
    }
    assert {result["backend"] for result in real.results().values()} == {"github:real"}
    assert (hub.world.repos, leftovers()) == ({}, [])
    assert (
        "the back end was github:real and is now github:local"
        in real.run("--clivsmcp-github=local").out
    )
    real.run("--clivsmcp-github=local", run="local")
    assert (
        "one mode, design and back end"
        in real.cli("compare", real.folder(), real.folder("local")).out
    )


def test_an_outage_that_the_agent_meets_is_an_error(real):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "notes"}}
    reply = {
        "type": "tool_result",
        "tool_use_id": "t",
        "is_error": True,
        "content": "HTTP 503: busy",
    }
    events = [
        {"type": "assistant", "message": {"content": [call]}},
        {"type": "user", "message": {"content": [reply]}},
    ]
    program = "".join(f"echo '{json.dumps(event)}';" for event in [*events, {"type": "result"}])
    real.tasks(f"def test_a(trial, github_repo): ask(trial, program={program!r}); assert False")
    real.run()
    assert real.result()["error"] == "the service behind Bash had a fault: HTTP 503"


def test_clean_deletes_the_repository_of_a_killed_run(real, hub):
    real.tasks("def test_a(trial, github_repo): ask(trial, sleep=60)")
    process = real.begin()
    wait_until(real.starts)
    os.killpg(process.pid, signal.SIGKILL)
    real.finish(process)
    assert len(hub.world.repos) == 1
    assert "github_pat_" not in "".join(file.read_text() for file in leftovers() if file.is_file())
    assert real.cli("clean").returncode == 0
    assert (hub.world.repos, leftovers()) == ({}, [])


def test_a_removal_does_not_wait_behind_other_writes(hub, tmp_path):
    created = create_repo(hub.client, hub.world.owner, ID, lambda name: None)
    command = removal_command(Host.configured().api, created["full_name"], tmp_path)
    with Limiter(hub.tokens[CONTROLLER], "writes", 1, 400).turn():
        subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    assert hub.client.find(f"/repos/{created['full_name']}") is None
