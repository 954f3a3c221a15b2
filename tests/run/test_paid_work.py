"""Once the agent has started, what it spent is counted, and a finished result is not lost."""

import json
import os
import signal
from pathlib import Path

import pytest

from helpers import leftovers, on_a_small_disk, wait_until

pytestmark = pytest.mark.slow

INTERRUPT_ONCE = """
import os, signal
from pathlib import Path

def interrupt_once(number=signal.SIGINT):
    if not Path("interrupted").exists():
        Path("interrupted").touch()
        os.kill(os.getpid(), number)
"""


def test_ctrl_c_while_the_transcript_is_read_loses_no_cost(stubbed):
    stubbed.write("conftest.py", f"{INTERRUPT_ONCE}\ndef pytest_clivsmcp_parse(): interrupt_once()")
    stubbed.tasks("def test_a(trial): ask(trial, cost=0.5)")
    assert "Spent: $0.50 in 1 attempt." in stubbed.run("--arm", "mcp").out
    assert stubbed.result()["error"] == "the run was interrupted"


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_result_stands_if_the_run_ends_while_files_are_kept(stubbed, name):
    patch = f"kept._write_copy = lambda *_: interrupt_once(signal.{name})"
    stubbed.write(
        "conftest.py", f"{INTERRUPT_ONCE}\nfrom pytest_clivsmcp.store import kept\n{patch}"
    )
    stubbed.tasks("def test_a(trial): ask(trial, write={'a': 'b'})")
    assert stubbed.run("--arm", "mcp").returncode != 0
    assert "1 passed" in stubbed.run("--arm", "mcp").out
    assert len(stubbed.starts()) == 1
    assert "not yet copied" in stubbed.result()["files_left_out"][0]


def test_a_full_tmpdir_is_one_counted_error_that_names_the_disk(stubbed, bwrap):
    folder = Path(os.environ["TMPDIR"])
    stubbed.wrapper = on_a_small_disk(folder, 4)
    stubbed.tasks("def test_a(trial): ask(trial, run='cat /dev/zero > $TMPDIR/big', cost=0.5)")
    done = stubbed.run("--arm", "skill", "--trials", "5", "--clivsmcp-confine=off")
    assert (done.returncode, len(stubbed.starts())) == (2, 1)
    assert f"the disk that holds {folder} is full" in stubbed.result()["error"]
    assert "Spent: $0.50 in 1 attempt." in done.out


@pytest.mark.parametrize(
    ("task", "note"),
    [
        ("ask(trial, run='head -c 3000000 /dev/zero > log')", "log: too little room on the disk"),
        ("ask(trial); os.system('cat /dev/zero > notes/runs/big')", None),
    ],
)
def test_a_result_is_stored_on_a_disk_with_no_room_for_more(stubbed, bwrap, task, note):
    then_copy_out = ["sh", "-c", '"$@"; cp -r notes/runs/r/results kept', "sh"]
    stubbed.wrapper = on_a_small_disk(stubbed.experiment / "runs", 2) + then_copy_out
    stubbed.tasks(f"def test_a(trial): {task}")
    stubbed.run("--arm", "mcp", "--clivsmcp-confine=off")
    result = json.loads((stubbed.root / "kept/mcp/a/1.json").read_bytes())
    assert (result["outcome"], result["files_left_out"]) == ("clean", [note] if note else [])


def test_retries_obey_the_budget(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, cost=1, status=500)")
    stubbed.run("--arm", "skill,mcp", "--trials", "2", "--budget", "1", "--reruns", "3")
    assert stubbed.starts() == ["skill"]


def test_a_retry_leaves_no_right_to_spend_for_a_later_command(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, cost=1, status=500)")
    for _ in range(2):
        stubbed.run("--arm", "skill,mcp", "--budget", "4", "--reruns", "1")
    assert len(stubbed.starts()) == 4


def test_deeply_nested_folders_lose_no_result_and_are_removed(stubbed):
    stubbed.tasks(f"def test_a(trial): ask(trial, run='mkdir -p {'d/' * 1200}; echo > kept')")
    assert stubbed.run("--arm", "mcp").returncode == 0
    assert stubbed.result()["files_left_out"][0].endswith("more than 50 folders deep")
    assert (stubbed.folder() / "results/mcp/a/1/kept").exists()
    assert leftovers() == []


def test_a_bare_last_failed_starts_no_trial(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, status=529)")
    stubbed.run("--arm", "mcp")
    stubbed.pytest("--lf")
    assert len(stubbed.starts()) == 1


def test_recompute_recovers_attempts_that_were_stored_as_never_started(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, cost=0.5, status=529)")
    for _ in range(2):
        stubbed.run("--arm", "mcp")
    run = stubbed.folder()
    for file in (run / "results/mcp/a/1.json", run / "attempts/mcp/a/1/1/result.json"):
        lost = {"agent_started": False, "cost_usd": None, "tokens": None}
        file.write_text(json.dumps(json.loads(file.read_bytes()) | lost))
    stubbed.cli("recompute", run)
    assert "Spent: $1.00 in 2 attempts." in stubbed.cli("report", run).out


@pytest.mark.parametrize("workers", ["0", "1"])
def test_clean_removes_what_a_kill_during_preparation_leaves(stubbed, workers):
    stubbed.write(
        "conftest.py",
        "import time\ndef pytest_clivsmcp_prepare(): open('preparing', 'w'); time.sleep(60)",
    )
    stubbed.tasks("def test_a(trial): ask(trial)")
    process = stubbed.begin("-n", workers)
    wait_until((stubbed.root / "preparing").exists)
    os.killpg(process.pid, signal.SIGKILL)
    stubbed.finish(process)
    assert stubbed.cli("clean").returncode == 0
    assert leftovers() == []
