"""Which trials the HTML report holds, and how it shows them."""

import json
import random
import re

import pytest

from helpers import plant
from made_up import result, simulated, store
from pytest_clivsmcp.cli import main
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
    assert page.count('<details class="pair">') == PAIR_LIMIT
    assert f"The other {2 * (180 - PAIR_LIMIT)} trials" in page
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(ids)
    for each in results:
        tag = "article" if each.outcome == "failed" else "(?:article|li)"
        assert re.search(f'<{tag} id="{each.task}--{each.arm}--{each.trial}"', page)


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


def test_an_interval_that_runs_off_the_axis_is_marked(html):
    sizes = {"skill": (100, 900), "mcp": (300, 300)}
    results = [result(arm, tokens=sizes[arm][n], trial=n + 1) for arm in sizes for n in (0, 1)]
    assert 'class="whisker tokens off-left off-right"' in html(*results)
