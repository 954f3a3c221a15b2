"""Each use of a private API, with the oldest pytest and xdist that we allow and the newest."""

import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

from helpers import ROOT, require, weekly

OLDEST = Path(sys.prefix, "oldest")


def oldest_pins():
    text = (ROOT / "requirements-test-oldest.txt").read_text()
    return dict(re.findall(r"^([\w-]+)==(.+)", text, re.M))


@pytest.fixture(params=["oldest", weekly("newest")])
def pytest_version(request, monkeypatch):
    """Makes the pytest commands that a test starts use these versions."""
    if "project" in request.fixturenames:
        request.getfixturevalue("project").starts_afresh = True
    if request.param == "newest":
        return version("pytest")
    require(OLDEST.is_dir(), "the oldest pytest is not installed: run `make setup`")
    monkeypatch.setenv("PYTHONPATH", str(OLDEST))
    return oldest_pins()["pytest"]


def test_the_oldest_versions_are_those_that_we_allow():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = oldest_pins()
    assert set(pins) == {"pluggy", "pytest", "pytest-xdist"}
    for name, pin in pins.items():
        assert f"{name}>={pin.removesuffix('.0')}" in dependencies


@pytest.mark.slow
def test_collecting_reporting_and_continuing(stubbed, pytest_version, monkeypatch):
    tasks = """
        @pytest.fixture
        def trial(trial):
            return trial

        @pytest.fixture
        def colour():
            print("fixture ran")
            return "blue"

        def test_python(trial, colour):
            assert ask(trial, baseline={"answer": "no"}).answer == "done"

        class TestOwnFixture:
            @pytest.fixture
            def trial(self):
                return 2

            def test_ordinary(self, trial):
                assert trial == 2
    """
    stubbed.tasks(tasks)
    stubbed.write("tasks/written.md", "---\narms: mcp\nchecks: [{answer: x}]\n---\n{}")
    monkeypatch.setenv("LOG_FORMAT", "json")
    done = stubbed.run("--arm=baseline, mcp")
    assert f"pytest-{pytest_version}" in done.out
    assert "1 failed, 2 passed, 1 deselected, 1 xfailed" in done.out
    assert "[3/3]" in done.out
    assert "%]" not in done.out
    assert '"message": "started python[mcp-1]"' in done.out

    # pytest's own --lf would choose the failed test alone.
    done = stubbed.pytest("notes", "--lf", "-vv", "-s")
    assert "1 failed, 2 passed, 1 deselected, 1 xfailed" in done.out
    assert "notes/tasks/written.md::test_written[mcp-1] FAILED" in done.out
    assert "fixture ran" not in done.out
    assert len(stubbed.starts()) == 3

    stubbed.tasks(tasks.replace("blue", "red"))
    assert "task python has changed (code)" in stubbed.run().out


@pytest.mark.slow
def test_distributing_and_outliving_a_worker(stubbed, pytest_version):
    stubbed.write(
        "conftest.py",
        """
        from pytest_clivsmcp.run import limits

        limits.ERRORS_IN_A_ROW = 2

        def pytest_terminal_summary(config):
            print("chunk", config.pluginmanager.get_plugin("dsession").sched.maxschedchunk)
        """,
    )
    stubbed.tasks("def test_a(trial): ask(trial, crash=trial.number != 2 and trial.number < 5)")
    done = stubbed.run("--arm", "mcp", "--trials", "9", "-n", "1")
    assert f"pytest-{pytest_version}" in done.out
    assert "chunk 1" in done.out
    assert "2 errors in a row, the last: the worker that ran the trial crashed" in done.out
    # xdist alone would have put the second trial last, after the first one's crash.
    assert list(stubbed.outcomes().values()) == ["error", "clean", "error", "error"]
    assert stubbed.junit()["test_a[mcp-1]"][1]["outcome"] == "error"


@pytest.mark.slow
def test_a_worker_with_its_own_checkout(stubbed, pytest_version, tmp_path):
    stubbed.tasks("def test_a(trial): ask(trial, cost=1)")
    checkout = shutil.copytree(stubbed.root, tmp_path / "checkout")
    options = ["--arm", "mcp", "--trials", "2", "--budget", "1", "-rs"]
    done = stubbed.run("-d", "--tx", f"popen//chdir={checkout}", *options)
    assert f"pytest-{pytest_version}" in done.out
    assert stubbed.outcomes() == {"a[mcp-1]": "clean"}
    assert re.search(r"SKIPPED \[1\] \S*notes/test_tasks.py:10: the budget is reached", done.out)


# It notes each function of ours that starts, so that the test can see where it is defined.
WATCHING_PLUGIN = """
import sys

files = set()

def note(frame, event, argument):
    if "clivsmcp" in frame.f_globals.get("__name__", ""):
        files.add(frame.f_globals["__name__"])

sys.settrace(note)

def pytest_terminal_summary():
    print("ran:", *sorted(files))
"""


@pytest.mark.slow
def test_a_project_with_no_experiment_runs_only_the_entry_point(tmp_path, pytest_version):
    """The entry point's modules may use no private API, which ruff checks."""
    (tmp_path / "watching.py").write_text(WATCHING_PLUGIN)
    (tmp_path / "experiment.toml").write_text("learning_rate = 0.1")
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--model')"
    )
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.fixture\n"
        "def trial(pytestconfig): return pytestconfig.getoption('model')\n"
        "def test_it(trial): assert trial == 'a b'\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "watching", "--model=a b"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f"pytest-{pytest_version}" in done.stdout
    assert "ran: _clivsmcp_entry _clivsmcp_options _clivsmcp_session\n" in done.stdout


@pytest.mark.slow
def test_a_misspelt_experiment_is_named_even_where_it_does_not_look_like_ours(project):
    project.starts_afresh = True
    project.write("experiment.toml", '[arm.mcp]\nkind = "mcp"')
    project.write("test_tasks.py", "def test_a(trial): trial.run('Go.')")
    for options in ([], ["--rehearse"]):
        done = project.pytest("notes", *options)
        assert "unknown key arm: did you mean 'arms'?" in done.out
        assert done.returncode != 0
