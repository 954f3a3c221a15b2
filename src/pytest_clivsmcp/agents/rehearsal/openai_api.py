"""As much of OpenAI's Responses and Chat Completions APIs as agents use."""

import json
import secrets
from collections.abc import Callable, Iterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .player import Move, Use
from .usage import Json, estimate, estimate_with_pictures

TOOL_SEARCH = "tool_search"
# The API caches prefixes by itself: from this length, and in these steps.
_SHORTEST_CACHED, _CACHE_STEP = 1024, 128


def openai_api(answer: Callable[[Json], Move]) -> Starlette:
    """An API whose model replies to each request with the one move that `answer` gives."""
    earlier = 0

    async def complete(request: Request) -> Response:
        nonlocal earlier
        body = await request.json()
        size = prompt_size(body)
        cached = min(earlier, size) // _CACHE_STEP * _CACHE_STEP * (earlier >= _SHORTEST_CACHED)
        earlier = size
        events = _response_events if "input" in body else _chat_events
        text = "".join(events(answer(body), size, cached))
        return Response(text, media_type="text/event-stream")

    paths = ("/v1/responses", "/v1/chat/completions")
    return Starlette(routes=[Route(path, complete, methods=["POST"]) for path in paths])


def prompt_size(request: Json) -> int:
    """Items' ids are not shown to the model."""
    items = [*request.get("input", []), *request.get("messages", [])]
    shown = [{key: value for key, value in item.items() if key != "id"} for item in items]
    return estimate_with_pictures([request.get("instructions"), request.get("tools"), shown])


def _response_events(move: Move, size: int, cached: int) -> Iterator[str]:
    item: Json
    if not isinstance(move, Use):
        item = {"type": "message", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": move}]
    elif move.name == TOOL_SEARCH:
        item = {"type": "tool_search_call", "execution": "client", "arguments": move.input}
    elif isinstance(move.input, str):
        item = {"type": "custom_tool_call", "name": move.name, "input": move.input}
    else:
        item = {"type": "function_call", "name": move.name, "arguments": json.dumps(move.input)}
    if isinstance(move, Use):
        item |= {"call_id": move.id} | ({"namespace": move.namespace} if move.namespace else {})
    usage = {
        "input_tokens": size,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": estimate(item),
        "total_tokens": size + estimate(item),
    }
    response = {"id": f"resp_{secrets.token_hex(12)}"}
    events: dict[str, Json] = {
        "response.created": {"response": response},
        "response.output_item.done": {"item": item},
        "response.completed": {"response": response | {"usage": usage}},
    }
    for name, fields in events.items():
        yield f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"


def _chat_events(move: Move, size: int, cached: int) -> Iterator[str]:
    delta: Json = {"content": move}
    if isinstance(move, Use):
        function = {"name": move.name, "arguments": json.dumps(move.input)}
        delta = {
            "tool_calls": [{"index": 0, "id": move.id, "type": "function", "function": function}]
        }
    usage = {
        "prompt_tokens": size,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": estimate(delta),
    }
    reason = "tool_calls" if isinstance(move, Use) else "stop"
    for chunk in (
        {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
    ):
        yield f"data: {json.dumps(chunk)}\n\n"
    yield "data: [DONE]\n\n"
