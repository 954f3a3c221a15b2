"""clivsmcp init"""

import json
import os
from pathlib import Path

import pytest

from helpers import ROOT, plant
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.config.experiment import load_experiment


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
