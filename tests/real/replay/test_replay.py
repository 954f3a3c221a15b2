"""Replays through the real agents, and the savings that findings promise."""

import json
import shutil

import pytest

from stock_project import LOOKUP_REPLY, PADDING


def totals(stock, run):
    return {name: each["tokens"]["total"] for name, each in stock.results(run).items()}


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_an_unchanged_tool_passes_with_new_ids_and_a_broken_one_fails(stock, agent):
    # OpenCode starts slowly, and one task uses all that its translator adds.
    tasks = "order and mcp" if agent == "opencode" else "(order and mcp) or (shelf and skill)"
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
    if agent == "opencode":
        return

    stock.change(" and is kept on shelf {item['shelf']}", "")
    stock.change("def confirm(state, id)", "def confirm(state, id, pin)")
    assert "has results already" in stock.run("--replay", "recorded").out
    assert stock.run("--replay", "recorded", run="broken").returncode == 1
    details = {name: each["detail"] for name, each in stock.results("broken").items()}
    assert "(confirm {" in details["order[mcp-1]"]
    assert "worked, and now fails" in details["order[mcp-1]"]
    assert "(stock lookup nails) no longer gives" in details["shelf[skill-1]"]


def test_savings_and_corrected_tokens_match_what_is_then_measured(stock):
    stock.change('kind = "mcp"', 'kind = "mcp"\ntool_search = false', "experiment.toml")
    stock.change(LOOKUP_REPLY, LOOKUP_REPLY + PADDING)
    stock.record("-k", "quantity")
    findings = {(f["arm"], f["kind"], f["tool"]): f for f in stock.report("base")["findings"]}
    stock.change(LOOKUP_REPLY + PADDING, LOOKUP_REPLY)
    stock.change("confirm, history]", "confirm]")
    skill = (stock.experiment / "skill/SKILL.md").read_text().splitlines(keepends=True)
    stock.write("skill/SKILL.md", "".join(line for line in skill if "history" not in line))
    stock.run("--rehearse", "-k", "quantity", run="fixed")
    replayed = stock.run("--replay", "base")

    before, after = totals(stock, "base"), totals(stock, "fixed")
    for arm, prefix in {"mcp": "", "skill": "stock "}.items():
        padded = findings[arm, "large_reply", f"{prefix}lookup"]
        unused = findings[arm, "unused", f"{prefix}history"]
        trial = f"quantity[{arm}-1]"
        measured = before[trial] - after[trial]
        assert padded["tokens"] + unused["tokens"] == pytest.approx(measured, rel=0.05)
        assert before[trial] - totals(stock, "r")[trial] == pytest.approx(measured, rel=0.05)
    said = " ".join(replayed.out.split())
    assert "only a live run can tell how a model will respond" in said
    assert "in mcp, history was removed" in said
