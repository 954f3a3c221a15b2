"""The budget, and errors that stop a run."""

import collections

import pytest


def pairs(project):
    return collections.Counter(result["trial"] for result in project.results().values())


@pytest.mark.slow
def test_no_trial_starts_once_the_budget_is_reached(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, cost=0.1)")
    done = stubbed.run("--arm", "skill,mcp", "--trials", "5", "--budget", "0.25")
    assert (done.returncode, pairs(stubbed)) == (0, {1: 2, 2: 1})
    assert "7 skipped: the budget is reached ($0.30 counted, of $0.25)" in done.out
    # The budget is the run's, so neither resuming nor another arm spends more.
    stubbed.run("--trials", "5", "--budget", "0.25")
    assert len(stubbed.starts()) == 3
    stubbed.run("--arm", "skill,mcp", "--trials", "5", "--budget", "$0.6")
    assert pairs(stubbed) == {1: 2, 2: 2, 3: 2}


@pytest.mark.slow
def test_the_budget_holds_across_workers(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, cost=0.1, sleep=0.1)")
    stubbed.run("--arm", "skill,mcp", "--trials", "40", "--budget", "1", "-n", "3")
    assert 10 <= len(stubbed.results()) <= 10 + 2


@pytest.mark.parametrize(
    ("cost", "budget", "started"),
    [("None", "2.5", 3), ("0.1 if trial.number == 1 else None", "0.35", 4)],
)
def test_unknown_cost_is_not_free(stubbed, cost, budget, started):
    stubbed.tasks(f"def test_a(trial): ask(trial, cost={cost})")
    stubbed.run("--arm", "mcp", "--trials", "10", "--budget", budget)
    assert len(stubbed.starts()) == started


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "most"), [("0", 5), ("2", 6)])
def test_errors_in_a_row_stop_the_run(stubbed, workers, most):
    stubbed.tasks("def test_a(trial): ask(trial, status=529, answer='Overloaded')")
    done = stubbed.run("--arm", "mcp", "--trials", "30", "-n", workers)
    assert 5 <= len(stubbed.starts()) <= most
    assert done.returncode == pytest.ExitCode.INTERRUPTED
    assert "5 errors in a row, the last: the API answered 529: Overloaded" in done.out


@pytest.mark.slow
def test_one_broken_arm_stops_the_run(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, mcp={'status': 500})")
    stubbed.run("--arm", "skill,mcp", "--trials", "30")
    assert stubbed.starts().count("mcp") == 5
