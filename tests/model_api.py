"""A Messages and Responses API for the live path, with known usage and faults on demand."""

import asyncio
import json
import re
from collections import Counter

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from pytest_clivsmcp.model.apis import _response_events, message_events
from pytest_clivsmcp.model.player import Use
from pytest_clivsmcp.model.usage import blocks, estimate

RATE = 3.87  # bytes per token

ERRORS = {
    400: ("invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    401: ("authentication_error", "invalid x-api-key"),
    403: ("permission_error", "no"),
    429: ("rate_limit_error", "slow down"),
    529: ("overloaded_error", "Overloaded"),
}
TOO_OLD = {
    "type": "invalid_request_error",
    "message": "Not for this model: version 9.0.1 or newer is required. Run 'claude update'.",
    "details": {"error_code": "claude_code_version_too_old"},
}


class ModelApi:
    """Plays the tool calls in `steps`.

    `fault(turn, request)` may give a status, "hang", "midway", "refuse", "too old" or
    "stream for ever".
    `billed` adds up the usage of the replies that were sent whole.
    """

    KEY = "dummy-key-0123456789"

    def __init__(self):
        self.steps, self.answer = [], "Done."
        self.fault = lambda turn, request: None
        self.requests, self.headers = [], []
        self.output_sent = 0
        self.billed = Counter()
        paths = ("/v1/messages", "/v1/responses")
        self.app = Starlette(routes=[Route(path, self._reply, methods=["POST"]) for path in paths])

    def replies(self):
        """What the tools answered, as the last request tells it."""
        parts = (b for m in self.requests[-1]["messages"] for b in blocks(m["content"]))
        results = (blocks(part["content"]) for part in parts if part["type"] == "tool_result")
        texts = ("".join(block.get("text", "") for block in result) for result in results)
        return [re.sub(r"(?s)<system-reminder>.*", "", text).strip() for text in texts]

    async def _reply(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(dict(request.headers))
        turn = sum(message["role"] == "assistant" for message in body.get("messages", []))
        turn += sum(item.get("type") == "function_call" for item in body.get("input", []))
        if (fault := self.fault(turn, body)) == "hang":
            while not await request.is_disconnected():
                await asyncio.sleep(0.05)
            return Response()
        if fault == "midway":
            start = next(message_events(body["model"], {"type": "text", "text": ""}, cut_off(999)))
            error = {
                "type": "error",
                "error": {"type": "overloaded_error", "message": "Overloaded"},
            }
            return Response(
                f"{start}event: error\ndata: {json.dumps(error)}\n\n",
                media_type="text/event-stream",
            )
        if fault == "stream for ever":
            return StreamingResponse(endless_reply(body["model"]), media_type="text/event-stream")
        if fault == "too old":
            return JSONResponse({"type": "error", "error": TOO_OLD}, 400)
        if fault in ERRORS:
            error = dict(zip(("type", "message"), ERRORS[fault], strict=True))
            return JSONResponse({"type": "error", "error": error}, fault)
        if "input" in body:
            return self._responses_reply(turn)
        block = {"type": "text", "text": self.answer}
        if turn < len(self.steps):
            name, arguments = self.steps[turn]
            block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": arguments}
        self.output_sent += estimate(block, RATE)
        usage = {
            "input_tokens": 10,
            "cache_creation_input_tokens": 200,
            "cache_read_input_tokens": 3000 * (turn + 1),
            "output_tokens": estimate(block, RATE),
        }
        events = message_events(body["model"], json.loads(json.dumps(block)), usage)
        self.billed.update(usage)
        text = "".join(events)
        if fault == "refuse":
            text = text.replace("end_turn", "refusal")
        return Response(text, media_type="text/event-stream")

    def _responses_reply(self, turn):
        move = Use(*self.steps[turn], id=f"call_{turn}") if turn < len(self.steps) else self.answer
        events = list(_response_events(move, 3000 * (turn + 1) + 10, 3000 * (turn + 1), RATE))
        output = json.loads(events[-1].partition("data:")[2])["response"]["usage"]["output_tokens"]
        self.billed.update(
            input_tokens=10, cache_read_input_tokens=3000 * (turn + 1), output_tokens=output
        )
        return Response("".join(events), media_type="text/event-stream")


def cut_off(input_tokens):
    """The usage of a reply that never gets to its end."""
    return {"input_tokens": input_tokens, "output_tokens": 0}


async def endless_reply(model):
    block = {"type": "text", "text": "and "}
    start, block_start, delta, *_ = message_events(model, block, cut_off(150_000))
    yield start + block_start
    while True:
        yield delta
        await asyncio.sleep(0.2)


def bash(command):
    return "Bash", {"command": command}
