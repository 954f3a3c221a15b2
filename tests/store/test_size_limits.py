"""The limits on stored files and transcripts."""

import json
import os
import tracemalloc

import pytest

from pytest_clivsmcp.store import kept, transcripts
from pytest_clivsmcp.store.redaction import Redactor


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


@pytest.mark.slow
def test_a_line_over_the_limit_is_passed_over(stubbed):
    result = json.dumps({"type": "result", "result": "done", "total_cost_usd": 1})
    program = f"head -c 40000000 /dev/zero | tr '\\0' x; echo; echo '{result}'; echo $HOME >&2"
    stubbed.tasks(f"def test_a(trial): assert ask(trial, program={program!r}).answer == 'done'")
    assert stubbed.run("--arm", "mcp").returncode == 0
    assert (stubbed.folder() / "transcripts/mcp/a/1.jsonl").stat().st_size < 1000
    assert "/home" in (stubbed.folder() / "transcripts/mcp/a/1.stderr.log").read_text()
