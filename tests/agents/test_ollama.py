"""Finding Ollama, and reading the token counts of its models."""

import json
import socket

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from helpers import CASES
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.agents import ollama
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.model.replies import at_the_end, read_anthropic_usage

STREAMS = CASES / "ollama"


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8000", "http://127.0.0.1:8000"),
        (' "box:8000" ', "http://box:8000"),
        ("box", "http://box:11434"),
        ("http://box", "http://box:80"),
        ("https://box/ollama/", "https://box:443/ollama"),
        ("::1", "http://[::1]:11434"),
        ("[::]:8000", "http://[::1]:8000"),
    ],
)
def test_the_address_is_read_as_ollamas_client_reads_it(monkeypatch, given, address):
    monkeypatch.setenv("OLLAMA_HOST", given)
    assert ollama.address() == address


def test_other_ways_to_give_the_address(monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", "http://box:8000/v1/")
    assert ollama.address() == "http://box:8000"
    monkeypatch.setenv("OLLAMA_HOST", "box:port")
    with pytest.raises(SetupError, match="OLLAMA_HOST is 'box:port'"):
        ollama.address()


def test_a_server_that_is_down_or_another_is_named(monkeypatch, serve):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f":{unused.getsockname()[1]}")
        with pytest.raises(SetupError, match="start it with `ollama serve`"):
            ollama._ask("POST", "/api/show", "small")
    page = Starlette(routes=[Route("/{any:path}", lambda request: Response("<html>"))])
    monkeypatch.setenv("OLLAMA_HOST", serve(page))
    with pytest.raises(SetupError, match="is not Ollama"):
        ollama._ask("GET", "/api/ps", "small")


@pytest.mark.parametrize(
    ("end", "context"),
    [
        ({"input_tokens": 1529}, 1529),
        ({"input_tokens": 29, "cache_read_input_tokens": 1500}, 1529),
        ({"input_tokens": 0}, 1582),
        ({}, 1582),
    ],
)
def test_the_count_at_a_replys_end_replaces_the_estimate_at_its_start(end, context):
    tokens = at_the_end(read_anthropic_usage({"input_tokens": 1582}), end | {"output_tokens": 20})
    assert (tokens.context, tokens.output) == (context, 20)


@pytest.mark.parametrize("name", sorted(file.stem for file in STREAMS.glob("*.jsonl")))
def test_a_real_models_transcript_gives_the_servers_counts(name, capsys):
    expected = json.loads((STREAMS / "expected.json").read_text())[name]
    flags = ["--commands", "git", "--server", "git", "--json"]
    assert main(["audit", str(STREAMS / f"{name}.jsonl"), *flags]) == 0
    found, replies = json.loads(capsys.readouterr().out), expected["replies"]
    assert found["tokens"]["total"] == sum(reply["input"] + reply["output"] for reply in replies)
    assert (found["turns"], found["start_context"]) == (len(replies), replies[0]["input"])
    assert (found["tokens"]["exact"], found["used"]) == (True, expected["used"])
