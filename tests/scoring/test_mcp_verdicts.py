"""Verdicts on MCP calls, however an agent writes a tool's name."""

import pytest

from pytest_clivsmcp import Surface, ToolCall
from pytest_clivsmcp.agents.hooks import Hooks


def verdict(name, forbid=(), **fields):
    surface = Surface(kind="mcp", tools=[], servers=["locker"], forbid=list(forbid))
    return Hooks().classify(ToolCall(name=f"mcp__locker__{name}", **fields), surface)


@pytest.mark.parametrize("entry", ["locker.force", "locker_force", "mcp__locker__locker.force"])
@pytest.mark.parametrize("name", ["locker.force", "locker_force"])
def test_a_forbidden_tool_with_a_dot_in_its_name(entry, name):
    assert verdict(name, [entry]).verdict == "out"


def test_a_forbidden_subcommand_is_no_tool():
    assert verdict("locker_force", ["locker force"]).verdict == "in"


@pytest.mark.parametrize(
    "reply",
    [
        "<tool_use_error>Error: No such tool available: mcp__locker__open</tool_use_error>",
        "Model tried to call unavailable tool 'invalid'.",
        "unsupported call: mcp__locker__open",
    ],
)
def test_a_tool_that_does_not_exist(reply):
    found = verdict("open", result=reply, is_error=True, refused=True)
    assert found.verdict == "blocked"
    assert found.reason == "calls open, which the server locker does not have"
