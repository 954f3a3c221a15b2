"""Limits on dollars, which must hold while a trial is running."""

import json

import pytest

from model_api import bash

# Each request of the test API reads 3,000 more tokens from the cache. Only those have a price.
PRICES = "prices.claude-sonnet-5-6 = {input = 0, output = 0, cache_write = 0, cache_read = 100}"


def billed(api):
    return round(api.billed["cache_read_input_tokens"] * 100 / 1e6, 6)


@pytest.fixture(params=["relayed", "direct"])
def looping(project, api, request, monkeypatch):
    """Its requests cost $0.30, $0.60, $0.90 and so on."""
    if request.param == "direct":  # a subscription's token does not pass through us
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", api.KEY)
    api.steps = [bash("sleep 0.2")] * 20
    project.skip_preflight()
    project.configure(PRICES)
    project.tasks("def test_a(trial): trial.run('Go.')")
    return project


def test_a_trial_at_its_own_limit_is_a_timeout(looping, api):
    looping.run("--arm", "skill")
    result = looping.result()
    assert (result["outcome"], result["cost_usd"], billed(api)) == ("timeout", 6.3, 6.3)
    assert "limit of $5 for one trial" in result["detail"]
    assert looping.cli("recompute", looping.folder()).returncode == 0
    assert looping.result() == result


def test_a_trial_that_the_budget_cuts_is_not_scored_and_runs_again(looping, api):
    done = looping.run("--arm", "skill", "--trials", 2, "--budget", 1)
    assert (billed(api), looping.results()) == (1.8, {})
    assert [verdict for verdict, _ in looping.junit().values()] == ["skipped", "skipped"]
    assert "the budget is reached ($1.80 counted, of $1)" in done.out
    (cut,) = looping.folder().glob("attempts/*/*/*/*/result.json")
    assert json.loads(cut.read_bytes())["cost_usd"] == 1.8

    api.steps = []
    looping.run("--arm", "skill", "--trials", 2, "--budget", 2)
    assert looping.outcomes() == {"a[skill-1]": "clean"}  # a finished trial is kept


def test_workers_share_the_budget_while_their_trials_run(project, api):
    api.steps = [bash("sleep 0.2")] * 20
    project.skip_preflight()
    project.configure(f"max_cost = 100\n{PRICES}")
    project.tasks("def test_a(trial): trial.run('Go.')")
    project.run("--arm", "skill", "--trials", 4, "--budget", 5, "-n", 2)
    longest = max(sum(m["role"] == "assistant" for m in each["messages"]) for each in api.requests)
    assert 5 <= billed(api) <= 5 + 2 * 0.3 * (longest + 1)
    attempts = project.folder().glob("attempts/*/*/*/*/result.json")
    counted = sum(json.loads(file.read_bytes())["cost_usd"] or 0 for file in attempts)
    assert counted == pytest.approx(billed(api))


def test_without_a_budget_each_command_stops_at_25_dollars(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, cost=10)")
    done = stubbed.run("--arm", "mcp", "--trials", 7)
    assert "stops at $25" in done.out
    assert "$30.00 counted, of the default $25" in done.out
    assert len(stubbed.results()) == 3
    stubbed.run("--arm", "mcp", "--trials", 7)
    assert len(stubbed.results()) == 6
