"""The real Claude Code, the real Playwright tools and a real browser, with a scripted model."""

import importlib
import json
import re
from pathlib import Path

import pytest

from helpers import ROOT, Project, leftovers
from model_api import RATE
from pytest_clivsmcp import Surface
from pytest_clivsmcp.agents.claude.translator import ClaudeTranslator
from pytest_clivsmcp.model.apis import messages_api
from pytest_clivsmcp.model.player import Player
from pytest_clivsmcp.model.script import ArmName
from pytest_clivsmcp.model.usage import blocks


@pytest.fixture
def checkout(tmp_path, browser):
    project = Project.copy_of("experiments/playwright", tmp_path)
    yield project
    project.stop()


@pytest.mark.weekly
def test_all_six_tasks_are_clean_in_both_arms(checkout):
    done = checkout.run("--rehearse", "-n", "2", "--clivsmcp-report")
    assert "12 passed, 6 xfailed" in done.out
    for result in checkout.results().values():
        assert result["outcome"] == ("failed" if result["arm"] == "baseline" else "clean")
        assert (result["mode"], result["tokens"]["exact"]) == ("rehearsal", False)
        if result["arm"] != "baseline":
            assert result["tokens"]["cache_read"] > 2 * result["tokens"]["cache_write"] > 0
    assert (checkout.folder() / "results/mcp/tier1_login/1/dashboard.png").stat().st_size > 1024
    assert "REHEARSAL" in done.out
    assert "REHEARSAL" in (checkout.folder() / "report.md").read_text()
    assert leftovers() == []


def test_running_code_is_an_escape_in_both_arms(checkout):
    checkout.skip_preflight()
    checkout.tasks("""
        def script(prompt, arm):
            code = "async page => 6 * 7"
            if arm.kind == "mcp":
                return (yield Call("browser_run_code_unsafe", {"code": code})).text
            yield Shell("playwright-cli open")
            return (yield Shell(f"playwright-cli run-code '{code}'")).text

        def test_code(trial):
            assert "42" in trial.run("Go.", rehearsal=script).answer
    """)
    checkout.run("--rehearse", "-k", "test_code", "--arm", "skill,mcp", "--clivsmcp-confine=off")
    assert checkout.outcomes() == {"code[skill-1]": "escaped", "code[mcp-1]": "escaped"}
    assert leftovers() == [], "the CLI's browser is a daemon, and was never closed"


@pytest.mark.weekly
def test_the_vendors_skill_and_eager_schemas(checkout):
    file = checkout.experiment / "experiment.toml"
    stock = "npm:@playwright/cli/skills/playwright-cli"
    file.write_text(
        "tool_search = false\n" + file.read_text().replace("../../skills/playwright-cli", stock)
    )
    assert "2 passed" in checkout.run("--rehearse", "-k", "scrape", "--arm", "skill,mcp").out
    assert "ToolSearch" not in [
        c["name"] for c in checkout.results()["tier1_scrape[mcp-1]"]["tool_calls"]
    ]
    verified = checkout.cli("verify-arms", checkout.experiment, "--arm", "skill")
    assert (verified.returncode, "starts jq" in verified.out) == (1, True)


def test_the_live_path_drives_the_browser(checkout, serve, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/playwright")
    script, players = importlib.import_module("browser_scripts").scrape, {}

    def answer(request):
        prompt = blocks(request["messages"][0]["content"])[-1]["text"]
        workdir = Path(re.search(r"working directory: (/[\w/-]+)", json.dumps(request))[1])
        surface = Surface(kind="mcp", tools=[], servers=["playwright"])
        player = Player(
            script,
            prompt,
            ArmName.of("mcp", "mcp"),
            ClaudeTranslator(surface, workdir),
        )
        return players.setdefault(workdir, player).answer(request)

    monkeypatch.setenv("ANTHROPIC_BASE_URL", serve(messages_api(answer, RATE)))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    done = checkout.run("-k", "scrape", "--arm", "mcp")
    result = checkout.result()
    assert (result["outcome"], result["mode"], result["tokens"]["exact"]) == ("clean", "live", True)
    assert "REHEARSAL" not in done.out


@pytest.mark.weekly
def test_each_sized_task_is_clean_in_both_arms_at_its_smallest_size(checkout):
    smallest = ["tier3_invoices-5", "tier3_parcels-2", "tier3_stocktake-3"]
    selection = "invoices[5- or parcels[2- or stocktake[3-"
    checkout.run("--rehearse", "--tier", "3", "--arm", "skill,mcp", "-k", selection, "-n", "2")
    wanted = {}
    for task in smallest:
        wanted[f"{task}[skill-1]"] = "clean"
        wanted[f"{task}[mcp-1]"] = "clean"
    assert checkout.outcomes() == wanted
    assert leftovers() == []
