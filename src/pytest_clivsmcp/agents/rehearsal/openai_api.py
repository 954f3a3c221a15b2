"""As much of OpenAI's Responses and Chat Completions APIs as agents use."""

import json
import secrets
from collections.abc import Callable, Iterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .player import Move, Use
from .sse import MEDIA_TYPE, data_event, named_event
from .usage import Json, estimate, estimate_with_pictures

TOOL_SEARCH = "tool_search"
# The API caches prefixes by itself: from this many tokens, and in these steps.
_SHORTEST_CACHED = 1024
_CACHE_STEP = 128


def openai_api(answer: Callable[[Json], Move], rate: float) -> Starlette:
    """Return an API whose model replies to each request with the one move that `answer` gives."""
    previous_size = 0

    async def complete(request: Request) -> Response:
        nonlocal previous_size
        body = await request.json()
        size = prompt_size(body, rate)
        cached = _cached_tokens(size, previous_size)
        previous_size = size
        move = answer(body)
        if "input" in body:
            events = _response_events(move, size, cached, rate)
        else:
            events = _chat_events(move, size, cached, rate)
        return Response("".join(events), media_type=MEDIA_TYPE)

    paths = ("/v1/responses", "/v1/chat/completions")
    return Starlette(routes=[Route(path, complete, methods=["POST"]) for path in paths])


def prompt_size(request: Json, rate: float) -> int:
    """Estimate the input tokens of a request to either API."""
    items = []
    for item in [*request.get("input", []), *request.get("messages", [])]:
        # An item's id is not shown to the model.
        items.append({key: value for key, value in item.items() if key != "id"})
    return estimate_with_pictures([request.get("instructions"), request.get("tools"), items], rate)


def _cached_tokens(size: int, previous_size: int) -> int:
    """Return how much of a request is read from the cache, if it begins with the previous one."""
    if previous_size < _SHORTEST_CACHED:
        return 0
    whole_steps = min(previous_size, size) // _CACHE_STEP
    return whole_steps * _CACHE_STEP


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
    yield named_event("response.created", response={"id": response_id})
    yield named_event("response.output_item.done", item=item)
    yield named_event("response.completed", response={"id": response_id, "usage": usage})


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
    yield data_event({"choices": [first_choice]})
    yield data_event({"choices": [last_choice], "usage": usage})
    yield "data: [DONE]\n\n"
