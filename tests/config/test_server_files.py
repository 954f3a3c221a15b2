"""Reading MCP server configs as editors and other clients save them."""

import json
from pathlib import Path

import pytest

from pytest_clivsmcp import SetupError
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.sandbox.overrides_main import overridden_tools
from pytest_clivsmcp.sandbox.prepared_arm import ArmEnvironment, PreparedArm, arm_notices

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


CODEX = """
model = "gpt-5.5"

[mcp_servers.notes]
command = "./run"
args = ["src/main.py", "--as", "${WHO}"]
env = {WHO = "me"}
env_vars = ["LEVEL", {name = "UNSET", source = "local"}, "HOME"]
enabled_tools = ["get", "purge"]
disabled_tools = ["purge"]
tool_timeout_sec = 5

[mcp_servers.far]
url = "https://example.com/mcp"
bearer_token_env_var = "FAR"
http_headers = {X-Region = "eu"}
env_http_headers = {X-Level = "LEVEL", X-Unset = "UNSET"}

[mcp_servers.old]
command = "old"
enabled = false
"""
OPENCODE_SERVERS = """{
    // As its manual writes them.
    "notes": {
        "type": "local",
        "command": ["./run", "src/main.py", "--as", "${WHO}"],
        "environment": {"WHO": "me", "LEVEL": "{env:LEVEL}"},
        "timeout": 5000,
    },
    "far": {
        "type": "remote",
        "url": "https://example.com/mcp",
        "oauth": false,
        "headers": {
            "X-Region": "eu", "X-Level": "{env:LEVEL}", "Authorization": "Bearer {env:FAR}"
        },
    },
    "muted": {"type": "local", "command": ["muted"]},
    "old": {"type": "local", "command": ["old"], OFF},
}"""
OPENCODE = """{"mcp": SERVERS,
    "tools": {"mu*": false, "notes_*": false},
    "permission": {"bash": {"*": "deny"}},
    "agent": {"build": {"permission": {"notes_get": "ask"}}, "plan": {"tools": {"far*": false}}},
}""".replace("SERVERS", OPENCODE_SERVERS.replace("OFF", '"enabled": false'))
OPENCODE_2 = """{"mcp": {"servers": SERVERS}, "permissions": [
    {"action": "*", "resource": "*", "effect": "deny"},
    {"action": "far_*", "resource": "*", "effect": "allow"},
    {"action": "notes_get", "resource": "*", "effect": "allow"},
]}""".replace("SERVERS", OPENCODE_SERVERS.replace("OFF", '"disabled": true'))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".codex/config.toml", CODEX),
        ("opencode.json", OPENCODE),
        (".opencode/opencode.jsonc", OPENCODE_2),
    ],
    ids=["codex", "opencode", "opencode 2"],
)
def test_the_other_agents_configs_work_as_they_are(here, monkeypatch, file, text):
    save(here, {file: text, "src/main.py": ""})
    monkeypatch.setenv("LEVEL", "2")
    monkeypatch.setenv("FAR", "hush1234")
    prepared_arm = prepared_arm_for(here, file)
    notes, far = ArmEnvironment(prepared_arm, {}).servers().values()
    assert [notes.command, *notes.args] == [f"{here}/run", f"{here}/src/main.py", "--as", "me"]
    assert notes.env == {"WHO": "me", "LEVEL": "2"}
    listed = [{"name": name} for name in ("get", "purge", "list")]
    assert overridden_tools(listed, prepared_arm.overrides("notes")) == [{"name": "get"}]
    assert far.headers == {"X-Region": "eu", "X-Level": "2", "Authorization": "Bearer hush1234"}
    assert (far.type, far.tool_filter, far.model_extra, notes.model_extra) == ("http", None, {}, {})
    assert "hush1234" in ArmEnvironment(prepared_arm, {}).secrets()
    (notice,) = arm_notices(prepared_arm)
    assert "timeout" in notice


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('{"mcpServers": {"a": {"command": "a", "disabled": "true"}}}', "mcpServers.a: `disabled`"),
        ('{"mcpServers": {"a": {"command": "a", "enabled": false}}}', "switches off every server"),
        (
            '{"mcp": {"a": {"type": "local", "command": "a b"}}}',
            "mcp.a: for `command`, give a list",
        ),
        ('{"mcp": {"a": {"command": ["a"], "env": {}}}}', "call it `environment`"),
        ('{"mcp": {"a": {"type": "remote", "url": "{file:./u}"}}}', "is not read"),
        ('[mcp_servers.a]\nurl = "http://a"\nbearer_token_env_var = "a-1"', "not its value$"),
        ('[mcp_servers.a]\ncommand = "a"\nenabled_tools = "get"', "give a list of names"),
        ('[mcp_servers.a]\ncommand = "a"\nenabeld = false', "did you mean 'enabled'"),
        ("```toml\n[mcp_servers.a]\n```", "remove the code fence"),
        ('{"mcpServers":\n\u00a0{}}', "line 2 .* no-break space"),
        ("[mcp_servers.a]\ncommand = a", "not valid TOML.*line 2"),
    ],
)
def test_a_config_that_would_be_misread_is_refused(here, text, phrase):
    file = "a.json" if text.startswith("{") else "a.toml"
    save(here, {file: text})
    with pytest.raises(SetupError, match=phrase):
        _ = prepared_arm_for(here, file).servers
