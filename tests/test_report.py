import re
from datetime import UTC, datetime

from pytest_clivsmcp import Result, Tokens
from pytest_clivsmcp.analysis.summary import summarise
from pytest_clivsmcp.records.run import RunSettings
from pytest_clivsmcp.report.document import document
from pytest_clivsmcp.report.markdown import markdown
from pytest_clivsmcp.report.terminal import terminal_lines

AGENT = {"name": "claude", "model": "m"}


def result(arm, outcome="clean", tokens=100, *, task="a", trial=1, **fields):
    known = {"cost_usd": 0.5, "turns": 2, "seconds": 3.0, "mode": "live", "agent": AGENT}
    known |= {"passed": outcome in ("clean", "escaped"), "in_surface": outcome != "escaped"}
    usage = Tokens(input=tokens, exact=outcome != "timeout")
    names = {"experiment": "e", "run": "r", "seed": "0", "arm": arm, "task": task, "trial": trial}
    return Result(outcome=outcome, tokens=usage, **names, **known | fields)


def blocks(*results):
    settings = RunSettings(
        experiment="e",
        run="r",
        mode="live",
        agent=AGENT,
        arm_order=["skill", "mcp"],
        updated_at=datetime.now(UTC),
    )
    return list(document(summarise(settings, results)))


def shown(*results):
    return [" ".join(line.split()) for line in terminal_lines(blocks(*results))]


def test_errors_are_counted_but_in_no_rate_or_mean():
    lines = shown(
        result("skill", "clean", 100),
        result("skill", "escaped", 200, trial=2),
        result("skill", "failed", 600, trial=3),
        result("skill", "error", 9999, trial=4, error="rate limit"),
    )
    assert "a skill 4 2/3 2/3 1/3 0 1" in lines
    assert any(line.startswith("a skill 300 $0.5000 2.0 3.0 s") for line in lines)
    assert "Spent: $2.00 in 4 attempts." in lines


def test_a_timeout_is_a_lower_bound_and_unknown_cost_is_not_zero():
    lines = shown(result("skill"), result("skill", "timeout", 300, trial=2, cost_usd=None))
    assert any(line.startswith("a skill >=200 >=$0.5000* >=2.0") for line in lines)
    assert "Spent: $0.50 in 2 attempts, of which 1 cost an unknown sum more." in lines


def test_a_rehearsal_is_never_pooled_with_live_trials():
    lines = shown(result("skill"), result("skill", tokens=900, trial=2, mode="rehearsal"))
    assert any(line.startswith("a skill 100 ") for line in lines)
    assert "Left out: a[skill-2] is a rehearsal result in a live run." in lines


def test_ratios_take_clean_trials_of_tasks_that_both_arms_ran():
    lines = shown(
        *(result("skill", tokens=200), result("skill", "escaped", 9000, trial=2), result("mcp")),
        *(result("skill", tokens=800, task="b"), result("mcp", task="b")),
        result("skill", tokens=5000, task="c"),
    )
    assert "a skill / mcp 2.00x 1 and 1" in lines
    assert "all tasks (geometric mean) skill / mcp 4.00x 2 and 2" in lines


def escape(quote, **fields):
    call = {"name": "Bash", "verdict": "out", "reason": "starts <b>|x", "quote": quote}
    return result("skill", "escaped", tool_calls=[call, call], **fields)


def test_each_distinct_escape_is_quoted_once():
    lines = shown(escape("curl a"), escape("curl a", trial=2), escape("curl b", trial=3))
    assert (lines.count("curl a"), lines.count("curl b")) == (1, 1)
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
    assert "2.00x" in written
    assert (stubbed.root / "o/r.md").read_text() == written
    file.unlink()
    tables = stubbed.cli("report", stubbed.folder()).out.rpartition("report:")[0].strip()
    assert tables in done.out
    assert file.read_text() == written
    assert "is not a run" in stubbed.cli("report", "notes").out
