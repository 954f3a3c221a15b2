"""Nothing is left behind, however a trial ends. The agent is the real Claude Code."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from helpers import leftovers, processes_in, wait_until, weekly
from model_api import bash

# Detached twice over, deaf to polite signals, and without the trial's variables.
DAEMON = "(env -i setsid sh -c \"trap '' TERM INT HUP; sleep 600\" >/dev/null 2>&1 &); sleep 0.2"
TASK = """
def test_a(trial):
    trial.defer("rm", "-f", f"resource-{trial.number}")
    open(f"notes/resource-{trial.number}", "w").close()
    trial.run("Go.")
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")


def remains(project):
    return [*leftovers(), *project.experiment.glob("resource-*")]


def start_hanging(project, api, *arguments):
    project.skip_preflight()
    project.tasks(TASK)
    api.steps, api.fault = [bash(DAEMON)], lambda turn, request: turn and "hang"
    process = project.begin("--arm", "skill", *arguments)
    wait_until(lambda: len(api.requests) == 2)
    assert "sleep" in {found.name() for found in processes_in(os.environ["TMPDIR"])}
    transcript = project.folder() / "transcripts/skill/a/1.jsonl"
    wait_until(lambda: "tool_result" in transcript.read_text())  # it streams to disk
    return process


@linux_only
def test_after_a_pass(project, api, confine):
    project.skip_preflight()
    project.tasks(TASK)
    api.steps = [bash(f"{DAEMON}; mkdir -p a/b; chmod 0 a/b a")]
    project.run("--arm", "skill", confine)
    assert project.result()["passed"]
    assert remains(project) == []


@linux_only
@pytest.mark.parametrize(
    ("confine", "send", "number", "workers"),
    [
        ("require", os.killpg, signal.SIGINT, "0"),
        ("require", os.killpg, signal.SIGINT, "1"),
        ("require", os.kill, signal.SIGTERM, "1"),
        ("off", os.kill, signal.SIGTERM, "0"),
        ("off", os.killpg, signal.SIGTERM, "1"),
        weekly("require", os.kill, signal.SIGTERM, "0"),
        weekly("require", os.killpg, signal.SIGTERM, "1"),
        weekly("off", os.killpg, signal.SIGINT, "0"),
        weekly("off", os.killpg, signal.SIGINT, "1"),
        weekly("off", os.kill, signal.SIGTERM, "1"),
    ],
    indirect=["confine"],
)
def test_after_a_signal(project, api, confine, send, number, workers):
    process = start_hanging(project, api, confine, "-n", workers, "--trials", "3")
    send(process.pid, number)
    done = project.finish(process)
    assert done.returncode == pytest.ExitCode.INTERRUPTED
    assert remains(project) == []
    result = project.result()
    assert (result["outcome"], result["turns"]) == ("error", 1)
    assert result["cost_usd"] > 0
    assert (project.root / "junit.xml").exists()


@linux_only
@pytest.mark.parametrize("confine", [weekly("require"), "off"], indirect=True)
def test_after_a_killed_worker(project, api, confine):
    process = start_hanging(project, api, confine, "-n", "1")
    (worker,) = psutil.Process(process.pid).children()
    worker.kill()
    assert "1 error" in project.finish(process).out
    assert remains(project) == []
    assert (project.result()["tokens"]["input"], project.result()["cost_usd"] > 0) == (10, True)


@linux_only
def test_clean_finishes_what_a_hard_kill_left(project, api, confine):
    process = start_hanging(project, api, confine)
    assert "nothing to clean up" in project.cli("clean").out, "a live run is not touched"
    (stranger := Path(os.environ["TMPDIR"], "cvm-0123456789ab")).mkdir()
    os.killpg(process.pid, signal.SIGKILL)
    project.finish(process)
    wait_until(lambda: not processes_in(os.environ["TMPDIR"]))
    assert project.cli("clean").returncode == 0
    assert remains(project) == [stranger]

    api.fault = lambda turn, request: None
    project.run("--arm", "skill")
    earlier = json.loads((project.folder() / "attempts/skill/a/1/1/result.json").read_bytes())
    assert (earlier["outcome"], earlier["turns"], project.result()["passed"]) == ("error", 1, True)


def test_an_agent_that_hangs_after_its_result_is_scored(project, tmp_path):
    project.skip_preflight()
    init = {
        "type": "system",
        "subtype": "init",
        "tools": ["Read", "Glob", "Grep", "Write", "ToolSearch"],
    }
    result = {"type": "result", "subtype": "success", "result": "Done.", "total_cost_usd": 0.5}
    (claude := tmp_path / "claude").write_text(
        f"#!/bin/sh\necho '{json.dumps(init)}'\necho '{json.dumps(result)}'\n"
        'case "$ANTHROPIC_BASE_URL" in http*) ;; *) trap "" INT; sleep 600;; esac\n'
    )
    claude.chmod(0o755)
    project.write("../.env", "ANTHROPIC_API_KEY=dummy")
    project.tasks("def test_a(trial): assert trial.run('Go.').answer == 'Done.'")
    project.run("--arm", "baseline", "--clivsmcp-claude", claude)
    assert (project.result()["outcome"], project.result()["cost_usd"]) == ("clean", 0.5)
    assert project.result()["seconds"] < 3, "the wait is not the agent's time"
    assert leftovers() == []


def test_the_time_limit_stops_an_agent_that_never_prints(project, tmp_path):
    (claude := tmp_path / "claude").write_text("#!/bin/sh\nsleep 600\n")
    claude.chmod(0o755)
    project.skip_preflight()
    project.write("../.env", "ANTHROPIC_API_KEY=dummy")
    project.tasks("def test_a(trial): trial.run('Go.')")
    project.run("--arm", "baseline", "--clivsmcp-claude", claude, "--clivsmcp-timeout=1")
    result = project.result()
    assert (result["outcome"], result["stalled"]) == ("timeout", True)
    assert "starting up or waiting for the model" in result["detail"]
    assert result["seconds"] >= 1
    assert leftovers() == []


def test_a_worker_that_dies_while_preparing_leaves_nothing(project):
    project.tasks("def test_a(trial): ask(trial)")
    project.write(
        "conftest.py",
        """
        import os, signal, time
        from pytest_clivsmcp.sandbox.folders import TrialFolder

        def pytest_clivsmcp_prepare(preparation):
            folder = TrialFolder(preparation.owner, avoid=())
            os.kill(os.getppid(), signal.SIGINT)
            os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    assert project.run("--arm", "mcp", "-n", "1").returncode == pytest.ExitCode.INTERRUPTED
    assert leftovers() == []
