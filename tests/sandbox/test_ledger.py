"""The record of cleanup actions that are still to be done."""

import pytest

from helpers import leftovers
from pytest_clivsmcp.sandbox.ledger import CleanupAction, LedgerEntry, sweep


@pytest.mark.slow
def test_a_clean_up_that_fails_stays_in_the_ledger(stubbed):
    stubbed.tasks("def test_a(trial): trial.defer('rm', 'later'); ask(trial)")
    assert "`clivsmcp clean` tries again" in stubbed.run("--arm", "mcp").out
    assert stubbed.result()["outcome"] == "clean"
    assert stubbed.cli("clean").returncode == 1
    later = stubbed.write("later", "")
    assert (stubbed.cli("clean").returncode, later.exists(), leftovers()) == (0, False, [])


def test_the_ledger_removes_no_folder_but_ours(tmp_path):
    assert (
        "not one of our"
        in LedgerEntry.open(CleanupAction(owner="x", since=0, folder=tmp_path)).settle()
    )
    assert [problem is not None for _, problem in sweep()] == [True]
    assert tmp_path.exists()
