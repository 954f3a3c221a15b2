"""The report's tables, formats and filters."""

import csv
import io
import json
import re

import pytest

from made_up import result, store, summary
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.result import Parts
from pytest_clivsmcp.report import document
from pytest_clivsmcp.report.blocks import markdown, terminal_lines
from pytest_clivsmcp.report.exports import to_csv


def blocks(*results):
    return list(document.blocks(summary(*results)))


def shown(*results):
    return [" ".join(line.split()) for line in terminal_lines(blocks(*results))]


def test_errors_are_counted_but_in_no_rate_or_mean():
    lines = shown(
        result("skill", "clean", 100),
        result("skill", "escaped", 200, trial=2),
        result("skill", "failed", 600, trial=3),
        result("skill", "error", 9999, trial=4, error="rate limit"),
    )
    assert "a skill 4 2/3 (21-94%) 2/3 (21-94%) 1/3 (6-79%) 1" in lines
    assert "a skill 300 unknown $0.5000 2.0 3.0 s unknown unknown $1.500" in lines
    assert "Spent: $2.00 in 4 attempts." in " ".join(lines)


def test_a_timeout_is_a_lower_bound_and_unknown_cost_is_not_zero():
    lines = shown(result("skill"), result("skill", "timeout", 300, trial=2, cost_usd=None))
    assert any(line.startswith("a skill >=200 unknown >=$0.5000* >=2.0") for line in lines)
    spent = "Spent: at least $0.50 in 2 attempts, plus the unknown cost of 1 of them."
    assert spent in " ".join(lines)


def test_a_rehearsal_is_never_pooled_with_live_trials(tmp_path, capsys):
    store(tmp_path, [result("skill"), result("skill", tokens=900, trial=2, mode="rehearsal")])
    main(["report", str(tmp_path)])
    out = " ".join(capsys.readouterr().out.split())
    assert "a skill 100 " in out
    assert "Left out: a[skill-2] is a rehearsal result in a live run." in out


def test_totals_hold_the_same_tasks_for_each_arm_equally_weighted():
    both = [result(arm, trial=n) for arm in ("skill", "mcp") for n in (1, 2)]
    big = [result(arm, tokens=900, task="big") for arm in ("skill", "mcp")]
    big += [
        result("skill", tokens=900, task="big", trial=2),
        result("mcp", "error", task="big", trial=2),
    ]
    lines = shown(
        *both, *big, result("skill", tokens=5000, task="c"), result("mcp", "error", task="c")
    )
    total = next(n for n, line in enumerate(lines) if line.startswith("all tasks skill 500 "))
    assert lines[total + 1].startswith("mcp 500 ")
    assert any(line.endswith("has a score: c.") for line in lines)


def escape(quote, **fields):
    call = {"name": "Bash", "verdict": "out", "reason": "starts <b>|x", "quote": quote}
    return result("skill", "escaped", tool_calls=[call, call], **fields)


def test_each_distinct_escape_is_quoted_once():
    lines = shown(escape("curl a"), escape("curl a", trial=2), escape("curl b", trial=3))
    assert (lines.count("| curl a"), lines.count("| curl b")) == (1, 1)
    assert "Bash starts <b>|x, in a[skill-1], a[skill-2]:" in lines


def test_it_fits_100_columns():
    long = [result("arm" * 30, "timeout", 10**9, task="task_" * 16), escape("x" * 1000)]
    assert max(map(len, terminal_lines(blocks(*long)))) <= 100


def test_an_agents_text_stays_text():
    hostile = escape("\x1b[2J```\n# heading\n<script>")
    assert "\x1b" not in "".join(shown(hostile))
    text = markdown(blocks(hostile))
    assert "````text\n\\x1b[2J```\n# heading\n<script>\n````" in text
    assert r"starts \<b\>\|x" in text


@pytest.mark.slow
def test_the_report_is_rebuilt_from_the_folder(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, skill={'tokens': 210})")
    done = stubbed.run(
        "--arm", "skill,mcp", "--clivsmcp-report", "--clivsmcp-report-path", "o/r.md"
    )
    assert re.findall(r"^\[\d/2\] (\w+) +(\S+)", done.out, re.M) == [
        ("clean", "a[skill-1]"),
        ("clean", "a[mcp-1]"),
    ]
    file = stubbed.folder() / "report.md"
    written = file.read_text()
    assert "mcp used 110 tokens a trial and skill 220" in written
    assert (stubbed.root / "o/r.md").read_text() == written
    file.unlink()
    opening = stubbed.cli("report", stubbed.folder()).out.partition("Where the tokens went")[0]
    assert opening.strip() in done.out
    assert file.read_text() == written
    assert "is not a run" in stubbed.cli("report", "notes").out


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@x", " \t=x", "\r=x"])
def test_no_csv_cell_is_a_formula(text):
    (row,) = csv.DictReader(io.StringIO(to_csv([escape(text, detail=text, cost_usd=None)])))
    assert row["escapes"][0] == row["detail"][0] in "'\\"
    assert (row["tokens"], row["cost_usd"], row["passed"]) == ("100", "", "true")


@pytest.fixture
def report(tmp_path, capsys):
    results = [
        result(arm, tokens=size * n, task=f"t{tier}", tier=tier, trial=n, single_command=n < 3)
        for tier, sizes in ((1, (200, 100)), (2, (100, 400)))
        for arm, size in zip(("skill", "mcp"), sizes, strict=True)
        for n in (1, 2, 3)
    ]
    store(tmp_path / "run", results)

    def run(*flags):
        code = main(["report", str(tmp_path / "run"), *map(str, flags)])
        captured = capsys.readouterr()
        return captured.err if code else captured.out

    return run


def test_json_comparisons(report):
    rows = json.loads(report("--format", "json"))["comparisons"]
    tokens = {row["task"]: row for row in rows if row["metric"] == "tokens"}
    assert len(rows) == 3 * 5
    assert {task: round(row["ratio"], 3) for task, row in tokens.items()} == {
        "t1": 2,
        "t2": 0.25,
        None: 0.707,
    }
    assert (
        tokens[None].items()
        >= {"a": "skill", "b": "mcp", "pairs": 6, "ratio_of_means": 0.6}.items()
    )


def test_the_tier_table_shows_a_crossover(report):
    assert re.findall(r"^(\d) +(\w+) uses fewer", report(), re.M) == [("1", "mcp"), ("2", "skill")]


def test_filters_and_the_original_flags(report, tmp_path):
    assert "t2" not in report("--tier", "1")
    assert "has no tier 3: its tiers are 1, 2" in report("--tier", "3")
    assert re.search(r"without the escapes +4 ", report("--single-cli-command"))
    assert not (tmp_path / "run/report.md").exists(), "a filtered report is not the run's"
    assert (
        report("--tier", "1", "--all-tiers", "--crossover-analysis", "--include-cost") == report()
    )


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.md", "# e"), ("a.html", "<!doctype"), ("a.json", "{"), ("a.csv", "experiment,")],
)
def test_the_output_file_chooses_the_format(report, tmp_path, name, start):
    assert report("--output", tmp_path / "new" / name) == ""
    assert (tmp_path / "new" / name).read_text().startswith(start)


def test_totals_are_sums_and_side_models_have_their_own_column():
    parts = Parts(start=70, side=30)
    results = [result("skill", trial=n, parts=parts, seconds=90.0) for n in (1, 2)]
    results += [result("skill", "failed", trial=3, parts=Parts(start=100), seconds=60.0)]
    results += [result("skill", "error", trial=4), result("skill", task="skill only")]
    lines = shown(*results, result("mcp", cost_usd=None))
    assert "skill 3 67% 300 60 $1.50 4.0 min" in lines
    assert "mcp 1 100% 100 unknown unknown 0.1 min" in lines
    assert any(line.startswith("a skill 100 20 $0.5000") for line in lines)


def test_it_says_when_the_arms_caches_differ():
    def lines(skill_cached, **fields):
        warm = result("mcp", start_context=100, start_cached=90)
        return " ".join(
            shown(result("skill", start_context=100, start_cached=skill_cached, **fields), warm)
        )

    assert "already cached: 0% in skill, 90% in mcp." in lines(0)
    assert "cache" not in lines(85)
    assert "Trials that did: 100% in skill, 0% in mcp." in lines(85, hour_cache=True)
