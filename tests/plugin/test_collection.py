"""How tasks become trials: their order, names and selection."""

import collections
import hashlib
import itertools
import re
import subprocess
import sys

import pytest

from helpers import ROOT
from pytest_clivsmcp.plugin.collection import in_turn
from pytest_clivsmcp.plugin.items import TrialMarker

TWO_TASKS = """
@pytest.mark.trial(tier=1)
def test_one(trial): ask(trial)

@pytest.mark.trial(tier=2)
def test_two(trial): ask(trial)
"""


def collected(project, *arguments):
    done = project.pytest("notes", "--collect-only", "-q", *arguments)
    return re.findall(r"::test_(\S+)", done.out)


def test_rounds_with_pairs_side_by_side_and_the_lead_alternating(project):
    project.tasks(TWO_TASKS)
    assert " ".join(collected(project, "--trials", "3")) == (
        "one[skill-1] one[mcp-1] one[baseline-1] two[mcp-1] two[skill-1] two[baseline-1] "
        "one[mcp-2] one[skill-2] one[baseline-2] two[skill-2] two[mcp-2] two[baseline-2] "
        "one[skill-3] one[mcp-3] two[mcp-3] two[skill-3]"
    )
    assert not (project.experiment / "runs").exists()


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_no_arm_is_favoured_by_order(count):
    orders = [in_turn(range(count), turn) for turn in range(2 * count)]
    assert set(collections.Counter(order[0] for order in orders).values()) == {2}
    ahead = collections.Counter(p for order in orders for p in itertools.combinations(order, 2))
    assert set(ahead.values()) == {count}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--arm", "mcp"], "one[mcp-1] two[mcp-1]"),
        (["--arm=mcp,skill", "--tier", "2"], "two[skill-1] two[mcp-1]"),
        (["--arm", "mcp", "--clivsmcp-arm", "baseline", "-k", "one"], "one[mcp-1] one[baseline-1]"),
        (["-k", "mcp"], "one[mcp-1] two[mcp-1]"),
        (["-m", "trial(arm='skill')"], "one[skill-1] two[skill-1]"),
    ],
)
def test_selection(project, arguments, expected):
    project.tasks(TWO_TASKS)
    assert " ".join(collected(project, *arguments)) == expected


def test_a_marker_limits_the_arms(project):
    project.tasks("@pytest.mark.trial(arms=['skill'])\ndef test_only(trial): pass")
    assert collected(project) == ["only[skill-1]"]


@pytest.mark.slow
def test_own_parameters_join_the_name_and_pairs_share_a_seed(stubbed):
    stubbed.tasks("""
        @pytest.mark.parametrize("size", ["big", "../a b"])
        def test_find(trial, size):
            ask(trial, write={"drawn": str(trial.rng.random())})
    """)
    assert stubbed.run("--arm", "skill,mcp").returncode == 0
    tasks = sorted({result["task"] for result in stubbed.results().values()})
    assert re.fullmatch(r"find-\.\._a_b-\w{6}", tasks[0])
    assert tasks[1] == "find-big"
    seed = hashlib.sha256(b"notes:r:find-big:1").hexdigest()[:16]
    assert stubbed.results()["find-big[mcp-1]"]["seed"] == seed
    drawn = [file.read_text() for file in stubbed.folder().glob("results/*/*/1/drawn")]
    assert sorted(collections.Counter(drawn).values()) == [2, 2]


@pytest.mark.slow
def test_nothing_in_a_run_is_collected(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial, write={'conftest.py': '1/0', 'test_x.py': '1/0'})")
    for place in ([], ["--clivsmcp-dir", "elsewhere"]):
        assert stubbed.run("--arm", "mcp", *place).returncode == 0
    assert (stubbed.root / "elsewhere/notes/r/results/mcp/a/1/conftest.py").exists()
    assert "3 tests collected in" in stubbed.pytest("--collect-only", "-q").out


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_short_names_give_way_to_a_conftest(stubbed, workers):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--trials')")
    done = stubbed.run("--trials", "x", "--clivsmcp-trials", "2", "--arm", "mcp", "-n", workers)
    assert "2 passed" in done.out


def test_someone_elses_rehearse_flag_cannot_start_a_live_run(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    adds = "def pytest_addoption(parser): parser.addoption('--rehearse', action='store_true')"
    stubbed.write("conftest.py", adds)
    assert "use --clivsmcp-rehearse" in stubbed.run("--rehearse").out
    assert stubbed.starts() == []


@pytest.mark.parametrize("workers", ["0", "2"])
def test_other_projects_import_only_the_entry_module(tmp_path, workers):
    (tmp_path / "experiment.toml").write_text("learning_rate = 0.1")
    (tmp_path / "conftest.py").write_text(
        "import sys\n"
        "def pytest_unconfigure():\n"
        "    with open('modules', 'a') as file:\n"
        "        print(*(m for m in sys.modules if 'vsmcp' in m or 'pydantic' in m), file=file)\n"
    )
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('trial', [1])\n"
        "def test_parameter(trial): assert trial == 1\n"
        "class TestOwnFixture:\n"
        "    @pytest.fixture\n"
        "    def trial(self): return 2\n"
        "    def test_it(self, trial): assert trial == 2\n"
    )
    subprocess.run([sys.executable, "-m", "pytest", "-n", workers], cwd=tmp_path, check=True)
    assert set((tmp_path / "modules").read_text().split()) == {
        "_clivsmcp_entry",
        "_clivsmcp_options",
        "_clivsmcp_session",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "arguments", "trials"),
    [
        (".", [], 0),
        (".", ["."], 0),
        ("experiments/playwright", [], 0),
        (".", ["experiments/playwright"], 18),
        ("experiments/playwright", ["."], 18),
    ],
)
def test_our_experiments_are_collected_only_when_named(place, arguments, trials):
    command = [sys.executable, "-m", "pytest", "--co", "-q", "-p", "no:cacheprovider", *arguments]
    command += ["--ignore-glob", f"{ROOT}/tests/*/*"]  # which are slow to collect
    out = subprocess.run(command, cwd=ROOT / place, capture_output=True, text=True).stdout
    assert len(re.findall(r"^experiments/.*::", out, re.M)) == trials
    assert "collected" in out


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], ["--lf"], ["-n", "2"]])
def test_a_bare_pytest_in_a_users_project_pays_for_nothing(project, arguments):
    project.starts_afresh = True
    project.tasks(TWO_TASKS)
    project.write("../test_unit.py", "def test_unit(): assert True")
    done = project.pytest("-rs", *arguments)
    assert "1 passed, 6 skipped" in done.out
    assert "name notes's folder to run them" in done.out


@pytest.mark.slow
def test_python_tasks_that_import_nothing_run_with_an_empty_experiment_file(project):
    project.starts_afresh = True
    project.write("experiment.toml", "")
    project.write("tools/cli.md", "---\ncommands: notes\n---\nRun it.")
    project.write("test_tasks.py", "def test_a(trial): trial.run('Go.')")
    assert "test_a[cli-1]" in project.pytest("notes", "--collect-only", "-q").out


SIZED_TASKS = """
def test_plain(trial):
    ask(trial)
    assert trial.size is None

@pytest.mark.trial(tier=3, size=[50, 5], arms=["mcp"])
@pytest.mark.parametrize("way", ["up"])
def test_count(trial, way):
    ask(trial, tokens=trial.size)
"""


@pytest.mark.slow
def test_an_optional_tier_runs_only_when_asked_for_and_then_continues(stubbed):
    stubbed.tasks(SIZED_TASKS)
    assert len(collected(stubbed, "--arm", "mcp")) == 3
    stubbed.configure("optional_tiers = [3]")
    assert collected(stubbed, "--arm", "mcp") == ["plain[mcp-1]"]
    assert "only when asked for: add --tier 3" in stubbed.run("-k", "count").out

    stubbed.run("--tier", "3")
    stubbed.pytest("notes", "--lf", "--trials", "2")
    sizes = {name: (r["size"], r["tokens"]["input"]) for name, r in stubbed.results().items()}
    assert sizes == {f"count-up-{n}[mcp-{trial}]": (n, n) for n in (5, 50) for trial in (1, 2)}


@pytest.mark.slow
def test_a_run_resumes_after_an_optional_tier_is_added(stubbed):
    arms = '[arms.mcp]\nkind = "mcp"\nconfig.1 = "servers.json"\n'
    stubbed.tasks("@pytest.mark.trial(tier=1)\ndef test_a(trial): ask(trial)")
    stubbed.configure(arms=arms)
    stubbed.run()
    stubbed.configure("optional_tiers = [3]", arms + 'config.3 = "servers.json"')
    assert stubbed.run("--trials", "2").returncode == 0


def test_a_size_in_a_parameter_is_refused_and_not_ignored(project):
    project.tasks("""
        @pytest.mark.parametrize("n", [pytest.param(5, marks=pytest.mark.trial(size=5))])
        def test_a(trial, n): ask(trial)
    """)
    assert "a parameter cannot have a size" in project.pytest("notes", "--collect-only").out


def test_the_list_of_markers_names_every_key_of_ours(pytestconfig):
    (line,) = [line for line in pytestconfig.getini("markers") if line.startswith("trial(")]
    assert all(f"{key}=" in line for key in TrialMarker.model_fields)
