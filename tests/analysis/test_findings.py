"""The table of tools, and what a report says to fix."""

import json

import pytest

from made_up import arms, result, settings, store
from pytest_clivsmcp import Surface, Tokens, ToolCall, Transcript, Turn
from pytest_clivsmcp.analysis.summary import summarise
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.tools import Definition
from pytest_clivsmcp.scoring.tool_use import account_for_tools

SURFACE = Surface(kind="both", tools=[], commands=["t"], servers=["s"])
START = 1000


def call(request, reply="ok", **fields):
    fields |= {"result": reply, "result_size": len(reply)}
    if request.startswith("mcp__") or request[0].isupper():
        return ToolCall(name=request, **fields)
    return ToolCall(name="Bash", command=request, **fields)


def mcp(name, reply="ok", /, *, fails=False, **arguments):
    return call(f"mcp__s__{name}", reply, input=arguments, is_error=fails)


def fails(request, reply):
    return call(request, f"Exit code 1\n{reply}", is_error=True)


def trial(*calls, answer="", arm="arm", outcome="clean", **fields):
    """A trial with one call in each turn, whose replies take a token for four characters."""
    contexts = [START]
    for each in calls:
        contexts.append(contexts[-1] + each.result_size // 4)
    turns = [Turn(model="m", tokens=Tokens(input=context)) for context in contexts]
    transcript = Transcript(
        turns=turns,
        tool_calls=[each.model_copy(update={"turn": turn}) for turn, each in enumerate(calls)],
        tokens=Tokens(input=sum(contexts)),
        answer=answer,
    )
    account = account_for_tools(transcript, SURFACE, None, sum(contexts) / 1e6)
    return result(arm, outcome, tokens=sum(contexts), tool_use=account, **fields)


def tool(name, size=100, **fields):
    return Definition(name=name, kind="mcp", start_tokens=size, **fields)


def summary(*results, definitions=()):
    return summarise(settings(definitions={"arm": list(definitions)}), results)


def found(made, kind):
    return [finding for finding in made.findings if finding.kind == kind]


def test_a_call_that_never_returned_does_not_lower_the_size_of_a_reply():
    calls = [call("mcp__s__get", "x" * 400), ToolCall(name="mcp__s__get", turn=1)]
    turns = [Turn(model="m", tokens=Tokens(input=context)) for context in (START, START + 100)]
    transcript = Transcript(turns=turns, tool_calls=calls, tokens=Tokens(input=2100))
    account = account_for_tools(transcript, SURFACE, None, None)
    (row,) = summary(result("arm", "timeout", tool_use=account)).tools
    assert (row.calls, row.reply_size) == (2, 100)


def test_the_table_has_called_uncalled_and_unknown_tools():
    unknown = call("mcp__s__nope", "No such tool available", is_error=True, refused=True)
    made = summary(
        trial(call("mcp__s__get", "x" * 400), unknown, call("mcp__s__get", "bad", is_error=True)),
        definitions=[tool("get"), tool("spare", 50)],
    )
    rows = {row.tool: row for row in made.tools}
    get = rows["get"]
    assert (get.calls, get.failed, get.reply_size) == (2, 1, 50)
    assert (get.definition.tokens, get.replies.tokens) == (4 * 100, 3 * 100)
    assert (rows["spare"].calls, rows["spare"].exists, rows["nope"].exists) == (0, True, False)
    assert [finding.tool for finding in found(made, "guessed_name")] == ["nope"]


def test_a_tool_can_go_only_if_enough_tasks_did_without_it():
    definitions = [tool("get", 900), tool("spare", 50), tool("crash"), tool("huge", 600)]
    trials = [trial(mcp("get"), task=task) for task in "abcde"]
    crashed = trial(mcp("crash"), task="f", outcome="error")
    made = summary(*trials, crashed, definitions=definitions)
    assert [(f.kind, f.tool, f.tokens, f.bound) for f in made.findings] == [
        ("large_definition", "get", pytest.approx(2 * 600), True),
        ("unused", "huge", pytest.approx(2 * 600), False),
        ("unused", "spare", pytest.approx(2 * 50), False),
    ]
    assert made.findings[2].dollars == pytest.approx(100 / 1e6)
    (unused,) = found(summary(*trials[:4], definitions=definitions), "unused")
    assert unused.advice == "Shorten the definition of huge."


@pytest.mark.parametrize(
    ("commands", "shown", "names"),
    [
        (["t s3 cp a b", "t ec2 describe-instances"], [], {"t s3 cp", "t ec2 describe-instances"}),
        (["t get alice", "t get bob", "t list"], [], {"t get", "t list"}),
        (["t click e5", "t -C repo log", "t 4f9a2c"], [], {"t click", "t log", "t"}),
        (
            ["t 笔记 列出", "t 笔记 添加 1"],
            ["t 笔记 列出", "t 笔记 添加"],
            {"t 笔记 列出", "t 笔记 添加"},
        ),
        (
            ["t get nuts", "t list"],
            ["t get bolts", "t list", "t put"],
            {"t get", "t list", "t put"},
        ),
        (["t pr ready 1"], ["t pr ready", "t pr lock"], {"t pr ready", "t pr lock"}),
    ],
)
def test_subcommands_come_from_the_skill_and_from_what_was_run(commands, shown, names):
    definitions = [Definition(name=name, kind="cli", start_tokens=5) for name in shown]
    made = summary(trial(*map(call, commands)), definitions=definitions)
    assert {row.tool for row in made.tools} == names


TABLE = "\n".join(f"north,open,red,{n % 9}" for n in range(400))
NORMAL_WORK = {
    "a fix between test runs": [mcp("test", "1 failed", fails=True), mcp("fix"), mcp("test")],
    "an edit between them": [fails("t test", "1 failed"), call("Edit"), call("t test")],
    "a log line": [mcp("log", "error: disk full", host=host) for host in ("alpha", "beta")],
    "another user": [mcp("user", "No user zed", fails=True, name="zed"), mcp("user", name="amy")],
    "the same in a shell": [fails("t user zed", "No user 'zed'"), call("t user amy")],
    "a cancelled call": [
        call("t get --all | head", "<tool_use_error>Cancelled: Bash(t put --all)", is_error=True),
        call("t list"),
    ],
    "a copy": [mcp("export", TABLE), call("Write", input={"content": TABLE})],
    "a picture": [call("mcp__s__shot", "x" * 5000, pictures=["png"])],
    "a chain": [mcp("next", f"次はa{n + 1}です", id=f"a{n}") for n in range(6)],
    "the next item": [call("t notes 11", "[]"), call("t notes 12", "a note " * 20)],
    "a list of that length": [call("t list --limit 400", TABLE)],
    "a list of those fields": [call("t list --json id", json.dumps([{"id": "x" * 50}] * 90))],
    "several subcommands": [call(f"t pr {verb} 1") for verb in ("view", "diff", "lock", "close")],
}


@pytest.mark.parametrize("calls", NORMAL_WORK.values(), ids=NORMAL_WORK)
def test_normal_work_gets_no_finding(calls):
    shown = [Definition(name=f"t pr {verb}", kind="cli") for verb in ("view", "diff", "lock")]
    assert summary(trial(*calls), definitions=shown * ("t pr" in calls[0].request)).findings == []


FOUND = "a result " * 20
SNAPSHOT = "page-2026-01-02T03-04-05.yml"


@pytest.mark.parametrize(
    ("kind", "calls"),
    [
        ("guessed_name", [fails("t list --search x", "不明: --search"), call("t search x")]),
        ("guessed_name", [call("t list --all 2>&1 | head", "--all?"), call("t list")]),
        ("guessed_name", [fails("t ls", "Unbekannt: 'ls'"), call("t --help"), call("t list")]),
        ("guessed_name", [mcp("get", "¿nr?", fails=True, nr=1), mcp("get", id=1)]),
        ("failed_call", [mcp("get", "busy", fails=True, id=1), mcp("get", id=1)]),
        ("failed_call", [fails("t get 12", "いいえ"), call("t get TASK-12")]),
        ("failed_call", [mcp("set", "on, off", fails=True, to="yes"), mcp("set", to="on")]),
        ("failed_call", [fails("t tap e5", "?"), call("t look", "e9"), call("t tap e9")]),
        ("empty_result", [mcp("find", "なし", q="login bugs"), mcp("find", FOUND, q="login")]),
        ("empty_result", [call("t list --mine --open", "[]"), call("t list --open", FOUND)]),
        ("large_reply", [call("t look", SNAPSHOT), call(f"cat {SNAPSHOT}", FOUND)]),
    ],
)
def test_a_wasted_turn_is_found_in_any_language(kind, calls):
    (finding,) = summary(trial(*calls)).findings
    assert (finding.group, finding.kind, finding.call) == ("wasted_turns", kind, 1)
    assert finding.tokens >= START


@pytest.mark.parametrize(
    ("command", "is_the_tools"),
    [
        ("cd x && timeout 5 t get 2>&1 | head -n 90", True),
        ("cat .env; t get", False),
        ("head -5 < .env; t get", False),
        ("env; t get", False),
        ("timeout 5 cat .env; t get", False),
    ],
)
def test_what_another_program_printed_is_not_blamed_on_the_tool(command, is_the_tools):
    assert bool(summary(trial(call(command, "pad " * 900), call("ls"))).findings) == is_the_tools


def test_one_guess_in_two_subcommands_is_one_finding():
    def guess(noun):
        refused = fails(f"t {noun} list --repo r --search x", "no --search\nflags: --repo")
        return trial(refused, call("t search x --repo r"), task=noun)

    (finding,) = summary(guess("pr"), guess("issue")).findings
    assert finding.advice.startswith("Add --search to t issue list and t pr list")


def test_calls_that_open_every_task_are_one_finding_with_a_row_each():
    def opened(task, guide="pad " * 900):
        load = call("ToolSearch", "ReadMcpResourceTool")
        reads = [call("ReadMcpResourceTool", guide, input={"uri": f"s://{n}"}) for n in "xy"]
        return trial(load, *reads, mcp("get", id=task), task=task)

    made = summary(opened("a"), opened("b"))
    (finding,) = made.findings
    assert (finding.kind, finding.call) == ("opening_calls", 2)
    assert "That took 3 turns" in finding.evidence
    without = trial(mcp("get")).tokens.total
    assert finding.tokens == pytest.approx(opened("a").tokens.total - without)
    assert {row.tool for row in made.tools} == {"s://x", "s://y", "get"}
    assert not found(summary(opened("a")), "opening_calls")
    assert not summary(opened("a", "3 notes"), opened("b", "4 notes")).findings


def test_a_wrong_result_comes_first_with_the_call_that_differs():
    passes = [trial(mcp("get", "pad " * 900), mcp("edit", append="x y"), trial=n) for n in (1, 2)]
    failed = {"outcome": "failed", "detail": "check not met: notes kept", "trial": 3}
    wiped = trial(mcp("get"), mcp("edit", notes="x y"), **failed)
    wrong, size = summary(*passes, wiped).findings
    assert (wrong.kind, wrong.tool, wrong.trial.number, wrong.call) == (
        "wrong_result",
        "edit",
        3,
        2,
    )
    assert wrong.evidence == (
        'It failed with: "check not met: notes kept". The failing trial called edit with notes, '
        "and no passing one did. Those called edit with append."
    )
    assert size.group == "size"
    slip = trial(mcp("get"), mcp("edit", append="z"), **failed)
    assert not found(summary(*passes, slip), "wrong_result")


def test_a_task_that_an_arm_always_fails_is_set_beside_the_other_arm():
    cut = trial(call("t labels", "label\n" * 30), outcome="failed", detail="assert 30 == 124")
    whole = trial(mcp("labels", json.dumps(["x"] * 124)), arm="mcp")
    (finding,) = summary(cut, whole).findings
    assert "`t labels` and got 30 lines. In mcp" in finding.evidence
    assert "a list of 124 items" in finding.evidence
    assert "its check may be at fault" in summary(cut).findings[0].evidence
    assert not summary(cut.model_copy(update={"expect": "fail"}), whole).findings


def test_tasks_that_leave_the_tool_unused_are_one_finding_that_blames_no_reply():
    gave_up = [trial(outcome="failed", detail="no file", task=task) for task in "ab"]
    did_it = [trial(mcp(f"get_{task}"), arm="mcp", task=task) for task in "ab"]
    (finding,) = summary(*gave_up, *did_it).findings
    assert finding.advice == (
        "To get a (wrong in 1 of 1) and b (wrong in 1 of 1) right, "
        "show the model how the tool does this, or add what it lacks."
    )


def test_a_further_call_that_other_tasks_pass_with_is_not_blamed():
    passes = [trial(mcp("list"), trial=number) for number in (1, 2, 3)]
    slips = [trial(mcp("list"), mcp("get"), outcome="failed", trial=number) for number in (4, 5)]
    assert found(summary(*passes, *slips), "wrong_result")
    assert not found(summary(*passes, *slips, trial(mcp("get"), task="b")), "wrong_result")


def test_chains_pipes_and_loops_keep_one_label_for_a_subcommand():
    commands = ["t get 1", "t get 2 | head", "t open && t get 3", "for n in 4; do t get $n; done"]
    made = summary(trial(*map(call, commands)))
    assert {row.tool: row.calls for row in made.tools} == {"t get": 4, "t open": 1}


def test_every_task_weighs_the_same():
    often = [trial(call("t get"), trial=number) for number in (1, 2, 3)]
    made = summary(*often, trial(call("t put"), task="b"))
    assert {row.tool: row.calls for row in made.tools} == pytest.approx(
        {"t get": 0.5, "t put": 0.5}
    )


def test_a_large_reply_is_priced_by_what_the_model_did_not_use():
    (finding,) = summary(trial(call("t get", "42 " + "pad " * 1000), call("ls"))).findings
    assert (finding.kind, finding.tool, finding.call) == ("large_reply", "t get", 1)
    assert (finding.tokens, finding.bound) == (pytest.approx(2 * 970, abs=5), True)


def test_a_reply_that_the_agent_saved_is_named_however_short_its_preview():
    path = "/tmp/h/tool-results/a.txt"
    made = summary(trial(call("t get", f"saved to: {path}"), call(f"cat {path}", "pad " * 900)))
    assert "saved to a file" in found(made, "large_reply")[0].evidence


def test_retried_failures_are_grouped_by_their_error():
    def failing(command, error, number):
        return trial(fails(command, error), call(command), trial=number)

    made = summary(
        failing("t get 1", "lock '7' is held", 1),
        failing("t put 1", "lock '81' is held", 2),
        failing("t get 1", "timed out", 3),
    )
    assert [finding.evidence[:25] for finding in found(made, "failed_call")] == [
        "2 calls in 2 of 3 trials ",
        "1 call in 1 of 3 trials h",
    ]
    assert not summary(trial(fails("t get", "Error: no"))).findings


def test_help_counts_from_the_second_look():
    looks = [trial(call("t get --help"), call("t get"), trial=number) for number in (1, 2)]
    assert not summary(looks[0]).findings
    (finding,) = summary(*looks).findings
    assert (finding.kind, finding.tool, finding.tokens) == ("repeated_help", "t get", START)


def test_a_call_for_each_item_could_be_a_batch_unless_each_needs_the_last_reply():
    listed = trial(call("t list", "11 12 13 14"), *(call(f"t get {n}") for n in range(11, 15)))
    (finding,) = summary(listed).findings
    assert (finding.kind, finding.tokens) == ("repeated_call", pytest.approx(3 * START, rel=0.01))
    (taught,) = summary(listed, trial(call("t get 1 2 3"), task="b")).findings
    assert "already takes many items" in taught.advice
    followed = trial(*(call(f"t get {n}", f"next {n + 1}") for n in range(11, 16)))
    assert not summary(followed).findings


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("terminal", "(1) arm: Shorten the definition of <b>."),
        ("terminal", "The model gets only"),
        ("md", r"See [a\[arm-1\]](transcripts/arm/a/1.jsonl)."),
        ("html", "definition of &lt;b&gt;."),
        ("html", 'See <a href="#a--arm--1">a[arm-1]</a>.'),
    ],
)
def test_a_report_lists_the_findings_with_a_link(tmp_path, capsys, form, text):
    definitions = [tool("<b>", 900), tool("get", description="x" * 400, cut_at=300)]
    store(tmp_path, [trial(call("mcp__s__get"))], definitions={"arm": definitions})
    main(["report", str(tmp_path), "--format", form, "--output", str(tmp_path / "out")])
    assert text in " ".join((tmp_path / "out").read_text().split())


@pytest.mark.parametrize(
    ("cut", "advice"),
    [
        ({"text_cut": 500}, ["Shorten the skill, or put what matters first."]),
        ({"cut_at": 300}, ["Shorten the description of the skill, or put what matters first."]),
        ({"cut_at": 0}, []),
    ],
)
def test_a_cut_skill_is_a_finding_if_an_edit_can_help(cut, advice):
    skill = Definition(name="the skill", kind="skill", description="x" * 400, text="x" * 900, **cut)
    found = summary(trial(call("t get")), definitions=[skill]).findings
    assert [each.advice for each in found if each.kind == "truncated_description"] == advice


def test_the_json_has_the_findings_with_the_largest_first(tmp_path, capsys):
    definitions = [tool("small", 10), tool("large", 90)]
    store(
        tmp_path, [trial(call("t get"), task=t) for t in "abcde"], definitions={"arm": definitions}
    )
    main(["report", str(tmp_path), "--format", "json"])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [(f["arm"], f["kind"], f["tool"], round(f["tokens"]), f["trial"]) for f in findings] == [
        ("arm", "unused", "large", 180, "a[arm-1]"),
        ("arm", "unused", "small", 20, "a[arm-1]"),
    ]


def twin_summary(kind, *results, definitions):
    made = arms(arm=kind)["arm"].model_copy(update={"twin": "source"})
    return summarise(settings(arms={"arm": made}, definitions={"arm": definitions}), results)


@pytest.mark.parametrize(
    ("kind", "definition", "used"),
    [
        ("mcp", tool("run", 1000), mcp("run")),
        ("mcp", tool("run", 1000), call("Read")),
        ("cli", Definition(name="the skill", kind="skill", start_tokens=5000), call("t get")),
        ("cli", Definition(name="t spare", kind="cli", start_tokens=50), call("t get")),
    ],
)
def test_nobody_is_told_to_shrink_what_we_generated_for_a_twin(kind, definition, used):
    trials = [trial(used, task=task, skill_used=True) for task in "abcde"]
    assert [each.group for each in summary(*trials, definitions=[definition]).findings] == ["size"]
    assert twin_summary(kind, *trials, definitions=[definition]).findings == []


def test_a_twins_cut_description_is_to_be_mended_in_both_arms():
    definitions = [tool("run", 1000, description="x" * 5000, cut_at=4096)]
    (finding,) = twin_summary("mcp", trial(mcp("run")), definitions=definitions).findings
    assert finding.advice == (
        "Shorten the description of run, or put what matters first. "
        "Make the same change in source, so that the arms stay alike."
    )
