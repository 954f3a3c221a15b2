"""clivsmcp compare"""

import json
import random

import pytest

from made_up import AGENT, result, simulated, store, tool_use
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.run import ReplaySource
from pytest_clivsmcp.records.tools import Definition
from pytest_clivsmcp.store.run_folder import RunFolder


@pytest.fixture
def compare(tmp_path, capsys):
    def run(old, new, *flags, before=None, **changed):
        before = {"mode": old[0].mode, **(before or {})}
        folders = [store(tmp_path / "old", old, **before)]
        if new[0].mode == "replay":
            made_at = RunFolder(folders[0]).settings().updated_at
            changed.setdefault("replay_of", ReplaySource(run="r", updated_at=made_at))
        folders.append(store(tmp_path / "new", new, **{"mode": new[0].mode, **changed}))
        code = main(["compare", *map(str, folders), *flags])
        return code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    ("worse", "flags", "code", "text"),
    [
        ({}, [], 0, "No regression was detected"),
        ({"ratio": 0.5}, [], 0, "No regression"),
        ({"ratio": 1.6}, [], 1, "REGRESSION: skill uses 1."),
        ({"ratio": 1.6}, ["--max-increase", "80%"], 0, "with 80% more tokens allowed"),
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
    assert (code, "there are now only errors or missing trials for a in mcp" in out) == (2, True)


def test_compare_sees_through_a_models_alias(compare):
    _, out = compare(*([result("mcp", models={name: {}})] for name in ("m-1", "m-2")))
    assert "Model: m-1 -> m-2." in out
    assert "Tokens are not tested for mcp" in out


def test_compare_refuses_a_rehearsal_against_a_live_run(compare):
    code, out = compare([result("mcp")], [result("mcp", mode="rehearsal")], mode="rehearsal")
    assert (code, "only runs of one mode" in out) == (2, True)


@pytest.mark.slow
def test_compare_names_a_changed_tool(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "skill", run="old")
    stubbed.write("skill/SKILL.md", "---\nname: notes\n---\nlonger")
    stubbed.run("--arm", "skill", run="new")
    done = stubbed.cli("compare", stubbed.folder("old"), stubbed.folder("new"))
    assert (
        "Tool: skill (changed: skill text); in skill, the description of the skill shrank"
        in done.out
    )


def trials(*outcomes, tokens=10_000, **fields):
    return [result("mcp", each, tokens, trial=n, **fields) for n, each in enumerate(outcomes, 1)]


@pytest.mark.parametrize(
    ("tokens", "allowed", "code"), [(11_500, "0%", 1), (11_500, "20%", 0), (10_040, "0%", 0)]
)
def test_rehearsals_of_one_trial_are_compared_directly(compare, tokens, allowed, code):
    old, new = (trials("clean", tokens=each, mode="rehearsal") for each in (10_000, tokens))
    assert compare(old, new, "--max-increase", allowed)[0] == code


@pytest.mark.parametrize(
    ("old", "new", "planned", "code"),
    [
        (["clean"] * 5, ["clean", *["failed"] * 4], 5, 2),
        (["clean"] * 5, ["clean", *["error"] * 4], 5, 2),
        (["clean"] * 9, ["clean"] * 2, 9, 2),
        (["clean", *["error"] * 8], ["clean", *["failed"] * 8], 9, 2),
        (["clean"] * 5, ["clean", "clean", *["error"] * 3], 5, 2),
        (["clean", "clean", *["error"] * 3], ["clean"] * 5, 5, 2),
        (["clean"] * 9, [*["clean"] * 8, "error"], 9, 0),
        (["clean"] * 9, ["clean"] * 2, 2, 0),
    ],
)
def test_a_gate_never_passes_on_trials_that_could_hide_a_regression(
    compare, old, new, planned, code
):
    assert compare(trials(*old), trials(*new), planned={"mcp": {"a": planned}})[0] == code


@pytest.mark.parametrize("lacking", ["old", "new"])
@pytest.mark.parametrize(("planned", "code"), [("ab", 2), ("a", 0)])
def test_a_task_that_never_started_fails_the_gate_if_it_was_planned(
    compare, lacking, planned, code
):
    a = trials(*["clean"] * 5)
    whole = a + trials("clean", "clean", "clean", "failed", "error", task="b")
    plan = {"planned": {"mcp": dict.fromkeys(planned, 5)}}
    found, out = compare(a, whole, before=plan) if lacking == "old" else compare(whole, a, **plan)
    assert (found, "only one run has scored trials: b in mcp" in out) == (code, True)


@pytest.mark.parametrize("second", [["error"], []])
def test_one_unplayed_trial_could_hide_a_regression_in_a_replay(compare, second):
    new = trials("clean", *second, mode="replay")
    code, out = compare(trials("clean", "clean"), new, planned={"mcp": {"a": 2}})
    assert (code, "mcp has no score for 1 trial, which could hide" in out) == (2, True)


def test_claims_are_compared_apart_from_checked_trials(compare):
    claims = {"task": "b", "self_reported": True}
    old = trials(*["clean"] * 9) + trials(*["failed"] * 9, **claims)
    code, out = compare(old, trials(*["failed"] * 9) + trials(*["clean"] * 9, **claims))
    assert (code, "REGRESSION: mcp was clean in 9 of 9 and now in 0 of 9" in out) == (1, True)


def test_one_rehearsed_task_is_not_diluted_by_the_others(compare):
    others = [result("mcp", task=task, mode="rehearsal") for task in "bcdefg"]
    old, new = (trials("clean", tokens=each, mode="rehearsal") for each in (10_000, 13_000))
    code, out = compare(old + others, new + others)
    assert (code, "mcp uses 1.30x the tokens in the task a," in out) == (1, True)


@pytest.mark.parametrize(
    ("mode", "code", "text"),
    [
        ("rehearsal", 1, "REGRESSION: mcp was clean in 4 of 4 and now in 2 of 4 (a)."),
        ("live", 2, "a fell from always clean to seldom or never"),
    ],
)
def test_a_task_that_always_fails_now_never_passes_the_gate(compare, mode, code, text):
    other = trials("clean", "clean", task="b", mode=mode)
    new = trials("failed", "failed", mode=mode, detail="no such tool")
    found, out = compare(trials("clean", "clean", mode=mode) + other, new + other)
    assert (found, text in out, "a[mcp-2]: no such tool" in out) == (code, True, True)


def test_live_runs_too_small_to_test_exit_with_2(compare):
    code, out = compare(trials("clean"), trials("clean", tokens=90_000))
    assert (code, "too few clean trials to test anything" in out) == (2, True)


@pytest.mark.parametrize("mode", ["live", "rehearsal"])
def test_a_reply_that_the_agents_prompt_dilutes_is_caught(compare, mode):
    old = trials("clean", "clean", mode=mode, tool_use=tool_use(get=50))
    new = trials("clean", "clean", tokens=10_500, mode=mode, tool_use=tool_use(get=550))
    code, out = compare(old, new)
    assert (code, "the tool itself uses 11.00x the tokens" in out) == (1, True)
    assert "mcp get 1.0 -> 1.0 50 -> 550 +500" in out


def tool(name, description, **properties):
    arguments = {"properties": properties}
    return Definition(
        name=name, kind="mcp", description=description, arguments=arguments, start_tokens=9
    )


def test_compare_shows_how_the_tool_list_changed(compare):
    old = [tool("get", "Give one note."), tool("add", "Add.", text={}), tool("drop", "Remove it.")]
    new = [tool("read", "Give one note."), tool("add", "Add a note.", body={}), tool("ls", "List.")]
    run = trials("clean", mode="rehearsal")
    _, out = compare(run, run, before={"definitions": {"mcp": old}}, definitions={"mcp": new})
    assert (
        "Tool: in mcp, get was renamed to read; in mcp, the description of add grew from 4 to 11 "
        "characters; in mcp, the arguments of add changed (text removed, body added); in mcp, "
        "drop was removed; in mcp, ls was added. Agent:"
    ) in out


def test_definitions_that_only_one_run_recorded_are_no_regression(compare):
    run = trials("clean", mode="rehearsal", tool_use=tool_use(get=5))
    definitions = {"mcp": [tool("get", "Give.").model_copy(update={"start_tokens": 900})]}
    code, out = compare(run, run, definitions=definitions)
    assert (code, "only the tool's replies are counted" in out) == (0, True)


def test_a_dearer_model_shows_in_dollars_and_in_json(compare):
    old, new = (trials("clean", "clean", cost_usd=cost) for cost in (0.037, 0.061))
    code, out = compare(old, new, "--format", "json")
    data = json.loads(out)
    assert (code, data["outcome"]) == (0, "passed")
    assert data["arms"][0]["dollars"]["ratio"] == pytest.approx(0.061 / 0.037)
    assert data["tasks"][0]["dollars"] == {"old": 0.037, "new": 0.061}
    assert data["notes"][0].startswith("mcp costs 1.65x the dollars")


def test_a_replay_is_compared_with_the_trials_that_it_played(compare):
    live = [*trials("clean", "escaped", "failed"), result("mcp", "failed", task="b")]
    replay = trials("clean", "escaped", mode="replay", recorded_outcome="escaped")
    code, out = compare(live, replay)
    assert (code, "2 of 2 -> 2 of 2" in out, "Not compared" in out) == (0, True, False)


def test_a_replay_of_another_recording_is_refused(compare):
    other = ReplaySource(run="r", updated_at="2020-01-01T00:00:00Z")
    code, out = compare(trials("clean"), trials("clean", mode="replay"), replay_of=other)
    assert (code, "replays another recording" in out) == (2, True)


NEWER_AGENT = {"agent": AGENT.model_copy(update={"version": "2"})}


@pytest.mark.parametrize("mode", ["live", "rehearsal"])
@pytest.mark.parametrize(
    ("changed", "named"),
    [(NEWER_AGENT, "the agent, claude -> claude 2"), ({"setup_version": 3}, "set-up, 1 -> 3")],
)
def test_another_agent_or_set_up_is_not_the_tools_regression(compare, mode, changed, named):
    old = trials("clean", "clean", mode=mode, tool_use=tool_use(get=500))
    new = trials("clean", "clean", tokens=14_000, mode=mode, tool_use=tool_use(get=500))
    code, out = compare(old, new, **changed)
    assert (code, "Only the tool's own tokens and the clean trials are tested" in out) == (0, True)
    assert named in out and "mcp 1.40" in out


@pytest.mark.parametrize(
    ("outcome", "reply", "text"),
    [("clean", 900, "the tool itself uses 1.80x"), ("failed", 500, "mcp was clean in 1 of 1")],
)
def test_the_tool_is_still_tested_under_another_agent(compare, outcome, reply, text):
    old = trials("clean", mode="rehearsal", tool_use=tool_use(get=500))
    new = trials(outcome, mode="rehearsal", tool_use=tool_use(get=reply))
    code, out = compare(old, new, **NEWER_AGENT)
    assert (code, text in out) == (1, True)


def test_another_agent_with_no_count_by_tool_says_that_no_tokens_are_tested(compare):
    _, out = compare(trials("clean", "clean"), trials("clean", "clean"), **NEWER_AGENT)
    assert "Tokens are not tested for mcp: that needs two clean trials" in out


@pytest.mark.parametrize(
    ("mode", "old_model", "reply", "code"),
    [
        ("live", "claude-sonnet-4-6", 1300, 0),
        ("live", "claude-sonnet-4-6", 1700, 1),
        # The server counted the old run's tokens, whatever rate its estimates had.
        ("live", "claude-sonnet-5-5", 1300, 1),
        ("rehearsal", "claude-sonnet-5-6", 1300, 0),
    ],
)
def test_a_denser_tokenizer_is_not_the_tools_regression(compare, mode, old_model, reply, code):
    before = {"agent": AGENT.model_copy(update={"model": old_model})}
    agent = AGENT.model_copy(update={"model": "claude-sonnet-5-6", "bytes_per_token": 2.98})
    old = trials("clean", "clean", mode=mode, tool_use=tool_use(get=1000))
    new = trials("clean", "clean", tokens=13_000, mode=mode, tool_use=tool_use(get=reply))
    found, out = compare(old, new, before=before, agent=agent)
    assert (found, "multiplied by 1.30" in out) == (code, old_model != "claude-sonnet-5-5")
