"""Opening the runs of the TypeScript harness."""

import json
import shutil

import pytest

from helpers import CASES
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.run.loading import load_run

CALL = {"name": "Bash", "turnIndex": 3, "command": "gh x | jq ."}


def save(folder, arm, number, tokens=1000, *, metrics=(), passed=True, **fields):
    counts = {"inputTokens": 0, "outputTokens": 0, "cacheCreationInputTokens": 0, "turns": 9}
    known = {"cachedInputTokens": tokens, "totalCostUsd": 0.1, "validToolSurface": True}
    trial = {
        "experiment": "e",
        "runName": "r",
        "arm": arm,
        "taskId": "t",
        "tier": 1,
        "trialN": number,
        "timestamp": "2026-01-01T00:00:00.000Z",
        "success": {"pass": passed},
        "metrics": counts
        | known
        | {"modelsUsed": ["claude-haiku", "claude-sonnet"]}
        | dict(metrics),
    }
    (file := folder / f"results/{arm}/t/{number}.json").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(trial | fields))


def test_outcomes_and_unknowns(tmp_path):
    escape = {"validToolSurface": False, "toolCalls": [CALL], "escapeToolCalls": [CALL]}
    save(tmp_path, "skill", 1)
    save(tmp_path, "skill", 2, metrics=escape)
    save(tmp_path, "skill", 3, passed=False)
    save(
        tmp_path, "skill", 4, metrics={"incomplete": True, "totalCostUsd": 0}, error="it timed out"
    )
    save(tmp_path, "skill", 5, passed=False, error="claude exited with code 1")
    save(tmp_path, "skill", 6, success={"pass": False, "notes": "successCheck threw: x"})
    (tmp_path / "results/skill/t/7.json").write_text("{")
    run = load_run(tmp_path)
    assert [r.outcome for r in run.results] == [
        "clean",
        "escaped",
        "failed",
        "timeout",
        "error",
        "error",
    ]
    assert run.results[1].escapes[0].quote == "gh x | jq ."
    assert (run.results[3].cost_usd, run.results[3].tokens.exact) == (None, False)
    assert (run.results[0].turns, run.settings.agent.model) == (None, "claude-sonnet")
    assert "7.json is damaged" in run.problems[0]


def test_a_transcript_gives_the_true_turns_and_the_parts(tmp_path):
    save(tmp_path, "skill", 1, 65_514)
    (target := tmp_path / "transcripts/skill/t/1.jsonl").parent.mkdir(parents=True)
    shutil.copy(CASES / "claude/skill-scrape-ok.jsonl", target)
    (result,) = load_run(tmp_path).results
    assert (result.turns, result.agent.version) == (6, "2.1.288")
    assert "playwright-cli snapshot" in result.parts.tools


@pytest.mark.parametrize("form", ["terminal", "md", "html", "json", "csv"])
def test_report_and_compare_leave_the_folder_as_it_is(tmp_path, capsys, form):
    for number in (1, 2, 3):
        save(tmp_path, "skill", number, 2000)
        save(tmp_path, "mcp", number)
    before = sorted(tmp_path.rglob("*"))
    assert main(["report", str(tmp_path), *["--format", form] * (form != "terminal")]) == 0
    assert (
        "2000" if form == "csv" else "tokens a trial and skill 2,000."
    ) in capsys.readouterr().out
    assert main(["compare", str(tmp_path), str(tmp_path)]) == 0
    assert "Tool: not recorded." in capsys.readouterr().out
    assert sorted(tmp_path.rglob("*")) == before
