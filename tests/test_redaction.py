import base64
import json
import os
import random
import tracemalloc
from pathlib import Path

import pytest

from model_api import bash
from pytest_clivsmcp import Surface
from pytest_clivsmcp.agents.claude.scrubber import StreamScrubber
from pytest_clivsmcp.agents.outside_reads import WITHHELD
from pytest_clivsmcp.sandbox.environment import secret_values
from pytest_clivsmcp.store import kept, transcripts
from pytest_clivsmcp.store.redaction import Redactor

SECRET = 'p@ss/"wörd-123456'
TOKEN = "ghp_" + "a1B2" * 9


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"a {SECRET} b", "a [redacted:DB] b"),
        ("assert 'a p@ss/...d-123456' == 1...", "assert 'a p@ss/...[redacted]' == 1..."),
        (json.dumps(SECRET), '"[redacted:DB]"'),
        (base64.b64encode(SECRET.encode()).decode(), "[redacted:DB]"),
        (f"token={TOKEN};", "token=[redacted];"),
        ("sk-ant-api03-" + "x" * 40, "[redacted]"),
        ("AKIA" + "A1" * 8 + " ", "[redacted] "),
        (
            "https://h/f?a=1&X-Amz-Signature=0123456789abcdef&b=2",
            "https://h/f?a=1&X-Amz-Signature=[redacted]&b=2",
        ),
        ("https://h/f?token=ABCDEFGHIJKLMNOP", "https://h/f?token=[redacted]"),
        ("postgres://me:hunter2@db/x", "postgres://me:[redacted]@db/x"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----", "[redacted]"),
        ("HOME/x and HOME, not HOMEwork or /aHOME", "~/x and ~, not HOMEwork or /aHOME"),
        ("task-ant-colony http://localhost:80/a@b", "task-ant-colony http://localhost:80/a@b"),
    ],
)
def test_text(text, expected):
    home = str(Path.home())
    cleaned = Redactor({SECRET: "DB"}).text(text.replace("HOME", home))
    assert cleaned == expected.replace("HOME", home)


def test_redaction_is_complete_and_settles_in_one_pass():
    rng, redactor = random.Random(1), Redactor({SECRET: "DB"})
    pieces = [
        SECRET,
        f" {TOKEN} ",
        " ",
        "\n",
        '"',
        "\\",
        "=",
        "?sig=",
        "://u:",
        "@",
        "abcdefgh",
        "é",
    ]
    for _ in range(2000):
        cleaned = redactor.text("".join(rng.choices(pieces, k=6)))
        assert SECRET not in cleaned
        assert TOKEN not in cleaned
        assert redactor.text(cleaned) == cleaned


def test_the_ends_of_a_shortened_secret():
    cleaned = Redactor({"Zq81LmP0aa77Bb6Gg00HhIiJj12": "T"}).text(
        "assert 'Zq81LmP0a...00HhIiJj12' == 1"
    )
    assert cleaned == "assert '[redacted]...[redacted]' == 1"


def test_a_secret_that_is_a_word_of_the_stream_leaves_it_readable():
    line = '{"type":"assistant","message":{"text":"a message"}}'
    redactor = Redactor({"message": "A", "assistant": "B"})
    stored = transcripts.storable(line, lambda event: event, redactor)
    assert stored == line.replace("a message", "a [redacted:A]")


def test_which_variables_are_credentials():
    names = "GH_TOKEN PGPASSWORD MYSQL_PWD apiToken apiKey X-Api-Key Authorization"
    names += " PATH SSH_AUTH_SOCK TOKEN_FILE MONKEY PWD"
    found = secret_values({name: f"Bearer value-of-{name}" for name in names.split()})
    assert found == {f"value-of-{name}": name for name in names.split()[:7]}


def test_nothing_stored_or_shown_holds_a_secret_but_the_check_sees_it(stubbed, monkeypatch):
    monkeypatch.setenv("DB", "plain-secret-value")
    stubbed.configure('plugins = ["stub_agent"]\nsecrets = ["DB"]')
    stubbed.tasks(f"""
        def test_a(trial):
            trial.env["API_TOKEN"] = "per-trial-" + "secret"
            said = " ".join([os.environ["DB"], trial.env["API_TOKEN"], os.environ["HOME"]])
            said += " ghp_" + "{TOKEN[4:]}"
            print(said)
            calls = [("Bash", {{"command": "echo " + said}}, said)]
            files = {{"out": said, os.environ["DB"]: "", "binary": "\\0" + said}}
            answer = ask(trial, answer=said, calls=calls, write=files).answer
            trial.check("the answer is whole", answer == said)
            trial.check(said, False)
            assert not said, said
    """)
    done = stubbed.run("--arm", "skill", "--clivsmcp-report", "-l", "-o", "junit_logging=all")
    stored = stubbed.stored_text()
    for secret in ("plain-secret-value", "per-trial-secret", TOKEN, os.environ["HOME"]):
        assert secret not in stored + done.out
    assert "[redacted:DB] [redacted:API_TOKEN] ~ [redacted]" in stored
    assert stubbed.result()["checks"][0]["ok"]
    assert stubbed.result()["files_left_out"] == ["binary: a binary file that holds a credential"]


def test_real_streams_lose_deltas_and_outside_reads(project, api, tmp_path):
    (outside := tmp_path / "diary").write_text("dear diary")
    project.tasks("def test_a(trial): trial.run('Go.')")
    api.steps = [bash(f"cat {outside}"), bash("echo mine > own; cat $PWD/own")]
    project.run("--arm", "skill", "--clivsmcp-confine=off")
    assert api.replies() == ["dear diary", "mine"]
    stored = project.stored_text()
    assert "dear diary" not in stored
    assert "content_block_delta" not in stored
    assert stored.count(WITHHELD) == 1
    before = project.result()
    assert "0 changed" in project.cli("recompute", project.folder()).out
    assert "redacted 0 files" in project.cli("redact", project.folder()).out
    assert project.result() == before


@pytest.mark.parametrize(
    ("tool", "arguments", "withheld"),
    [
        ("Read", {"file_path": "/etc/passwd"}, True),
        ("Read", {"file_path": "../../other/file"}, True),
        ("Read", {"file_path": "~/.ssh/id"}, True),
        ("Read", {"file_path": "/private/tmp/cvm-1/work/a"}, False),
        ("Grep", {"pattern": "/etc/", "path": "."}, False),
        ("Glob", {"pattern": "/etc/*"}, True),
        ("Bash", {"command": "python3 -c \"print(open('/etc/hosts').read())\""}, True),
        ("Bash", {"command": "gh api /repos/o/r 2>/dev/null | base64 -d"}, False),
        ("mcp__b__open", {"url": "file:///etc/hosts"}, True),
    ],
)
def test_reads_outside_the_trial(tool, arguments, withheld):
    scrub = StreamScrubber(Surface(kind="cli", tools=[], commands=["gh"]))
    scrub({"type": "system", "subtype": "init", "cwd": "/tmp/cvm-1/work"})
    call = {"type": "tool_use", "id": "t", "name": tool, "input": arguments}
    scrub({"type": "assistant", "message": {"content": [call]}})
    reply = {"type": "tool_result", "tool_use_id": "t", "content": "CANARY"}
    event = scrub({"type": "user", "message": {"content": [reply]}, "tool_use_result": "CANARY"})
    assert ("CANARY" not in json.dumps(event)) == withheld


def test_kept_files_follow_no_link_and_have_limits(tmp_path):
    work, outside = tmp_path / "work", tmp_path / "outside"
    for folder in (work / ".claude", outside):
        folder.mkdir(parents=True)
        (folder / "file").write_text("x")
    (work / "folder-link").symlink_to(outside)
    (work / "link").symlink_to(outside / "file")
    os.mkfifo(work / "pipe")
    (work / "picture").write_bytes(b"\x89PNG\0\xff")
    with (work / "huge").open("wb") as file:
        file.truncate(kept.FILE_LIMIT + 1)
    left_out = kept.keep_files(work, tmp_path / "kept", Redactor({}))
    assert [note.split(":")[0] for note in left_out] == ["folder-link", "huge", "link", "pipe"]
    assert {f.name: f.read_bytes() for f in (tmp_path / "kept").iterdir()} == {
        "picture": b"\x89PNG\0\xff"
    }


def test_a_transcript_has_a_limit_and_flat_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "TRANSCRIPT_LIMIT", 2**20)
    monkeypatch.setattr(transcripts, "STRING_LIMIT", 2**16)
    line = json.dumps({"type": "user", "text": "x" * 10_000})
    with transcripts.TranscriptWriter.open(
        tmp_path / "t", tmp_path, lambda e: e, Redactor({})
    ) as writer:
        tracemalloc.start()
        for _ in range(300):
            writer.record(line)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert "passed its limit" in writer.fault
    assert (tmp_path / "t").stat().st_size <= 2**20 + 2**16
    assert peak < 2**18


def test_a_line_over_the_limit_is_passed_over(stubbed):
    result = json.dumps({"type": "result", "result": "done", "total_cost_usd": 1})
    program = f"head -c 40000000 /dev/zero | tr '\\0' x; echo; echo '{result}'; echo $HOME >&2"
    stubbed.tasks(f"def test_a(trial): assert ask(trial, program={program!r}).answer == 'done'")
    assert stubbed.run("--arm", "mcp").returncode == 0
    assert (stubbed.folder() / "transcripts/mcp/a/1.jsonl").stat().st_size < 1000
    assert "/home" in (stubbed.folder() / "transcripts/mcp/a/1.stderr.log").read_text()


def test_redact_applies_to_a_stored_run(stubbed, monkeypatch):
    stubbed.tasks("""
        def test_a(trial):
            said = "learnt-" + "later"
            calls = [("Bash", {"command": "echo " + said}, said)]
            ask(trial, calls=calls, write={"out": said}, status=429)
    """)
    for _ in range(2):
        stubbed.run("--arm", "skill", "--clivsmcp-report")
    (stubbed.root / "junit.xml").unlink()
    monkeypatch.setenv("LATER", "learnt-later")
    assert stubbed.cli("redact", stubbed.folder(), "--secret", "LATER").returncode == 0
    assert "learnt-later" not in stubbed.stored_text()
    assert stubbed.result()["tool_calls"][0]["quote"] == "echo [redacted:LATER]"


def test_recompute_applies_a_mended_classifier(stubbed):
    stubbed.configure('plugins = ["stub_agent", "rule"]')
    stubbed.write("rule.py", "")
    stubbed.tasks("""
        @pytest.mark.trial(tier=1)
        def test_a(trial): ask(trial, calls=[("Write", {}, "")])
        @pytest.mark.trial(tier=1)
        def test_b(trial): ask(trial, calls=[("Write", {}, "")]); assert False
        def test_c(trial): ask(trial, calls=[("Write", {}, "")])
    """)
    stubbed.run("--arm", "skill,mcp", "--clivsmcp-report")
    stubbed.write(
        "rule.py",
        """
        from pytest_clivsmcp import Judgement
        def pytest_clivsmcp_classify(call): return Judgement(verdict="out", reason="is now out")
    """,
    )
    done = stubbed.cli("recompute", stubbed.folder(), "--arm", "mcp", "--tier", "1")
    assert done.out == "a[mcp-1]: clean -> escaped\nrecomputed 2 trials: 2 changed\n"
    assert [name for name, r in stubbed.results().items() if not r["in_surface"]] == [
        "a[mcp-1]",
        "b[mcp-1]",
    ]
    assert "is now out" in (stubbed.folder() / "report.md").read_text()
    (stubbed.folder() / "transcripts/skill/c/1.jsonl").write_text("")
    assert "c[skill-1] is left as it was" in stubbed.cli("recompute", stubbed.folder()).out
    assert stubbed.results()["c[skill-1]"]["tokens"]["total"] == 110
    assert len(stubbed.starts()) == 6
