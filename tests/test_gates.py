"""What CI and the stop rule decide."""

import json
import random

import pytest

from made_up import AGENT, result, simulated, store
from pytest_clivsmcp.cli import main


@pytest.fixture
def compare(tmp_path, capsys):
    def run(old, new, *flags, **changed):
        folders = store(tmp_path / "old", old), store(tmp_path / "new", new, **changed)
        code = main(["compare", *map(str, folders), *flags])
        return code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    ("worse", "flags", "code", "text"),
    [
        ({}, [], 0, "No regression that the data supports"),
        ({"ratio": 0.5}, [], 0, "No regression"),
        ({"ratio": 1.6}, [], 1, "REGRESSION: skill uses 1."),
        ({"ratio": 1.6}, ["--max-increase", "80%"], 0, "with a rise of 80% allowed"),
        ({"unclean": 0.6}, ["--format", "md"], 1, "**REGRESSION: skill was clean in"),
        ({"ratio": 3, "trials": 1}, [], 1, "REGRESSION: skill uses"),
        ({"tasks": 5}, [], 0, "only one run has scored trials: t5 in mcp, t5 in skill."),
    ],
)
def test_compare(compare, worse, flags, code, text):
    rng = random.Random(1)
    found, out = compare(simulated(rng), simulated(rng, **worse), *flags)
    assert (found, text in out) == (code, True), out


def test_compare_says_what_changed(compare):
    agent = AGENT.model_copy(update={"model": "other"})
    _, out = compare([result("mcp")], [result("mcp")], agent=agent, npm={"tool": "2.0.0"})
    assert "Tool: tool none -> 2.0.0. Agent: no change seen. Model: m -> other." in out


def test_compare_never_passes_what_it_cannot_compare(compare):
    assert compare([result("mcp")], [result("mcp", "error")])[0] == 2


def test_compare_fails_when_one_arm_has_broken(compare):
    code, out = compare([result("skill"), result("mcp")], [result("skill"), result("mcp", "error")])
    assert (code, "CANNOT COMPARE: there are now only errors for a in mcp" in out) == (2, True)


def test_compare_sees_through_a_models_alias(compare):
    _, out = compare(*([result("mcp", models={name: {}})] for name in ("m-1", "m-2")))
    assert "Model: m-1 -> m-2." in out
    assert "Tokens are not tested for mcp" in out


def test_compare_refuses_a_rehearsal_against_a_live_run(compare):
    code, out = compare([result("mcp")], [result("mcp", mode="rehearsal")], mode="rehearsal")
    assert (code, "only runs of one mode" in out) == (2, True)


def test_compare_names_a_changed_tool(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "skill", run="old")
    stubbed.write("skill/SKILL.md", "---\nname: notes\n---\nlonger")
    stubbed.run("--arm", "skill", run="new")
    done = stubbed.cli("compare", stubbed.folder("old"), stubbed.folder("new"))
    assert "Tool: skill (skill text).\nAgent: no change seen." in done.out


MOSTLY_CLEAN = """
def test_a(trial):
    ask(trial, **({"status": 500} if trial.number == 5 else {}))
    assert trial.arm != "baseline" and (trial.arm, trial.number) != ("mcp", 1)
"""


@pytest.mark.parametrize(
    ("rate", "workers", "code"), [("0.75", "0", 0), ("75%", "2", 0), ("80%", "2", 1)]
)
def test_min_clean_follows_the_rate(stubbed, rate, workers, code):
    stubbed.tasks(MOSTLY_CLEAN)
    done = stubbed.run("--trials", "5", "--clivsmcp-min-clean", rate, "-n", workers)
    assert done.returncode == code
    assert f"{'NOT MET' if code else 'met'}: notes mcp was clean in 3/4 (30-95%)" in done.out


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
        ("def test_b(trial): ask(trial); 1 / 0", "--arm skill", "b has only errors"),
        ("", "--arm skill,baseline", "solvable without tools"),
    ],
)
def test_min_clean_does_not_pass_a_run_that_proves_little(stubbed, more, flags, said):
    stubbed.tasks(f"def test_a(trial): ask(trial)\n{more}")
    done = stubbed.run(*flags.split(), "--clivsmcp-min-clean", "50%")
    assert (done.returncode, said in done.out) == (1, True)


NOISY = """
@pytest.mark.parametrize("task", "abc")
def test_a(trial, task):
    noise = [1, -1, 0][trial.number % 3] * {noise}
    ask(trial, sleep=0.05, tokens=1000, skill={{"tokens": {skill} + noise}}, crash={crash})
"""
UNTIL_DECIDED = ("--arm", "skill,mcp", "--trials", "6", "--clivsmcp-until-decided")


@pytest.mark.parametrize(
    ("skill", "noise", "workers", "rounds", "kind"),
    [
        (2000, 20, "0", 2, "cheaper"),
        (2000, 20, "3", 2, "cheaper"),
        (1000, 5, "2", 2, "same"),
        (1100, 500, "2", 6, "undecided"),
    ],
)
def test_until_decided(stubbed, skill, noise, workers, rounds, kind):
    stubbed.tasks(NOISY.format(skill=skill, noise=noise, crash=False))
    done = stubbed.run(*UNTIL_DECIDED, "-n", workers)
    assert (done.returncode, len(stubbed.starts())) == (0, 6 * rounds)
    assert "(99.5% interval" in " ".join(done.out.split())
    (verdict,) = json.loads(stubbed.cli("report", stubbed.folder(), "--format", "json").out)[
        "verdicts"
    ]
    assert (verdict["kind"], verdict["tokens"]["level"]) == (kind, 0.995)
    assert stubbed.pytest("notes", "--lf").returncode == 0
    assert len(stubbed.starts()) == 6 * rounds


def test_until_decided_outlives_a_crashed_worker(stubbed):
    crash = "(task, trial.arm, trial.number) == ('a', 'mcp', 2)"
    stubbed.tasks(NOISY.format(skill=2000, noise=20, crash=crash))
    done = stubbed.run(*UNTIL_DECIDED, "-n", "2")
    assert "the verdict was in after round 2" in done.out
    assert len(stubbed.starts()) <= 12 + 3
    assert list(stubbed.outcomes().values()).count("error") == 1


def test_until_decided_needs_something_to_decide(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    done = stubbed.run("--arm", "mcp", "--trials", "5", "--clivsmcp-until-decided")
    assert (done.returncode, "needs two working arms" in done.out) == (4, True)
