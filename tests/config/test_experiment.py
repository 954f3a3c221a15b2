"""Reading experiment.toml."""

import pytest

from helpers import ARMS
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.config.server_files import load_servers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no arms"),
        ("[arms.a]\nknid = 'cli'", "unknown key arms.a.knid: did you mean 'kind'?"),
        ("[arms.a]", "arms.a.kind is missing"),
        ("[arms.a]\nkind = 'cli'", "a cli arm needs its programs"),
        (
            "[arms.a]\nkind = 'cli'\ncommands = 'gh'",
            "arms.a.commands: give a list, in square brackets",
        ),
        ("[arms.a]\nkind = 'cli'\ncommands = ['bin/gh']", "not a bare program name"),
        ("[arms.a]\nkind = 'baseline'\nmodel = 'x'", "arms.a.model belongs at the top"),
        ("[arms.'a/b']\nkind = 'baseline'", "the arm name 'a/b' must be"),
        ("[arms.v1.2]\nkind = 'baseline'", 'write [arms."v1.2"]'),
        ("[arms.a]\0", "is not UTF-8"),
        ("tools = ['WebFetch']" + ARMS, "WebFetch is outside every surface"),
        ("tools = ['Write']" + ARMS, "its `tools` need Bash"),
        ("npm = ['left-pad']" + ARMS, "needs an exact version"),
        ("timeout = 0" + ARMS, "timeout: give a number greater than 0"),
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


DEPLOYED = 'design = "deployed"\n'


def test_isolated_is_the_default_and_its_arms_can_read(project):
    experiment = load_experiment(project.experiment)
    assert experiment.design == "isolated"
    assert experiment.arms["mcp"].tools == ["Read", "Write", "ToolSearch"]
    assert experiment.arms["skill"].tools == ["Skill", "Bash", "Read", "Write", "ToolSearch"]


@pytest.mark.parametrize("top", ["", 'tools = ["Bash", "Skill"]'])
def test_deployed_arms_have_the_same_tools_and_no_caps(project, top):
    project.configure(top, ARMS + 'tools = ["Write"]')
    arms = load_experiment(project.experiment, "deployed").arms
    assert arms["baseline"].tools == arms["skill"].tools == arms["mcp"].tools
    assert {arm.has_default_tools for arm in arms.values()} == {not top}
    assert (arms["baseline"].max_turns, arms["baseline"].max_trials) == (None, None)
    assert arms["mcp"].ignored_keys == ["tools"]


@pytest.mark.parametrize(
    ("top", "arms", "phrase"),
    [
        ('design = "deploy"', ARMS, "'isolated' or 'deployed'"),
        ("", ARMS + DEPLOYED, "design belongs at the top"),
        (DEPLOYED + 'tools = ["Read"]', ARMS, "the top-level `tools` need Bash"),
        ("", '[arms.x]\nkind = "both"\ncommands = ["notes"]', "needs `commands` and `config`"),
    ],
)
def test_a_bad_design_is_refused(project, top, arms, phrase):
    project.configure(top, arms)
    with pytest.raises(SetupError, match=phrase):
        load_experiment(project.experiment)
