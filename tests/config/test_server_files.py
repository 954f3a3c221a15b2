"""Reading MCP server configs as editors and other clients save them."""

import json
from pathlib import Path

from pytest_clivsmcp.config.experiment import load_experiment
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
