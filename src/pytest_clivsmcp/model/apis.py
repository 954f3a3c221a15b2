"""The scripted model's APIs: as much of Anthropic's and OpenAI's as the three agents use.

Each replies to a request with the one move that `answer` gives. `rate` is the bytes per token.
"""

import json
import secrets
from collections.abc import Callable, Iterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .player import Move, Use
from .usage import Json, PromptCache, estimate, estimate_with_pictures

_MEDIA_TYPE = "text/event-stream"

TOOL_SEARCH = "tool_search"
# OpenAI caches prefixes by itself: from this many tokens, and in these steps.
_SHORTEST_CACHED = 1024
_CACHE_STEP = 128


def messages_api(answer: Callable[[Json], Move], rate: float) -> Starlette:
    cache = PromptCache(rate)

    async def messages(request: Request) -> Response:
        body = await request.json()
        move = answer(body)
        block: Json
        if isinstance(move, Use):
            block = {"type": "tool_use", "id": move.id, "name": move.name, "input": move.input}
        else:
            block = {"type": "text", "text": move}
        usage = cache.bill(body) | {"output_tokens": estimate(block, rate)}
        events = message_events(body["model"], block, usage)
        return Response("".join(events), media_type=_MEDIA_TYPE)

    async def count_tokens(request: Request) -> Response:
        billed = PromptCache(rate).bill(await request.json())
        return JSONResponse({"input_tokens": sum(billed.values())})

    return Starlette(
        routes=[
            Route("/v1/messages", messages, methods=["POST"]),
            Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
        ]
    )


def message_events(model: str, block: Json, usage: dict[str, int]) -> Iterator[str]:
    """Yield the server-sent events of a message that has one content block."""
    empty_block: Json
    if block["type"] == "tool_use":
        empty_block = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        stop_reason = "tool_use"
    else:
        empty_block = block | {"text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
        stop_reason = "end_turn"
    message = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "usage": usage | {"output_tokens": 1},
    }
    final_usage = {"output_tokens": usage["output_tokens"]}
    yield _named_event("message_start", message=message)
    yield _named_event("content_block_start", index=0, content_block=empty_block)
    yield _named_event("content_block_delta", index=0, delta=delta)
    yield _named_event("content_block_stop", index=0)
    yield _named_event("message_delta", delta={"stop_reason": stop_reason}, usage=final_usage)
    yield _named_event("message_stop")


def openai_api(answer: Callable[[Json], Move], rate: float) -> Starlette:
    previous_size = 0

    async def complete(request: Request) -> Response:
        nonlocal previous_size
        body = await request.json()
        size = prompt_size(body, rate)
        cached = 0
        if previous_size >= _SHORTEST_CACHED:  # we take it that the request begins with that one
            cached = min(previous_size, size) // _CACHE_STEP * _CACHE_STEP
        previous_size = size
        move = answer(body)
        if "input" in body:
            events = _response_events(move, size, cached, rate)
        else:
            events = _chat_events(move, size, cached, rate)
        return Response("".join(events), media_type=_MEDIA_TYPE)

    paths = ("/v1/responses", "/v1/chat/completions")
    return Starlette(routes=[Route(path, complete, methods=["POST"]) for path in paths])


def prompt_size(request: Json, rate: float) -> int:
    """Estimate the input tokens of a request to either of OpenAI's APIs."""
    items = []
    for item in [*request.get("input", []), *request.get("messages", [])]:
        # An item's id is not shown to the model.
        items.append({key: value for key, value in item.items() if key != "id"})
    return estimate_with_pictures([request.get("instructions"), request.get("tools"), items], rate)


def _response_events(move: Move, size: int, cached: int, rate: float) -> Iterator[str]:
    """Yield the events with which the Responses API would stream a move."""
    item = _output_item(move)
    output_tokens = estimate(item, rate)
    usage = {
        "input_tokens": size,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": output_tokens,
        "total_tokens": size + output_tokens,
    }
    response_id = f"resp_{secrets.token_hex(12)}"
    yield _named_event("response.created", response={"id": response_id})
    yield _named_event("response.output_item.done", item=item)
    yield _named_event("response.completed", response={"id": response_id, "usage": usage})


def _output_item(move: Move) -> Json:
    """Return a move as an item of the Responses API."""
    if not isinstance(move, Use):
        content = [{"type": "output_text", "text": move}]
        return {"type": "message", "role": "assistant", "content": content}
    item: Json
    if move.name == TOOL_SEARCH:
        item = {"type": "tool_search_call", "execution": "client", "arguments": move.input}
    elif isinstance(move.input, str):
        item = {"type": "custom_tool_call", "name": move.name, "input": move.input}
    else:
        item = {"type": "function_call", "name": move.name, "arguments": json.dumps(move.input)}
    item["call_id"] = move.id
    if move.namespace:
        item["namespace"] = move.namespace
    return item


def _chat_events(move: Move, size: int, cached: int, rate: float) -> Iterator[str]:
    """Yield the events with which the Chat Completions API would stream a move."""
    delta: Json
    if isinstance(move, Use):
        function = {"name": move.name, "arguments": json.dumps(move.input)}
        call = {"index": 0, "id": move.id, "type": "function", "function": function}
        delta = {"tool_calls": [call]}
        finish_reason = "tool_calls"
    else:
        delta = {"content": move}
        finish_reason = "stop"
    usage = {
        "prompt_tokens": size,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": estimate(delta, rate),
    }
    first_choice = {"index": 0, "delta": {"role": "assistant", **delta}}
    last_choice = {"index": 0, "delta": {}, "finish_reason": finish_reason}
    yield _data_event({"choices": [first_choice]})
    yield _data_event({"choices": [last_choice], "usage": usage})
    yield "data: [DONE]\n\n"


def _named_event(name: str, **fields: object) -> str:
    """Return an event that has its name both in its header and as the `type` of its data."""
    return f"event: {name}\n" + _data_event({"type": name, **fields})


def _data_event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"
