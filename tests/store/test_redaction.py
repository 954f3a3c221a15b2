"""Secrets are kept out of everything that is stored or shown."""

import base64
import json
import os
import random
from pathlib import Path

import pytest

from pytest_clivsmcp.sandbox.environment import secret_values
from pytest_clivsmcp.store import transcripts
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


@pytest.mark.slow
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


@pytest.mark.slow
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
