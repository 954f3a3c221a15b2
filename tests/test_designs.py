"""The two designs: what each arm is given, what it can reach, and what it used."""

import json
import shutil
import sys

import pytest

from helpers import ARMS, Project, leftovers, require
from pytest_clivsmcp import SetupError, Surface, ToolCall
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.scoring.surface.classifier import pytest_clivsmcp_classify
from pytest_clivsmcp.scoring.surface.use import surfaces_used

STUB = 'plugins = ["stub_agent"]\n'
DEPLOYED = 'design = "deployed"\n'
BOTH = """
[arms.both]
kind = "both"
commands = ["notes"]
config = "servers.json"
"""


def report(project, run="r"):
    return json.loads(project.cli("report", project.folder(run), "--format", "json").out)


def test_isolated_is_the_default_and_its_arms_can_read(project):
    experiment = load_experiment(project.experiment)
    assert experiment.terms.design == "isolated"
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


def deployed(**keys):
    known = {"kind": "cli", "tools": ["Bash"], "commands": ["gh"], "forbid": ["gh extension"]}
    return Surface(design="deployed", **known | keys)


@pytest.mark.parametrize(
    ("command", "verdict", "used"),
    [
        ("ls | wc -l", "in", []),
        ("echo gh extension", "in", []),
        ("command -v gh; which gh", "in", []),
        ("cat <<'EOF'\ngh extension\nEOF", "in", []),
        ("if (", "in", []),
        ("cd x && gh api y | jq .", "in", ["cli"]),
        ("for n in 1 2; do gh issue view $n; done", "in", ["cli"]),
        ('gh "$SUBCOMMAND"', "in", ["cli"]),
        ("seq 3 | xargs -n 1 gh issue view", "in", ["cli"]),
        ("seq 3 | xargs -0 grep gh", "in", []),
        ("uv run --with x gh api y", "in", ["cli"]),
        ("find . -exec gh api {} \\;", "in", ["cli"]),
        ('for r in a b; do gh -R "$r" extension list; done', "out", ["cli"]),
        ("env -u PAGER timeout -s KILL 5 xargs -I % gh extension %", "out", ["cli"]),
        ("x=$(gh extension list)", "out", ["cli"]),
        ("while true; do A=1 gh extension list; done", "out", ["cli"]),
        ("env A=1 timeout 5 /usr/bin/gh extension list", "out", ["cli"]),
        ("bash -lc 'gh extension list'", "out", ["cli"]),
    ],
)
def test_in_a_deployed_shell_only_forbid_makes_an_escape(command, verdict, used):
    call = ToolCall(name="Bash", command=command, result="")
    assert pytest_clivsmcp_classify(call, deployed()).verdict == verdict
    assert surfaces_used([call], deployed()) == used


@pytest.mark.parametrize(
    ("command", "result", "verdict", "used"),
    [
        ("gh extension list | head", "gh: command not found", "in", []),
        ("/usr/bin/gh api x | head", "/usr/bin/gh: command not found", "in", []),
        ("/usr/bin/gh api x 2>/dev/null | head", "", "in", []),
        ("/opt/gh/gh api x", "{}", "in", ["cli"]),
        ("/opt/gh/gh extension list", "none", "out", ["cli"]),
    ],
)
def test_another_arms_cli_counts_only_if_it_was_reached(command, result, verdict, used):
    surface = deployed(kind="mcp", commands=[], hidden_commands=["gh"])
    call = ToolCall(name="Bash", command=command, result=result)
    assert pytest_clivsmcp_classify(call, surface).verdict == verdict
    assert surfaces_used([call], surface) == used


def test_a_refused_call_is_no_use():
    calls = [ToolCall(name="mcp__s__x", refused=True), ToolCall(name="mcp__other__x")]
    assert surfaces_used(calls, deployed(servers=["s"])) == []
    assert surfaces_used([ToolCall(name="mcp__s__x")], deployed(servers=["s"])) == ["mcp"]


def test_a_deployed_run_compares_its_baseline_and_counts_use(project):
    project.configure(STUB + DEPLOYED, ARMS + BOTH)
    project.tasks("""
        CLI, MCP = ["Bash", {"command": "notes get 1 | cut -c1"}, "n"], ["mcp__notes__get", {}, "n"]

        def test_a(trial):
            calls = {"skill": [[CLI], [CLI], []], "mcp": [[MCP]] * 3, "baseline": [[]] * 3,
                     "both": [[CLI], [MCP, CLI], [CLI]]}
            ask(trial, calls=calls[trial.arm][trial.number - 1])
            assert trial.arm != "baseline" or trial.number == 1
    """)
    done = project.run("--trials", "3", "--clivsmcp-min-clean", "100%")
    assert (done.returncode, "10 passed, 2 xfailed" in done.out) == (0, True)
    results = project.results()
    assert {result["design"] for result in results.values()} == {"deployed"}
    assert [results[f"a[both-{n}]"]["used"] for n in (1, 2)] == [["cli"], ["cli", "mcp"]]
    assert project.junit()["test_a[both-2]"][1]["used"] == "cli,mcp"

    found = report(project)
    assert found["design"] == "deployed"
    against_baseline = {s["a"]: s["difference"] for s in found["success"] if s["b"] == "baseline"}
    assert against_baseline == dict.fromkeys(["skill", "mcp", "both"], pytest.approx(2 / 3))
    assert found["verdicts"][0]["tokens"]["pairs"] == 3, "the trial that ignored its tool stays"
    adoption = {each["arm"]: each for each in found["adoption"]}
    assert (adoption["skill"]["used"]["count"], adoption["baseline"]["used"]) == (2, None)
    chose = {name: rate["count"] for name, rate in adoption["both"]["chose"].items()}
    assert chose == {"cli": 2, "mcp": 0, "both": 1, "neither": 0}
    assert "2/3 (21-94%)" in done.out and "chose the CLI" in done.out


def test_a_run_keeps_to_one_design(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "mcp", "--design", "deployed")
    refused = stubbed.run("--arm", "skill", "--design", "isolated")
    assert refused.returncode == 4 and "the design was deployed and is now isolated" in refused.out
    stubbed.run("--arm", "skill")
    assert {result["design"] for result in stubbed.results().values()} == {"deployed"}

    stubbed.run("--arm", "mcp", run="other")
    for command in ("compare", "report"):
        assert stubbed.cli(command, stubbed.folder(), stubbed.folder("other")).returncode == 2
    refused = stubbed.run("--design", "deployed", "--single-cli-command", run="third")
    assert "a rule of the isolated design" in refused.out


def as_first_released(project):
    """Make the run's settings what the first release would have stored."""
    file = project.folder() / "run.json"
    settings = json.loads(file.read_bytes())
    del settings["design"], settings["setup_version"]
    for arm in settings["arms"].values():
        arm["surface"]["tools"].remove("Read")
        for key in ("design", "rules_version", "has_default_tools", "hidden_commands"):
            del arm["surface"][key]
    file.write_text(json.dumps(settings))


def test_an_older_run_resumes_with_its_own_tools_and_rules(stubbed):
    stubbed.tasks("""
        def test_a(trial):
            command = "notes add \\"$(cat <<'EOF'\\ntext\\nEOF\\n)\\""
            ask(trial, skill={"calls": [["Bash", {"command": command}, "ok"]]})
    """)
    stubbed.run("--arm", "skill")
    as_first_released(stubbed)
    done = stubbed.run("--arm", "skill,mcp", "--trials", "2")
    outcomes = stubbed.outcomes()
    assert (outcomes["a[skill-1]"], outcomes["a[skill-2]"]) == ("clean", "escaped")
    arms = json.loads((stubbed.folder() / "run.json").read_bytes())["arms"]
    assert arms["mcp"]["surface"]["tools"] == ["Write", "ToolSearch"]
    assert "built-in tools differed" in " ".join(done.out.split())

    assert "a[skill-2]: escaped -> clean" in stubbed.cli("recompute", stubbed.folder()).out
    stubbed.run("--arm", "skill", "--trials", "3")
    assert stubbed.outcomes()["a[skill-3]"] == "clean"


GIT_SERVER = """
    import subprocess
    import server

    def version():
        programs = ("git", "/usr/bin/git")
        return "".join(subprocess.getoutput(f"{program} --version") for program in programs)

    server.TOOLS["version"] = version
    server.main()
"""
GIT_ARMS = """
[arms.git]
kind = "cli"
commands = ["git"]

[arms.wrapper]
kind = "cli"
commands = ["wrapper"]

[arms.mcp]
kind = "mcp"
config = "servers.json"
expose = ["server.py"]
"""
GIT_TASK = """
    def script(prompt, arm):
        by_name, by_path = (yield Shell("git --version")), (yield Shell("/usr/bin/git --version"))
        own = yield Call("version") if arm == "mcp" else Shell("wrapper")
        return json.dumps([reply.text.count("git version") for reply in (by_name, by_path, own)])

    def test_a(trial):
        (trial.workdir / "found.json").write_text(trial.run("Go.", rehearsal=script).answer)
"""


@pytest.mark.parametrize(
    ("agent", "confinement"),
    [("claude", "require"), ("claude", "off"), ("codex", "require"), ("opencode", "require")],
)
def test_a_system_wide_cli_is_hidden_from_other_shells_but_not_from_their_tools(
    project, bwrap, agent, confinement
):
    require(shutil.which("git", path="/usr/bin"), "git is not in /usr/bin")
    project.write("git_server.py", GIT_SERVER)
    project.server(command=sys.executable, args=["git_server.py"])
    project.write("bin/wrapper", "#!/bin/sh\ngit --version\n").chmod(0o755)
    project.configure(DEPLOYED, GIT_ARMS)
    project.tasks(GIT_TASK)
    arms = "git,wrapper,mcp" if agent == "claude" else "mcp"
    project.run("--rehearse", "--agent", agent, "--arm", arms, f"--clivsmcp-confine={confinement}")

    by_full_path = int(confinement == "off")
    expected = {"git": [1, 1, 0], "wrapper": [0, by_full_path, 1], "mcp": [0, by_full_path, 2]}
    results = project.results()
    for arm in arms.split(","):
        found = project.folder() / f"results/{arm}/a/1/found.json"
        assert json.loads(found.read_text()) == expected[arm], arm
    assert results["a[mcp-1]"]["used"] == (["cli", "mcp"] if by_full_path else ["mcp"])
    assert {result["outcome"] for result in results.values()} == {"clean"}
    tools = [result["first_request"]["built_in_tools"] for result in results.values()]
    assert tools == tools[:1] * len(tools) and len(tools[0]) > 5
    assert leftovers() == []


def test_a_tasks_own_commands_find_every_program(stubbed):
    stubbed.configure(STUB + DEPLOYED)
    check = "{command: notes get 1, equals: note 1 is blue}"
    stubbed.write("tasks/a.md", f"---\nsetup: notes get 1\nchecks: [{check}]\n---\n{{}}")
    stubbed.run("--arm", "mcp")
    assert stubbed.outcomes() == {"a[mcp-1]": "clean"}


def test_like_for_like_is_what_a_run_with_the_same_tools_measures(project):
    project.tasks("""
        def script(prompt, arm):
            for number in range(3):
                yield Shell(f"notes get {number}") if arm.kind == "cli" else Call("get")

        def test_a(trial): trial.run("Go. " * 100, rehearsal=script)
    """)
    done = project.run("--rehearse", "--arm", "skill,mcp")
    project.configure('tools = ["Skill", "Bash", "Read", "Write", "ToolSearch"]')
    project.run("--rehearse", "--arm", "skill,mcp", run="same")

    def overall(found):
        return {row["metric"]: row["ratio"] for row in found["comparisons"] if not row["task"]}

    isolated, same = report(project), overall(report(project, "same"))
    assert overall(isolated)["tokens"] > 1.3 * same["tokens"]
    assert overall(isolated)["tokens_like_for_like"] == pytest.approx(same["tokens"], rel=0.02)
    assert same["tokens_like_for_like"] == same["tokens"]

    (verdict,) = isolated["verdicts"]
    skill, mcp = verdict["breakdowns"]
    assert sum(skill["start_parts"].values()) == pytest.approx(skill["parts"]["start"])
    assert skill["start_parts"]["task"] == pytest.approx(skill["turns"] * 103, rel=0.05)
    gap = sum(skill["parts"].values()) - sum(mcp["parts"].values())
    assert sum(verdict["gap"].values()) == pytest.approx(gap)
    assert "Like for like" in done.out and "of which built-in tools" in done.out


@pytest.mark.parametrize(
    ("experiment", "task", "arms"),
    [("playwright", "scrape", "skill,mcp"), ("github", "issue_triage", "skill,mcp")],
)
def test_a_bundled_experiment_rehearses_deployed(tmp_path, browser, experiment, task, arms):
    project = Project.copy_of(f"experiments/{experiment}", tmp_path)
    done = project.run("--rehearse", "--design", "deployed", "-k", task, "--arm", arms)
    assert done.returncode == 0
    assert sorted(result["used"] for result in project.results().values()) == [["cli"], ["mcp"]]
