"""clivsmcp init"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from helpers import ROOT, plant
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.config.front_matter import read_document
from pytest_clivsmcp.config.server_files import load_servers
from pytest_clivsmcp.config.task_file import load_task


@pytest.mark.parametrize("name", ["playwright", "github", "terminal"])
def test_a_bundled_experiment_is_copied_whole_and_overwrites_nothing(here, capsys, name):
    assert main(["init", name]) == main(["init", name]) == 0
    assert capsys.readouterr().out.endswith(f"pytest experiments/{name} --rehearse\n")
    copied = [file.relative_to(here) for file in here.rglob("*") if file.is_file()]
    for path in copied:
        assert path.read_bytes() == (ROOT / path).read_bytes()
        assert os.access(path, os.X_OK) == os.access(ROOT / path, os.X_OK)
    experiment = load_experiment(here / "experiments" / name)
    for arm in experiment.arms.values():
        for named in filter(None, [arm.skill, *map(arm.config_for, arm.config_tiers)]):
            assert experiment.resolve(named).exists()
    copied[0].unlink()
    copied[-1].write_text("mine")
    assert main(["init", name]) == 2
    assert (copied[0].exists(), copied[-1].read_text()) == (False, "mine")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([], "give your tool's NAME"),
        (["x", "--setup-skill"], "give --setup-skill alone"),
        (["notes"], "is not a bundled experiment"),
        (["../x", "--cli", "ls"], "must be up to 100 letters"),
        (["x", "--cli", "no-such-tool"], "no-such-tool is not a program"),
        (["x", "--cli", "ls | wc"], "takes one command"),
        (["x", "--cli", "ls", "--mcp", "'open"], "cannot read"),
    ],
)
def test_a_bad_init_writes_nothing(here, capsys, arguments, phrase):
    assert (main(["init", *arguments]), list(here.iterdir())) == (2, [])
    assert phrase in capsys.readouterr().err


@pytest.mark.parametrize(("printed", "is_help"), [("Usage: db FILE", True), ("no licence", False)])
def test_help_may_come_with_an_error_and_its_lack_is_named(here, capsys, printed, is_help):
    plant(here / "db", f"#!/bin/sh\necho {printed} >&2; exit 1").chmod(0o755)
    assert main(["init", "x", "--cli", "./db"]) == 0
    assert (printed in Path("experiments/x/skill/SKILL.md").read_text()) == is_help
    assert ("gave no help, so describe the tool" in capsys.readouterr().out) != is_help


@pytest.mark.parametrize(
    ("given", "server"),
    [
        (
            "https://example.com/sse?a=1&api_key=hush",
            {"type": "sse", "url": "https://example.com/sse?a=1&api_key=${API_KEY}"},
        ),
        (
            "ls --token hush --api-key=hush --n 1",
            {"command": "ls", "args": ["--token", "${TOKEN}", "--api-key=${API_KEY}", "--n", "1"]},
        ),
        (
            "https://a:hush@example.com",
            {"type": "http", "url": "https://a:${X_PASSWORD}@example.com"},
        ),
        (
            "DB=redis://a:hush@db ls -H 'Authorization: Bearer ${MINE}'",
            {
                "command": "ls",
                "args": ["-H", "Authorization: Bearer ${MINE}"],
                "env": {"DB": "redis://a:${X_PASSWORD}@db"},
            },
        ),
        ("https://example.com/mcp", {"type": "http", "url": "https://example.com/mcp"}),
        (
            "MY_TOKEN=hush LOG=1 ls 'a \"b\"'",
            {"command": "ls", "args": ['a "b"'], "env": {"MY_TOKEN": "${MY_TOKEN}", "LOG": "1"}},
        ),
    ],
)
def test_a_server_is_a_url_or_a_command(here, given, server):
    assert main(["init", "x", "--mcp", given]) == 0
    assert json.loads(Path("experiments/x/servers.json").read_text()) == {
        "mcpServers": {"x": server}
    }


def written_text():
    return "".join(file.read_text() for file in Path("experiments").rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("arguments", "secrets"),
    [
        ("postgresql://app:hush1234@db/shop", {"X_PASSWORD": "hush1234"}),
        ("--db=mysql://app@corp:hush@hush@db/shop", {"X_PASSWORD": "hush@hush"}),
        ("redis://:hush01@a redis://:hush02@b", {"X_PASSWORD": "hush01", "X_PASSWORD_2": "hush02"}),
        ("'app:hush1234@tcp(db:3306)/shop'", {"X_PASSWORD": "hush1234"}),
        ("'host=db password=hush1234 user=app'", {"PASSWORD": "hush1234"}),
        ("'Password=hush1234;User Id=app'", {"PASSWORD": "hush1234"}),
        ("'Server=db;Uid=app;Pwd=hush1234;'", {"X_PASSWORD": "hush1234"}),
        ("--header 'Authorization: Bearer hush1234'", {"X_TOKEN": "hush1234"}),
        ("'--header=Authorization:Basic hush12=='", {"X_TOKEN": "hush12=="}),
        ("-H 'X-Api-Key: hush1234'", {"X_API_KEY": "hush1234"}),
        ("-e TOKEN=hush01 --env=DB_PASS=hush02 -e LOG=1", {"TOKEN": "hush01", "DB_PASS": "hush02"}),
        ("-e DB=postgres://app:hush1234@db", {"X_PASSWORD": "hush1234"}),
        (
            "'https://a.example/?key=hush01&sig=hush5678&n=1'",
            {"KEY": "hush01", "X_TOKEN": "hush5678"},
        ),
        ("https://hush567890123456@a.example/1", {"X_TOKEN": "hush567890123456"}),
        ("""--config '{"apiKey": "hush1234", "a": "$b `c` \\\\"}'""", {"API_KEY": "hush1234"}),
        ("-u app:hush1234", {"X_PASSWORD": "hush1234"}),
        (f"-k ghp_{'hush' * 9}", {"X_TOKEN": f"ghp_{'hush' * 9}"}),
        ("-u 1000:1000 -e TOKEN --token-file a http://db:80/@a git@a.example:b pkg@1 $b", {}),
    ],
)
def test_each_credential_becomes_a_variable_that_gives_the_same_command(
    here, capsys, arguments, secrets
):
    plant(here / "tool", '#!/bin/sh\nprintf "%s\\n" "$@"').chmod(0o755)
    command = f"./tool {arguments}"
    assert main(["init", "x", "--cli", command, "--mcp", command]) == 0
    said = capsys.readouterr().out
    assert "hush" not in written_text() + said
    assert [said.count(f"set {name} in") for name in secrets] == [1] * len(secrets)

    experiment = load_experiment(here / "experiments/x")
    assert experiment.arms["skill"].secrets == sorted(secrets)
    server = load_servers(experiment.folder / "servers.json", experiment.folder)["x"]
    assert server.expand(secrets, experiment.folder).args == shlex.split(arguments)
    launched = subprocess.run(experiment.folder / "bin/x", env=secrets, capture_output=True)
    assert launched.stdout.decode().splitlines() == shlex.split(arguments)


def test_init_says_what_it_takes_from_another_agents_config(here, capsys):
    tables = 'a = {command = "ls", required = true}\nb = {command = "ls", enabled = false}'
    plant(here / ".codex/config.toml", f"[mcp_servers]\n{tables}")
    assert main(["init", "x", "--mcp", ".codex/config.toml"]) == 0
    said = capsys.readouterr().out
    assert "does not use required from the config of a" in said
    assert "gets a, but not the disabled b" in said


def test_the_setup_skill_is_installed_as_init_says_and_its_example_loads(here, capsys):
    assert main(["init", "x", "--cli", "ls", "--mcp", "ls"]) == 0
    assert main(capsys.readouterr().out.rpartition(": clivsmcp ")[2].split()) == 0
    folder = here / ".claude/skills/clivsmcp-setup"
    text = (folder / "SKILL.md").read_text()
    assert read_document(folder / "SKILL.md").keys["name"] == folder.name
    pages = set(re.findall(r"references/\w+\.md", text))
    assert pages == {str(file.relative_to(folder)) for file in folder.glob("references/*")}
    example = plant(
        here / "experiments/x/tasks/a.md", re.search(r"(?s)```markdown\n(.*?)```", text)[1]
    )
    assert load_task(example, load_experiment(here / "experiments/x")).checks


def test_a_config_file_is_not_copied_with_its_credentials(here):
    server = {"url": "https://example.com", "headers": {"Authorization": "Bearer hush1234"}}
    plant(here / "mine.json", json.dumps({"mcpServers": {"a": server}}))
    assert main(["init", "x", "--mcp", "mine.json"]) == 0
    assert "hush" not in written_text()
