"""The table of tools, and what a report says to fix."""

import json

import pytest

from made_up import result, settings, store
from pytest_clivsmcp import Surface, Tokens, ToolCall, Transcript, Turn
from pytest_clivsmcp.analysis.summary import summarise
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.tools import Definition
from pytest_clivsmcp.scoring.tool_use import account_for_tools

SURFACE = Surface(kind="both", tools=[], commands=["t"], servers=["s"])
START = 1000


def call(request, reply="ok", **fields):
    fields |= {"result": reply, "result_size": len(reply)}
    if request.startswith("mcp__"):
        return ToolCall(name=request, **fields)
    return ToolCall(name="Bash", command=request, **fields)


def trial(*calls, answer="", **fields):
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
    return result("arm", tokens=sum(contexts), tool_use=account, **fields)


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
    (unused,) = found(made, "unused")
    assert (unused.tool, unused.tokens, unused.bound) == ("spare", 4 * 50, False)
    assert unused.dollars == pytest.approx(200 / 1e6)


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
    def failing(error, number):
        return trial(call("t get", error, is_error=True), call("t get --id 1"), trial=number)

    errors = ["Error: no note '7'", "Error: no note '81'", "Error: unknown option --nr"]
    made = summary(*(failing(error, number) for number, error in enumerate(errors, 1)))
    assert [finding.evidence[:25] for finding in found(made, "failed_call")] == [
        "2 calls in 2 of 3 trials ",
        "1 call in 1 of 3 trials h",
    ]
    assert not summary(trial(call("t get", "Error: no", is_error=True))).findings


def test_help_counts_from_the_second_look():
    looks = [trial(call("t get --help"), call("t get"), trial=number) for number in (1, 2)]
    assert not summary(looks[0]).findings
    (finding,) = summary(*looks).findings
    assert (finding.kind, finding.tool, finding.tokens) == ("repeated_help", "t get", START)


def test_a_call_for_each_item_could_be_a_batch_unless_each_needs_the_last_reply():
    listed = trial(call("t list", "11 12 13 14"), *(call(f"t get {n}") for n in range(11, 15)))
    (finding,) = summary(listed).findings
    assert (finding.kind, finding.tokens) == ("repeated_call", pytest.approx(3 * START, rel=0.01))
    followed = trial(*(call(f"t get {n}", f"next {n + 1}") for n in range(11, 16)))
    assert not summary(followed).findings


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("terminal", "(1) arm: Drop what was never used, unless other tasks need it: <b>."),
        ("terminal", "The model gets only the first 300 of its 400 characters."),
        ("md", r"See [a\[arm-1\]](transcripts/arm/a/1.jsonl)."),
        ("html", "need it: &lt;b&gt;."),
        ("html", 'See <a href="#a--arm--1">a[arm-1]</a>.'),
    ],
)
def test_a_report_lists_the_findings_with_a_link(tmp_path, capsys, form, text):
    definitions = [tool("<b>"), tool("get", description="x" * 400, cut_at=300)]
    store(tmp_path, [trial(call("mcp__s__get"))], definitions={"arm": definitions})
    main(["report", str(tmp_path), "--format", form, "--output", str(tmp_path / "out")])
    assert text in " ".join((tmp_path / "out").read_text().split())


def test_the_json_has_the_findings_with_the_largest_first(tmp_path, capsys):
    definitions = [tool("small", 10), tool("large", 90)]
    store(tmp_path, [trial(call("t get"))], definitions={"arm": definitions})
    main(["report", str(tmp_path), "--format", "json"])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [(f["arm"], f["kind"], f["tool"], f["tokens"], f["trial"]) for f in findings] == [
        ("arm", "unused", "large", 180, "a[arm-1]"),
        ("arm", "unused", "small", 20, "a[arm-1]"),
    ]
