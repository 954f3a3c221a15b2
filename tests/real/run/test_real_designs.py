"""The two designs, with the real Claude Code."""

import json
import shutil
import sys

import pytest

from helpers import Project, leftovers, require, weekly

DEPLOYED = 'design = "deployed"\n'


def report(project, run="r"):
    return json.loads(project.cli("report", project.folder(run), "--format", "json").out)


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
    [
        ("claude", "require"),
        weekly("claude", "off"),
        ("codex", "require"),
        weekly("opencode", "require"),
    ],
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
    assert skill["start_parts"]["task"] == pytest.approx(skill["turns"] * 134, rel=0.05)
    gap = sum(skill["parts"].values()) - sum(mcp["parts"].values())
    assert sum(verdict["gap"].values()) == pytest.approx(gap)
    assert "counting the same built-in tools for both" in " ".join(done.out.split())


@pytest.mark.parametrize(
    ("experiment", "task", "arms"),
    [weekly("playwright", "scrape", "skill,mcp"), ("github", "issue_triage", "skill,mcp")],
)
def test_a_bundled_experiment_rehearses_deployed(tmp_path, browser, experiment, task, arms):
    project = Project.copy_of(f"experiments/{experiment}", tmp_path)
    done = project.run("--rehearse", "--design", "deployed", "-k", task, "--arm", arms)
    assert done.returncode == 0
    assert sorted(result["used"] for result in project.results().values()) == [["cli"], ["mcp"]]
