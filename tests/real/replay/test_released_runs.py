"""The runs that releases stored, with today's real Claude Code."""

import json
import shutil

import pytest

from helpers import CASES
from stock_project import LOOKUP_REPLY, PADDING


@pytest.fixture(params=["670b582", "85ea9ed"])
def release(request, stock):
    shutil.copytree(CASES / "releases" / request.param, stock.folder("main"))
    return request.param


def compare(stock, run):
    done = stock.cli("compare", stock.folder("main"), stock.folder(run), "--format", "json")
    return done.returncode, json.loads(done.out)


def test_it_replays_and_only_the_tool_is_tested(stock, release):
    assert "2 passed" in stock.run("--replay", "main").out
    code, found = compare(stock, "r")
    assert code == 0
    assert [arm["tool_tokens"]["ratio"] for arm in found["arms"]] == pytest.approx([1, 1], abs=0.02)
    assert found["notes"][0].startswith("Only the tool's own tokens and the clean trials are")
    assert "the agent, claude 2.1.288 -> claude" in found["notes"][0]

    stock.change(LOOKUP_REPLY, LOOKUP_REPLY + PADDING)
    stock.run("--replay", "main", "--arm", "mcp", run="padded")
    code, found = compare(stock, "padded")
    conclusion, _ = found["conclusions"]
    assert (code, "in mcp, the tool itself uses" in conclusion) == (1, True)


def test_it_is_not_resumed_and_loses_nothing(stock, release, api):
    before = stock.results("main")
    flags = ["-k", "shelf and mcp", "--trials", "2", "--model", "claude-sonnet-4-6"]
    done = stock.run(*flags, run="main")
    setup = {"670b582": 1, "85ea9ed": 3}[release]
    reason = f"another release began it, which set arms up differently (set-up {setup}, and now"
    assert (done.returncode, reason in done.out) == (4, True)
    assert (api.requests, stock.results("main")) == ([], before)


def test_a_replay_estimates_at_its_recordings_rate(stock):
    """Release 85ea9ed estimated every model at 3.87 bytes a token."""
    recording = shutil.copytree(CASES / "releases/85ea9ed", stock.folder("main"))
    for file in [*recording.rglob("*.json"), *recording.rglob("*.jsonl")]:
        file.write_text(file.read_text().replace("claude-sonnet-4-6", "claude-opus-4-7"))
    stock.run("--replay", "main", "--arm", "mcp")
    code, found = compare(stock, "r")
    assert (code, found["arms"][0]["tool_tokens"]["ratio"]) == (0, pytest.approx(1, abs=0.02))
