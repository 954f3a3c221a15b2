"""What an arm tells the model, as the table of tools counts it."""

from types import SimpleNamespace

import pytest

from helpers import plant
from pytest_clivsmcp.agents.definitions import (
    _tokens_by_section,
    _tokens_by_subcommand,
    cli_definitions,
    with_known_cuts,
)
from pytest_clivsmcp.analysis.definitions import cuts_in
from pytest_clivsmcp.model.usage import RequestSize, estimate_text
from pytest_clivsmcp.records.tools import Definition


def test_an_options_value_is_not_taken_for_a_subcommand_that_the_skill_shows():
    skill = "```\nt get 1\nt -S demo python3\nt put --help\n```\nOr use `t list`."
    assert list(_tokens_by_subcommand(skill, ["t"], 3.87)) == ["t get", "t list"]


def test_a_twins_subcommand_has_its_whole_section():
    show, export = (
        "## show\n\nShows it.\n\n## Use when\n\nAlways.\n\n",
        "## export-all\n\nCopies.\n",
    )
    skill = f"# t\n\n## Rules\n\nBe kind.\n\n{show}{export}"
    assert _tokens_by_section(skill, "t", 1) == {
        "t show": pytest.approx(estimate_text(show, 1), abs=2),
        "t export-all": estimate_text(export, 1),
    }


def test_a_fixtures_server_gets_the_cut_that_its_agent_is_known_to_make():
    sizes = (4096, 4097, 16_385)
    tools = [Definition(name="a", kind="mcp", description="x" * size) for size in sizes]

    def cuts(agent, holds_back):
        return [each.cut_at for each in with_known_cuts(tools, agent, holds_back=holds_back)]

    assert cuts("claude", holds_back=False) == [None, 4096, 4096]
    assert cuts("claude", holds_back=True) == [None, None, 16_384]
    assert cuts("opencode", holds_back=False) == [None] * 3


LINES = [f"Drawer {number:03} holds its papers.\n" for number in range(100)]
BODY = "Open $1 first.\n" + "".join(LINES)


@pytest.mark.parametrize(
    ("listed", "loaded", "cuts"),
    [
        ("Reads the desk.", BODY.replace("$1", "it"), []),
        ("", BODY, ["the model gets none of the description of the skill"]),
        (
            "Reads the desk.",
            BODY.replace("".join(LINES[25:75]), "[truncated]"),
            ["loading the skill gives the model only about 1,502 of the 2,952 characters"],
        ),
    ],
    ids=["whole", "no description", "no middle"],
)
def test_what_the_agent_leaves_out_of_a_skill_is_found(tmp_path, listed, loaded, cuts):
    plant(tmp_path / "SKILL.md", f"---\ndescription: Reads the desk.\n---\n{BODY}")
    prepared_arm = SimpleNamespace(
        arm=SimpleNamespace(commands=["desk"], sheet="", is_bridged=False),
        surface=SimpleNamespace(skill="desk"),
        skill_folder=tmp_path,
        instructions="",
    )
    first, later = (RequestSize(0, 0, {}, body={"input": [text]}) for text in (listed, loaded))
    (skill,) = cli_definitions(prepared_arm, first, 4, later)
    assert list(cuts_in(skill)) == cuts
