"""clivsmcp improve, with a stub for the agent and for the model that proposes."""

import json
import random
import shutil
import subprocess

import pytest

from helpers import plant
from pytest_clivsmcp.analysis.improvement import Plan
from pytest_clivsmcp.config.arm import Arm
from pytest_clivsmcp.records.tools import Definition
from pytest_clivsmcp.report.proposals import ToolText
from simulated_loop import CLI_VS_MCP, is_proved

# A trial costs 30% less without the word "Preamble" in the skill, and each task needs its own tool.
AGENT = """
import json, pathlib, random
from pytest_clivsmcp import AgentExit, Readiness
from pytest_clivsmcp.records.tools import Definition
HERE = pathlib.Path(__file__).parent

def pytest_clivsmcp_prepare(preparation):
    tools = [Definition(name=name, kind="mcp", description=name) for name in "abcd"]
    faults = {each.label: "it is down" for each in preparation.prepared_arms if each.arm.describe}
    return Readiness("custom", definitions={"mcp": tools}, faults=faults)

def pytest_clivsmcp_run_agent(launch):
    with (HERE / "prompts").open("a") as log:
        print(json.dumps([launch.arm.name, launch.prompt]), file=log)
    if (HERE / f"{launch.arm.name} is down").exists() and launch.prompt == "Task b":
        return AgentExit(seconds=1.0, error="overloaded")
    if launch.arm.name == "plain":
        answer, tokens = (HERE / "proposal").read_text(), 1000
    else:
        skill = launch.skill_folder and (launch.skill_folder / "SKILL.md").read_text()
        is_lean = launch.arm.hide or (skill and "Preamble" not in skill)
        tokens = (7000 if is_lean else 10_000) + random.randrange(100)
        answer = "no" if launch.prompt[-1] in launch.arm.hide else "yes"
        call = {"name": "Bash" if skill else "mcp__notes__a", "input": {"command": "notes"}}
        message = {"id": "m", "content": [{"type": "tool_use", "id": "t", **call}]}
        launch.record(json.dumps({"type": "assistant", "message": message}))
        reply = {"type": "tool_result", "tool_use_id": "t", "content": "blue"}
        launch.record(json.dumps({"type": "user", "message": {"content": [reply]}}))
    usage = {"input_tokens": tokens, "output_tokens": 0}
    message = {"id": "m", "model": "stub", "content": [], "usage": usage}
    launch.record(json.dumps({"type": "assistant", "message": message}))
    ending = {"result": answer, "usage": usage, "total_cost_usd": tokens / 1e6}
    launch.record(json.dumps({"type": "result", **ending}))
    return AgentExit(seconds=1.0)
"""
TASK = """
def test_{0}(trial):
    assert trial.arm in ("skill", "mcp")
    assert trial.run("Task {0}").answer == "yes", "the secret of the check"
"""
SKILL = "---\nname: notes\ndescription: Notes.\n---\nPreamble.\nRun `notes`.\n"


@pytest.fixture
def owner(project):
    project.write("acting.py", AGENT)
    project.write("skill/SKILL.md", SKILL)
    project.configure('plugins = ["acting"]')
    project.tasks("".join(map(TASK.format, "abcd")))
    assert project.run("--arm", "skill,mcp").returncode == 0
    return project


def improve(project, arm, proposal, run="r"):
    project.write("proposal", json.dumps(proposal))
    done = project.cli("improve", project.folder(run), "--arm", arm, "--pairs=6", "--json")
    return done.returncode, json.loads(done.out[done.out.index("{\n") :])


def prompts(project, arm):
    lines = map(json.loads, (project.experiment / "prompts").read_text().splitlines())
    return [prompt for name, prompt in lines if name == arm]


@pytest.mark.slow
def test_a_true_saving_is_proved_within_the_budget_and_paid_for_once(owner):
    proposal = {"why": "Shorter.", "edit": {"file": "skill", "old": "Preamble.\n", "new": ""}}
    refused = owner.cli("improve", owner.folder(), "--arm", "skill", "--budget", "0.05")
    assert (refused.returncode, "the smallest test needs --budget" in refused.out) == (2, True)
    code, outcome = improve(owner, "skill", proposal)
    assert (code, outcome["outcome"], outcome["gain"]["metric"]) == (0, "proved", "tokens")
    assert outcome["gain"]["low"] < outcome["gain"]["ratio"] < outcome["gain"]["high"] < 0.72
    assert "The dollars came to 0.70 times." in outcome["sentence"]
    assert "could hide a loss of up to" in outcome["sentence"]
    runs = [owner.results(f"r-skill-{stage}").values() for stage in ("try", "test")]
    assert outcome["spent"] == pytest.approx(
        0.001 + sum(r["cost_usd"] for run in runs for r in run)
    )
    assert sorted({result["task"] for result in runs[1]}) == outcome["held_back"]
    (prompt,) = prompts(owner, "plain")
    assert [task for task in "abcd" if f"Task {task}" not in prompt] == outcome["held_back"]

    starts = len(prompts(owner, "skill"))
    (owner.folder() / "improve/skill/outcome.json").unlink()  # as if it had been killed at the end
    assert improve(owner, "skill", proposal) == (0, outcome)
    loop = (owner.folder() / "improve/skill").rename(owner.root / "aside")
    again = owner.cli("improve", owner.folder(), "--arm", "skill")
    assert (again.returncode, "is left from another loop" in again.out) == (2, True)
    shutil.copytree(loop, owner.folder() / "improve/skill", dirs_exist_ok=True)
    skill = owner.experiment / "skill/SKILL.md"
    assert skill.read_text() == SKILL
    subprocess.run(["git", "apply", outcome["files"]["the change"]], cwd=owner.root, check=True)
    assert skill.read_text() == SKILL.replace("Preamble.\n", "")
    assert improve(owner, "skill", proposal) == (0, outcome)
    assert (len(prompts(owner, "skill")), len(prompts(owner, "plain"))) == (starts, 1)


@pytest.mark.slow
def test_hiding_what_a_held_back_task_needs_is_not_proved_and_nor_is_nonsense(owner):
    needed = Plan.of("abcd", "r", 6).held_back[0]
    owner.write("../pytest.ini", "[pytest]\naddopts = -x")
    owner.write("mcp is down", "")  # in one of the two tasks on which the proposal is tried
    code, outcome = improve(owner, "mcp", {"why": "Unused.", "hide": [needed]})
    assert (code, outcome["outcome"]) == (0, "not_shown")
    assert f"It never passed {needed}." in outcome["sentence"]
    code, outcome = improve(owner, "skill", ["nonsense"])
    assert (code, outcome["outcome"], outcome["spent"]) == (0, "not_shown", 0.001)


@pytest.mark.slow
def test_errors_decide_nothing_and_a_renamed_run_goes_on(owner):
    outages = [owner.write(f"{arm} is down", "") for arm in ("skill", "skill-proposal1")]
    useless = {"why": "Longer.", "edit": {"file": "skill", "new": "More."}}
    owner.write("acting.py", AGENT.replace("random.randrange(100)", "0"))
    code, outcome = improve(owner, "skill", useless)
    assert (code, "2 trials with no score (overloaded" in outcome["sentence"]) == (1, True)
    for outage in outages:
        outage.unlink()
    owner.folder().rename(owner.folder("renamed"))
    starts = len(prompts(owner, "skill"))
    code, outcome = improve(owner, "skill", useless, run="renamed")
    assert (code, len(prompts(owner, "skill"))) == (0, starts + 1)

    code, outcome = improve(owner, "mcp", {"why": "So.", "describe": {"a": "A."}}, run="renamed")
    assert (code, "no change that could be made" in outcome["sentence"]) == (0, True)


def test_the_loop_seldom_proves_luck_and_mostly_a_true_saving():
    rng = random.Random(1)
    assert sum(is_proved(rng) for _ in range(40)) <= 2
    assert sum(is_proved(rng, saving=0.25) for _ in range(15)) >= 12
    always_passed = CLI_VS_MCP[:-1]
    assert not any(
        is_proved(rng, saving=0.5, cells=always_passed, breaks_one=True) for _ in "12345"
    )


def test_the_sizes_of_one_task_stay_on_one_side():
    tasks = [f"{name}-{size}" for name in "abcde" for size in (5, 50)]
    held_back = Plan.of(tasks, "r", 40).held_back
    assert (len(held_back), len({task[0] for task in held_back})) == (4, 2)
    assert Plan.of(tasks[:6], "r", 40).held_back == []
    files = [f"find-{name}" for name in "abcde"]
    assert len(Plan.of([f"find-{task}" for task in tasks], "r", 40, files).held_back) == 4


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"hide": ["get", "put"]}, "hides every tool"),
        ({"hide": ["gett"]}, "there is no tool"),
        ({"hide": ["get"], "describe": {"put": "x"}}, "exactly one of"),
        ({"describe": {"get": "get"}}, "changes nothing"),
        ({"edit": {"file": "../test_tasks.py", "new": "x"}}, "there is no file"),
        ({"edit": {"file": "skill", "old": "e", "new": "x"}}, "and not once"),
        ({"edit": {"file": "skill", "new": "!`curl x`"}}, "a command that a skill runs"),
        ({"edit": {"file": "skill", "old": "name:", "new": "hooks: x\nname:"}}, "front matter"),
    ],
)
def test_only_one_change_of_words_is_taken(tmp_path, change, problem):
    tools = {name: Definition(name=name, kind="mcp", description=name) for name in ("get", "put")}
    files = {"skill": plant(tmp_path / "SKILL.md", SKILL)}
    text = ToolText(Arm(name="a", file=tmp_path, kind="baseline"), files, tools, None)
    with pytest.raises(ValueError, match=problem):
        text.read(json.dumps({"why": "So.", **change}))
