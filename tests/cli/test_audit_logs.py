"""clivsmcp audit, over the agents' own logs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pytest_clivsmcp.agents import logs
from pytest_clivsmcp.cli import audit as command
from pytest_clivsmcp.cli import main

CASES = Path(__file__).parents[1] / "cases"
LOGS = CASES / "logs"
TOOL = ("--commands", "notes", "--server", "notes")


@pytest.fixture(autouse=True)
def scratch_homes(tmp_path, monkeypatch):
    for name in ("HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def audit(capsys):
    def run(*arguments):
        assert main(["audit", *map(str, arguments)]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return run


def calls(found):
    return {arm: (use["calls"], use["failed"]) for arm, use in found["surfaces"].items()}


def write(file, entries):
    file.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return file


def claude_log(*steps, name="a"):
    """A step is a command or (tool, arguments), then its reply, and "failed" if it did."""
    context = 5000
    for number, (call, reply, *failed) in enumerate([*steps, (None, "")]):
        tool, arguments = ("Bash", {"command": call}) if isinstance(call, str) else call or ("", {})
        use = {"type": "tool_use", "id": f"{name}{number}", "name": tool, "input": arguments}
        message = {
            "id": f"msg_{name}{number}",
            "model": "claude-sonnet-4-6",
            "content": [use] if call else [{"type": "text", "text": "Done."}],
            "stop_reason": "tool_use",
            "usage": {"input_tokens": context, "output_tokens": 10},
        }
        yield {"type": "assistant", "sessionId": name, "message": message}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": reply}
        content = [result | {"is_error": bool(failed)}]
        yield {"type": "user", "sessionId": name, "message": {"content": content}}
        context += 10 + min(len(reply), 40_000) // 4


@pytest.mark.parametrize(
    ("agent", "expected"),
    [("claude", {"cli": (8, 2), "mcp": (2, 1)}), ("codex", {"cli": (11, 3), "mcp": (4, 2)})],
)
def test_each_call_that_the_script_made_counts_once(agent, expected, audit, tmp_path):
    found = audit(*TOOL, LOGS / agent, "--json")
    assert (calls(found), found["broken_lines"]) == (expected, 0)
    # Whatever the files are called, in whichever order, and with a second copy of each.
    for number, file in enumerate(sorted((LOGS / agent).rglob("*.jsonl"), reverse=True)):
        shutil.copy(file, tmp_path / f"{number}.txt")
    assert calls(audit(*TOOL, tmp_path, LOGS / agent, "--json")) == expected


def test_the_users_own_logs_are_found(audit, tmp_path, monkeypatch):
    shutil.copytree(LOGS / "claude", tmp_path / "CLAUDE_CONFIG_DIR")
    shutil.copytree(LOGS / "codex/sessions", tmp_path / "CODEX_HOME/archived_sessions")
    assert calls(audit(*TOOL, "--json"))["cli"] == (19, 5)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name)
    shutil.copytree(LOGS / "codex", tmp_path / "HOME/.codex")
    assert calls(audit(*TOOL, "--json"))["cli"] == (11, 3)
    shutil.copytree(LOGS / "claude", tmp_path / "HOME/.claude")
    assert calls(audit(*TOOL, "--json"))["cli"] == (19, 5)


def test_findings_name_the_line_that_shows_them(audit):
    found = audit(*TOOL, LOGS, "--json")
    by_cause = {(each["kind"], each["tool"]): each for each in found["findings"]}
    assert set(by_cause) == {
        ("guessed_name", "notes list"),
        ("guessed_name", "nope"),
        ("failed_call", "get"),
    }
    assert by_cause["guessed_name", "nope"]["quote"] == "nope {}"
    guess = by_cause["guessed_name", "notes list"]
    assert guess["evidence"].startswith("5 calls in 5 of")
    assert guess["quote"] in Path(guess["file"]).read_text().splitlines()[guess["line"] - 1]
    screen = audit(*TOOL, LOGS)
    assert f"{guess['file']}:{guess['line']}\n" in screen
    assert "observed use, and no fair comparison" in screen
    assert len(screen.splitlines()) < 50
    assert "PRIVATE" not in screen + json.dumps(found)
    assert "diary" not in screen + json.dumps(found)


def test_the_json_has_the_keys_of_a_report(audit, capsys):
    run = CASES / "releases/85ea9ed"
    main(["report", str(run), "--format", "json"])
    report = json.loads(capsys.readouterr().out)
    found = audit(*TOOL, LOGS, "--json")
    assert found["tools"][0].keys() == report["tools"][0].keys()
    assert found["findings"][0].keys() >= {"arm", "kind", "tool", "advice", "evidence", "tokens"}


def test_transcripts_of_every_agent_are_read_too(audit):
    files = [CASES / f"other-agents/{agent}-shellmcp.jsonl" for agent in ("codex", "opencode")]
    files.append(CASES / "claude/mcp-scrape-ok.jsonl")
    names = [c["name"] for file in files for c in audit(file, "--json")["tool_calls"]]
    found = audit("--server", "term,playwright", *files, "--json")
    assert found["surfaces"]["mcp"]["conversations"] == 3
    assert found["surfaces"]["mcp"]["calls"] == sum(name.startswith("mcp__") for name in names)


def test_one_log_is_no_transcript(audit):
    screen = audit(*TOOL, min((LOGS / "codex/sessions").iterdir()))
    assert "What to fix" in screen
    assert "PRIVATE" not in screen


def test_broken_lines_and_other_files_are_counted(audit, tmp_path):
    lines = [json.dumps(entry) for entry in claude_log(("notes list", "a"), ("notes show 1", "b"))]
    odd = ['{"type":"assistant","message":{"content":7,"usage":"x"},"uuid":[]}', "", "[1]"]
    text = "\r\n".join(["\ufeff" + lines[0], "warning", *odd, *lines[1:3], lines[3][:40]])
    (tmp_path / "log").write_bytes(text.encode() + b"\xff")
    (tmp_path / "picture.jsonl").write_bytes(bytes(range(256)) * 9)
    (tmp_path / "empty.jsonl").touch()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "gone").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(".")
    found = audit(*TOOL, tmp_path, "--json")
    assert calls(found)["cli"] == (2, 0)
    assert (found["files_read"], found["files_unknown"], found["broken_lines"]) == (1, 3, 4)
    assert found["files_unreadable"] == [str(tmp_path / "gone")]
    assert "Could not open 1 file. Could not read 3 files" in audit(*TOOL, tmp_path)


def test_odd_characters_stay_text(audit, tmp_path):
    failure = ("notes list --all \x1b[2J", "unknown flag: --all \ud83d", "failed")
    write(tmp_path / "a\n\x1b\udcff", claude_log(failure, ("notes list", "#1")))
    screen = audit(*TOOL, tmp_path)
    assert "/a\\n\\x1b\\udcff:1\n" in screen
    assert "\x1b" not in screen
    assert audit(*TOOL, tmp_path, "--json")["findings"][0]["file"].endswith("\udcff")


def test_a_log_of_any_length_is_read_in_parts(audit, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_MOST_ENTRIES", 9)
    steps = [(f"notes show {n}", "x" * (2**21 if n == 3 else 9)) for n in range(20)]
    file = write(tmp_path / "log", claude_log(*steps))
    parts = [transcript for _, transcript in logs.Logs([file]).conversations(print)]
    assert [len(part.tool_calls) for part in parts] == [5, 5, 5, 5, 0]
    assert len(parts[0].tool_calls[3].result) == 2**18


@pytest.mark.parametrize(
    "secret",
    [
        "--token hunter2x",
        "--db-password='hunter2x and more'",
        "-H 'Authorization: Bearer hunter2x'",
        """--data '{"api_key": "hunter2x"}'""",
        "https://ana:hunter2x@example.com",
        "-u ana:hunter2x",
        """--password "it's hunter2x" """,
        f"--password 'a hunter2x {'and more ' * 30}'",
        "ghp_hunter2x" + "a" * 30,
        "in-the-environment-hunter2x",
    ],
)
def test_quotes_are_redacted(secret, audit, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_TOKEN", "in-the-environment-hunter2x")
    failure = (
        f"echo PRIVATE; notes list --all {secret}",
        f"unknown flag: --all {secret}",
        "failed",
    )
    write(tmp_path / "log", claude_log(failure, ("notes list", "#1")))
    said = audit(*TOOL, tmp_path) + json.dumps(audit(*TOOL, tmp_path, "--json"))
    assert "notes list --all" in said
    assert "hunter2x" not in said
    assert "PRIVATE" not in said


def test_a_secret_argument_is_redacted_where_an_error_repeats_it(audit, tmp_path):
    call = ("mcp__notes__get", {"apiKey": "hunter2x"})
    write(tmp_path / "log", claude_log((call, "busy for hunter2x", "failed"), (call, "#1")))
    said = audit(*TOOL, tmp_path)
    assert "busy for [redacted:API_KEY]" in " ".join(said.split())
    assert "hunter2x" not in said


def test_what_another_program_printed_is_not_quoted(audit, tmp_path):
    chain = "cat diary; notes list"
    write(tmp_path / "log", claude_log((chain, "PRIVATE\nbusy", "failed"), (chain, "PRIVATE\n#1")))
    assert "PRIVATE" not in audit(*TOOL, tmp_path)


def test_the_agents_sandbox_is_not_the_tools_fault(audit, tmp_path):
    unsandboxed = ("Bash", {"command": "notes sync", "dangerouslyDisableSandbox": True})
    write(tmp_path / "log", claude_log(("notes sync", "no network", "failed"), (unsandboxed, "ok")))
    found = audit(*TOOL, tmp_path, "--json")
    assert (calls(found)["cli"], found["findings"]) == ((1, 0), [])


def test_what_the_user_typed_is_not_charged_to_the_tool(audit, tmp_path):
    entries = list(claude_log(("notes list", "x" * 400)))
    entries.insert(2, {"type": "user", "sessionId": "a", "message": {"content": "y" * 40_000}})
    entries[3]["message"]["usage"]["input_tokens"] += 10_000
    write(tmp_path / "log", entries)
    assert audit(*TOOL, tmp_path, "--json")["tools"][0]["reply_size"] == 100


def test_a_placeholder_count_of_output_is_not_charged_to_the_tool(audit, tmp_path):
    entries = list(claude_log(("notes add " + "word " * 800, "x" * 400)))
    entries[0]["message"] |= {"stop_reason": None}
    entries[2]["message"]["usage"]["input_tokens"] += 1000
    write(tmp_path / "log", entries)
    assert audit(*TOOL, tmp_path, "--json")["tools"][0]["reply_size"] < 150


@pytest.mark.parametrize("usage_comes_first", [False, True])
def test_the_forms_of_older_versions_of_codex(usage_comes_first, audit, tmp_path):
    def item(kind, **fields):
        return {"type": "response_item", "payload": {"type": kind, **fields}}

    def event(kind, **fields):
        return {"type": "event_msg", "payload": {"type": kind, **fields}}

    def turn(call_id, name, arguments, context, output, *endings):
        usage = {"last_token_usage": {"input_tokens": context, "output_tokens": 0}}
        count = event("token_count", info=usage)
        call = item("function_call", call_id=call_id, name=name, arguments=json.dumps(arguments))
        reply = [call, *endings, item("function_call_output", call_id=call_id, output=output)]
        return [count, count, *reply] if usage_comes_first else [*reply, count, count]

    wrapped = json.dumps({"output": "no", "metadata": {"exit_code": 1}})
    ended = event("exec_command_end", call_id="c", command=["sh", "-c", "notes c"], exit_code=1)
    invocation = {"server": "notes", "tool": "get", "arguments": {}}
    erred = event("mcp_tool_call_end", call_id="d", invocation=invocation, result={"Err": "no"})
    entries = [
        *turn("a", "shell", {"command": ["bash", "-lc", "notes a"]}, 1000, wrapped),
        *turn("b", "shell_command", {"command": "notes b"}, 1100, "Exit code: 0\nOutput:\nyes"),
        *turn("c", "exec_command", {"cmd": "notes c"}, 1300, "no", ended),
        *turn("d", "notes__get", {}, 1600, "no", erred),
        *turn("e", "exec_command", {"cmd": "notes e"}, 2000, "exec command rejected by user"),
    ]
    found = audit(*TOOL, write(tmp_path / "log", entries), "--json")
    rows = {row["tool"]: (row["reply_size"], row["failed"]) for row in found["tools"]}
    assert rows == {"notes a": (100, 1), "notes b": (200, 0), "notes c": (300, 1), "get": (400, 1)}


def test_a_server_that_goes_by_a_longer_name(audit, tmp_path):
    write(tmp_path / "log", claude_log((("mcp__plugin_Notes__get", {}), "#1")))
    assert "never used by that name: try --server plugin_Notes\n" in audit(*TOOL, tmp_path)


def test_long_work_shows_progress(capsys, monkeypatch):
    monkeypatch.setattr(command, "_QUIET_SECONDS", 0)
    main(["audit", *TOOL, str(LOGS), "--json"])
    printed = capsys.readouterr()
    assert printed.err == "read 0 of 0 MB\n"
    assert json.loads(printed.out)["tools"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name your tool with --commands or --server"),
        ([*TOOL], "found no log or transcript in"),
        ([*TOOL, str(LOGS), "absent"], "absent does not exist"),
        ([*TOOL, str(LOGS), "--forbid", "get"], "are for one transcript"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main(["audit", *arguments]) == 2
    assert message in capsys.readouterr().err
