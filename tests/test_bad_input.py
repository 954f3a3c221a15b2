import os
import shutil
import sys
from pathlib import Path

import pytest

from helpers import ARMS
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.config.server_files import load_servers

TASK = "def test_a(trial): ask(trial)"


def assert_refused(project, done, *phrases):
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    for phrase in phrases:
        assert done.out.count(phrase) == 1, phrase
    assert "Traceback" not in done.out
    assert not (project.experiment / "runs").exists()
    assert not list(Path(os.environ["TMPDIR"]).glob("c*-*"))


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("--arm mpc", ["--arm 'mpc' is not an arm", "did you mean 'mcp'?"]),
        ("--arm mpc -n 2", ["--arm 'mpc' is not an arm"]),
        ("--trials 0", ["--trials: give a whole number of 1 or more"]),
        ("--trials 99999999", ["over the limit of 10,000"]),
        ("--budget nan", ["--budget: give a number"]),
        ("--run ../out", ["--run '../out' is not a plain name"]),
        ("--clivsmcp-report-path notes", ["is a folder: name a file"]),
        ("--clivsmcp-dir pytest.ini", ["is a file: name a folder"]),
        ("-n 2 --dist each", ["--dist each"]),
    ],
)
def test_bad_flag(stubbed, arguments, phrases):
    stubbed.tasks(TASK)
    assert_refused(stubbed, stubbed.run(*arguments.split()), *phrases)


@pytest.mark.parametrize(
    ("file", "text", "phrase"),
    [
        ("experiment.toml", "[arms.mcp\n", "experiment.toml is not valid TOML"),
        ("experiment.toml", 'secrets = ["NOTES_TOKEN"]' + ARMS, "NOTES_TOKEN is not set"),
        ("experiment.toml", 'secrets = ["ANTHROPIC_API_KEY"]' + ARMS, "the model's credential"),
        ("experiment.toml", 'plugins = ["absent"]' + ARMS, "cannot import absent"),
        ("experiment.toml", 'path = ["absent"]' + ARMS, "`path` names absent"),
        ("experiment.toml", ARMS, "its command notes is not an executable on PATH"),
        ("experiment.toml", ARMS.replace('= "skill"', '= "absent"'), "a folder with a SKILL.md"),
        ("servers.json", '{"mcpServers": {a}}', "servers.json is not valid JSON"),
        ("servers.json", '{"mcpServers": {"a": {"url": "${WHERE}"}}}', "uses ${WHERE}, which is"),
        ("servers.json", '{"mcpServers": {"a": {"command": "absent"}}}', "a did not connect"),
        ("skill/SKILL.md", "---\ndisable-model-invocation: true\n---\n", "no agent could load it"),
        ("servers.json", '{"mcpServers": {"a": {"url": "x", "evn": {}}}}', "did you mean 'env'"),
        ("skill/SKILL.md", "---\nname: notes\n", "no closing ---"),
        ("servers.json", '{"mcpServers": {"a": {"url": "${command:U}"}}}', "only an editor"),
        (
            "servers.json",
            '{"mcpServers": {"a": {"url": "x", "disabled": true}}}',
            "names no server",
        ),
        (".env", "A=1\n\nmy key is 2\n", ".env, line 3, is not NAME=VALUE"),
        ("test_more.py", TASK, "are both the task a"),
        (
            "test_more.py",
            "import pytest\n@pytest.mark.trial(teir=1)\n" + TASK,
            "did you mean 'tier'",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_bad_file(project, file, text, phrase):
    project.tasks(TASK)
    project.write(file, text)
    assert_refused(project, project.run("--rehearse"), phrase)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_no_credentials(project, monkeypatch, workers):
    project.tasks(TASK)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    assert_refused(project, project.run("-n", workers), "Set ANTHROPIC_API_KEY", "add --rehearse")


def test_a_skill_folder_that_holds_the_experiment(project):
    project.tasks(TASK)
    project.write("../SKILL.md", "text")
    project.configure(arms=ARMS.replace('= "skill"', '= ".."'))
    assert_refused(project, project.run("--rehearse"), "move the skill to a folder of its own")


def test_no_node(project, monkeypatch):
    project.tasks(TASK)
    project.configure('npm = ["@playwright/cli@0.1.13"]')
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert_refused(project, project.run("--rehearse"), "node is not on PATH", "install Node.js")


def test_no_browser(stubbed, monkeypatch):
    stubbed.tasks(TASK)
    stubbed.configure("browser = true")
    monkeypatch.setenv("CLIVSMCP_BROWSER", shutil.which("false"))
    assert_refused(stubbed, stubbed.run("--rehearse"), "CLIVSMCP_BROWSER is", "does not start")


def test_an_env_file_in_another_encoding(stubbed):
    stubbed.tasks(TASK)
    (stubbed.root / ".env").write_text("A=1", "utf-16")
    assert_refused(stubbed, stubbed.run(), ".env is not UTF-8")
    assert_refused(stubbed, stubbed.pytest(), ".env is not UTF-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no arms"),
        ("[arms.a]\nknid = 'cli'", "unknown key arms.a.knid: did you mean 'kind'?"),
        ("[arms.a]", "arms.a.kind is missing"),
        ("[arms.a]\nkind = 'cli'", "a cli arm needs its programs"),
        (
            "[arms.a]\nkind = 'cli'\ncommands = 'gh'",
            "arms.a.commands: Input should be a valid list",
        ),
        ("[arms.a]\nkind = 'cli'\ncommands = ['bin/gh']", "not a bare program name"),
        ("[arms.a]\nkind = 'baseline'\nmodel = 'x'", "arms.a.model belongs at the top"),
        ("[arms.'a/b']\nkind = 'baseline'", "the arm name 'a/b' must be"),
        ("[arms.v1.2]\nkind = 'baseline'", 'write [arms."v1.2"]'),
        ("[arms.a]\0", "is not UTF-8"),
        ("tools = ['WebFetch']" + ARMS, "WebFetch is outside every surface"),
        ("tools = ['Write']" + ARMS, "its `tools` need Bash"),
        ("npm = ['left-pad']" + ARMS, "needs an exact version"),
        ("timeout = 0" + ARMS, "timeout: Input should be greater than 0"),
        ("#" * 1_000_001, "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_experiment_file_errors_name_the_key(tmp_path, text, message):
    (tmp_path / "experiment.toml").write_text(text)
    with pytest.raises(SetupError) as raised:
        load_experiment(tmp_path)
    assert message in str(raised.value)
    assert "experiment.toml" in str(raised.value)


def test_top_keys_join_each_arms_own(tmp_path):
    text = "helpers = ['a']\nenv = {A = '1', B = '1'}" + ARMS + "helpers = ['b']\nenv = {B = '2'}"
    (tmp_path / "experiment.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    arms = load_experiment(tmp_path).arms
    assert (arms["mcp"].helpers, arms["mcp"].env) == (["b", "a"], {"A": "1", "B": "2"})
    baseline = arms["baseline"]
    assert (baseline.max_turns, baseline.max_trials, baseline.expect) == (8, 2, "fail")


def test_server_paths_are_relative_to_the_experiment(tmp_path):
    (tmp_path / "server").mkdir()
    (tmp_path / "main.py").touch()
    (config := tmp_path / "servers.json").write_text("""{"mcpServers": {"a": {
        "command": "bin/run",
        "args": ["main.py", "--root=./new", "-m", "server", "@scope/name", "${A}", "${B:-b}"]}}}""")
    server = load_servers(config, tmp_path)["a"].expand({"A": "a"}, tmp_path)
    assert server.command == f"{tmp_path}/bin/run"
    expected = f"{tmp_path}/main.py --root={tmp_path}/new -m server @scope/name a b"
    assert server.args == expected.split()
