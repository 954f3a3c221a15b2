"""The real agents, with a stand-in for Ollama."""

import asyncio
import json
import re

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from held_clock import hold_clock
from helpers import leftovers
from model_api import RATE, ModelApi, cut_off
from pytest_clivsmcp.model.apis import message_events, openai_api
from pytest_clivsmcp.model.player import Use

TASK = "def test_a(trial): trial.run('Go.')"


class Ollama:
    """Has the one model `small`. Like Ollama 0.24, it refuses to think, and knows only function
    tools. Over OpenAI's APIs it plays `uses`."""

    def __init__(self):
        self.capabilities, self.context = ["completion", "tools"], 32_768
        self.messages, self.uses, self.requests = ModelApi(), [], []
        self.streams_for_ever, self.loaded_as = False, "small:latest"
        self.on_endless_stream = lambda: None
        routes = [
            Route("/api/show", self._show, methods=["POST"]),
            Route("/api/generate", lambda request: JSONResponse({}), methods=["POST"]),
            Route("/api/ps", self._loaded),
            Route("/v1/messages", self._messages, methods=["POST"]),
        ]
        self.app = Starlette(routes=[*routes, *openai_api(self._answer, RATE).routes])

    async def _show(self, request):
        if (await request.json())["model"] != "small":
            return JSONResponse({"error": "not found"}, 404)
        return JSONResponse({"capabilities": self.capabilities, "details": {"family": "s"}})

    def _loaded(self, request):
        own = {"name": self.loaded_as, "context_length": self.context, "details": {"family": "s"}}
        return JSONResponse({"models": [{"name": "other", "context_length": 99_000}, own]})

    async def _messages(self, request):
        self.requests.append(await request.json())
        if not self.streams_for_ever:
            return await self.messages._reply(request)
        block = {"type": "text", "text": "and on "}
        start, opening, more, *_ = message_events("small", block, cut_off(900))

        async def events():
            self.on_endless_stream()
            yield start + opening
            while True:
                yield more
                await asyncio.sleep(0.1)

        return StreamingResponse(events(), media_type="text/event-stream")

    def _answer(self, request):
        self.requests.append(request)
        assert not (request.get("reasoning") or {}).get("effort"), "it does not support thinking"
        assert {tool["type"] for tool in request["tools"]} == {"function"}
        return self.uses.pop(0) if self.uses else "Done."


@pytest.fixture
def server(serve, monkeypatch):
    made = Ollama()
    monkeypatch.setenv("OLLAMA_HOST", serve(made.app).removeprefix("http://"))
    return made


def test_claude_code_needs_no_key_and_shows_the_model_its_tools(project, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-users-own-key")
    server.messages.steps = [("mcp__notes__get", {})]
    project.tasks(TASK)
    done = project.run("--model", "ollama/small", "--arm", "mcp")
    result, request = project.result(), server.requests[0]
    assert (result["outcome"], result["cost_usd"], result["used"]) == ("clean", 0, ["mcp"])
    assert "tool search is off, since ollama/small is not Claude" in done.out
    assert (request["model"], result["tool_search"]) == ("small", False)
    assert "mcp__notes__get" in [tool["name"] for tool in request["tools"]]
    assert "the-users-own-key" not in json.dumps(server.messages.headers)
    assert project.cli("recompute", project.folder()).out.endswith("0 changed\n")


@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_the_other_agents_need_no_key_and_offer_plain_tools(project, server, agent):
    patch = "*** Begin Patch\n*** Add File: out.txt\n+blue\n*** End Patch"
    server.uses = {
        "codex": [Use("mcp__notes__get", {}, id="a"), Use("apply_patch", {"input": patch}, id="b")],
        "opencode": [
            Use("notes_get", {}, id="a"),
            Use("write", {"filePath": "out.txt", "content": "blue"}, id="b"),
        ],
    }[agent]
    project.tasks(f"{TASK}; assert trial.read_text('out.txt').strip() == 'blue'")
    project.run("--model", "ollama/small", "--arm", "mcp", "--agent", agent)
    result, last = project.result(), server.requests[-1]
    assert (result["outcome"], result["cost_usd"], result["used"]) == ("clean", 0, ["mcp"])
    assert last["model"] == "small" and "note 1 is blue" in json.dumps(last)
    assert not re.search('"namespace"|"developer"|custom_tool_call', json.dumps(last.get("input")))
    assert leftovers() == []


@pytest.mark.parametrize(
    ("model", "state", "phrase"),
    [
        ("large", {}, "run `ollama pull large`"),
        ("small", {"capabilities": ["completion"]}, "small cannot call tools"),
        ("small", {"context": 2048, "loaded_as": "its-parent"}, "raise OLLAMA_CONTEXT_LENGTH"),
    ],
)
def test_a_model_that_cannot_do_a_trial_is_refused(project, server, model, state, phrase):
    vars(server).update(state)
    project.tasks(TASK)
    done = project.run("--model", f"ollama/{model}", "--arm", "baseline")
    assert (done.returncode, phrase in done.out, server.requests) == (4, True, [])


def test_a_trial_that_outgrows_the_context_fails(project, server):
    server.context, server.messages.steps = 7000, [("mcp__notes__get", {"pad": 3000})]
    project.tasks(TASK)
    project.run("--model", "ollama/small", "--arm", "mcp")
    assert project.result()["outcome"] == "failed"
    assert "request 2 did not fit the model's context of 7,000" in project.result()["detail"]


def test_a_model_that_is_still_streaming_is_told_so(project, server):
    server.streams_for_ever = True
    server.on_endless_stream = hold_clock(project)
    project.tasks(TASK)
    project.run("--model", "ollama/small", "--arm", "mcp", "--clivsmcp-timeout=4")
    result = project.result()
    assert (result["outcome"], result["stalled"], result["cost_usd"]) == ("timeout", False, 0)
    assert "still streaming its reply: raise the limit" in result["detail"]
