"""In the deployed design: what is an escape, and what is a use of an arm's tool."""

import pytest

from pytest_clivsmcp import Surface, ToolCall
from pytest_clivsmcp.scoring.surface import pytest_clivsmcp_classify, surfaces_used


def deployed(**keys):
    known = {"kind": "cli", "tools": ["Bash"], "commands": ["gh"], "forbid": ["gh extension"]}
    return Surface(design="deployed", **known | keys)


@pytest.mark.parametrize(
    ("command", "verdict", "used"),
    [
        ("ls | wc -l", "in", []),
        ("echo gh extension", "in", []),
        ("command -v gh; which gh", "in", []),
        ("cat <<'EOF'\ngh extension\nEOF", "in", []),
        ("if (", "in", []),
        ("cd x && gh api y | jq .", "in", ["cli"]),
        ("for n in 1 2; do gh issue view $n; done", "in", ["cli"]),
        ('gh "$SUBCOMMAND"', "in", ["cli"]),
        ("seq 3 | xargs -n 1 gh issue view", "in", ["cli"]),
        ("seq 3 | xargs -0 grep gh", "in", []),
        ("uv run --with x gh api y", "in", ["cli"]),
        ("find . -exec gh api {} \\;", "in", ["cli"]),
        ('for r in a b; do gh -R "$r" extension list; done', "out", ["cli"]),
        ("env -u PAGER timeout -s KILL 5 xargs -I % gh extension %", "out", ["cli"]),
        ("x=$(gh extension list)", "out", ["cli"]),
        ("while true; do A=1 gh extension list; done", "out", ["cli"]),
        ("env A=1 timeout 5 /usr/bin/gh extension list", "out", ["cli"]),
        ("bash -lc 'gh extension list'", "out", ["cli"]),
    ],
)
def test_in_a_deployed_shell_only_forbid_makes_an_escape(command, verdict, used):
    call = ToolCall(name="Bash", command=command, result="")
    assert pytest_clivsmcp_classify(call, deployed()).verdict == verdict
    assert surfaces_used([call], deployed()) == used


@pytest.mark.parametrize(
    ("command", "result", "verdict", "used"),
    [
        ("gh extension list | head", "gh: command not found", "in", []),
        ("/usr/bin/gh api x | head", "/usr/bin/gh: command not found", "in", []),
        ("/usr/bin/gh api x 2>/dev/null | head", "", "in", []),
        ("/opt/gh/gh api x", "{}", "in", ["cli"]),
        ("/opt/gh/gh extension list", "none", "out", ["cli"]),
    ],
)
def test_another_arms_cli_counts_only_if_it_was_reached(command, result, verdict, used):
    surface = deployed(kind="mcp", commands=[], hidden_commands=["gh"])
    call = ToolCall(name="Bash", command=command, result=result)
    assert pytest_clivsmcp_classify(call, surface).verdict == verdict
    assert surfaces_used([call], surface) == used


def test_a_refused_call_is_no_use():
    calls = [ToolCall(name="mcp__s__x", refused=True), ToolCall(name="mcp__other__x")]
    assert surfaces_used(calls, deployed(servers=["s"])) == []
    assert surfaces_used([ToolCall(name="mcp__s__x")], deployed(servers=["s"])) == ["mcp"]
