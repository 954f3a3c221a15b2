"""Runs in the isolated and the deployed design."""

import json

import pytest

from helpers import ARMS

STUB = 'plugins = ["stub_agent"]\n'
DEPLOYED = 'design = "deployed"\n'
BOTH = """
[arms.both]
kind = "both"
commands = ["notes"]
config = "servers.json"
"""


def report(project, run="r"):
    return json.loads(project.cli("report", project.folder(run), "--format", "json").out)


@pytest.mark.slow
def test_a_deployed_run_compares_its_baseline_and_counts_use(project):
    project.configure(STUB + DEPLOYED, ARMS + BOTH)
    project.tasks("""
        CLI, MCP = ["Bash", {"command": "notes get 1 | cut -c1"}, "n"], ["mcp__notes__get", {}, "n"]

        def test_a(trial):
            calls = {"skill": [[CLI], [CLI], []], "mcp": [[MCP]] * 3, "baseline": [[]] * 3,
                     "both": [[CLI], [MCP, CLI], [CLI]]}
            ask(trial, calls=calls[trial.arm][trial.number - 1])
            assert trial.arm != "baseline" or trial.number == 1
    """)
    done = project.run("--trials", "3", "--clivsmcp-min-clean", "100%")
    assert (done.returncode, "10 passed, 2 xfailed" in done.out) == (0, True)
    results = project.results()
    assert {result["design"] for result in results.values()} == {"deployed"}
    assert [results[f"a[both-{n}]"]["used"] for n in (1, 2)] == [["cli"], ["cli", "mcp"]]
    assert project.junit()["test_a[both-2]"][1]["used"] == "cli,mcp"

    found = report(project)
    assert found["design"] == "deployed"
    against_baseline = {s["a"]: s["difference"] for s in found["success"] if s["b"] == "baseline"}
    assert against_baseline == dict.fromkeys(["skill", "mcp", "both"], pytest.approx(2 / 3))
    assert found["verdicts"][0]["tokens"]["pairs"] == 3, "the trial that ignored its tool stays"
    adoption = {each["arm"]: each for each in found["adoption"]}
    assert (adoption["skill"]["used"]["count"], adoption["baseline"]["used"]) == (2, None)
    chose = {name: rate["count"] for name, rate in adoption["both"]["chose"].items()}
    assert chose == {"cli": 2, "mcp": 0, "both": 1, "neither": 0}
    assert "chose the CLI" in project.full_report()
    assert "skill did not use its tool in 1 of 3 trials." in done.out


@pytest.mark.slow
def test_a_run_keeps_to_one_design(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "mcp", "--design", "deployed")
    refused = stubbed.run("--arm", "skill", "--design", "isolated")
    assert refused.returncode == 4 and "the design was deployed and is now isolated" in refused.out
    stubbed.run("--arm", "skill")
    assert {result["design"] for result in stubbed.results().values()} == {"deployed"}

    stubbed.run("--arm", "mcp", run="other")
    for command in ("compare", "report"):
        assert stubbed.cli(command, stubbed.folder(), stubbed.folder("other")).returncode == 2
    refused = stubbed.run("--design", "deployed", "--single-cli-command", run="third")
    assert "a rule of the isolated design" in refused.out


def test_a_tasks_own_commands_find_every_program(stubbed):
    stubbed.configure(STUB + DEPLOYED)
    check = "{command: notes get 1, equals: note 1 is blue}"
    stubbed.write(
        "tasks/a.md", f"---\nsetup: notes get 1\nmay_do_nothing: true\nchecks: [{check}]\n---\n{{}}"
    )
    stubbed.run("--arm", "mcp")
    assert stubbed.outcomes() == {"a[mcp-1]": "clean"}
