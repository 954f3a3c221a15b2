"""clivsmcp judge, with the real Claude Code."""

import json

import made_up
from pytest_clivsmcp.store.run_folder import RunFolder


def test_the_real_agent_judges_with_no_tools(project, api):
    finding = {"text": f"The key is {api.KEY}.", "trials": [1]}
    api.answer = json.dumps({"worked": [], "failed": [finding], "improve": []})
    agent = made_up.AGENT.model_copy(update={"model": "claude-sonnet-4-6"})
    run = made_up.store(project.folder(), [made_up.result("mcp")], agent=agent)
    done = project.cli("judge", run)
    assert (done.returncode, [request.get("tools") for request in api.requests]) == (0, [[]])
    assert "Failed: The key is [redacted:ANTHROPIC_API_KEY]. See a[mcp-1]." in done.out
    assert all(api.KEY not in file.read_text() for file in run.glob("judge/*"))
    assert RunFolder(run).opinions()[0].cost_usd > 0


def test_a_rehearsal_can_be_judged_free_but_never_by_accident(project):
    results = [made_up.result(arm, mode="rehearsal") for arm in ("skill", "mcp")]
    run = made_up.store(project.folder(), results, mode="rehearsal")
    refused = project.cli("judge", run)
    assert (refused.returncode, "needs model credentials" in refused.out) == (2, True)
    done = project.cli("judge", run, "--rehearse")
    assert (done.returncode, "(2) skill: A script wrote this" in done.out) == (0, True)
