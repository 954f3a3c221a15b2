"""Which trials the HTML report holds, and how it shows them."""

import json
import random
import re

import pytest

from helpers import plant
from made_up import result, simulated, store
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.tools import Cost, ToolAccount, Waste
from pytest_clivsmcp.report.html.pairs import PAIR_LIMIT


@pytest.fixture
def html(tmp_path, capsys):
    def render(*results):
        main(["report", str(store(tmp_path, results)), "--format", "html"])
        return capsys.readouterr().out

    return render


def stream(*calls):
    """Claude Code's stream, with a turn for each (command, reply, whether it failed)."""
    events = []
    context = 1000
    for number, (command, reply, failed) in enumerate([*calls, (None, "", False)]):
        use = {"type": "tool_use", "id": str(number), "name": "Bash", "input": {"command": command}}
        message = {"id": f"m{number}", "model": "m", "usage": {"input_tokens": context}}
        events.append(
            {"type": "assistant", "message": message | {"content": [use] * bool(command)}}
        )
        given = {"type": "tool_result", "tool_use_id": str(number), "content": reply}
        events.append({"type": "user", "message": {"content": [given | {"is_error": failed}]}})
        context += len(reply) // 4
    return "\n".join(map(json.dumps, events))


def test_a_large_run_embeds_what_went_wrong_and_has_an_id_for_every_trial(html):
    results = simulated(random.Random(1), trials=30)
    page = html(*results)
    assert page.count('<details class="pair ') == PAIR_LIMIT
    assert f"The other {2 * (180 - PAIR_LIMIT)} trials" in page
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    links = set(re.findall(r'href="#([^"]+)"', page))
    assert links <= set(ids) - set(re.findall(r'<li id="([^"]+)"', page))
    for each in results:
        tag = "article" if each.outcome == "failed" else "(?:article|li)"
        assert re.search(f'<{tag} id="{each.task}--{each.arm}--{each.trial}"', page)


def test_a_finding_leads_to_its_call_however_many_trials_went_wrong(html, tmp_path):
    results = simulated(random.Random(1), trials=30, unclean=0.9)
    waste = Waste(
        kind="large_reply", tool="t get", call_number=2, calls=1, size=900, saving=Cost(tokens=9e5)
    )
    account = ToolAccount(waste=[waste], start_rate=Cost())
    results += [result(arm, task="t0", trial=31, tool_use=account) for arm in ("skill", "mcp")]
    plant(tmp_path / "transcripts/mcp/t0/31.jsonl", stream(*[("t get", "long", False)] * 2))
    page = html(*results)
    assert '<a href="#t0--mcp--31--call-2">' in page
    assert re.search(r'id="t0--mcp--31--call-2">\s*<pre>.*\s*<details open>', page)


def test_a_reply_that_no_turn_carried_has_its_size(html, tmp_path):
    cut_short = stream(("t get", "x" * 3870, False)).splitlines()[:2]
    plant(tmp_path / "transcripts/skill/a/1.jsonl", "\n".join(cut_short))
    page = html(result("skill", "timeout", detail="stopped\nnote: twice"))
    assert "<summary>reply: 1,000 tokens</summary>" in page
    assert "(stopped; note: twice)" in page and "\\n" not in page


def test_every_mention_of_a_trial_is_a_link(html):
    call = {"name": "Bash", "verdict": "out", "reason": "starts curl", "quote": "curl x"}
    results = [result("skill", "escaped", trial=n, tool_calls=[call]) for n in range(1, 6)]
    results += [
        result("mcp", "error", error="boom"),
        result("mcp", "failed", trial=2, claim="success"),
    ]
    page = html(*results)
    mentions = re.findall(r"a\[(\w+)-(\d)\]", page)
    linked = re.findall(r'href="#a--(\w+)--(\d)">(?:Link to )?a\[\1-\2\]', page)
    assert mentions == linked
    assert mentions.count(("skill", "5")) == 3


def test_an_expected_failure_and_a_timeout_look_like_what_they_are(html):
    page = html(result("baseline", "failed", expect="fail"), result("mcp", "timeout", 5000))
    assert "baseline: failed, as expected" in page
    assert 'class="failed"' not in page
    assert "at least 5,000 tokens, at least $0.500" in page


def test_what_is_flagged_is_shown_however_late_or_long(html, tmp_path):
    command = f"t get {'x' * 1800} && curl hidden {'y' * 1800}"
    calls = [("t get", "ok", False)] * 130 + [(command, "ok", False)] + [("t get", "ok", False)] * 5
    plant(tmp_path / "transcripts/skill/a/1.jsonl", stream(*calls))
    for number in range(11):
        plant(tmp_path / f"results/skill/a/1/file{number:02}.txt")
    escape = {"name": "Bash", "number": 131, "verdict": "out", "reason": "starts curl"}
    page = html(
        result("skill", "escaped", tool_calls=[escape], files_left_out=["big.bin: too big"])
    )
    assert command.replace("&", "&amp;") in page
    assert "35 more turns, with nothing flagged" in page
    assert "3 more in the run's folder: file08.txt, file09.txt, file10.txt." in page
    assert "Not kept: big.bin: too big." in page


def test_a_reply_shows_its_cost_and_an_error_is_open(html, tmp_path):
    calls = [("t get", "x" * 4000, False), ("t put", "denied", True)]
    plant(tmp_path / "transcripts/skill/a/1.jsonl", stream(*calls))
    page = html(result("skill", cost_usd=0.05001))
    assert "<summary>reply: 1,000 tokens, 2,000 over all turns ($0.0200)" in page
    assert page.count('<details class="tool-error" open><summary>✕ error') == 1


@pytest.mark.parametrize(("high", "is_drawn"), [(245, True), (900, False)])
def test_an_interval_is_marked_if_it_runs_off_the_axis_and_left_out_if_absurd(html, high, is_drawn):
    sizes = {"skill": (190, high), "mcp": (300, 300)}
    page = html(*(result(arm, tokens=sizes[arm][n], trial=n + 1) for arm in sizes for n in (0, 1)))
    assert ('class="whisker tokens off-left off-right"' in page) == is_drawn
    assert is_drawn or "(too few to bound)" in page
