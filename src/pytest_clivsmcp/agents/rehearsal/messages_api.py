"""As much of Anthropic's Messages API as Claude Code uses."""

import json
import secrets
from collections.abc import Callable, Iterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .player import Move, Use
from .sse import MEDIA_TYPE, named_event
from .usage import Json, PromptCache, estimate


def messages_api(answer: Callable[[Json], Move], rate: float) -> Starlette:
    """Return an API whose model replies to each request with the one move that `answer` gives."""
    cache = PromptCache(rate)

    async def messages(request: Request) -> Response:
        body = await request.json()
        block = _content_block(answer(body))
        usage = cache.bill(body) | {"output_tokens": estimate(block, rate)}
        events = message_events(body["model"], block, usage)
        return Response("".join(events), media_type=MEDIA_TYPE)

    async def count_tokens(request: Request) -> Response:
        billed = PromptCache(rate).bill(await request.json())
        return JSONResponse({"input_tokens": sum(billed.values())})

    return Starlette(
        routes=[
            Route("/v1/messages", messages, methods=["POST"]),
            Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
        ]
    )


def _content_block(move: Move) -> Json:
    """Return a move as a content block of the Messages API."""
    if isinstance(move, Use):
        return {"type": "tool_use", "id": move.id, "name": move.name, "input": move.input}
    return {"type": "text", "text": move}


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
    yield named_event("message_start", message=message)
    yield named_event("content_block_start", index=0, content_block=empty_block)
    yield named_event("content_block_delta", index=0, delta=delta)
    yield named_event("content_block_stop", index=0)
    yield named_event("message_delta", delta={"stop_reason": stop_reason}, usage=final_usage)
    yield named_event("message_stop")
