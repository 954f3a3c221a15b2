"""Models that are newer than the real agents."""

import json

import pytest

from helpers import assert_refused
from pytest_clivsmcp.agents.pins import CLAUDE

TASK = "def test_a(trial): trial.run('Go.')"
PINNED = f'npm = ["{CLAUDE.package}@{CLAUDE.version}"]'


@pytest.mark.parametrize(
    ("agent", "model", "package"),
    [("claude", "claude-sonnet-99", CLAUDE.package), ("codex", "gpt-99", "@openai/codex")],
)
def test_a_model_that_our_pin_does_not_know_is_refused(
    project, api, monkeypatch, agent, model, package
):
    monkeypatch.setenv("OPENAI_API_KEY", api.KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    project.tasks(TASK)
    done = project.run("--arm", "baseline", "--agent", agent, "--model", model)
    assert_refused(
        project, done, f"does not know the model {model}", f'npm = ["{package}@VERSION"]'
    )
    assert api.requests == []


def test_it_is_noticed_where_no_arm_gets_as_far_as_the_model(project, api):
    project.server(url="${NOTES_URL}/mcp")
    project.configure('probe_env = {NOTES_URL = "http://127.0.0.1:1"}')
    project.tasks(TASK)
    done = project.run("--arm", "mcp", "--model", "claude-sonnet-99")
    assert_refused(project, done, "does not know the model")


@pytest.mark.parametrize(
    ("top", "model"), [(PINNED, "claude-sonnet-99"), ("", "us.anthropic.claude-sonnet-99")]
)
def test_a_chosen_version_or_a_clouds_name_runs_and_the_report_says_so(project, api, top, model):
    project.configure(top)
    project.tasks(TASK)
    done = project.run("--arm", "baseline", "--model", model)
    assert (project.result()["outcome"], api.requests[0]["model"]) == ("clean", model)
    warning = f"claude {CLAUDE.version} did not know the model {model},"
    assert warning in " ".join(done.out.split()) and warning in project.full_report()
    report = json.loads(project.cli("report", project.folder(), "--format", "json").out)
    assert report["agent"]["knows_model"] is False


def test_the_run_stops_when_the_api_wants_a_newer_agent(project, api):
    project.skip_preflight()
    project.tasks(TASK)
    api.fault = lambda turn, request: "too old"
    done = project.run("--arm", "mcp", "--trials", "6")
    assert (done.returncode, len(api.requests)) == (pytest.ExitCode.INTERRUPTED, 1)
    assert 'put npm = ["@anthropic-ai/claude-code@9.0.1"] at the top of' in done.out
    assert "claude update" not in done.out
