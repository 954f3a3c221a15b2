"""Generated arms, and servers that we start, with the real bridge and the real agent."""

import json
import shutil
import sys

import pytest

from helpers import ROOT, Project, leftovers
from pytest_clivsmcp.agents.claude.stream import ClaudeReader
from pytest_clivsmcp.cli import main

TOKEN = "hush-0123456789"
TASKS = """
import random, shlex, twin_calls
from pytest_clivsmcp import ToolCall
from pytest_clivsmcp.model.script import Repeat

def add_twice(prompt, arm):
    if arm.kind == "cli":
        yield Shell('''n-tools add-up --step-sizes '[{"by": 2}]' ''')
        command = '''n-tools add_up --step-sizes '[{"by": 3}]' --loud false'''
        return (yield Shell(command)).text
    yield Call("add_up", {"stepSizes": [{"by": 2}]})
    return (yield Call("add_up", {"stepSizes": [{"by": 3}], "loud": False})).text

def test_state(trial):
    assert trial.run("Add.", rehearsal=add_twice).answer.strip() == '{"count":  5.0, "loud": false}'

def shell(command):
    def script(prompt, arm):
        return (yield Shell(command)).text
    return script

@pytest.mark.trial(arms=["skill"])
def test_forbidden(trial):
    command = "echo shared > /tmp/f; n-tools peek --word 5; "
    command += "n-tools for-the-page; n-tools add-up -h; env; n-tools add-up --step-sizes "
    command += '''\\'[{"by": 4}]\\' --loud; n-tools wipe_out'''
    answer = trial.run("Go.", rehearsal=shell(command)).answer
    assert "shared by 5" in answer
    assert "unknown command" in answer and "usage: n-tools add-up" in answer
    assert '{"count":4.0,"loud":true}' in answer
    assert "COUNTER_TOKEN" not in answer and trial.read_text("count.txt") == "4"

@pytest.mark.trial(arms=["skill"])
def test_cut_off(trial):
    trial.run("Go.", rehearsal=shell("n-tools cut-off; sleep 1"))

@pytest.mark.trial(arms=["skill"])
def test_dies(trial):
    assert not trial.run("Go.", rehearsal=shell("n-tools die"))

def revive(prompt, arm):
    for tool, flags in (("die", ""), ("add_up", " --step-sizes []")):
        by_server = Call(tool, {"stepSizes": []})
        reply = yield Shell(f"n-tools {tool}{flags}") if arm.kind == "cli" else by_server
    return reply.text

def test_a_dead_server_is_started_again_in_both_arms(trial):
    assert '"count":  0.0' in trial.run("Go.", rehearsal=revive).answer

def load_skill(prompt, arm):
    yield Repeat(ToolCall(name="Skill", input={"skill": "n", "args": "one two"}))

@pytest.mark.trial(arms=["skill"])
def test_skill(trial):
    trial.run("Go.", rehearsal=load_skill)

def tell_replies(prompt, arm):
    shown = []
    for reply in twin_calls.replies(random.Random(5), 25):
        command = f"n-tools say --reply {shlex.quote(json.dumps(reply))}"
        said = yield Shell(command) if arm.kind == "cli" else Call("say", {"reply": reply})
        shown.append([said.is_error, twin_calls.marks_in(said.text)])
    return json.dumps(shown)

def test_replies(trial):
    trial.run("Go.", rehearsal=tell_replies)
"""


EVERYTHING = """
import re, shlex
from pathlib import Path

CALLS = {
    "echo": {"message": "-007 $HOME"},
    "get-sum": {"a": -1.5, "b": 2},
    "get-structured-content": {"location": "Chicago"},
    "get-annotated-message": {"messageType": "error", "includeImage": False},
    "get-resource-links": {"count": 2},
    "get-resource-reference": {"resourceType": "Text", "resourceId": 3},
    "get-tiny-image": {},
    "get-roots-list": {},
    "trigger-elicitation-request": {},
}

def script(prompt, arm):
    shown = []
    for tool, arguments in [*CALLS.items(), ("get-sum", {"a": 1})]:
        words = ["e-tools", tool]
        for name, value in arguments.items():
            words += [f"--{name}", value if isinstance(value, str) else json.dumps(value)]
        reply = yield Shell(shlex.join(words)) if arm.kind == "cli" else Call(tool, arguments)
        text = reply.text.removeprefix("Exit code 1\\n").replace(" from e at", " at")
        for line, file in re.findall(r"(image/png saved to (.*)\\n)", text):
            assert Path(file).read_bytes().startswith(b"\\x89PNG")
            text = text.replace(line, "")
        shown.append([reply.is_error, re.sub(r"cvm-\\w+|\\d+:\\d+:\\d+.[AP]M", "", text).strip()])
    return json.dumps(shown)

def test_all(trial):
    trial.run("Go.", rehearsal=script)
"""


def answer_of(project, arm, task):
    lines = (project.folder() / f"transcripts/{arm}/{task}/1.jsonl").read_text().splitlines()
    return json.loads(ClaudeReader.read(lines).answer)


@pytest.fixture
def counter(here):
    shutil.copy(ROOT / "tests/notes/counter_server.py", here)
    return f"{sys.executable} counter_server.py"


def test_the_twin_of_a_server_keeps_it_alive_and_keeps_its_rules(here, counter, monkeypatch, bwrap):
    assert main(["init", "n", "--mcp", f"COUNTER_TOKEN={TOKEN} {counter}", "--twin"]) == 0
    project = Project(here, "experiments/n")
    skill_file = project.experiment / "skill/SKILL.md"
    skill = skill_file.read_text()
    for phrase in (
        'It has: add-up, wipe-out, die, peek, cut-off, say"',
        "Count with care.",
        "Never run ! `touch ran`",
        '`--step-sizes` (required, {"type":"array","items":{"$ref":"#/$defs/Step"',
        '`--loud` (boolean, {"default":true}): Shout. Or not.',
        'Definitions: {"Step":{"type":"object","properties":{"by":{"type":"integer"}}}}',
    ):
        assert phrase in skill

    skill_file.write_text(skill.replace("--loud", ""))
    with (project.experiment / "experiment.toml").open("a") as file:
        file.write('forbid = ["wipe_out"]\nhelpers = ["env"]\n')
    shutil.rmtree(project.experiment / "tasks")
    project.tasks(TASKS)
    shutil.copy(ROOT / "tests/twin_calls.py", project.experiment)
    monkeypatch.setenv("COUNTER_TOKEN", TOKEN)
    done = project.run("--rehearse", "--arm", "skill,mcp")
    assert "its skill does not mention add-up --loud" in done.out
    assert project.outcomes() == {
        "state[skill-1]": "clean",
        "state[mcp-1]": "clean",
        "forbidden[skill-1]": "escaped",
        "dies[skill-1]": "failed",
        "cut_off[skill-1]": "error",
        "a_dead_server_is_started_again_in_both_arms[skill-1]": "clean",
        "a_dead_server_is_started_again_in_both_arms[mcp-1]": "clean",
        "skill[skill-1]": "clean",
        "replies[skill-1]": "clean",
        "replies[mcp-1]": "clean",
    }
    assert answer_of(project, "skill", "replies") == answer_of(project, "mcp", "replies")
    loaded = (project.folder() / "transcripts/skill/skill/1.jsonl").read_text()
    assert "From $1 or $ARGUMENTS." in loaded
    assert "n stopped during the trial" in project.results()["dies[skill-1]"]["detail"]
    assert "the twin's bridge stopped" in project.results()["cut_off[skill-1]"]["error"]
    assert "skill is generated from mcp" in done.out
    assert TOKEN not in project.stored_text()
    assert not leftovers()


def test_the_twin_of_the_reference_server_shows_what_the_server_does(here):
    server = "npx -y @modelcontextprotocol/server-everything@2026.8.31"
    assert main(["init", "e", "--mcp", server, "--twin"]) == 0
    project = Project(here, "experiments/e")
    project.skip_preflight()
    project.tasks(EVERYTHING)
    project.run("--rehearse", "--arm", "skill,mcp", "-k", "test_all")
    shown = answer_of(project, "mcp", "all")
    assert [is_error for is_error, _ in shown] == [False] * 9 + [True]
    assert answer_of(project, "skill", "all") == shown


def test_a_server_that_does_not_start_gets_no_twin(here, counter, capsys):
    assert main(["init", "n", "--mcp", f"COUNTER_TOKEN=${{NONE:-x}} {counter}", "--twin"]) == 2
    assert "the MCP server n did not connect" in capsys.readouterr().err
    assert not (here / "experiments").exists()


def test_the_twin_of_a_cli_reaches_what_its_shell_does_not(here, bwrap):
    (here / "tools").mkdir()
    shutil.copy(ROOT / "tests/notes/bin/notes", here / "tools")
    assert main(["init", "n", "--cli", "tools/notes", "--twin"]) == 0
    project = Project(here, "experiments/n")
    project.tasks("""
        def script(prompt, arm):
            assert (yield Shell("notes get 1")).is_error
            return (yield Call("run", {"arguments": ["get", "1"]})).text

        def test_a(trial):
            assert "blue" in trial.run("Go.", rehearsal=script).answer
    """)
    project.run("--rehearse", "--arm", "mcp", "-k", "test_a")
    assert project.result()["passed"]


def test_an_http_server_is_started_to_verify_it_and_its_twin(project, capsys):
    url = "http://localhost:${PORT}/mcp"
    project.server(command=sys.executable, args=["http_server.py", "${PORT}"], url=url)
    arms = '[arms.mcp]\nkind = "mcp"\nconfig = "servers.json"\n'
    arms += '[arms.twin]\nkind = "cli"\ntwin = "mcp"\ncommands = ["notes"]\nskill = "skill"'
    project.configure('expose = ["server.py"]', arms)
    assert main(["verify-arms", str(project.experiment)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "variables(" in said
    assert "its skill does not mention variables, die" in said
    assert not leftovers()
