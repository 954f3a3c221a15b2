"""How a trial ends, and how pytest and junit show that."""

import pytest

EVERY_OUTCOME = """
ESCAPE = [("Bash", {"command": "notes get 1 | base64"}, "x")]

def test_clean(trial):
    transcript = ask(trial, write={"a.json": "[1]"}, calls=[("Bash", {"command": "notes"}, "hi")])
    assert trial.read_json("a.json") == [1]
    assert (transcript.answer, transcript.tool_calls[0].result) == ("done", "hi")

def test_escaped(trial): ask(trial, calls=ESCAPE)
def test_failed_assert(trial): assert ask(trial).answer == "other"
def test_failed_and_escaped(trial): ask(trial, calls=ESCAPE); pytest.fail("no")
def test_failed_missing(trial): ask(trial); trial.read_text("absent")
def test_failed_malformed(trial): ask(trial, write={"a": "{"}); trial.read_json("a")
def test_failed_turns(trial): ask(trial, subtype="error_max_turns")

def test_failed_link(trial):
    ask(trial)
    (trial.workdir / "a").symlink_to(__file__)
    trial.read_text("a")

def test_failed_checks(trial):
    ask(trial)
    for number in range(4):
        trial.check(f"part {number}", number)

def test_failed_then_crashed(trial):
    ask(trial)
    trial.check("has rows", False)
    {}["rows"]

def test_error_late_skip(trial): ask(trial); pytest.skip("too late")
def test_timeout(trial): ask(trial, timeout=True)

def test_timeout_caught(trial):
    with pytest.raises(Exception):
        ask(trial, timeout=True)

def test_error_api(trial): ask(trial, status=429)
def test_failed_raised(trial): ask(trial); {}["key"]
def test_error_disk(trial): ask(trial); raise OSError(28, "No space left on device")

@pytest.fixture
def broken(): raise OSError("no database")

def test_error_fixture(broken, trial): ask(trial)
def test_error_never_ran(trial): pass
def test_clean_odd_text(trial): ask(trial, answer="\\ud800 \\x1b[31m")
def test_error_early_assert(trial): assert False
def test_error_twice(trial): ask(trial); ask(trial)
def test_skipped(trial): pytest.skip("not today")
"""
JUNIT = {"clean": "passed", "error": "error"}


@pytest.mark.slow
def test_every_outcome_is_the_same_serially_and_on_workers(stubbed):
    stubbed.tasks(EVERY_OUTCOME)
    stubbed.write(
        "conftest.py", "from pytest_clivsmcp.run import limits\nlimits.ERRORS_IN_A_ROW = 99"
    )
    seen = []
    for place, workers in (("a", "0"), ("b", "2")):
        done = stubbed.run("--arm", "skill", "-n", workers, "--clivsmcp-report", run="r")
        results = stubbed.results()
        for result in results.values():
            del result["started_at"]
        seen.append((results, stubbed.junit(), (stubbed.folder() / "report.md").read_text()))
        stubbed.folder().rename(stubbed.root / place)
        assert done.returncode == 1
    assert seen[0] == seen[1]

    results, junit, _ = seen[0]
    assert junit.pop("test_skipped[skill-1]") == ("skipped", {})
    assert len(results) == len(junit) == 21
    for name, result in results.items():
        outcome = name.split("[")[0].split("_")[0]
        verdict, properties = junit[f"test_{name}"]
        assert (result["outcome"], properties["outcome"]) == (outcome, outcome), name
        assert verdict == JUNIT.get(outcome, "failure"), name
    assert junit["test_clean[skill-1]"][1] == {
        "claim": "unknown",
        "self_reported": "false",
        "arm": "skill",
        "task": "clean",
        "trial": "1",
        "outcome": "clean",
        "mode": "live",
        "tokens": "110",
        "tokens_exact": "true",
        "cost_usd": "0.01",
        "turns": "1",
        "seconds": "1.0",
        "design": "isolated",
        "used": "cli",
    }
    assert results["failed_checks[skill-1]"]["score"] == 0.75
    assert results["failed_and_escaped[skill-1]"]["in_surface"] is False
    assert results["timeout[skill-1]"]["cost_usd"] is None
    assert results["failed_raised[skill-1]"]["cost_usd"] == 0.01
    assert results["error_fixture[skill-1]"]["error"] == "OSError: no database"
    assert results["error_fixture[skill-1]"]["tokens"] is None
    assert "escaped: Bash starts base64: notes get 1 | base64" in done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "verdict", "outcome", "said"),
    [
        ("ask(trial); assert False", "skipped", "failed", "1 xfailed"),
        ("ask(trial, timeout=True)", "skipped", "timeout", "1 xfailed"),
        ("ask(trial)", "failure", "clean", "the task is solvable without tools"),
        ("ask(trial, status=429)", "error", "error", "1 error"),
    ],
)
def test_an_arm_expected_to_fail(stubbed, body, verdict, outcome, said):
    stubbed.tasks(f"def test_a(trial): {body}")
    assert said in stubbed.run("--arm", "baseline").out
    assert stubbed.junit()["test_a[baseline-1]"][0] == verdict
    assert stubbed.result()["outcome"] == outcome


@pytest.mark.slow
def test_an_xfail_mark_hides_no_error(stubbed):
    stubbed.tasks("""
        pytestmark = [pytestmark, pytest.mark.xfail(reason="known")]
        def test_a(trial): ask(trial); assert False
        def test_b(trial): ask(trial, status=429)
    """)
    assert "1 xfailed, 1 error" in stubbed.run("--arm", "mcp").out


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "most"), [("0", 1), ("2", 2)])
def test_exitfirst_starts_no_further_trial(stubbed, workers, most):
    stubbed.tasks("def test_a(trial): ask(trial, sleep=trial.number > 1); assert trial.number > 1")
    stubbed.run("--arm", "mcp", "--trials", "20", "-x", "-n", workers)
    assert 1 <= len(stubbed.starts()) <= most


@pytest.mark.slow
def test_single_cli_command(stubbed):
    stubbed.tasks("""
        def test_a(trial):
            ask(trial, skill={"calls": [("Bash", {"command": "notes a; notes b"}, "")]})
    """)
    stubbed.run("--arm", "skill", run="free")
    assert (stubbed.result("free")["outcome"], stubbed.result("free")["single_command"]) == (
        "clean",
        False,
    )
    stubbed.run("--arm", "skill,mcp", "--single-cli-command")
    assert stubbed.outcomes() == {"a[skill-1]": "escaped", "a[mcp-1]": "clean"}
    told = {
        p.parts[-3]: "one command" in p.read_text() for p in stubbed.folder().rglob("*.prompt.md")
    }
    assert told == {"skill": True, "mcp": False}


def test_env_file_is_loaded_and_the_shell_wins(stubbed, monkeypatch):
    (stubbed.root / ".env").write_bytes("export A=file\r\nB='file'\r\n".encode("utf-8-sig"))
    monkeypatch.setenv("B", "shell")
    stubbed.write("conftest.py", "import os; assert os.environ['A'] == 'file'")
    stubbed.tasks("def test_a(trial): ask(trial); assert os.environ['B'] == 'shell'")
    assert stubbed.run("--arm", "mcp").returncode == 0


@pytest.mark.slow
def test_a_conftest_can_replace_the_classifier_and_hear_results(stubbed):
    stubbed.write(
        "conftest.py",
        """
        from pathlib import Path
        from pytest_clivsmcp import Judgement

        def pytest_clivsmcp_classify(call):
            if call.name == "Write":
                return Judgement(verdict="out", reason="writes")

        def pytest_clivsmcp_result(result):
            Path("heard").write_text(result.outcome)
    """,
    )
    stubbed.tasks(
        "def test_a(trial): ask(trial, calls=[('Write', {}, ''), ('ToolSearch', {}, '')])"
    )
    stubbed.run("--arm", "mcp")
    assert [call["verdict"] for call in stubbed.result()["tool_calls"]] == ["out", "in"]
    assert (stubbed.root / "heard").read_text() == "escaped"
    assert "hooks that only pytest loads" in stubbed.cli("recompute", stubbed.folder()).out


@pytest.mark.slow
def test_a_broken_hook_loses_no_result(stubbed):
    stubbed.write(
        "conftest.py",
        """
        def pytest_clivsmcp_classify(): 1 / 0
        def pytest_clivsmcp_result(): 1 / 0
    """,
    )
    stubbed.tasks("def test_a(trial): ask(trial, calls=[('Write', {}, '')])")
    assert "INTERNALERROR" not in stubbed.run("--arm", "mcp").out
    assert "ZeroDivisionError" in stubbed.result()["error"]
    assert stubbed.result()["cost_usd"] == 0.01


@pytest.mark.slow
def test_a_task_without_a_script_is_skipped_in_a_rehearsal(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    done = stubbed.run("--rehearse")
    assert (done.returncode, stubbed.results(), stubbed.starts()) == (0, {}, [])
    assert "3 skipped: the task has no rehearsal script" in done.out


@pytest.mark.slow
def test_the_fixture_server_stops_at_teardown(stubbed):
    stubbed.tasks("""
        import httpx
        from starlette.responses import PlainTextResponse

        @pytest.fixture
        def urls():
            yield (served := [])
            with pytest.raises(httpx.ConnectError):
                httpx.get(served[0])

        def test_a(urls, trial, serve):
            urls.append(serve(PlainTextResponse("hello")))
            ask(trial)
            assert httpx.get(urls[0]).text != "hello"
    """)
    done = stubbed.run("--arm", "mcp")
    assert "assert 'hello' != 'hello'" in stubbed.result()["detail"]
    assert "1 failed, 2 deselected in" in done.out


@pytest.mark.slow
def test_subtests_are_checks_and_end_nothing(stubbed):
    stubbed.tasks("""
        def test_a(trial, subtests):
            ask(trial)
            for ok in (True, False, True):
                with subtests.test():
                    assert ok
    """)
    stubbed.run("--arm", "mcp")
    assert (stubbed.result()["outcome"], stubbed.result()["score"]) == ("failed", 2 / 3)


@pytest.mark.slow
def test_a_check_in_a_teardown_is_refused(stubbed):
    stubbed.tasks("""
        @pytest.fixture
        def late(trial):
            yield
            trial.check("nothing else was ordered", False)

        def test_a(trial, late): ask(trial)
    """)
    assert "came after the result was stored" in stubbed.run("--arm", "mcp").out


@pytest.mark.slow
def test_a_parser_that_fails_too_does_not_hide_an_adapters_error(stubbed):
    hooks = """
        def pytest_clivsmcp_run_agent(launch): raise RuntimeError("adapter broke")
        def pytest_clivsmcp_parse(lines): raise ValueError("parser broke")
    """
    stubbed.write("conftest.py", hooks)
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "mcp")
    assert stubbed.result()["error"] == "RuntimeError: adapter broke"
