"""What a twin takes from the arm that it is made from, and what is refused."""

import json
import re
import subprocess
import sys

import pytest

from helpers import plant
from made_up import result, summary
from pytest_clivsmcp import SetupError, Surface
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.records.run import ArmSettings
from pytest_clivsmcp.report import document
from pytest_clivsmcp.report.blocks import terminal_lines
from pytest_clivsmcp.report.exports import to_data
from pytest_clivsmcp.sandbox.skills import read_skill_commands

SERVER = """
[arms.mcp]
kind = "mcp"
config = "servers.json"
forbid = ["deleteAll", "mcp__notes__wipe_out"]
setup = "git init"
secrets = ["TOKEN"]
env = {A = "1"}
[arms.twin]
"""


def load(folder, keys):
    plant(folder / "experiment.toml", SERVER + keys)
    return load_experiment(folder).arms["twin"]


def test_a_twin_has_its_sources_server_and_rules(here):
    twin = load(here, 'kind = "cli"\ntwin = "mcp"\ncommands = ["n"]\nenv = {B = "2"}')
    assert (twin.config, twin.setup, twin.secrets) == ("servers.json", "git init", ["TOKEN"])
    assert twin.env == {"A": "1", "B": "2"}
    assert twin.forbid == ["n deleteAll", "n delete-all", "n wipe_out", "n wipe-out"]


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ('kind = "cli"\ncommands = ["n"]\ntwin = "mpc"', "did you mean 'mcp'"),
        ('kind = "cli"\ncommands = ["n"]\ntwin = "twin"', "an arm of the kind mcp"),
        ('kind = "cli"\ncommands = ["n", "m"]\ntwin = "mcp"', "give it one command"),
        ('kind = "mcp"\nconfig = "a"\ntwin = "mcp"', "an arm of the kind cli"),
        ('kind = "baseline"\ntwin = "mcp"', "only a cli or an mcp arm"),
    ],
)
def test_a_twin_that_cannot_be_is_refused(here, keys, phrase):
    with pytest.raises(SetupError, match=phrase):
        load(here, keys)


@pytest.mark.parametrize("surfaces", [[], ["--cli", "ls", "--mcp", "ls"]])
def test_init_needs_exactly_one_surface_for_a_twin(here, capsys, surfaces):
    assert (main(["init", "playwright", "--twin", *surfaces]), list(here.iterdir())) == (2, [])
    assert "give --cli or --mcp alone" in capsys.readouterr().err


def test_the_twin_of_a_cli_runs_it_with_no_shell(here):
    help_text = 'Usage: $0 """ \\\\ é !\\`date\\`'
    tool = f"#!/bin/sh\n[ $1 = --help ] && cat <<END && exit\n{help_text}\nEND\n"
    tool += "echo $1; cat; (sleep 1; echo late) & exit 3"
    plant(here / "tool", tool).chmod(0o755)
    assert main(["init", "x", "--cli", "./tool", "--twin"]) == 0
    folder = here / "experiments/x"
    assert load_experiment(folder).arms["mcp"].path == ["../.."]
    assert read_skill_commands(folder / "skill") == []

    calls = [{"arguments": ["$(date)"], "stdin": "é"}, {"arguments": "a b"}]
    requests = [{"id": 0, "method": "tools/list"}]
    requests += [{"id": 1, "method": "tools/call", "params": {"arguments": c}} for c in calls]
    done = subprocess.run(
        [sys.executable, folder / "server.py"],
        input="\n".join(map(json.dumps, requests)),
        env={"PATH": f"{here}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    listed, ran, refused = (json.loads(line)["result"] for line in done.stdout.splitlines())
    assert listed["tools"][0]["description"].endswith('Usage: tool """ \\ é !`date`')
    assert (ran["content"][0]["text"], ran["isError"]) == ("Exit code 3\n$(date)\né", True)
    assert "must be a list" in refused["content"][0]["text"]


@pytest.mark.parametrize(("lines", "is_whole"), [(300, True), (500, False)])
def test_a_cli_and_its_twin_are_told_the_same_help(here, lines, is_whole):
    plant(here / "tool", f"#!/bin/sh\nseq -f 'command-%03g' {lines}").chmod(0o755)
    assert main(["init", "x", "--cli", "./tool", "--twin"]) == 0
    skill, server = (
        re.findall(r"command-\d+", (here / "experiments/x" / file).read_text())
        for file in ("skill/SKILL.md", "server.py")
    )
    assert skill == server
    assert (len(server) == lines) == is_whole


@pytest.mark.parametrize(
    ("name", "kind", "phrase"),
    [("skill", "cli", "a hand-made CLI"), ("mcp", "mcp", "a hand-made server")],
)
def test_the_report_says_that_an_arm_is_generated(name, kind, phrase):
    surface = Surface(kind=kind, tools=[])
    arm = ArmSettings(surface=surface, tool_search=True, max_turns=None, expect="pass", twin="x")
    run = summary(result("skill"), result("mcp"), arms={name: arm})
    screen = " ".join(terminal_lines(document.one_screen(run)))
    assert f"{name} is generated from x, so it cannot show what {phrase}" in screen
    assert to_data(run)["twins"] == {name: "x"}
