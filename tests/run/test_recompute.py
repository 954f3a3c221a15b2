"""clivsmcp recompute"""

import pytest

from pytest_clivsmcp.cli import main


@pytest.mark.slow
def test_prices_can_be_given_after_a_run(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, tokens=1000, cost=None)")
    stubbed.run("--arm", "mcp")
    assert stubbed.result()["cost_usd"] is None
    prices = "[prices.stub]\ninput = 2\noutput = 100\ncache_read = 0"
    stubbed.configure(f'plugins = ["stub_agent"]\n{prices}')
    assert "`prices` have changed" in stubbed.run("--arm", "mcp").out
    assert main(["recompute", str(stubbed.folder())]) == 0
    assert stubbed.result()["cost_usd"] == 0.003
    assert stubbed.run("--arm", "mcp").returncode == 0


@pytest.mark.slow
def test_recompute_applies_a_mended_classifier(stubbed):
    stubbed.configure('plugins = ["stub_agent", "rule"]')
    stubbed.write("rule.py", "")
    stubbed.tasks("""
        @pytest.mark.trial(tier=1)
        def test_a(trial): ask(trial, calls=[("Write", {}, "")])
        @pytest.mark.trial(tier=1)
        def test_b(trial): ask(trial, calls=[("Write", {}, "")]); assert False
        def test_c(trial): ask(trial, calls=[("Write", {}, "")])
    """)
    stubbed.run("--arm", "skill,mcp", "--clivsmcp-report")
    stubbed.write(
        "rule.py",
        """
        from pytest_clivsmcp import Judgement
        def pytest_clivsmcp_classify(call): return Judgement(verdict="out", reason="is now out")
    """,
    )
    done = stubbed.cli("recompute", stubbed.folder(), "--arm", "mcp", "--tier", "1")
    assert done.out == "a[mcp-1]: clean -> escaped\nrecomputed 2 trials: 2 changed\n"
    assert [name for name, r in stubbed.results().items() if not r["in_surface"]] == [
        "a[mcp-1]",
        "b[mcp-1]",
    ]
    assert "is now out" in (stubbed.folder() / "report.md").read_text()
    (stubbed.folder() / "transcripts/skill/c/1.jsonl").write_text("")
    assert "c[skill-1] is left as it was" in stubbed.cli("recompute", stubbed.folder()).out
    assert stubbed.results()["c[skill-1]"]["tokens"]["total"] == 110
    assert len(stubbed.starts()) == 6
