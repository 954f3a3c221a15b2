"""What an arm tells the model, as the table of tools counts it."""

import pytest

from pytest_clivsmcp.agents.definitions import (
    _tokens_by_section,
    _tokens_by_subcommand,
    with_known_cuts,
)
from pytest_clivsmcp.agents.rehearsal.usage import estimate_text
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
