"""Arms that are `like` another."""

import pytest

import made_up
from helpers import plant
from pytest_clivsmcp.config.arm import with_cheat_sheet
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.records.base import SetupError
from pytest_clivsmcp.report.exports import to_data

ORIGINALS = """
helpers = ["jq"]
[arms.mcp]
kind = "mcp"
config = "servers.json"
env = {A = "1", B = "2"}
path = ["old"]
[arms.skill]
kind = "cli"
commands = ["notes"]
"""


def arms(folder, more):
    plant(folder / "experiment.toml", ORIGINALS + more)
    return load_experiment(folder).arms


def test_a_variant_has_all_that_it_does_not_give_itself(tmp_path):
    more = """
    [arms.leaner]
    like = "lean"
    hide = ["b"]
    [arms.lean]
    like = "mcp"
    hide = ["a"]
    server_instructions = ""
    env = {B = "3"}
    path = ["new"]
    """
    found = arms(tmp_path, more)
    leaner = found["leaner"]
    assert (leaner.kind, leaner.config, leaner.helpers) == ("mcp", "servers.json", ["jq"])
    assert (leaner.env, leaner.path, leaner.hide) == ({"A": "1", "B": "3"}, ["new"], ["a", "b"])
    assert (leaner.lineage, leaner.server_instructions) == (["lean", "mcp"], "")
    assert [name for name in found if found[name].is_rewritten] == ["mcp", "leaner", "lean"]


def test_a_variant_of_a_tool_file_gets_the_same_prompt(tmp_path):
    plant(tmp_path / "tools/git.md", "Use git.")
    plant(tmp_path / "tools/short.md", "---\nlike: git\n---\nGit.")
    found = arms(tmp_path, '[arms.new]\nlike = "git"\npath = ["build"]')
    original, build, short = (with_cheat_sheet("", found[name]) for name in ("git", "new", "short"))
    assert original == build == short.replace("Git.", "Use git.")
    assert found["short"].commands == ["git"]


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('like = "mpc"', "`like` names 'mpc', which is not an arm: did you mean"),
        ('like = "v"', "in a circle"),
        ('like = ""', "which is not an arm"),
        ('like = "skill"\nhide = ["x"]', "give another `skill` or `instructions`"),
        ('like = "mcp"\nhide = "x"', "arms.v.hide: give a list"),
        ('like = "mcp"\nhidden = ["x"]', "unknown key arms.v.hidden: did you mean"),
        ('like = "mcp"\nkind = "cli"', "a cli arm needs its programs"),
        ('hide = ["x"]', "or `like`"),
    ],
)
def test_a_mistaken_variant_is_refused(tmp_path, table, problem):
    with pytest.raises(SetupError, match=problem):
        arms(tmp_path, f"[arms.v]\n{table}")


@pytest.mark.parametrize(
    ("tokens", "change", "words"),
    [
        (700, "better", "lean is better than mcp: it uses 30% fewer tokens on this one task."),
        (2000, "worse", "lean is worse than mcp: mcp uses 50% fewer tokens on this one task."),
        (1000, "not_shown", "lean is not shown to be better than mcp: either will do"),
    ],
)
@pytest.mark.parametrize("with_a_rival", [False, True])
def test_the_answer_is_about_the_change(tokens, change, words, with_a_rival):
    sizes = {"mcp": 1000, "lean": tokens} | ({"skill": 100} if with_a_rival else {})
    settings = made_up.arms(**dict.fromkeys(sizes, "mcp"))
    settings["lean"] = settings["lean"].model_copy(update={"lineage": ["mcp"]})
    results = [
        made_up.result(arm, tokens=size + (n + len(arm)) % 3, trial=n, cost_usd=size / 1e5)
        for arm, size in sizes.items()
        for n in range(1, 9)
    ]
    data = to_data(made_up.summary(*results, arms=settings, arm_order=list(sizes)))
    assert words in data["answer"]["sentence"]
    assert data["answer"]["change"] == (None if with_a_rival else change)
    assert {verdict["change"] for verdict in data["verdicts"]} - {None} == {change}
