"""The real Claude Code on the live path, against a test API with a dummy key."""

import json
import sys
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from held_clock import time_from_fault
from helpers import ARMS, leftovers, weekly
from model_api import bash
from notes.server import respond
from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.agents.claude.runner import pinned_claude
from pytest_clivsmcp.agents.pins import CLAUDE
from pytest_clivsmcp.agents.streams import WITHHELD

TASK = "def test_a(trial): assert trial.run('--help, please').answer == 'Done.'"


def test_a_live_trial_is_measured_exactly(project, api):
    project.tasks(TASK)
    api.steps = [("Skill", {"skill": "notes"}), bash("notes get 7")]
    assert project.run("--arm", "skill", run="named-run").returncode == 0
    result = project.result("named-run")
    output = api.output_sent
    assert result["tokens"] == {
        "input": 30,
        "cache_write": 600,
        "cache_read": 18_000,
        "output": output,
        "total": 18_630 + output,
        "exact": True,
    }
    assert result["cost_usd"] == pytest.approx((60 + 1500 + 1800 + 10 * output) / 1e6)
    assert (result["turns"], result["start_context"], result["peak_context"]) == (3, 3210, 9210)
    assert (result["mode"], result["skill_used"], result["tool_search"]) == ("live", True, True)
    assert result["agent"] == {
        "name": "claude",
        "version": CLAUDE.version,
        "model": "claude-sonnet-5-6",
        "prices": {},
        "free": False,
        "context_window": None,
        "knows_model": True,
        "code_mode": None,
        "bytes_per_token": 2.98,
    }
    assert len(api.requests) == 3, "the preflight must not reach the user's API"
    assert api.headers[0]["x-api-key"] == api.KEY
    assert api.replies()[1] == "note 7 is blue"
    assert result["seed"] not in json.dumps(api.requests)
    assert "named-run" not in json.dumps(api.requests)
    assert leftovers() == []


@pytest.mark.parametrize("search", [True, False])
def test_each_arm_gets_its_own_tools(project, api, search):
    project.tasks(TASK)
    project.configure(f"tool_search = {str(search).lower()}")
    project.run()
    offered = [{tool["name"] for tool in request["tools"]} for request in api.requests]
    served = {f"mcp__notes__{name}" for name in ("get", "variables", "die")}
    assert [tools - {"DeferredToolPlaceholder"} for tools in offered] == [
        {"Bash", "Skill", "Read", "Write"},
        {"Read", "Write", "ToolSearch"} if search else {"Read", "Write", *served},
        {"Read", "Glob", "Grep", "Write"},
    ]
    assert {result["tool_search"] for result in project.results().values()} == {search}


def plant_user_settings(project):
    home = Path.home()
    hook = {"hooks": [{"type": "command", "command": "echo PLANTED hook"}]}
    for place in (home, project.root):
        (place / ".claude/skills/planted").mkdir(parents=True)
        (place / ".claude/skills/planted/SKILL.md").write_text("---\ndescription: PLANTED\n---\n")
        (place / ".claude/settings.json").write_text(
            json.dumps({"hooks": {"SessionStart": [hook]}})
        )
        for name in ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"):
            (place / name).write_text("PLANTED memory")


@pytest.mark.parametrize(
    "variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"]
)
def test_tools_get_the_arms_variables_and_nothing_of_the_users(project, api, monkeypatch, variable):
    project.skip_preflight()
    plant_user_settings(project)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for name, value in ((variable, api.KEY), ("OTHER", "PLANTED"), ("NOTES_TOKEN", "tool-secret")):
        monkeypatch.setenv(name, value)
    project.configure('secrets = ["NOTES_TOKEN"]\nenv = {FIXED = "fixed-value"}')
    project.tasks("def test_a(trial): trial.env['MINE'] = 'per-trial'; trial.run('Go.')")
    for arm, step in (("skill", bash("env")), ("mcp", ("mcp__notes__variables", {}))):
        api.steps = [step]
        project.run("--arm", arm, "--clivsmcp-confine=off")
        (seen,) = api.replies()
        assert all(value in seen for value in ("tool-secret", "fixed-value", "per-trial"))
        assert api.KEY not in seen
        assert api.KEY in str(api.headers[-1])
    assert "PLANTED" not in json.dumps(api.requests)
    assert "tool-secret" not in project.stored_text()


def test_a_saved_login_is_used_only_without_confinement(project, api, monkeypatch, bwrap):
    plant_user_settings(project)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    login = {"accessToken": api.KEY, "expiresAt": 4 * 10**12, "scopes": ["user:inference"]}
    (Path.home() / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    project.tasks(TASK)
    assert "claude setup-token" in project.run("--arm", "skill").out
    assert project.run("--arm", "skill", "--clivsmcp-confine=off").returncode == 0
    assert api.headers[0]["authorization"] == f"Bearer {api.KEY}"
    assert "PLANTED" not in json.dumps(api.requests)


def test_a_rehearsal_never_sees_a_credential(project, api):
    project.tasks(f"""
        def script(prompt, arm):
            return (yield Shell("cat /proc/$PPID/environ; env")).text

        def test_a(trial):
            seen = trial.run("Go.", rehearsal=script).answer
            assert "CLIVSMCP_TRIAL" in seen and {api.KEY!r} not in seen
    """)
    project.run("--arm", "skill", "--rehearse")
    assert (project.result()["passed"], api.requests) == (True, [])


def test_an_http_server_can_be_a_per_trial_one(project, api):
    project.skip_preflight()

    async def endpoint(request):
        message = await request.json()
        return JSONResponse(respond(message)) if "id" in message else Response(status_code=202)

    project.server(url="${NOTES_URL}/mcp")
    project.configure('probe_env = {NOTES_URL = "http://127.0.0.1:1"}')
    api.steps = [("mcp__notes__get", {"number": 3})]
    with serving(Starlette(routes=[Route("/mcp", endpoint, methods=["POST"])])) as url:
        project.tasks(f"def test_a(trial): trial.env['NOTES_URL'] = {url!r}; trial.run('Go.')")
        assert project.run("--arm", "mcp").returncode == 0
    assert api.replies() == ["note 3 is blue"]


def test_a_model_without_a_known_price_has_unknown_cost(project, api):
    project.skip_preflight()
    project.tasks(TASK)
    project.run("--arm", "mcp", "--model", "in-house-model")
    assert api.requests[0]["model"] == "in-house-model"
    assert (project.result()["outcome"], project.result()["cost_usd"]) == ("clean", None)


@pytest.mark.parametrize(("status", "cause"), [(401, "401"), (403, "403"), (400, "Credit balance")])
def test_a_bad_key_or_no_credit_stops_the_run(project, api, status, cause):
    project.skip_preflight()
    project.tasks(TASK)
    api.fault = lambda turn, request: status
    done = project.run("--arm", "mcp", "--trials", "5")
    assert done.returncode == pytest.ExitCode.INTERRUPTED
    assert cause in project.result()["error"]
    assert len(api.requests) <= 3, "Claude Code's own ten retries take three minutes"


def test_a_rate_limit_that_passes_costs_the_agent_nothing(project, api):
    project.skip_preflight()
    project.tasks(TASK)
    api.fault = lambda turn, request: {1: 429, 2: 529}.get(len(api.requests))
    project.run("--arm", "mcp")
    result = project.result()
    assert (result["outcome"], result["turns"]) == ("clean", 1)
    assert result["backoff_seconds"] > 1


@pytest.mark.parametrize(
    ("retries", "timeout", "cause"), [("1", "60", "429"), ("10", "3", "waiting to retry")]
)
def test_a_rate_limit_that_stays_is_an_error(project, api, monkeypatch, retries, timeout, cause):
    project.skip_preflight()
    project.tasks(TASK)
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", retries)
    api.steps = [bash("notes")]
    time_from_fault(project, api, 429, turn=1)
    project.run("--arm", "skill", "--clivsmcp-timeout", timeout)
    result = project.result()
    assert (result["outcome"], result["passed"], result["tokens"]["input"]) == ("error", None, 10)
    assert cause in result["error"]


@pytest.mark.parametrize("confine", ["require", weekly("off")], indirect=True)
def test_a_timeout_keeps_its_totals_and_names_a_stall(project, api, confine):
    project.skip_preflight()
    project.tasks(TASK)
    api.steps = [bash("notes")]
    time_from_fault(project, api, "hang", turn=1)
    project.run("--arm", "skill", "--clivsmcp-timeout", "2", confine)
    result = project.result()
    assert (result["outcome"], result["stalled"], result["turns"]) == ("timeout", True, 1)
    assert (result["tokens"]["output"], result["tokens"]["exact"]) == (api.output_sent, False)
    assert result["cost_usd"] > 0, "only SIGINT makes Claude Code report its cost"
    assert leftovers() == []


def test_a_request_that_the_api_breaks_off_is_not_the_agents(project, api):
    project.skip_preflight()
    project.tasks(TASK)
    api.steps = [bash("notes")]
    api.fault = lambda turn, request: "midway" if len(api.requests) == 2 else None
    project.run("--arm", "skill")
    result = project.result()
    assert (len(api.requests), result["outcome"], result["turns"]) == (3, "clean", 2)
    assert (result["tokens"]["input"], result["tokens"]["exact"]) == (20, False)


def test_a_prompt_taken_for_a_slash_command_is_an_error(project, api):
    project.skip_preflight()
    project.tasks("def test_a(trial): trial.run('/cost is wrong on the page')")
    project.run("--arm", "mcp")
    assert "slash command" in project.result()["error"]


def test_the_turn_limit_is_a_failure(project, api):
    project.skip_preflight()
    project.tasks(TASK)
    project.configure("max_turns = 2")
    api.steps = [bash("notes")] * 5
    project.run("--arm", "skill")
    assert (project.result()["outcome"], project.result()["turns"]) == ("failed", 2)


def test_a_server_that_dies_midway_is_scored(project, api):
    project.skip_preflight()
    project.tasks("def test_a(trial): assert not trial.run('Go.').tool_calls[0].is_error")
    api.steps = [("mcp__notes__die", {})]
    project.run("--arm", "mcp")
    assert project.result()["outcome"] == "failed"
    assert "note: the MCP server was lost in call 1, mcp__notes__die" in project.result()["detail"]


def test_a_server_that_fails_in_one_trial_is_an_error_at_once(project, api):
    project.server(command=sys.executable, args=["${SCRIPT}"])
    project.configure('probe_env = {SCRIPT = "server.py"}')
    project.tasks("def test_a(trial): trial.env['SCRIPT'] = 'absent'; trial.run('Go.')")
    api.fault = lambda turn, request: "hang"
    project.run("--arm", "mcp")
    assert "notes did not connect" in project.result()["error"]
    assert len(api.requests) <= 1


def test_an_extra_tool_is_an_error(project, api, tmp_path):
    real = pinned_claude({})
    (wrapper := tmp_path / "claude").write_text(f'#!/bin/sh\nexec {real} "$@" --tools Bash,Write\n')
    wrapper.chmod(0o755)
    project.tasks(TASK)
    done = project.run("--arm", "mcp", "--clivsmcp-claude", wrapper, "--clivsmcp-confine=off")
    assert "tools that are not the arm's: Bash" in done.out
    assert (done.returncode, api.requests) == (4, [])


def test_verify_arms(project, monkeypatch):
    done = project.cli("verify-arms", "notes")
    assert done.returncode == 0
    for line in (
        "tools: Bash, Read, Skill, ToolSearch, Write",
        "server notes: connected",
        "skill: notes",
        "    get()",
    ):
        assert line in done.out

    project.configure(arms=ARMS.replace('"baseline"', '"baseline"\ntools = ["Raed"]'))
    project.write("skill/more.md", "```sh\nnotes get <id>\nnotes get 1 | base64 -d\n```\n")
    project.write("server.py", "raise ValueError('bad database 123456')")
    monkeypatch.setenv("NOTES_TOKEN", "123456")
    done = project.cli("verify-arms", "notes")
    said = " ".join(done.out.split())
    assert (done.returncode, said.count("FAULTY"), said.count("fault:")) == (1, 3, 3)
    for fault in ("lacks Raed", "more.md starts base64", "bad database [redacted:NOTES_TOKEN]"):
        assert fault in said
    assert project.cli("verify-arms", "notes", "--arm", "nope").returncode == 2
    assert leftovers() == []


def test_a_skill_saved_on_windows_loads(project, api):
    skill = project.experiment / "skill/SKILL.md"
    text = skill.read_text().replace("name:", "user-invocable: false\nname:")
    skill.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    project.tasks(TASK)
    project.run("--arm", "skill")
    assert "- notes: Read notes with the notes command." in json.dumps(api.requests[0])


def test_json_logs(project, api, monkeypatch):
    monkeypatch.setenv("LOG_FORMAT", "json")
    project.tasks(TASK)
    done = project.run("--arm", "mcp", "-n", "1")
    logs = [json.loads(line) for line in done.out.splitlines() if line.startswith('{"')]
    assert [(log["arm"], log.get("outcome")) for log in logs] == [("mcp", None), ("mcp", "clean")]


def test_real_streams_lose_deltas_and_outside_reads(project, api, tmp_path):
    (outside := tmp_path / "diary").write_text("dear diary")
    project.tasks("def test_a(trial): trial.run('Go.')")
    api.steps = [bash(f"cat {outside}"), bash("echo mine > own; cat $PWD/own")]
    project.run("--arm", "skill", "--clivsmcp-confine=off")
    assert api.replies() == ["dear diary", "mine"]
    stored = project.stored_text()
    assert "dear diary" not in stored
    assert "content_block_delta" not in stored
    assert stored.count(WITHHELD) == 1
    before = project.result()
    assert "0 changed" in project.cli("recompute", project.folder()).out
    assert "redacted 0 files" in project.cli("redact", project.folder()).out
    assert project.result() == before


def test_only_the_arms_own_instructions_reach_the_model(project, api):
    project.skip_preflight()
    project.write("AGENTS.md", "OWN instructions")
    stray = "mkdir sub; echo STRAY | tee CLAUDE.md sub/CLAUDE.md; echo opened > sub/x"
    arms = ARMS.replace('skill = "skill"', 'instructions = "AGENTS.md"')
    project.configure(f'setup = "{stray}"', arms)
    project.tasks(TASK)
    api.steps = [("Read", {"file_path": "sub/x"})]
    project.run("--arm", "skill")
    told = json.dumps(api.requests[-1])
    assert (told.count("OWN instructions"), "opened" in told, "STRAY" in told) == (1, True, False)
