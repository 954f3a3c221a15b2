"""Workers on other machines, shards, and -n auto."""

import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from helpers import Project, leftovers
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.plugin import memory

TASKS = """
    def test_a(trial):
        ask(trial, write={"out.txt": trial.seed, "empty": ""}, cost=0.25)
        (trial.workdir / "big").write_bytes(bytes(9 * 2**20))

    def test_b(trial):
        assert ask(trial, cost=0.25).answer == "no"
"""


@pytest.fixture
def machines(stubbed, tmp_path):
    """Starts socket workers, each with its own copy of the project and its own folders."""
    started = []

    def start(count, change=lambda copy: None):
        options = ["-d"]
        for _ in range(count):
            home = tmp_path / f"machine{len(started)}"
            shutil.copytree(stubbed.root, home / "project", ignore=shutil.ignore_patterns("runs"))
            (home / "tmp").mkdir()
            change(home / "project")
            own = {"TMPDIR": str(home / "tmp"), "CLIVSMCP_CACHE_DIR": str(home / "cache")}
            command = [sys.executable, "-um", "execnet.script.socketserver", "127.0.0.1:0"]
            server = subprocess.Popen(command, env=os.environ | own, stdout=subprocess.PIPE)
            started.append(server)
            port = int(re.search(rb", (\d+)\)", server.stdout.readline())[1])
            options += ["--tx", f"socket=127.0.0.1:{port}//chdir={home / 'project'}"]
        return options

    yield start
    for server in started:
        server.kill()
        server.communicate()


@pytest.mark.slow
def test_everything_reaches_the_controller_and_a_resume_repeats_nothing(
    stubbed, machines, tmp_path
):
    stubbed.tasks(TASKS + "\n    def test_c(trial): pytest.skip('not today')")
    workers = machines(2)
    done = stubbed.run(*workers, "--arm", "skill,mcp", "--trials", "2", "--clivsmcp-report")
    assert "4 failed, 4 passed, 4 skipped" in done.out and "[12/12]" in done.out
    assert len(stubbed.results()) == 8 and stubbed.starts() == []
    for result in stubbed.results().values():
        place = f"{result['arm']}/{result['task']}/{result['trial']}"
        assert '"result"' in (stubbed.folder() / f"transcripts/{place}.jsonl").read_text()
        assert (stubbed.folder() / f"transcripts/{place}.prompt.md").read_text().startswith("{")
        if result["task"] == "a":
            kept = stubbed.folder() / "results" / place
            assert (kept / "out.txt").read_text() == result["seed"]
            assert [(kept / name).stat().st_size for name in ("empty", "big")] == [0, 9 * 2**20]
    assert "Verdict" in (stubbed.folder() / "report.md").read_text()

    done = stubbed.run(*workers, "--tx", "popen", "--arm", "skill,mcp", "--trials", "2")
    assert "(8 already stored)" in done.out and "4 failed, 4 passed" in done.out
    logs = [log.read_text().split() for log in tmp_path.glob("machine*/project/notes/starts.log")]
    assert (len(logs), sum(map(len, logs)), stubbed.starts()) == (2, 8, [])
    assert [*tmp_path.glob("machine*/project/notes/runs"), *leftovers()] == []


@pytest.mark.slow
def test_the_budget_holds_across_machines(stubbed, machines):
    stubbed.tasks("def test_a(trial): ask(trial, cost=1)")
    stubbed.run(*machines(2), "--arm", "mcp", "--trials", "12", "--budget", "4")
    assert 4 <= len(stubbed.results()) <= 5


@pytest.mark.slow
def test_a_lost_machine_leaves_an_error_with_what_it_spent(stubbed, machines):
    stubbed.tasks("def test_a(trial): ask(trial, tokens=77, sleep=2, crash=True)")
    stubbed.run(*machines(1), "--arm", "mcp", "--max-worker-restart=0")
    result = stubbed.result()
    assert (result["error"], result["tokens"]["input"]) == (
        "the worker that ran the trial crashed",
        77,
    )


@pytest.mark.slow
def test_machines_that_differ_are_refused(stubbed, machines):
    stubbed.tasks(TASKS)
    edited = machines(1, lambda copy: (copy / "notes/skill/SKILL.md").write_text("Other text."))
    done = stubbed.run(*machines(1), *edited)
    assert (done.returncode, stubbed.results()) == (4, {})
    assert "machines differ: arm skill has changed (skill, skill text)" in done.out


def shard(project, share, *more, run="r"):
    folder = project.root / f"shard-{len(list(project.root.glob('shard-*')))}"
    options = ["--clivsmcp-shard", share, "--clivsmcp-dir", folder, "--trials", "3", *more]
    project.run(*options, run=run)
    return str(folder / "notes" / run)


def pairs_in(folder):
    files = Project.results(SimpleNamespace(folder=lambda run: folder))
    return sorted((result["task"], result["trial"]) for result in files.values())


@pytest.mark.slow
def test_shards_keep_pairs_together_and_merge_into_the_whole_run(stubbed, capsys):
    stubbed.tasks("def test_a(trial): ask(trial, write={'f': 'x'})\ndef test_b(trial): ask(trial)")
    arms = ["--arm", "skill,mcp"]
    first, second = (shard(stubbed, share, *arms) for share in ("1/2", "2/2"))
    assert pairs_in(stubbed.root / first) == sorted([("a", 1), ("b", 2), ("a", 3)] * 2)
    assert main(["report", first]) == 0 and "only shard 1/2" in capsys.readouterr().out

    assert main(["merge", first, second, "-o", str(stubbed.folder())]) == 0
    assert (stubbed.folder() / "results/mcp/a/2/f").read_text() == "x"
    done = stubbed.run(*arms, "--trials", "3")
    assert ("(12 already stored)" in done.out, len(stubbed.starts())) == (True, 12)
    report = stubbed.full_report()
    assert ("right, skill minus mcp 6 " in report, "only shard" in report) == (True, False)

    def refused(*runs, into="new"):
        capsys.readouterr()
        assert main(["merge", *runs, "-o", str(stubbed.root / into)]) == 2
        assert not (stubbed.root / "new").exists()
        return capsys.readouterr().err

    assert "is in both" in refused(first, second, first)
    assert "is in the way" in refused(first, second, into="notes")
    file = stubbed.root / second / "run.json"
    settings = json.loads(file.read_text())
    for change, phrase in [
        ({"run": "other"}, "the run's name"),
        ({"agent": settings["agent"] | {"model": "other"}}, "the model was"),
        ({"npm": {"tool": "1.0.0"}}, "tool was 1.0.0"),
        ({"shards": ["2/3"]}, "out of 2 and of 3"),
        ({"tasks": {"a": settings["tasks"]["a"] | {"code": "0"}}}, "task a has changed"),
    ]:
        file.write_text(json.dumps(settings | change))
        assert phrase in refused(first, second)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [("--clivsmcp-shard 0/2 --run r", "from 1/N to N/N"), ("--clivsmcp-shard 1/2", "needs --run")],
)
def test_a_bad_shard_is_refused(stubbed, arguments, phrase):
    stubbed.tasks(TASKS)
    done = stubbed.pytest("notes", *arguments.split())
    assert (done.returncode, phrase in done.out, stubbed.starts()) == (4, True, [])


@pytest.mark.parametrize(
    ("top", "free", "workers"),
    [("browser = true", 2800, 4), ("", 2800, 7), ("memory = 1000", 2800, 2), ("", 10, 1)],
)
def test_the_workers_that_fit(project, monkeypatch, top, free, workers):
    project.configure(top)
    monkeypatch.setattr(memory, "_free_memory", lambda: free * 2**20)
    assert memory.workers_that_fit([project.experiment]) == workers


@pytest.mark.slow
def test_auto_starts_no_more_workers_than_fit(stubbed):
    stubbed.configure('plugins = ["stub_agent"]\nmemory = 100_000_000')
    stubbed.write("../conftest.py", "def pytest_xdist_auto_num_workers(): return 3")
    stubbed.tasks("def test_a(trial): ask(trial)")
    assert "created: 1/1 worker" in stubbed.run("-n", "auto", "--arm", "mcp").out
