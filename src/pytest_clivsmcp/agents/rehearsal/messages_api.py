"""As much of Anthropic's Messages API as Claude Code uses."""

import json
import secrets
from collections.abc import Callable, Iterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .player import Move, Use
from .usage import Json, PromptCache, estimate


def messages_api(answer: Callable[[Json], Move]) -> Starlette:
    """An API whose model replies to each request with the one move that `answer` gives."""
    cache = PromptCache()

    async def messages(request: Request) -> Response:
        body = await request.json()
        block: Json = {"type": "text", "text": (move := answer(body))}
        if isinstance(move, Use):
            block = {"type": "tool_use", "id": move.id, "name": move.name, "input": move.input}
        events = message_events(body["model"], block, cache.bill(body))
        return Response("".join(events), media_type="text/event-stream")

    async def count_tokens(request: Request) -> Response:
        billed = PromptCache().bill(await request.json())
        return JSONResponse({"input_tokens": sum(billed.values())})

    return Starlette(
        routes=[
            Route("/v1/messages", messages, methods=["POST"]),
            Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
        ]
    )


def message_events(model: str, block: Json, usage: dict[str, int]) -> Iterator[str]:
    """One message as server-sent events."""
    empty: Json
    if block["type"] == "tool_use":
        empty, stop_reason = block | {"input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        empty, stop_reason = block | {"text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": block["text"]}
    message = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "usage": usage | {"output_tokens": 1},
    }
    events: dict[str, Json] = {
        "message_start": {"message": message},
        "content_block_start": {"index": 0, "content_block": empty},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {
            "delta": {"stop_reason": stop_reason},
            "usage": {"output_tokens": estimate(block)},
        },
        "message_stop": {},
    }
    for name, fields in events.items():
        yield f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"
