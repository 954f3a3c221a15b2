"""The relay between an agent and a real model's API."""

import asyncio
import json
import types

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

from pytest_clivsmcp.agents import relay
from pytest_clivsmcp.agents.codex.stream import CodexReader
from pytest_clivsmcp.agents.launch import Meter
from pytest_clivsmcp.agents.streams import own_event
from pytest_clivsmcp.model.replies import ApiReply

KEY = "real-key-0123456789"
USAGE = {"input_tokens": 900, "input_tokens_details": {"cached_tokens": 600}, "output_tokens": 7}


@pytest.fixture
def launch():
    lines = []
    return types.SimpleNamespace(
        model="lab/alpha", bytes_per_token=4, meter=Meter(), record=lines.append, lines=lines
    )


def relayed_usage(launch):
    (line,) = launch.lines
    return json.loads(line)["requests"][0]


def test_the_trials_key_opens_model_calls_alone_and_never_shows_the_real_one(serve, launch):
    paths = []

    async def echo(scope, receive, send):
        if scope["type"] == "http":
            paths.append(scope["path"])
            await JSONResponse(dict(Request(scope).headers), 401)(scope, receive, send)

    with relay.relaying(relay.Api(serve(echo) + "/v1", KEY), launch) as (url, key):
        headers = {"Authorization": f"Bearer {key}", "X-Echo": key}
        echoed = httpx.post(f"{url}/responses", headers=headers, json={}).json()
        others = ["/files", "/responses/%2e%2e/files", "/api/delete", "/models/..:generateContent"]
        assert {httpx.post(url + path, headers=headers).status_code for path in others} == {404}
        assert httpx.post(f"{url}/responses").status_code == 401
    assert (echoed["authorization"], echoed["x-echo"]) == ("Bearer [redacted]", key)
    assert (paths, launch.lines) == (["/v1/responses"], [])


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.1, {"total": 907, "exact": True}), (60, {"total": 1000, "exact": False})],
)
def test_a_reply_that_the_agent_leaves_is_counted(serve, launch, monkeypatch, seconds, expected):
    monkeypatch.setattr(relay, "_PATIENCE_SECONDS", 0.5 if seconds > 1 else 30)

    async def events():
        yield 'data: {"type": "response.created"}\n\n'
        await asyncio.sleep(seconds)
        yield f"data: {json.dumps({'response': {'usage': USAGE}})}\n\n"

    api = relay.Api(serve(StreamingResponse(events(), media_type="text/event-stream")), KEY)
    with relay.relaying(api, launch) as (url, key):
        request = {"headers": {"x-api-key": key}, "content": "{}".ljust(4000)}
        with httpx.stream("POST", f"{url}/responses", **request) as reply:
            next(reply.iter_lines())
    assert expected.items() <= relayed_usage(launch).items()


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "response.completed", "response": {"usage": USAGE}}],
        [{"object": "response", "error": None, "usage": USAGE}],
        [
            {"choices": [], "usage": None},
            {
                "usage": {
                    "prompt_tokens": 900,
                    "prompt_tokens_details": {"cached_tokens": 600},
                    "completion_tokens": 7,
                }
            },
        ],
        [
            {
                "type": "message_start",
                "message": {"usage": {"input_tokens": 300, "cache_read_input_tokens": 600}},
            },
            {"type": "message_delta", "usage": {"output_tokens": 7}},
        ],
        [
            {
                "usageMetadata": {
                    "promptTokenCount": 900,
                    "cachedContentTokenCount": 600,
                    "candidatesTokenCount": 3,
                    "thoughtsTokenCount": 4,
                }
            }
        ],
    ],
)
def test_each_apis_usage_is_read_alike(events):
    reply = ApiReply("alpha")
    for event in events:
        reply.take(event)
    tokens = reply.tokens
    assert (tokens.input, tokens.cache_read, tokens.output, tokens.exact) == (300, 600, 7, True)


@pytest.mark.parametrize(("relayed", "turns"), [([100, 200], 2), ([50, 100], 1)])
def test_what_the_agent_left_out_is_added_to_its_transcript(relayed, turns):
    events = [
        own_event("start", agent="codex", model="m"),
        own_event("turn", usage={"input_tokens": 100, "output_tokens": 0}),
        own_event("relayed", requests=[{"input": count} for count in relayed]),
    ]
    transcript = CodexReader.read(events)
    assert (transcript.models["m"].total, len(transcript.turns)) == (sum(relayed), turns)
