"""What a tool's owner does first, with the real programs: init, doctor and footprint."""

import json
import shutil
import sys

import pytest

from helpers import ROOT, Project
from pytest_clivsmcp.agents.pins import CLAUDE
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.sandbox.prepared_arm import PreparedArm, arm_notices


def test_npx_runs_a_pinned_package_from_the_tool_cache(here):
    command = "npx -y @playwright/mcp@0.0.86 --headless"
    assert main(["init", "web", "--mcp", command]) == 0
    experiment = load_experiment(here / "experiments/web")
    prepared_arm = PreparedArm(experiment, experiment.arms["mcp"], "off", frozenset())
    assert experiment.npm == {"@playwright/mcp": "0.0.86"}
    assert (prepared_arm.servers["web"].command, prepared_arm.servers["web"].args) == (
        "playwright-mcp",
        ["--headless"],
    )
    assert arm_notices(prepared_arm) == []


def test_a_scaffold_for_a_tool_in_its_source_tree_rehearses(here, bwrap):
    shutil.copy(ROOT / "tests/notes/server.py", here)
    (here / "my tool.py").write_text("print('usage: tool ``` [N]')")
    cli, mcp = f"{sys.executable} 'my tool.py'", f"{sys.executable} server.py"
    assert main(["init", "My.Tool", "--cli", cli, "--mcp", mcp]) == 0
    project = Project(here, "experiments/My.Tool")
    assert "usage: tool" in (project.experiment / "skill/SKILL.md").read_text()
    assert "2 passed, 1 xfailed" in project.run("--rehearse").out


def test_doctor_names_each_fault_with_its_remedy(project, monkeypatch):
    project.server(
        command="/bin/sh", args=["-c", "test -e made && exec $0 $1", sys.executable, "server.py"]
    )
    project.write("tasks/a.md", "---\ntier: one\n---\nGo.")
    project.write("skill/SKILL.md", "---\nname: notes\n---\n`notes get | jq`")
    monkeypatch.setenv("CLIVSMCP_BROWSER", "/no/browser")
    done = project.cli("doctor", "notes")
    said = " ".join(done.out.split())
    assert done.returncode == 1
    assert "CLIVSMCP_BROWSER" not in said  # the experiment uses no browser
    for phrase in (
        "ok Node: v",
        " confinement: bubblewrap",
        f"ok agent: claude {CLAUDE.version}",
        "warning credentials: a live run needs model credentials, and none is set. Set ANTHROPIC",
        "FAULT notes, task a:",
        "ok notes, arm baseline",
        "FAULT notes, arm skill: an example in SKILL.md starts jq",
        "FAULT notes, arm mcp: the MCP server notes did not connect",
        "make that in `setup`",
    ):
        assert phrase in said
    project.configure('setup = "touch made"', '[arms.mcp]\nkind = "mcp"\nconfig = "servers.json"')
    project.tasks("def test_a(trial): trial.run('Go.', rehearsal=lambda *_: (x for x in ()))")
    assert project.run("--rehearse", "notes/test_tasks.py", "--ignore=notes/tasks").returncode == 0


def test_doctor_without_node(here, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(here))
    monkeypatch.setenv("CLIVSMCP_CACHE_DIR", str(here / "empty"))
    monkeypatch.setenv("CLIVSMCP_BROWSER", "/no/browser")
    assert main(["doctor"]) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "Node: node or npm is not on PATH: install Node.js 20" in said
    assert "warning browser: CLIVSMCP_BROWSER is /no/browser, which does not start" in said


def test_the_footprint_finds_each_part_and_guards_the_tools_own(project, capsys):
    words = "word " * 596  # 1,000 tokens
    project.write(
        "skill/SKILL.md", f"---\nname: notes\ndescription: {words[:596]}\n---\n{words * 2}"
    )
    server = project.experiment / "server.py"
    server.write_text(
        server.read_text().replace(
            '"description": n', f'"description": (n == "get") * "{words[:1490]}"'
        )
    )
    project.write("tools/sheet.md", f"---\ncommands: notes\n---\n{words}")
    flags = ["--json", "--arm", "skill,mcp,sheet", "--max-tokens", "2,000"]
    assert main(["footprint", str(project.experiment), *flags]) == 1
    found = json.loads(capsys.readouterr().out)
    skill, mcp, sheet = found["arms"]
    assert (found["estimated"], found["over"]) == (True, ["skill"])
    assert set(found) == {
        "experiment",
        "agent",
        "estimated",
        "method",
        "arms",
        "max_tokens",
        "over",
    }
    assert set(found["agent"]) == {"name", "version", "model"}
    assert "at 2.98 a token" in found["method"] and mcp["tool_search"]
    shown = (
        "system_prompt built_in_tools other_context mcp_tools mcp_notes skill_listing instructions"
    )
    assert set(mcp["tool_search_on"]) == {*shown.split(), "cheat_sheet", "total", "own"}
    assert skill["skill_body"] == pytest.approx(2000, abs=150)
    assert skill["tool_search_on"]["skill_listing"] == pytest.approx(
        260, abs=60
    )  # 200, and a frame
    assert sheet["own_loaded"] == pytest.approx(1000, abs=30)
    on, off = (mcp[f"tool_search_{mode}"]["mcp_tools"] for mode in ("on", "off"))
    assert set(on) == set(off) == {f"mcp__notes__{tool}" for tool in ("get", "variables", "die")}
    assert on["mcp__notes__get"] < 10
    assert off["mcp__notes__get"] - off["mcp__notes__die"] == pytest.approx(500, abs=2)
    for start in (
        arm[key] for arm in found["arms"] for key in ("tool_search_on", "tool_search_off")
    ):
        parts = [part for name, part in (start or {}).items() if name not in ("total", "own")]
        sizes = [sum(part.values()) if isinstance(part, dict) else part for part in parts]
        assert not start or (sum(sizes) == start["total"] and start["system_prompt"] > 1000)


def test_a_long_description_costs_as_far_as_the_model_gets_it(project):
    server = project.experiment / "server.py"
    words = '" ".join(map(str, range(5000)))'
    server.write_text(server.read_text().replace('"description": n', f'"description": {words}'))
    mcp = 'kind = "mcp"\nconfig = "servers.json"\n'
    project.configure(arms=f"[arms.search]\n{mcp}[arms.eager]\n{mcp}tool_search = false")
    project.tasks("def test_a(trial): trial.run('Go.', rehearsal=lambda *_: (x for x in ()))")
    project.run("--rehearse")
    definitions = json.loads((project.folder() / "run.json").read_bytes())["definitions"]
    for arm, limit in {"search": 16_384, "eager": 4096}.items():
        assert [each["cut_at"] for each in definitions[arm]] == pytest.approx([limit] * 3, abs=1)
        assert definitions[arm][0]["loaded_tokens"] == pytest.approx(limit / 2.98, abs=60)
    found = json.loads(project.cli("footprint", "notes", "--arm", "search", "--json").out)
    (search,) = found["arms"]
    assert search["own_loaded"] == pytest.approx(3 * 23_889 / 2.98, rel=0.02), "as it is written"
    assert search["cut_tokens"] == pytest.approx(3 * (23_889 - 16_384) / 2.98, rel=0.02)
    assert len(search["cuts"]) == 3
