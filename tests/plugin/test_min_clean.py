"""The lowest rate of clean trials with which a run passes."""

import pytest

MOSTLY_CLEAN = """
def test_a(trial):
    ask(trial, **({"status": 500} if trial.number == 5 else {}))
    assert trial.arm != "baseline" and (trial.arm, trial.number) != ("mcp", 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "workers", "code"), [("0.6", "0", 0), ("60%", "2", 0), ("75%", "2", 1)]
)
def test_min_clean_follows_the_rate(stubbed, rate, workers, code):
    stubbed.tasks(MOSTLY_CLEAN)
    done = stubbed.run("--trials", "5", "--clivsmcp-min-clean", rate, "-n", workers)
    assert done.returncode == code
    said = "notes mcp was clean in 3/5 (23-88%); 1 error counted against it"
    assert f"{'NOT MET' if code else 'met'}: {said}" in done.out


def test_claims_do_not_make_up_for_failed_checks(stubbed):
    stubbed.tasks("def test_a(trial): assert not ask(trial)")
    for name in "xyz":
        stubbed.write(f"tasks/{name}.md", '{"answer": "TASK_COMPLETE"}')
    done = stubbed.run("--arm", "skill", "--clivsmcp-min-clean", "70%")
    assert done.returncode == 1
    assert "was clean in 0/1 (0-79%); claimed success in 3/3" in done.out
    assert "] claimed x[skill-1]" in done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        MOSTLY_CLEAN + "def test_ordinary(): assert False",
        "def test_a(trial): ask(trial, status=500)",
    ],
)
def test_min_clean_hides_no_other_failure(stubbed, source):
    stubbed.tasks(source)
    assert stubbed.run("--arm", "skill", "--clivsmcp-min-clean", "0").returncode == 1


@pytest.mark.parametrize(
    ("more", "flags", "said"),
    [
        ("", "--arm skill --trials 9 --budget 0.02", "the budget cut the run short"),
        ("def test_b(trial): ask(trial, status=500)", "--arm skill", "b has only errors"),
        ("", "--arm skill,baseline", "solvable without tools"),
    ],
)
def test_min_clean_does_not_pass_a_run_that_proves_little(stubbed, more, flags, said):
    stubbed.tasks(f"def test_a(trial): ask(trial)\n{more}")
    done = stubbed.run(*flags.split(), "--clivsmcp-min-clean", "50%")
    assert (done.returncode, said in done.out) == (1, True)
