"""The scripted model: its turns, and how it counts tokens."""

import base64
import struct
from pathlib import Path

from pytest_clivsmcp import Shell, Surface
from pytest_clivsmcp.agents.claude.translator import ClaudeTranslator
from pytest_clivsmcp.model.player import Player
from pytest_clivsmcp.model.script import ArmName
from pytest_clivsmcp.model.usage import PromptCache

MARK = {"cache_control": {"type": "ephemeral"}}


def text(tokens, **more):
    return {"type": "text", "text": "x" * (round(tokens * 3.87) - 30), **more}


def request(*content, tools=()):
    return {
        "tools": list(tools),
        "system": [text(1000, **MARK)],
        "messages": [{"content": list(content)}],
    }


def billed(cache, body):
    usage = cache.bill(body)
    kinds = ("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens")
    return tuple(round(usage[kind], -2) for kind in kinds)


def test_a_cached_prefix_is_read_and_the_rest_written():
    cache = PromptCache(3.87)
    assert billed(cache, request(text(200, **MARK), text(100))) == (0, 1200, 100)
    assert billed(cache, request(text(200), text(300, **MARK))) == (1200, 300, 0)
    assert billed(cache, request(text(400, **MARK))) == (1000, 400, 0)
    tool = {"name": "new", "description": "x" * 387}
    assert billed(cache, request(text(400, **MARK), tools=[tool])) == (0, 1500, 0)


def test_a_deferred_schema_counts_where_it_is_loaded():
    cache, tool = PromptCache(3.87), {"name": "t", "description": "x" * 1935, "defer_loading": True}
    assert billed(cache, request(tools=[tool])) == (0, 1000, 0)
    found = {
        "type": "tool_result",
        "content": [{"type": "tool_reference", "tool_name": "t"}],
        **MARK,
    }
    assert billed(cache, request(found, tools=[tool])) == (1000, 500, 0)


def test_a_picture_counts_by_its_pixels():
    picture = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1000, 750) + bytes(500_000)
    image = {"type": "image", "source": {"data": base64.b64encode(picture).decode()}}
    assert billed(PromptCache(3.87), request(image)) == (0, 1000, 1000)


def test_a_repeated_request_does_not_advance_the_script():
    def script(prompt, arm):
        return (yield Shell("one")).text

    player = Player(
        script, "", ArmName.of("a", "cli"), ClaudeTranslator(Surface(kind="cli", tools=[]), Path())
    )
    call = player.answer(request())
    assert player.answer(request()) == call
    reply = "hi\n\n<system-reminder>\nnoise\n</system-reminder>"
    answered = request({"type": "tool_result", "tool_use_id": call.id, "content": reply})
    assert player.answer(answered) == player.answer(answered) == "hi"
