"""An arm that is not delivered is refused, or its trial is an error. It never fails."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from held_clock import hold_clock, time_from_fault
from helpers import require, wait_until, weekly
from model_api import bash
from notes.server import respond

MCP_ARM = '[arms.mcp]\nkind = "mcp"\nconfig = "servers.json"'
REFUSED = {"type": "object", "properties": {"ids[]": {"type": "string"}}}
UNION = {"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
# A server like the notes one, whose tool `add` appends to a file and returns the file's text.
NEWEST_ONLY = """
import json, sys
results = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/list": {"tools": []},
}
for request in map(json.loads, sys.stdin):
    body = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] in results:
        caching = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
        body = {"result": results[request["method"]] | caching}
    print(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **body}), flush=True)
"""
STORE_SERVER = """
    import pathlib, sys, server
    file = pathlib.Path(sys.argv[1] if sys.argv[1:] else __file__ + ".data")

    def respond(request, usual=server.respond):
        try:
            return usual(request)
        except OSError as error:
            failure = {"content": [{"type": "text", "text": str(error)}], "isError": True}
            return {"jsonrpc": "2.0", "id": request["id"], "result": failure}

    def add():
        with file.open("a") as opened:
            opened.write("x")
        return file.read_text()

    server.TOOLS["add"], server.respond = add, respond
    server.main()
"""


def calling(project, call, check="reply.text"):
    project.tasks(f"""
        def script(prompt, arm):
            reply = yield {call}
            return str({check})

        def test_a(trial):
            assert trial.run("Go.", rehearsal=script).answer.endswith(("blue", "True"))
    """)


def skill_with(project, text, keys=""):
    project.write(
        "skill/SKILL.md", f"---\nname: notes\ndescription: Read notes.\n{keys}---\n{text}"
    )


@pytest.mark.parametrize("agent", ["claude", weekly("codex")])
def test_a_server_may_have_any_name(project, agent):
    server = {"command": sys.executable, "args": ["server.py"]}
    names = ["Notes (dev)", "my  notes"]
    project.write("servers.json", json.dumps({"mcpServers": dict.fromkeys(names, server)}))
    project.tasks("""
        def script(prompt, arm):
            first = yield Call("mcp__Notes_dev__get", {})
            second = yield Call("mcp__my__notes__get", {})
            return first.text + second.text

        def test_a(trial): assert trial.run("Go.", rehearsal=script).answer.count("blue") == 2
    """)
    project.run("--rehearse", "--arm", "mcp", "--agent", agent)
    assert project.outcomes() == {"a[mcp-1]": "clean"}


def test_a_denied_call_to_the_arms_own_tool_is_an_error(project):
    patch = "from pytest_clivsmcp.agents.claude import runner\nrunner.tool_prefix = str"
    project.write("conftest.py", patch)
    calling(project, 'Call("get", {})')
    project.run("--rehearse", "--arm", "mcp")
    assert "denied permission for mcp__notes__get" in project.result()["error"]


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_tool_that_the_agent_drops_is_named(project, serve, transport):
    async def over_http(request):
        message = await request.json()
        if "id" not in message:
            return Response(status_code=202)
        reply = respond(message)
        if message["method"] == "tools/list":
            reply["result"]["tools"][0]["inputSchema"] = REFUSED
        event = "".join(f"data: {line}\n" for line in json.dumps(reply, indent=1).splitlines())
        return Response(f"{event}\n", media_type="text/event-stream")

    if transport == "http":  # which redirects /mcp to /mcp/
        app = Starlette(routes=[Route("/mcp/", over_http, methods=["POST"])])
        project.server(url=f"{serve(app)}/mcp")
    else:
        source = (project.experiment / "server.py").read_text()
        changed = f'"inputSchema": {REFUSED} if n == "get" else schema'
        project.write("server.py", source.replace('"inputSchema": schema', changed))
    project.configure(arms=f'{MCP_ARM}\n{MCP_ARM.replace("mcp]", "without]")}\nforbid = ["get"]')
    done = project.cli("verify-arms", "notes")
    said = " ".join(done.out.split())
    assert "dropped the tool get of the server notes, whose argument 'ids[]' has" in said
    assert (done.returncode, "without: ok" in said) == (1, True)


def test_a_variant_changes_only_what_the_model_is_told(project, api):
    served = {"command": sys.executable, "args": ["http_server.py", "${PORT}"]}
    servers = json.loads((project.experiment / "servers.json").read_text())
    servers["mcpServers"]["far"] = served | {"url": "http://127.0.0.1:${PORT}/mcp"}
    project.write("servers.json", json.dumps(servers))
    variant = 'like = "mcp"\nhide = ["die", "mcp__far__variables"]\ndescribe = {get = "Gets."}'
    typo = 'like = "mcp"\nhide = ["dye"]'
    project.configure("tool_search = false", f"{MCP_ARM}\n[arms.v]\n{variant}\n[arms.t]\n{typo}")
    project.tasks("def test_a(trial): trial.run('Go.')")
    api.steps = [("mcp__notes__get", {}), ("mcp__far__get", {"number": 2})]
    assert project.run("--arm", "v").returncode == 0
    shown = {t["name"][5:]: t["description"] for t in api.requests[0]["tools"] if "__" in t["name"]}
    assert shown == {"notes__get": "Gets.", "notes__variables": "variables", "far__get": "Gets."}
    assert api.replies() == ["note 1 is blue", "note 2 is blue"]
    assert "did you mean 'die'" in project.cli("verify-arms", "notes", "--arm", "t").out


def test_a_listing_that_we_cannot_read_is_a_fault(project, serve):
    async def for_agents_only(request):
        message = await request.json()
        if "httpx" in request.headers["user-agent"]:
            return Response(status_code=403)
        return JSONResponse(respond(message)) if "id" in message else Response(status_code=202)

    project.server(url=serve(Starlette(routes=[Route("/", for_agents_only, methods=["POST"])])))
    done = project.cli("verify-arms", "notes", "--arm", "mcp")
    said = " ".join(done.out.split())
    assert "the tools of the MCP server notes could not be listed" in said
    assert done.returncode == 1


def test_a_revision_that_the_agent_cannot_speak_is_named(project):
    project.write("server.py", NEWEST_ONLY)
    project.configure("tool_search = false")
    done = project.cli("verify-arms", "notes", "--arm", "mcp", "--agent", "opencode")
    assert "notes speaks only revision 2026-07-28 of MCP" in " ".join(done.out.split())


def test_a_schema_that_the_agent_repairs_reaches_the_model(project):
    source = (project.experiment / "server.py").read_text()
    project.write("server.py", source.replace('"inputSchema": schema', f'"inputSchema": {UNION}'))
    calling(project, 'Call("get", {})')
    assert project.run("--rehearse", "--arm", "mcp").returncode == 0


def test_a_server_that_keeps_its_data_beside_its_code(project, confine):
    project.skip_preflight()
    project.write("../code/store.py", STORE_SERVER)
    shutil.copy(project.experiment / "server.py", project.root / "code")
    project.server(command=sys.executable, args=["../code/store.py"])
    calling(project, 'Call("add", {})', "reply.text.strip() == 'x'")
    done = project.run("--rehearse", "--arm", "mcp", "--trials", "2", confine)
    outcomes = ["clean", "failed"] if "off" in confine else ["error", "error"]
    assert list(project.outcomes().values()) == outcomes
    assert "give it a path in the working folder" in done.out


def test_a_server_gets_the_trials_copy_of_a_seed_file(project):
    # It also writes as it starts, which it does before the run too.
    project.write("store.py", STORE_SERVER.replace("server.main()", "add(); server.main()"))
    seed = project.write("seed.txt", "a")
    project.server(command=sys.executable, args=["store.py", "seed.txt"])
    keys = "files: [{notes.txt: seed.txt}]\nchecks: [{file: notes.txt, equals: axx}]"
    project.write("tasks/a.md", f"---\n{keys}\nrehearsal: {{mcp: [call: add]}}\n---\nAdd.")
    project.run("--rehearse", "--arm", "mcp", "--clivsmcp-confine=off")
    assert (project.outcomes(), seed.read_text()) == ({"a[mcp-1]": "clean"}, "a")


def test_a_projects_config_can_start_a_module_of_that_project(project):
    project.write("../package/server.py", (project.experiment / "server.py").read_text())
    server = {"command": sys.executable, "args": ["-m", "package.server"]}
    project.write("../.mcp.json", json.dumps({"mcpServers": {"notes": server}}))
    project.configure(arms=MCP_ARM.replace("servers.json", "../.mcp.json"))
    assert project.cli("verify-arms", "notes").returncode == 0


def test_each_trial_works_on_its_own_copy_of_the_workspace(project):
    project.skip_preflight()
    project.write("../src/store.py", STORE_SERVER)
    shutil.copy(project.experiment / "server.py", project.root / "src")
    for private in (".env", ".claude/settings.json"):
        project.write(f"../{private}", "")
    project.server(command=sys.executable, args=["src/store.py"])
    project.configure('workspace = ".."')
    project.tasks("""
        def script(prompt, arm): return (yield Call("add", {})).text

        def test_a(trial):
            assert not {"notes", ".env", ".claude"} & set(os.listdir(trial.workdir))
            assert trial.run("Go.", rehearsal=script).answer.strip() == "x"
    """)
    assert "2 passed" in project.run("--rehearse", "--arm", "mcp", "--trials", "2").out
    kept = project.folder() / "results/mcp/a/2/src"
    assert [file.name for file in kept.glob("store*")] == ["store.py.data"]
    project.write("../src/store.py", STORE_SERVER + "\n")
    assert "has changed (workspace)" in project.run("--rehearse", "--arm", "mcp").out


def test_a_shells_npx_uses_the_pinned_package(project):
    arm = '[arms.cli]\nkind = "cli"\ncommands = ["npx"]'
    project.configure('npm = ["@playwright/cli@0.1.22"]\nenv = {npm_config_offline = "true"}', arm)
    command = "npx -y @playwright/cli@latest --version; npx --version"
    calling(
        project, f"Shell({command!r})", "reply.text.startswith('0.1.22') and not reply.is_error"
    )
    assert project.run("--rehearse").returncode == 0


def test_a_forked_skill_is_measured_and_its_model_is_named(project, api):
    skill_with(project, "A rule of some length.\n" * 300, "context: fork\nmodel: haiku\n")
    done = project.cli("footprint", "notes", "--arm", "skill", "--max-tokens", "500", "--json")
    assert done.returncode == 1
    assert 2350 < json.loads(done.out)["arms"][0]["skill_body"] < 2600

    def choose_steps(turn, request):
        is_fork = "haiku" in request["model"]
        api.steps = [bash("notes get 1") if is_fork else ("Skill", {"skill": "notes"})]

    api.fault = choose_steps
    project.tasks("def test_a(trial): trial.run('Go.')")
    assert "skill used claude-haiku" in " ".join(project.run("--arm", "skill").out.split())
    haiku, _ = sorted(project.result()["models"].items())
    assert project.result()["parts"]["side"] == haiku[1]["total"]


@pytest.mark.parametrize(
    ("command", "outcome", "fault"),
    [
        ("notes get 1 | sed s/a/b/", "escaped", "starts sed"),
        ("notes get < absent", "error", "cannot load"),
    ],
)
def test_a_skills_own_commands_count(project, command, outcome, fault):
    skill_with(project, f"Now: !`{command}`")
    calling(project, 'Shell("notes get 1")')
    project.run("--rehearse", "--arm", "skill")
    assert project.result()["outcome"] == outcome
    done = project.cli("verify-arms", "notes", "--arm", "skill")
    assert (done.returncode, fault in " ".join(done.out.split())) == (1, True)


def test_a_reply_that_is_too_large_is_the_arms_own_failure(project):
    calling(project, 'Call("get", {"pad": 2_500_000})')
    project.run("--rehearse", "--arm", "mcp")
    assert project.result()["outcome"] == "failed"
    assert project.cli("recompute", project.folder()).out.endswith("0 changed\n")


@pytest.mark.parametrize("agent", ["claude", "codex", weekly("opencode")])
def test_a_timeout_names_the_call_that_hung(project, agent):
    project.skip_preflight()
    project.tasks("""
        def script(prompt, arm):
            yield Shell("touch began; sleep 600")

        def test_a(trial):
            trial.run("Go.", rehearsal=script)
    """)
    start_clock = hold_clock(project)
    flags = ["--rehearse", "--arm", "skill", "--agent", agent, "--clivsmcp-timeout", "2"]
    process = project.begin(*flags)
    wait_until(lambda: list(Path(os.environ["TMPDIR"]).glob("*/work/began")))
    start_clock()
    project.finish(process)
    assert re.search(
        r"waiting for call \d, Bash touch began; sleep 600", project.result()["detail"]
    )


def test_a_models_refusal_is_a_failure(project, api):
    project.skip_preflight()
    api.fault = lambda turn, request: "refuse"
    project.tasks("def test_a(trial): trial.run('Go.')")
    project.run("--arm", "mcp")
    result = project.result()
    assert (result["outcome"], result["detail"]) == ("failed", "the model refused to go on")


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_a_reply_that_is_cut_off_counts_against_the_budget(project, api, agent):
    require(agent == "claude" or shutil.which("rg"), "run `clivsmcp setup --agent opencode`")
    project.skip_preflight()
    time_from_fault(project, api, "stream for ever", turn=0)
    project.tasks("def test_a(trial): trial.run('Go.')")
    flags = f"--arm skill --trials 3 --budget 0.10 --agent {agent} --clivsmcp-timeout 3"
    assert "Spent: at least $0.30 in 1 attempt." in project.run(*flags.split()).out
    assert (project.result()["outcome"], project.result()["tokens"]["exact"]) == ("timeout", False)


def test_tool_search_is_refused_where_betas_are_off(project, api, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1")
    project.tasks("def test_a(trial): trial.run('Go.')")
    assert "put `tool_search = false`" in project.run("--arm", "mcp").out
    project.configure("tool_search = false")
    assert project.run("--arm", "mcp").returncode == 0
