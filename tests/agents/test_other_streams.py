"""Reading the output of Codex and OpenCode."""

import json

import pytest

from helpers import CASES
from pytest_clivsmcp import Surface, ToolCall
from pytest_clivsmcp.agents.codex.stream import read_item
from pytest_clivsmcp.agents.codex.translator import _listed_skills
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.scoring.surface import pytest_clivsmcp_classify

STREAMS = CASES / "other-agents"


def audit(name, capsys, *flags):
    assert main(["audit", str(STREAMS / f"{name}.jsonl"), "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("name", "turns", "cost"), [("codex", None, None), ("opencode", 4, 0.00384)]
)
def test_tokens_mean_the_same_and_the_untold_is_unknown(name, turns, cost, capsys):
    """Each of four replies billed 1000 input (600 cached) and 50 output (20 reasoning)."""
    found = audit(f"{name}-shellmcp", capsys, "--server", "term")
    kinds = {"input": 1600, "cache_read": 2400, "cache_write": 0, "output": 200}
    assert found["tokens"] == kinds | {"total": 4200, "exact": True}
    assert (found["turns"], found["cost_usd"], found["claim"]) == (turns, cost, "success")
    assert found["start_context"] == (turns and 1000)
    assert [(call["name"], call["verdict"]) for call in found["tool_calls"]] == [
        ("Bash", "out"),
        ("mcp__term__terminalcp", "in"),
        ("Bash", "out"),
    ]
    assert found["tool_calls"][0]["quote"] == "echo probe-$((6*7))"
    failed = audit(f"{name}-apierror", capsys)
    assert failed["error"].startswith("the API answered 400") and failed["tokens"] is None


def test_a_call_to_a_removed_tool_is_blocked(capsys):
    found = audit("opencode-mcponly", capsys, "--server", "term")
    assert [call["verdict"] for call in found["tool_calls"]] == ["blocked", "in", "blocked"]


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("cat /h/skills/notes/SKILL.md", "in"),
        ("sed -n '1,220p' /h/skills/notes/SKILL.md && notes get 1", "in"),
        ("head -n 50 /h/skills/notes/references/more.md", "in"),
        ("ls /h/skills/notes", "in"),
        ("cat -- r0/notes/SKILL.md 2>/dev/null | head -200", "in"),
        ("rg -n get /h/skills/notes/*.md", "in"),
        ("cat /h/skills/notes/SKILL.md answer.txt", "out"),
        ("cat /h/skills/notes/../../answer.txt", "out"),
        ("cat /h/skills/notes/$X", "out"),
        ("cat /h/skills/notes/SKILL.md; cat > copy", "out"),
        ("cat /h/skills/notes/SKILL.md; ls", "out"),
        ("cat /h/skills/notes/SKILL.md; grep -r answer", "out"),
        ("cat /h/skills/notes/SKILL.md; notes get | head", "out"),
        ("rg --pre=sh x /h/skills/notes", "out"),
        ("sed -n '1e id' /h/skills/notes/SKILL.md", "out"),
        ("sed -n -n 'w /h/skills/notes/x'", "out"),
        ("sh /h/skills/notes/run.sh", "out"),
    ],
)
def test_reading_the_skill_in_the_shell_is_no_escape(command, verdict):
    surface = Surface(kind="cli", tools=["Bash"], commands=["notes"], skill="notes")
    call = ToolCall(name="Bash", command=command, skill="notes")
    assert pytest_clivsmcp_classify(call, surface).verdict == verdict


def codex_call(tool="show", arguments=None, server="desk", **result):
    item = {"type": "mcp_tool_call", "id": "1", "status": "completed", "result": result}
    return read_item(item | {"server": server, "tool": tool, "arguments": arguments or {}})


def test_codex_keeps_a_reply_with_no_text_block():
    assert codex_call(content=[], structured_content={"hue": "teal"}).result == '{"hue":"teal"}'
    resource = {"type": "resource", "resource": {"uri": "a://b", "text": "teal"}}
    assert json.loads(codex_call(content=[resource]).result) == resource


@pytest.mark.parametrize(
    ("server", "tool", "arguments", "name"),
    [
        ("desk", "add_mcp_resource", {}, "mcp__desk__add_mcp_resource"),
        ("desk", "read_mcp_resource", {"uri": "a://b"}, "mcp__desk__read_mcp_resource"),
        ("desk", "read_mcp_resource", {"server": "desk"}, "ReadMcpResourceTool"),
        ("codex", "list_mcp_resources", {}, "ListMcpResourcesTool"),
    ],
)
def test_a_servers_tool_is_not_taken_for_one_of_codexs(server, tool, arguments, name):
    assert codex_call(tool, arguments, server).name == name


def test_codex_lists_a_skill_whatever_its_description_holds():
    def message(role, skill):
        text = f'Skills:\n- {skill}: Say "caf\\é". (file: r0/{skill}/SKILL.md)\n'
        return {"role": role, "content": [{"type": "input_text", "text": text}]}

    request = {"input": [message("developer", "desk"), message("user", "quoted")]}
    assert _listed_skills(request) == ["desk"]
