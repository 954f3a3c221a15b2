"""Running trials until the verdict is decided."""

import json

import pytest

from helpers import weekly

NOISY = """
@pytest.mark.parametrize("task", "abc")
def test_a(trial, task):
    noise = [1, -1, 0][trial.number % 3] * {noise}
    skill = {{"tokens": {skill} + noise, "calls": [("Bash", {{"command": "notes"}}, "")]}}
    mcp = {{"tokens": 1000, "calls": [("mcp__notes__get", {{}}, "")]}}
    ask(trial, sleep=0.05, skill=skill, mcp=mcp, cost=0, crash={crash})
"""
UNTIL_DECIDED = ("--arm", "skill,mcp", "--trials", "6", "--clivsmcp-until-decided")
UNTIL_DECIDED += ("--design", "deployed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("skill", "noise", "workers", "rounds", "kind"),
    [
        (2000, 20, "0", 2, "cheaper"),
        (2000, 20, "3", 2, "cheaper"),
        weekly(1000, 5, "2", 2, "same"),
        (1100, 500, "2", 6, "undecided"),
    ],
)
def test_until_decided(stubbed, skill, noise, workers, rounds, kind):
    stubbed.tasks(NOISY.format(skill=skill, noise=noise, crash=False))
    done = stubbed.run(*UNTIL_DECIDED, "-n", workers)
    assert (done.returncode, len(stubbed.starts())) == (0, 6 * rounds)
    (verdict,) = json.loads(stubbed.cli("report", stubbed.folder(), "--format", "json").out)[
        "verdicts"
    ]
    assert (verdict["kind"], verdict["tokens"]["level"]) == (kind, 0.995)
    assert "with 99.5% intervals" in stubbed.full_report()
    assert stubbed.pytest("notes", "--lf").returncode == 0
    assert len(stubbed.starts()) == 6 * rounds


@pytest.mark.slow
def test_until_decided_outlives_a_crashed_worker(stubbed):
    crash = "(task, trial.arm, trial.number) == ('a', 'skill', 2)"
    stubbed.tasks(NOISY.format(skill=2000, noise=20, crash=crash))
    done = stubbed.run(*UNTIL_DECIDED, "-n", "2")
    assert "the verdict was in after round 2" in done.out
    assert len(stubbed.starts()) <= 12 + 3
    assert list(stubbed.outcomes().values()).count("error") == 1


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_until_decided_does_not_wait_for_a_skipped_task(stubbed, workers):
    skipped = "@pytest.mark.skip\ndef test_later(trial): ask(trial)"
    stubbed.tasks(NOISY.format(skill=2000, noise=20, crash=False) + skipped)
    done = stubbed.run(*UNTIL_DECIDED, "-n", workers)
    assert (done.returncode, len(stubbed.starts())) == (0, 12)


def test_until_decided_needs_something_to_decide(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    done = stubbed.run("--arm", "mcp", "--trials", "5", "--clivsmcp-until-decided")
    assert (done.returncode, "needs two working arms" in done.out) == (4, True)
