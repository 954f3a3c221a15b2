"""HTTP servers that have a command, and so are started for each trial."""

import json
import sys

import pytest

from helpers import leftovers
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.config.server_files import load_servers

URL = "http://127.0.0.1:${PORT}/mcp"
# Calls the tool that the prompt names, at the URL that an agent would be given.
CALLER = """
import json, time, httpx, psutil, stub_agent

def is_watched():
    try:
        return any("supervisor" in str(each.cmdline()) for each in psutil.Process().children())
    except psutil.Error:
        return True

def pytest_clivsmcp_run_agent(launch):
    server = launch.servers["notes"]
    assert server.command is None and is_watched()
    call = {"id": 1, "method": "tools/call", "params": {"name": json.loads(launch.prompt)["tool"]}}
    try:
        text = httpx.post(server.url, json=call).json()["result"]["content"][0]["text"]
    except httpx.HTTPError:
        text = "{}"
        # A dying server drops the call before it stops listening, and no real agent ends so soon.
        deadline = time.monotonic() + 10
        while is_watched() and time.monotonic() < deadline:
            time.sleep(0.02)
    (launch.workdir / "reply.json").write_text(text)
    return stub_agent.pytest_clivsmcp_run_agent(launch)
"""


@pytest.fixture
def served(project):
    project.write("caller.py", CALLER)
    project.server(
        command=sys.executable,
        args=["http_server.py", "${PORT}"],
        url=URL,
        env={"DATABASE": "${DATABASE:-none}"},
    )
    project.configure('plugins = ["caller"]\nexpose = ["server.py"]')
    return project


@pytest.mark.slow
def test_each_trial_has_a_server_of_its_own(served, confine, monkeypatch):
    monkeypatch.setenv("PORT", "1")
    monkeypatch.setenv("MY_OWN", "private")
    served.tasks("""
        def test_a(trial):
            trial.env["DATABASE"] = trial.id
            ask(trial, tool="variables")
            seen = trial.read_json("reply.json")
            assert (seen["DATABASE"], seen["HOME"]) == (trial.id, f"{trial.workdir.parent}/home")
            assert int(seen["PORT"]) > 1 and "MY_OWN" not in seen
            trial.read_text("saved.txt")

        def test_dies(trial):
            ask(trial, tool="die")
            trial.read_text("saved.txt")
    """)
    served.run("--arm", "mcp", confine)
    assert served.outcomes() == {"a[mcp-1]": "clean", "dies[mcp-1]": "failed"}
    assert "notes stopped during the trial" in served.results()["dies[mcp-1]"]["detail"]
    assert not leftovers()


@pytest.mark.slow
def test_a_server_that_does_not_start_costs_nothing_and_is_quoted(served, bwrap, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hush-0123456789")
    script = f"echo Error: $MY_TOKEN $(cat {served.experiment}/test_tasks.py 2>&1)"
    served.server(command="sh", args=["-c", script], url=URL, env={"MY_TOKEN": "${MY_TOKEN}"})
    served.tasks("def test_a(trial): ask(trial)")
    served.run("--arm", "mcp")
    result = served.result()
    assert (result["outcome"], result["agent_started"]) == ("error", False)
    assert "notes did not listen on ${PORT}; it last said: Error:" in result["error"]
    assert "No such file" in result["error"]
    assert "hush" not in served.stored_text()


@pytest.mark.parametrize(
    "keys",
    [
        {"url": "http://127.0.0.1:8000/mcp"},
        {"url": "http://example.com:${PORT}/mcp"},
        {"url": "http://localhost:${PORT}1/mcp"},
        {"url": URL, "type": "stdio"},
    ],
)
def test_a_command_goes_only_with_a_url_on_our_port(here, keys):
    (here / "a.json").write_text(json.dumps({"mcpServers": {"a": {"command": "a", **keys}}}))
    with pytest.raises(SetupError, match=r"give both, with a|needs a \"command\""):
        load_servers(here / "a.json", here)


def test_a_port_in_any_other_server_is_still_the_users_variable(here):
    (here / "a.json").write_text(json.dumps({"mcpServers": {"a": {"url": URL}}}))
    server = load_servers(here / "a.json", here)["a"]
    assert server.expand({"PORT": "7"}, here).url == "http://127.0.0.1:7/mcp"


def test_a_tasks_own_commands_run_while_the_server_has_no_port(served, bwrap):
    front = "may_do_nothing: true\nchecks: [{command: 'test -f reply.json'}]"
    served.write("tasks/a.md", f'---\n{front}\n---\n{{"tool": "get"}}')
    served.write("caller.py", CALLER.replace('json.loads(launch.prompt)["tool"]', '"variables"'))
    served.run("--arm", "mcp")
    assert served.result()["outcome"] == "clean"
