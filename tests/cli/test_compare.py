"""clivsmcp compare"""

import random

import pytest

from made_up import AGENT, result, simulated, store
from pytest_clivsmcp.cli import main


@pytest.fixture
def compare(tmp_path, capsys):
    def run(old, new, *flags, **changed):
        folders = store(tmp_path / "old", old), store(tmp_path / "new", new, **changed)
        code = main(["compare", *map(str, folders), *flags])
        return code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    ("worse", "flags", "code", "text"),
    [
        ({}, [], 0, "No regression that the data supports"),
        ({"ratio": 0.5}, [], 0, "No regression"),
        ({"ratio": 1.6}, [], 1, "REGRESSION: skill uses 1."),
        ({"ratio": 1.6}, ["--max-increase", "80%"], 0, "with a rise of 80% allowed"),
        ({"unclean": 0.6}, ["--format", "md"], 1, "**REGRESSION: skill was clean in"),
        ({"ratio": 3, "trials": 1}, [], 1, "REGRESSION: skill uses"),
        ({"tasks": 5}, [], 0, "only one run has scored trials: t5 in mcp, t5 in skill."),
    ],
)
def test_compare(compare, worse, flags, code, text):
    rng = random.Random(1)
    found, out = compare(simulated(rng), simulated(rng, **worse), *flags)
    assert (found, text in out) == (code, True), out


def test_compare_says_what_changed(compare):
    agent = AGENT.model_copy(update={"model": "other"})
    _, out = compare([result("mcp")], [result("mcp")], agent=agent, npm={"tool": "2.0.0"})
    assert "Tool: tool none -> 2.0.0. Agent: no change seen. Model: m -> other." in out


def test_compare_never_passes_what_it_cannot_compare(compare):
    assert compare([result("mcp")], [result("mcp", "error")])[0] == 2


def test_compare_fails_when_one_arm_has_broken(compare):
    code, out = compare([result("skill"), result("mcp")], [result("skill"), result("mcp", "error")])
    assert (code, "CANNOT COMPARE: there are now only errors for a in mcp" in out) == (2, True)


def test_compare_sees_through_a_models_alias(compare):
    _, out = compare(*([result("mcp", models={name: {}})] for name in ("m-1", "m-2")))
    assert "Model: m-1 -> m-2." in out
    assert "Tokens are not tested for mcp" in out


def test_compare_refuses_a_rehearsal_against_a_live_run(compare):
    code, out = compare([result("mcp")], [result("mcp", mode="rehearsal")], mode="rehearsal")
    assert (code, "only runs of one mode" in out) == (2, True)


@pytest.mark.slow
def test_compare_names_a_changed_tool(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "skill", run="old")
    stubbed.write("skill/SKILL.md", "---\nname: notes\n---\nlonger")
    stubbed.run("--arm", "skill", run="new")
    done = stubbed.cli("compare", stubbed.folder("old"), stubbed.folder("new"))
    assert "Tool: skill (skill text).\nAgent: no change seen." in done.out
