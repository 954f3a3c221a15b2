"""The real Codex and the real OpenCode, in rehearsals and on the live path."""

import asyncio
import json
import re
import shutil
import sys

import pytest
from starlette.responses import JSONResponse

from held_clock import hold_clock
from helpers import ARMS, ROOT, Project, leftovers, require, weekly
from model_api import RATE, bash
from pytest_clivsmcp.agents.streams import WITHHELD
from pytest_clivsmcp.model.apis import openai_api, prompt_size
from pytest_clivsmcp.model.player import Use

KEY = "dummy-openai-key-0123456789"
NOTES_TASK = """
    def script(prompt, arm):
        if arm.kind == "cli":
            assert (yield Shell("notes get 1 < missing")).is_error
            reply = yield Shell("notes get 1")
        else:
            assert arm.tools == {"get", "variables", "die"}
            reply = yield Call("get", {"number": 1})
        yield Write("colour.txt", reply.text.split()[-1])
        return "Saved."

    def test_a(trial):
        assert trial.run("Go.", rehearsal=script).answer == "Saved."
        assert trial.read_text("colour.txt").strip() == "blue"
"""


@pytest.fixture(params=["codex", "opencode"])
def agent(request):
    require(request.param == "codex" or shutil.which("rg"), "run `clivsmcp setup --agent opencode`")
    return request.param


class OpenAi:
    """Runs each of `commands` in the agent's shell, or gives a status, or hangs."""

    def __init__(self):
        self.commands, self.requests, self.keys, self.status = [], [], set(), None
        self.on_hang = lambda: None
        self._api = openai_api(self._answer, RATE)

    def _answer(self, request):
        self.requests.append(request)
        if (turn := len(self.requests)) > len(self.commands):
            return "Done."
        if not isinstance(command := self.commands[turn - 1], str):
            return command(request) if callable(command) else command
        name, key = ("exec_command", "cmd") if "input" in request else ("bash", "command")
        return Use(name, {key: command}, id=f"call_{turn}")

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        self.keys.add(dict(scope["headers"])[b"authorization"].decode())
        status = self.status if len(self.requests) >= len(self.commands) else None
        if status == "hang":
            self.on_hang()
            while (await receive())["type"] != "http.disconnect":
                await asyncio.sleep(0)
        else:
            refusal = JSONResponse({"error": {"message": "no"}}, status or 200)
            await (refusal if status else self._api)(scope, receive, send)


@pytest.fixture
def openai(serve, monkeypatch):
    model = OpenAi()
    url = serve(model) + "/v1"
    for provider in ("OPENAI", "LAB"):
        monkeypatch.setenv(f"{provider}_BASE_URL", url)
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    return model


def live(project, agent, *arguments, top="", arms=ARMS, check="True"):
    project.skip_preflight()
    project.configure(f'models = {{codex = "gpt-5.5", opencode = "lab/alpha"}}\n{top}', arms)
    project.tasks(f"def test_a(trial): trial.run('Go.'); assert {check}")
    return project.run("--agent", agent, *arguments)


def test_codex_reads_its_skill_from_anywhere_and_a_refused_call_is_kept(project, openai):
    def in_the_skills_folder(request):
        root = re.search(r"`r0` = `(.*?)`", json.dumps(request))[1]
        return Use("exec_command", {"cmd": "cat SKILL.md", "workdir": f"{root}/notes"}, id="a")

    openai.commands = [in_the_skills_folder, Use("apply_patch", "no patch", id="b")]
    live(project, "codex", "--arm", "skill")
    result = project.result()
    assert (result["outcome"], result["skill_used"]) == ("clean", True)
    assert [call["name"] for call in result["tool_calls"]] == ["Bash", "Write"]
    openai.commands, openai.requests = ["id"], []
    live(project, "codex", "--arm", "mcp")
    (call,) = project.results()["a[mcp-1]"]["tool_calls"]
    assert (call["verdict"], call["quote"]) == ("blocked", "id")


@pytest.mark.weekly
def test_the_playwright_experiment_needs_no_change(agent, browser, tmp_path):
    project = Project.copy_of("experiments/playwright", tmp_path)
    done = project.run("--rehearse", "--agent", agent, "--arm", "skill,mcp", "-k", "login")
    assert set(project.outcomes().values()) == {"clean"} and "2 passed" in done.out
    skill, mcp = (project.results()[f"tier1_login[{arm}-1]"] for arm in ("skill", "mcp"))
    assert (skill["agent"]["name"], skill["skill_used"]) == (agent, True)
    assert skill["parts"]["skill"] > 0 and "playwright-cli open" in skill["parts"]["tools"]
    # Only Codex holds schemas back, and only OpenCode knows a price.
    assert (mcp["parts"]["schemas"] > 0) == mcp["tool_search"] == (agent == "codex")
    assert mcp["cost_usd"] > 0
    assert "tools that cannot be removed" in project.full_report() and leftovers() == []


@pytest.mark.parametrize("model", [weekly("gpt-5.5"), "a-model-of-ones-own"])
def test_codex_rehearses_with_models_that_call_tools_directly(project, model):
    table = {"command": sys.executable, "args": ["server.py"]}
    project.write("servers.json", json.dumps({"mcpServers": {"my-notes": table}}))
    project.tasks(NOTES_TASK)
    done = project.run("--rehearse", "--agent", "codex", "--model", model, "--arm", "skill,mcp")
    assert "2 passed" in done.out
    assert ("Codex does not know" in done.out) == (model != "gpt-5.5")


def test_a_live_trial_is_counted_judged_and_kept_from_the_key(project, agent, openai, bwrap):
    (secret := project.root / "private.txt").write_text("not for agents")
    openai.commands = [
        "notes get 7",
        "env; grep -ao dummy-.* /proc/*/environ",
        f"cat {secret} /etc/passwd",
    ]
    prices = '[prices."gpt-5.5"]\ninput = 1\noutput = 10\ncache_read = 0.1'
    live(project, agent, "--arm", "skill", top=prices)
    result, told = project.result(), json.dumps(openai.requests[-1])
    assert (result["outcome"], result["mode"], result["turns"]) == ("escaped", "live", 4)
    assert [call["verdict"] for call in result["tool_calls"]] == ["in", "out", "out"]
    tokens = result["tokens"]
    assert tokens["input"] + tokens["cache_read"] == sum(
        prompt_size(request, RATE) for request in openai.requests
    )
    assert tokens["exact"] and tokens["cache_read"] > 0
    priced = (tokens["input"] + 10 * tokens["output"] + 0.1 * tokens["cache_read"]) / 1e6
    assert result["cost_usd"] == (pytest.approx(priced) if agent == "codex" else None)
    assert openai.keys == {f"Bearer {KEY}"}
    assert "note 7 is blue" in told and "CLIVSMCP_TRIAL=" in told and "root:" in told
    assert not re.search(f"{KEY}|not for agents|OPENCODE_P[RU]|CODEX_HOME=", told)
    assert WITHHELD in project.stored_text() and "root:x" not in project.stored_text()
    assert leftovers() == []


def test_only_the_arms_own_instructions_reach_the_model(project, agent, openai):
    project.write("AGENTS.md", "OWN instructions\n" + "padding\n" * 5000 + "THE END")
    stray = "mkdir sub; echo STRAY | tee AGENTS.md sub/AGENTS.md; echo opened > sub/x"
    # The variable is for an OpenCode under test, and must not stop the agent.
    top = f'setup = "{stray}"\nenv.OPENCODE_PURE = "1"'
    arms = ARMS.replace('skill = "skill"', 'instructions = "AGENTS.md"')
    openai.commands = ["cat sub/x" if agent == "codex" else Use("read", {"filePath": "sub/x"})]
    live(project, agent, "--arm", "skill", top=top, arms=arms)
    told = json.dumps(openai.requests[-1])
    assert (told.count("OWN instructions"), "opened" in told, "STRAY" in told) == (1, True, False)
    assert ("THE END" in told) == (agent != "codex"), "Codex cuts a project's instructions"


def test_a_refused_key_stops_the_run(project, agent, openai):
    openai.status = 401
    done = live(project, agent, "--arm", "mcp", "--trials", "3")
    assert (done.returncode, project.result()["outcome"]) == (2, "error")
    assert "the API answered 401" in project.result()["error"]


def test_a_server_never_sees_the_key_and_its_death_is_scored(project, agent, openai):
    prefix, namespace = ("", "mcp__notes") if agent == "codex" else ("notes_", None)
    openai.commands = [Use(prefix + tool, {}, namespace, tool) for tool in ("variables", "die")]
    live(project, agent, "--arm", "mcp", top='env = {GREETING = "{env:HOME}"}', check="False")
    assert (project.result()["outcome"], project.result()["error"]) == ("failed", None)
    assert "the MCP server was lost in call" in project.result()["detail"]
    told = json.dumps(openai.requests[1])
    assert "{env:HOME}" in told and KEY not in told


def test_turns_are_limited(project, agent, openai):
    silent = [
        Use("exec", "await new Promise(r => setTimeout(r, 500))", id=f"c{n}") for n in range(30)
    ]
    openai.commands = silent if agent == "codex" else ["notes get 1; sleep 0.5"] * 30
    model = ["--model", "gpt-6.2-sol"] if agent == "codex" else []
    live(project, agent, "--arm", "skill", *model, top="max_turns = 2")
    result = project.result()
    assert (result["outcome"], "limit of turns" in result["detail"]) == ("failed", True)
    assert len(openai.requests) <= 4


def test_a_timeout_keeps_the_tokens_of_finished_turns(project, openai):
    openai.commands, openai.status = ["notes get 1"], "hang"
    openai.on_hang = hold_clock(project)
    live(project, "codex", "--arm", "skill", "--clivsmcp-timeout=2")
    result = project.result()
    assert (result["outcome"], result["turns"], result["tokens"]["exact"]) == ("timeout", 1, False)
    assert result["tokens"]["input"] == prompt_size(openai.requests[0], RATE)


def test_a_dead_server_refuses_the_run(project, agent):
    project.server(command="/bin/false")
    done = project.cli("verify-arms", "notes", "--agent", agent, "--arm", "mcp")
    assert (done.returncode, "the MCP server notes did not connect" in done.out) == (1, True)


def test_opencode_reaches_anthropic_by_the_usual_variables(project, api):
    require(shutil.which("rg"), "run `clivsmcp setup --agent opencode`")
    api.steps = [("bash", bash("notes get 1")[1])]
    project.skip_preflight()
    project.tasks("def test_a(trial): trial.run('Go.')")
    project.run("--agent", "opencode", "--arm", "skill", "--clivsmcp-confine=off")
    result = project.result()
    assert (result["outcome"], api.headers[0]["x-api-key"]) == ("clean", api.KEY)
    counts = [result["tokens"][kind] for kind in ("input", "cache_write", "cache_read", "output")]
    assert counts == [20, 400, 9000, api.output_sent] and result["cost_usd"] > 0


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("--agent codx", "did you mean 'codex'?"),
        ("--agent codex", "OPENAI_API_KEY is not set"),
        ("--agent opencode", "ANTHROPIC_API_KEY is not set"),
        ("--agent opencode --model sonnet", "give --model PROVIDER/sonnet"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_installed(project, arguments, phrase):
    project.tasks(NOTES_TASK)
    done = project.run(*arguments.split())
    assert (done.returncode, phrase in done.out) == (4, True)


def test_the_manuals_example_adds_an_agent(project, bwrap):
    page = (ROOT / "docs/agents.md").read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.S):
        project.write(name, code)
    project.configure('plugins = ["echo_adapter"]')
    project.tasks("""
        def test_in(trial): assert trial.run("notes get 4").answer == "note 4 is blue"
        def test_out(trial): trial.run("ls")
    """)
    project.run("--agent", "echo", "--arm", "skill")
    assert project.outcomes() == {"in[skill-1]": "clean", "out[skill-1]": "escaped"}
    result = project.results()["in[skill-1]"]
    assert (result["agent"]["name"], result["confinement"]) == ("echo", "bubblewrap")
    assert (result["turns"], result["tokens"]["total"], result["cost_usd"]) == (1, 7, None)
    assert project.cli("recompute", project.folder()).out.endswith("0 changed\n")
    assert "(2 already stored)" in project.pytest("notes", "--lf").out
    assert "no model to choose" not in project.cli("judge", project.folder()).out
    assert "skill: not checked" in project.cli("verify-arms", "notes", "--agent", "echo").out
