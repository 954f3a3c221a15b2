"""Replays through the real agents, and the savings that findings promise."""

import json
import re
import shutil

import pytest

from helpers import plant
from model_api import bash
from stock_project import LOOKUP_REPLY, PADDING, relabel_as_live


def totals(stock, run):
    return {name: each["tokens"]["total"] for name, each in stock.results(run).items()}


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_an_unchanged_tool_passes_with_new_ids_and_a_broken_one_fails(stock, agent):
    # The other agents start slowly, and one task with an id uses all that their translators add.
    tasks = "(order and mcp) or (shelf and skill)" if agent == "claude" else "order and mcp"
    if agent != "claude":
        stock.skip_preflight()
    stock.record("--agent", agent, "-k", tasks)
    shutil.move(stock.folder("base"), stock.root / "recorded")
    done = stock.run("--replay", "recorded")
    assert (done.returncode, "REPLAY:" in done.out, "Verdict" in done.out) == (0, True, False)
    assert {(verdict, p["mode"]) for verdict, p in stock.junit().values()} == {("passed", "replay")}
    compared = stock.cli("compare", "recorded", stock.folder(), "--format", "json")
    assert compared.returncode == 0
    for arm in json.loads(compared.out)["arms"]:
        assert arm["tokens"]["ratio"] == pytest.approx(1, abs=0.002)
        assert arm["tool_tokens"]["ratio"] == pytest.approx(1, abs=0.02)
    if agent != "claude":
        return

    stock.change(" and is kept on shelf {item['shelf']}", "")
    stock.change("def confirm(state, id)", "def confirm(state, id, pin)")
    assert "has results already" in stock.run("--replay", "recorded").out
    assert stock.run("--replay", "recorded", run="broken").returncode == 1
    details = {name: each["detail"] for name, each in stock.results("broken").items()}
    assert "(confirm {" in details["order[mcp-1]"]
    assert "worked, and now fails" in details["order[mcp-1]"]
    results = {name: each["replay"] for name, each in stock.results("broken").items()}
    assert results == {"order[mcp-1]": "broken", "shelf[skill-1]": "changed"}


def replays(stock, run):
    return {name: each["replay"] for name, each in stock.results(run).items()}


def test_a_change_fails_until_it_is_accepted_and_a_broken_trial_never_is(stock):
    stock.skip_preflight()
    stock.record("-k", "(order and mcp) or (shelf and skill)")
    paid = {file: file.read_bytes() for file in stock.folder("base").rglob("*") if file.is_file()}
    stock.change("and is kept on shelf", "and lies on shelf")
    stock.change("Successfully created", "Placed")
    done = stock.run("--replay", "base")
    assert (done.returncode, set(replays(stock, "r").values())) == (1, {"changed"})
    assert re.search(
        r"\(stock lookup nails\): -1 tokens\n- .* is kept on .*\n\+ .* lies on", done.out
    )
    summary = stock.cli("compare", stock.folder("base"), stock.folder(), "--format", "md").out
    assert "Of 2 recorded trials: 2 changed" in summary
    assert re.search(
        r"```text\n- Successfully created order \w+\n\+ Placed order \w+\n```", summary
    )

    assert stock.run("--replay", "base", "--clivsmcp-accept", run="accepted").returncode == 0
    accepted = sorted(stock.folder("base").glob("accepted/*/*/1/call-*.txt"))
    assert [file.read_text().split("\n")[1].split()[0] for file in accepted] == ["Placed", "nails"]
    for file in accepted:  # as git checks them out on some machines
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert stock.run("--replay", "base", "-n", 2, run="next").returncode == 0
    assert set(replays(stock, "next").values()) == {"same"}

    stock.change('["confirmed"] = True', '["confirmed"] = False')
    before = [file.read_bytes() for file in sorted(stock.folder("base").rglob("*.txt"))]
    assert (
        stock.run("--replay", "base", "--clivsmcp-accept", "-k", "order", run="no").returncode == 1
    )
    assert [file.read_bytes() for file in sorted(stock.folder("base").rglob("*.txt"))] == before
    assert all(file.read_bytes() == content for file, content in paid.items())


def test_a_new_recording_pays_only_for_what_the_change_touched(stock, api):
    stock.record("-k", "(order or shelf) and mcp")
    stock.change("def confirm(state, id)", "def confirm(state, id, pin=0)")
    api.answer = "I give up."
    done = stock.run("--replay", "base", "--clivsmcp-rerecord", "--budget", "0.01", run="new")
    old, new = stock.results("base"), stock.results("new")
    assert len(api.requests) == 1
    assert new["order[mcp-1]"]["seed"] == old["order[mcp-1]"]["seed"]
    assert (new["order[mcp-1]"]["paid_in"], new["shelf[mcp-1]"]["paid_in"]) == (None, "base")
    assert "1 run live, 1 copied. It mixes versions, so it gives no verdict" in done.out
    assert stock.report("new")["verdicts"] == []
    assert stock.run("--replay", "new").returncode == 0
    assert replays(stock, "r") == {"shelf[mcp-1]": "same"}


def test_a_recorded_trial_whose_task_is_gone_fails_unless_it_is_deselected(stock):
    stock.skip_preflight()
    stock.record("-k", "(quantity or shelf) and mcp")
    stock.change("def test_shelf", "def test_rack", "test_tasks.py")
    done = stock.run("--replay", "base")
    assert (done.returncode, stock.junit()["test_shelf[mcp-1]"][0]) == (1, "failure")
    assert "1 the same, 1 could not be played" in done.out
    compared = stock.cli("compare", stock.folder("base"), stock.folder())
    assert (compared.returncode, "shelf[mcp-1]" in compared.out) == (2, True)
    assert stock.run("--replay", "base", "-k", "not shelf", run="part").returncode == 0
    assert stock.cli("compare", stock.folder("base"), stock.folder("part")).returncode == 0


def test_files_are_compared_and_the_tasks_own_are_not_kept(project):
    project.skip_preflight()
    tool = project.write("bin/notes", "#!/bin/sh\necho blue > made; rm gone; git init -q inner\n")
    project.configure("replay_ignore = ['build \\d+']")
    project.tasks("""
        def script(prompt, arm):
            yield Shell("notes save")

        def test_a(trial):
            for name in ("data", "gone"):
                (trial.workdir / name).write_text("the task's own")
            trial.run("Go.", rehearsal=script)
    """)
    project.run("--rehearse", "--arm", "skill", run="base")
    relabel_as_live(project.folder("base"))
    kept = project.folder("base") / "results/skill/a/1"
    assert [path.name for path in kept.rglob("*")] == ["made"]

    tool.write_text(tool.read_text().replace("rm gone", "rm data; echo build 7"))
    project.run("--replay", "base")
    names = [each["name"] for each in project.result()["differences"]]
    assert (project.result()["replay"], names[-2:]) == (
        "changed",
        ["the file gone", "the file data"],
    )

    tool.write_text(tool.read_text().replace("rm data; echo build 7", "rm gone"))
    (kept / "made").unlink()  # as if git ignored it
    done = project.run("--replay", "base", run="lacking")
    assert project.result("lacking")["replay"] == "same"
    assert "the recording lacks it: the file made" in " ".join(done.out.split())


def test_no_agent_can_read_a_recording(project, api, bwrap):
    for name in ("run.json", "transcripts/mcp/a/1.jsonl"):
        plant(project.root / "data/recorded/main" / name)
    project.skip_preflight()
    project.configure('workspace = ".."\nexpose = ["../data"]')
    project.tasks("def test_a(trial): trial.run('Go.')")
    api.steps = [bash(f"grep -rs CANARY . {project.root}/data; ls data")]
    project.run("--arm", "skill")
    assert api.replies() == ["recorded"]


def test_savings_and_corrected_tokens_match_what_is_then_measured(stock):
    stock.change('kind = "mcp"', 'kind = "mcp"\ntool_search = false', "experiment.toml")
    stock.change(LOOKUP_REPLY, LOOKUP_REPLY + PADDING)
    stock.record("-k", "quantity")
    report = stock.report("base")
    findings = {(f["arm"], f["kind"], f["tool"]): f for f in report["findings"]}
    definitions = {(row["arm"], row["tool"]): row["definition"] for row in report["tools"]}
    stock.change(LOOKUP_REPLY + PADDING, LOOKUP_REPLY)
    stock.change("confirm, history]", "confirm]")
    skill = (stock.experiment / "skill/SKILL.md").read_text().splitlines(keepends=True)
    stock.write("skill/SKILL.md", "".join(line for line in skill if "history" not in line))
    stock.run("--rehearse", "-k", "quantity", run="fixed")
    replayed = stock.run("--replay", "base")

    before, after = totals(stock, "base"), totals(stock, "fixed")
    for arm, prefix in {"mcp": "", "skill": "stock "}.items():
        padded = findings[arm, "large_reply", f"{prefix}lookup"]
        unused = definitions[arm, f"{prefix}history"]
        trial = f"quantity[{arm}-1]"
        measured = before[trial] - after[trial]
        assert padded["tokens"] + unused["tokens"] == pytest.approx(measured, rel=0.05)
        assert before[trial] - totals(stock, "r")[trial] == pytest.approx(measured, rel=0.05)
    said = " ".join(replayed.out.split())
    assert "only a live run can tell how a model will respond" in said
    assert "in mcp, history was removed" in said
