"""Reading Claude Code's output, through clivsmcp audit."""

import json

import pytest

from helpers import CASES
from pytest_clivsmcp.agents.claude.stream import ClaudeReader
from pytest_clivsmcp.cli import main

STREAMS = CASES / "claude"
EXPECTED = json.loads((STREAMS / "expected.json").read_bytes())
ERRORS = {
    "api-400-credit": "400: Credit balance is too low",
    "api-401": "401",
    "api-401-default-retries": "401",
    "v2.1.358-api-401": "401",
    "api-429-exhausted": "429",
    "mcp-failed": "playwright did not connect (failed)",
    "mcp-pending": "playwright did not connect (pending)",
    "mcp-no-browser": "found no browser",
}
# Killed streams without partial messages have only placeholders for output: 1 token a turn.
KNOWN_OUTPUT = {"killed-midrun": 3, "sigterm-during-tool": 2}


@pytest.fixture
def audit(capsys):
    def run(file, *flags):
        assert main(["audit", str(file), "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def lines_of(name):
    return (STREAMS / f"{name}.jsonl").read_text("utf-8").splitlines(keepends=True)


@pytest.mark.parametrize("name", EXPECTED)
def test_totals_are_what_the_api_sent(name, audit):
    found, truth = audit(STREAMS / f"{name}.jsonl"), EXPECTED[name]
    sent = truth["tokens_sent"]
    counts = {
        "input": sent["input_tokens"],
        "output": KNOWN_OUTPUT.get(name, sent["output_tokens"]),
        "cache_read": sent["cache_read_input_tokens"],
        "cache_write": sent["cache_creation_input_tokens"],
    }
    cut_short = "killed" in name or "sigint" in name or "sigterm" in name
    assert found["tokens"] == counts | {"total": sum(counts.values()), "exact": not cut_short}
    assert found["turns"] == truth["turns"]
    if cut_short:  # at Sonnet's list prices, in dollars a million
        prices = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
        dollars = sum(counts[kind] * prices[kind] for kind in prices) / 1e6
        # One version adds a guess of a few output tokens to its own figure.
        assert found["cost_usd"] == pytest.approx(dollars, abs=5e-5)
    else:
        assert found["cost_usd"] == pytest.approx(truth["reported"]["total_cost_usd"], abs=1e-9)
    assert [c["name"] for c in found["tool_calls"]] == [c["name"] for c in truth["tool_calls"]]
    assert ERRORS[name] in found["error"] if name in ERRORS else found["error"] is None


@pytest.mark.parametrize(
    ("name", "flags", "verdicts"),
    [
        ("denied-tool", "--commands playwright-cli", "blocked out in out blocked"),
        ("denied-tool", "--commands playwright-cli --helpers cat,head", "blocked in in in blocked"),
        ("tool-not-in-list", "", "blocked blocked in"),
        ("mcp-scrape-ok", "--server playwright", "in in in in"),
        ("mcp-scrape-ok", "--server other", "in out out in"),
        ("mcp-file-url", "--server playwright --forbid browser_run_code_unsafe", "in out"),
        ("recipe-skill", "--commands playwright-cli", "in in in in in"),
        ("recipe-skill", "", "out out out in out"),
    ],
)
def test_verdicts(name, flags, verdicts, audit):
    found = audit(STREAMS / f"{name}.jsonl", *flags.split())
    assert [call["verdict"] for call in found["tool_calls"]] == verdicts.split()
    assert found["in_surface"] == ("out" not in verdicts)
    assert all(call["reason"] for call in found["tool_calls"])


def test_starting_and_peak_context(audit):
    found = audit(STREAMS / "baseline.jsonl")
    assert (found["start_context"], found["peak_context"]) == (114 + 1220 + 6120, 127 + 1431 + 7237)


def test_noise_changes_nothing(tmp_path, audit):
    first, *rest = lines_of("baseline")
    noise = ['{"type": "novel"}\n', "plain text\n", "[1]\n", "\n", "[" * 100_000 + "\n"]
    huge = json.dumps({"type": "user", "message": {"content": "\u2028" * 5_000_000}}) + "\n"
    text = "".join([first, *noise, huge, *rest, '{"type": "assist'])
    file = tmp_path / "noisy.jsonl"
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig") + b"\xff")
    assert audit(file) == audit(STREAMS / "baseline.jsonl")


def test_a_cut_result_line_leaves_the_finished_turns():
    *events, result = lines_of("partial-messages")
    transcript = ClaudeReader.read([*events, result[:200]])
    assert (transcript.tokens.output, transcript.tokens.exact) == (157, False)
    assert transcript.cost_usd is None


def test_side_models_are_counted_once():
    *events, last = lines_of("baseline")
    result = json.loads(last)
    result["modelUsage"]["haiku"] = {"inputTokens": 1000, "outputTokens": 5}
    transcript = ClaudeReader.read([*events, json.dumps(result), json.dumps(result)])
    assert (transcript.tokens.input, transcript.tokens.output) == (1241, 162)
    assert transcript.tokens.exact


def test_a_malformed_event_makes_the_totals_inexact():
    transcript = ClaudeReader.read(['{"type": "assistant", "message": 3}', *lines_of("baseline")])
    assert (transcript.tokens.input, transcript.tokens.exact) == (241, False)


def test_unparsed_input_is_unwrapped():
    wrapped = {"__unparsedToolInput": {"raw": '{"command": "curl x"}'}}
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": wrapped}
    transcript = ClaudeReader.read(
        [json.dumps({"type": "assistant", "message": {"content": [call]}})]
    )
    assert transcript.tool_calls[0].command == "curl x"


def test_a_file_that_is_no_transcript(tmp_path, audit, capsys):
    (file := tmp_path / "empty").touch()
    assert audit(file)["tokens"] is None
    assert "no agent's events" in audit(file)["error"]
    assert main(["audit", str(tmp_path / "absent")]) == 2
    assert "absent is not a file" in capsys.readouterr().err


def test_audit_for_people(capsys):
    main(["audit", str(STREAMS / "denied-tool.jsonl"), "--commands", "playwright-cli"])
    out = capsys.readouterr().out
    assert "out       Bash  playwright-cli --version | head -1\n               starts head" in out
    assert "65,514 (879 input, 675 output, 53,475 cache read, 10,485 cache write)" in out
