"""What an arm tells the model, as the table of tools counts it."""

from pytest_clivsmcp.agents.definitions import _tokens_by_subcommand, with_known_cuts
from pytest_clivsmcp.records.tools import Definition


def test_an_options_value_is_not_taken_for_a_subcommand_that_the_skill_shows():
    skill = "```\nt get 1\nt -S demo python3\nt put --help\n```\nOr use `t list`."
    assert list(_tokens_by_subcommand(skill, ["t"], 3.87)) == ["t get", "t list"]


def test_a_fixtures_server_gets_the_cut_that_its_agent_is_known_to_make():
    tools = [Definition(name="a", kind="mcp", description="x" * size) for size in (2048, 2049)]
    assert [each.cut_at for each in with_known_cuts(tools, "claude")] == [None, 2048]
    assert with_known_cuts(tools, "opencode") == tools
