"""Continuing a stored run."""

import json
import shlex

import pytest

from helpers import ARMS, leftovers

MIXED = """
from pathlib import Path

@pytest.fixture
def counted():
    with open("fixture.log", "a") as log:
        log.write("x")

def test_passes(trial, counted): ask(trial)
def test_fails(trial): ask(trial); assert False, "wrong city"
def test_flaky(trial): ask(trial, **({} if Path("mended").exists() else {"status": 429}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_only_errors_and_missing_trials_run_again(stubbed, workers):
    stubbed.tasks(MIXED)
    stubbed.run("--arm", "mcp", "-n", workers)
    before = stubbed.junit()
    (stubbed.root / "mended").touch()
    done = stubbed.run("--arm", "mcp", "-n", workers)
    assert len(stubbed.starts()) == 4
    assert (stubbed.root / "fixture.log").read_text() == "x"
    assert (done.returncode, "wrong city" in done.out) == (1, True)
    after = stubbed.junit()
    assert (before.pop("test_flaky[mcp-1]")[0], after.pop("test_flaky[mcp-1]")[0]) == (
        "error",
        "passed",
    )
    assert before == after
    earlier = stubbed.folder() / "attempts/mcp/flaky/1/1"
    assert {file.name for file in earlier.iterdir()} == {
        "result.json",
        "transcript.jsonl",
        "prompt.md",
    }
    assert "Spent: $0.04 in 4 attempts" in done.out


@pytest.mark.slow
def test_the_printed_command_adds_the_other_arms(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial); assert trial.arm != 'baseline'")
    done = stubbed.pytest("notes", "--arm", "mcp", "--trials=3")
    (command,) = (line for line in done.out.splitlines() if line.startswith("  pytest "))
    done = stubbed.pytest(*shlex.split(command)[1:])
    assert "skill was right in 3 of 3 trials and mcp in 3 of 3" in " ".join(done.out.split())
    assert sorted(stubbed.starts()) == ["baseline"] * 2 + ["mcp"] * 3 + ["skill"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_last_failed_continues_the_latest_run_whole(stubbed, workers):
    stubbed.tasks(MIXED)
    stubbed.run("--arm", "skill", run="older")
    stubbed.run("--arm", "mcp", "--trials", "2", "-x")
    (stubbed.root / "mended").touch()
    done = stubbed.pytest("notes", "--lf", "-n", workers)
    assert "2 failed, 4 passed" in done.out
    assert stubbed.starts() == ["skill"] * 3 + ["mcp"] * 6


def test_a_rerun_plugin_cannot_turn_a_failure_into_a_pass(stubbed):
    stubbed.tasks("""
        calls = []
        def test_a(trial): ask(trial); calls.append(1); assert len(calls) > 1
        def test_b(trial):
            calls.append(2)
            ask(trial, **({"status": 429} if calls.count(2) < 2 else {}))
    """)
    done = stubbed.run("--arm", "mcp", "--reruns", "2")
    assert "1 failed, 1 passed" in done.out
    assert stubbed.outcomes() == {"a[mcp-1]": "failed", "b[mcp-1]": "clean"}
    assert len(stubbed.starts()) == 3


HELPED = "import sites\ndef test_a(trial): ask(trial, answer=sites.answer())\n"
SITES = "COLOUR = 'blue'\ndef answer(): return COLOUR\ndef unused(): return 1\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text", "flags", "named"),
    [
        (None, None, "--model other", "the model was claude-sonnet-5-6 and is now other"),
        (None, None, "--rehearse", "the mode was live and is now rehearsal"),
        (None, None, "--single-cli-command", "--single-cli-command was False"),
        (None, None, "--clivsmcp-timeout 9", "task a has changed (timeout)"),
        ("sites.py", SITES.replace("blue", "green"), "", "task a has changed (code)"),
        ("skill/SKILL.md", "---\nname: notes\n---\nnew", "", "arm skill has changed (skill text)"),
        ("bin/notes", "#!/bin/sh\n", "", "arm skill has changed (the program notes)"),
        ("server.py", "", "", "arm mcp has changed (the script of notes)"),
        (
            "servers.json",
            '{"mcpServers": {"notes": {"url": "x"}}}',
            "",
            "mcp has changed (MCP config",
        ),
        (
            "conftest.py",
            "from pytest_clivsmcp import Readiness\n"
            "def pytest_clivsmcp_prepare(): return Readiness('custom', '2')",
            "",
            "the agent version, which `npm` can pin, was None and is now 2",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_resuming_after_a_change_is_refused(stubbed, file, text, flags, named):
    stubbed.tasks(HELPED)
    stubbed.write("sites.py", SITES)
    stubbed.run("--arm", "skill,mcp")
    if file:
        stubbed.write(file, text)
    done = stubbed.run("--arm", "skill,mcp", "--trials", "2", *flags.split())
    assert (done.returncode, len(stubbed.starts())) == (4, 2)
    assert named in done.out


def test_a_run_whose_estimates_have_another_rate_is_not_resumed(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "mcp")
    file = stubbed.folder() / "run.json"
    file.write_text(file.read_text().replace('"bytes_per_token": 2.98', '"bytes_per_token": 3.87'))
    done = stubbed.run("--arm", "mcp", "--trials", "2")
    assert (done.returncode, "estimated this model's tokens differently" in done.out) == (4, True)


@pytest.mark.slow
def test_changes_that_leave_trials_comparable_are_accepted(stubbed, monkeypatch):
    stubbed.server(url="${WHERE}")
    monkeypatch.setenv("WHERE", "first")
    stubbed.tasks(HELPED + "def test_b(trial): ask(trial, status=500)\n")
    stubbed.write("sites.py", SITES)
    stubbed.run("--arm", "mcp")
    monkeypatch.setenv("WHERE", "second")
    stubbed.tasks(
        f"# a comment\n{HELPED}def test_b(trial): ask(trial)\ndef test_c(trial): ask(trial)"
    )
    stubbed.write("sites.py", SITES.replace("1", "22"))
    stubbed.configure('plugins = ["stub_agent"]', ARMS + '[arms.more]\nkind = "baseline"')
    assert stubbed.run("--arm", "mcp").returncode == 0
    assert len(stubbed.starts()) == 4


@pytest.mark.slow
def test_two_commands_fill_one_run(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, sleep=0.1)")
    common = ["notes", "--run", "r", "--trials", "8"]
    both = [stubbed.start(*common, "--arm", "mcp"), stubbed.start(*common, "--arm", "mcp,skill")]
    assert [stubbed.finish(process).returncode for process in both] == [0, 0]
    assert sorted(stubbed.starts()) == ["mcp"] * 8 + ["skill"] * 8
    assert set(json.loads((stubbed.folder() / "run.json").read_bytes())["arms"]) == {"mcp", "skill"}


@pytest.mark.slow
@pytest.mark.parametrize("damage", ['{"format": 1, "arm"', "", "[]", '{"format": 1}'])
def test_a_damaged_result_harms_no_other(stubbed, damage):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "mcp", "--trials", "2")
    (stubbed.folder() / "results/mcp/a/1.json").write_text(damage)
    report = stubbed.cli("report", stubbed.folder()).out
    assert "a/1.json is damaged" in " ".join(report.split())
    assert "1/1" in report
    done = stubbed.run("--arm", "mcp", "--trials", "2")
    assert (done.returncode, len(stubbed.starts())) == (0, 3)
    assert "1.json is damaged" in done.out
    assert (stubbed.folder() / "attempts/mcp/a/1/1/result.json").read_text() == damage


@pytest.mark.slow
def test_a_result_from_a_later_version_is_never_replaced(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "mcp")
    (stubbed.folder() / "results/mcp/a/1.json").write_text('{"format": 2}')
    assert "upgrade pytest-clivsmcp" in stubbed.run("--arm", "mcp").out
    assert len(stubbed.starts()) == 1


@pytest.mark.slow
def test_a_result_that_cannot_be_written_afresh_takes_the_pending_ones_place(stubbed):
    stubbed.tasks("""
        def test_a(trial):
            ask(trial)
            if trial.number == 2:
                def full(descriptor): raise OSError(28, "No space left on device")
                os.fsync = full
    """)
    assert stubbed.run("--arm", "mcp", "--trials", "2").returncode == 0
    assert stubbed.outcomes() == {"a[mcp-1]": "clean", "a[mcp-2]": "clean"}


@pytest.mark.slow
@pytest.mark.parametrize("where", ["agent", "fixture"])
def test_a_crashed_worker_is_an_error_and_is_counted_once(stubbed, where):
    stubbed.tasks(f"""
        @pytest.fixture
        def prepared(trial):
            if trial.number == 2 and {where == "fixture"}:
                os._exit(1)

        def test_a(trial, prepared): ask(trial, crash=trial.number == 2)
    """)
    done = stubbed.run("--arm", "mcp", "--trials", "4", "-n", "2")
    assert "3 passed, 1 error" in done.out
    crashed = stubbed.results()["a[mcp-2]"]
    assert (crashed["outcome"], crashed["cost_usd"]) == ("error", None)
    assert crashed["turns"] == (1 if where == "agent" else None)
    verdict, properties = stubbed.junit()["test_a[mcp-2]"]
    assert (verdict, properties["outcome"], len(stubbed.junit())) == ("error", "error", 4)
    assert leftovers() == []


@pytest.mark.slow
def test_last_failed_keeps_the_runs_budget_and_model(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, cost=1)")
    stubbed.run("--arm", "mcp", "--trials", "9", "--budget", "2", "--model", "small")
    assert "small, budget $2" in stubbed.pytest("notes", "--lf").out
    assert len(stubbed.starts()) == 2


@pytest.mark.slow
def test_a_rehearsal_of_nothing_but_errors_cannot_go_on_live(stubbed):
    stubbed.tasks("def test_a(trial): 1 / 0")
    stubbed.run("--rehearse")
    assert "the mode was rehearsal and is now live" in stubbed.run().out
