"""What a tool's owner does first: init, doctor and footprint, with the configs that they have."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import released
from helpers import ROOT, Project
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.sandbox.arm_check import arm_notices
from pytest_clivsmcp.sandbox.arm_environment import ArmEnvironment
from pytest_clivsmcp.sandbox.prepared_arm import PreparedArm

VS_CODE = """{
    // As the editor saves it.
    "inputs": [
        {"type": "promptString", "id": "db-url", "password": true},
        {"type": "promptString", "id": "level", "default": "info"},
    ],
    "servers": {
        "notes": {
            "type": "stdio", /* the usual */
            "command": "${workspaceFolder}/bin/run",
            "args": ["src/main.py", "${workspaceFolder}", "${input:db-url}", "http://x//y,]"],
            "env": {"LEVEL": "${input:level}", "WHO": "${env:WHO}", "PORT": 80, "GONE": null},
            "envFile": "${workspaceFolder}/.env",
            "dev": {"watch": "src/**"},
        },
        "old": {"command": "old", "disabled": true},
    },
}"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def prepared_arm_for(here, config, more=""):
    (folder := here / "experiments/e").mkdir(parents=True)
    (folder / "experiment.toml").write_text(
        f'[arms.m]\nkind = "mcp"\nconfig = "../../{config}"\n{more}'
    )
    experiment = load_experiment(folder)
    return PreparedArm(experiment, experiment.arms["m"], "off", frozenset())


def save(here, files):
    for name, text in files.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(text)


def test_vs_codes_config_works_as_it_is(here, monkeypatch):
    env_file = "FROM_FILE=1\nANTHROPIC_API_KEY=never"
    save(here, {".vscode/mcp.json": VS_CODE, "src/main.py": "", ".env": env_file})
    monkeypatch.setenv("DB_URL", "postgres-secret")
    monkeypatch.setenv("WHO", "me")
    prepared_arm = prepared_arm_for(here, ".vscode/mcp.json")
    (server,) = ArmEnvironment(prepared_arm, {}).servers().values()
    assert server.command == f"{here}/bin/run"
    assert server.args == [f"{here}/src/main.py", ".", "postgres-secret", "http://x//y,]"]
    assert server.env == {"FROM_FILE": "1", "LEVEL": "info", "WHO": "me", "PORT": "80"}
    assert ArmEnvironment(prepared_arm, {}).secrets()["postgres-secret"] == "DB_URL"
    assert str(here) not in prepared_arm.servers["notes"].model_dump_json(), (
        "or checkouts would differ"
    )


def test_the_workspace_is_the_project_where_it_leads_to_code(here):
    server = {
        "command": "~/uv",
        "args": ["--directory", "${workspaceFolder}", "${workspaceFolderBasename}"],
    }
    server["env"] = {"PYTHONPATH": "${workspaceFolder}"}
    save(here, {".vscode/mcp.json": json.dumps({"servers": {"a": server}})})
    (read,) = ArmEnvironment(prepared_arm_for(here, ".vscode/mcp.json"), {}).servers().values()
    assert (read.command, read.env) == (f"{Path.home()}/uv", {"PYTHONPATH": str(here)})
    assert read.args == ["--directory", str(here), here.name]


def test_a_projects_config_has_paths_from_the_project(here):
    servers = {
        "a": {"command": "node", "args": ["dist/a.js"]},
        "b": {"command": "b", "cwd": "dist"},
    }
    servers["b"]["args"] = ["a.js"]
    save(here, {".mcp.json": json.dumps({"mcpServers": servers}), "dist/a.js": ""})
    first, second = ArmEnvironment(prepared_arm_for(here, ".mcp.json"), {}).servers().values()
    assert first.args == second.args == [f"{here}/dist/a.js"]
    assert second.without_cwd().args[2:] == [f"{here}/dist", "b", f"{here}/dist/a.js"]


def test_an_arm_can_take_one_of_claude_desktops_servers(here):
    servers = {"a": {"command": "npx", "args": ["-y", "a"]}, "b": {"command": "uvx", "args": ["b"]}}
    save(
        here, {"desktop.json": "\ufeff" + json.dumps({"globalShortcut": "", "mcpServers": servers})}
    )
    prepared_arm = prepared_arm_for(here, "desktop.json", 'servers = ["b"]')
    assert list(prepared_arm.servers) == ["b"]
    assert "uvx fetches b anew in each trial" in arm_notices(prepared_arm)[0]


def test_npx_runs_a_pinned_package_from_the_tool_cache(here):
    command = "npx -y @playwright/mcp@0.0.75 --headless"
    assert main(["init", "web", "--mcp", command]) == 0
    experiment = load_experiment(here / "experiments/web")
    prepared_arm = PreparedArm(experiment, experiment.arms["mcp"], "off", frozenset())
    assert experiment.npm == {"@playwright/mcp": "0.0.75"}
    assert (prepared_arm.servers["web"].command, prepared_arm.servers["web"].args) == (
        "playwright-mcp",
        ["--headless"],
    )
    assert arm_notices(prepared_arm) == []


@pytest.mark.parametrize("name", ["playwright", "github", "terminal"])
def test_a_bundled_experiment_is_copied_whole_and_overwrites_nothing(here, capsys, name):
    assert main(["init", name]) == main(["init", name]) == 0
    assert capsys.readouterr().out.endswith(f"pytest experiments/{name} --rehearse\n")
    copied = [file.relative_to(here) for file in here.rglob("*") if file.is_file()]
    for path in copied:
        assert path.read_bytes() == (ROOT / path).read_bytes()
        assert os.access(path, os.X_OK) == os.access(ROOT / path, os.X_OK)
    experiment = load_experiment(here / "experiments" / name)
    for arm in experiment.arms.values():
        for named in filter(None, [arm.skill, *map(arm.config_for, arm.config_tiers)]):
            assert experiment.resolve(named).exists()
    copied[0].unlink()
    copied[-1].write_text("mine")
    assert main(["init", name]) == 2
    assert (copied[0].exists(), copied[-1].read_text()) == (False, "mine")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["notes"], "is not a bundled experiment"),
        (["../x", "--cli", "ls"], "must be up to 100 letters"),
        (["x", "--cli", "no-such-tool"], "no-such-tool is not a program"),
        (["x", "--cli", "ls | wc"], "takes one command"),
        (["x", "--cli", "ls", "--mcp", "'open"], "cannot read"),
    ],
)
def test_a_bad_init_writes_nothing(here, capsys, arguments, phrase):
    assert (main(["init", *arguments]), list(here.iterdir())) == (2, [])
    assert phrase in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "server"),
    [
        (
            "https://example.com/sse?a=1&api_key=hush",
            {"type": "sse", "url": "https://example.com/sse?a=1&api_key=${API_KEY}"},
        ),
        (
            "ls --token hush --api-key=hush --n 1",
            {"command": "ls", "args": ["--token", "${TOKEN}", "--api-key=${API_KEY}", "--n", "1"]},
        ),
        ("https://example.com/mcp", {"type": "http", "url": "https://example.com/mcp"}),
        (
            "MY_TOKEN=hush LOG=1 ls 'a \"b\"'",
            {"command": "ls", "args": ['a "b"'], "env": {"MY_TOKEN": "${MY_TOKEN}", "LOG": "1"}},
        ),
    ],
)
def test_a_server_is_a_url_or_a_command(here, given, server):
    assert main(["init", "x", "--mcp", given]) == 0
    assert json.loads(Path("experiments/x/servers.json").read_text()) == {
        "mcpServers": {"x": server}
    }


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
    for phrase in (
        "ok Node: v",
        "warning browser: CLIVSMCP_BROWSER is /no/browser, which does not start: name a Chromium",
        " confinement: bubblewrap",
        "ok agent: claude 2.1.288",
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
    assert main(["doctor"]) == 1
    assert "Node: node or npm is not on PATH: install Node.js 20" in capsys.readouterr().out


def test_the_footprint_finds_each_part_and_guards_the_tools_own(project, capsys):
    words = "word " * 774  # 1,000 tokens
    project.write(
        "skill/SKILL.md", f"---\nname: notes\ndescription: {words[:774]}\n---\n{words * 2}"
    )
    server = project.experiment / "server.py"
    server.write_text(
        server.read_text().replace(
            '"description": n', f'"description": (n == "get") * "{words[:1935]}"'
        )
    )
    project.write("tools/sheet.md", f"---\ncommands: notes\n---\n{words}")
    flags = ["--json", "--arm", "skill,mcp,sheet", "--max-tokens", "2,000"]
    assert main(["footprint", str(project.experiment), *flags]) == 1
    found = json.loads(capsys.readouterr().out)
    skill, mcp, sheet = found["arms"]
    assert (found["estimated"], found["over"]) == (True, ["skill"])
    keys = released.stored("footprint")
    assert set(found) >= set(keys["top"])
    assert set(found["agent"]) >= set(keys["agent"])
    assert set(mcp) >= set(keys["arm"])
    assert set(mcp["tool_search_on"]) >= set(keys["start"])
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
