"""What follows from a model's name: its rate of bytes per token, and whether it is refused."""

import dataclasses
import json
from pathlib import Path

import pytest

from pytest_clivsmcp import Preparation, Readiness, SetupError
from pytest_clivsmcp.agents.claude.stream import ClaudeReader
from pytest_clivsmcp.agents.pins import CLAUDE
from pytest_clivsmcp.agents.runners import refuse_unknown_model
from pytest_clivsmcp.config.experiment import Experiment
from pytest_clivsmcp.records.models import bytes_per_token, is_claude

UNKNOWN = Readiness("claude", knows_model=False)


def test_which_models_are_claude():
    theirs = [
        "claude-sonnet-4-6",
        "us.anthropic.claude-opus-5-5",
        "sonnet",
        "opus[1m]",
        "arn:aws:x",
    ]
    assert all(map(is_claude, theirs))
    assert not any(map(is_claude, ["smol3", "gpt-5.5", "ollama/claude-like"]))


@pytest.mark.parametrize(
    ("models", "rate"),
    [
        ("claude-sonnet-4-6 claude-sonnet-4-6[1m] claude-haiku-4-5-20251001", 3.87),
        ("claude-opus-4-20250514 claude-3-7-sonnet-latest claude-sonnet-4@20250514", 3.87),
        ("anthropic/claude-sonnet-4.6 us.anthropic.claude-opus-4-6-v1:0 Claude-4.5-Sonnet", 3.87),
        ("gpt-6.2-sol ollama/claude-5-like lab/alpha", 3.87),
        ("claude-opus-4-7 claude-opus-4-10 claude-sonnet-5 claude-sonnet-5-6-20270101", 2.98),
        ("anthropic/claude-opus-4.8 global.anthropic.claude-haiku-5-5 claude-fable-5-2", 2.98),
        ("sonnet opus[1m] claude-mythos-preview", 2.98),
    ],
)
def test_claude_makes_more_tokens_from_4_7_on(models, rate):
    assert {model: bytes_per_token(model) for model in models.split()} == dict.fromkeys(
        models.split(), rate
    )


def preparation(model, npm=None, executable=None):
    experiment = Experiment(folder=Path(), arms={}, npm=npm or {})
    return Preparation.of(
        "claude", experiment, [], model=model, pays=True, executable=executable, owner=""
    )


def is_refused(preparation, readiness=UNKNOWN):
    try:
        refuse_unknown_model(CLAUDE, preparation, readiness)
    except SetupError:
        return True
    return False


@pytest.mark.parametrize(
    ("model", "directly", "by_a_gateway"),
    [
        ("claude-sonnet-9", True, True),
        ("claude-sonnet-9-1-20300101[1m]", True, True),
        ("gpt-9.1-sol", True, True),
        ("claude-team-default", True, False),
        ("gpt-oss-120b", False, False),
        ("claude-sonnet-9@20300101", False, False),
        ("us.anthropic.claude-sonnet-9", False, False),
        ("anthropic/claude-sonnet-9", False, False),
        ("ollama/qwen3", False, False),
    ],
)
def test_only_a_makers_own_name_is_refused(monkeypatch, model, directly, by_a_gateway):
    assert is_refused(preparation(model)) == directly
    for variable in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.setenv(variable, "http://127.0.0.1:1")
    assert is_refused(preparation(model)) == by_a_gateway


def test_a_model_is_refused_only_where_our_pin_would_shape_the_figures():
    model = "claude-sonnet-9"
    assert not is_refused(preparation(model, npm={CLAUDE.package: CLAUDE.version}))
    assert not is_refused(preparation(model, executable=Path("claude")))
    assert not is_refused(dataclasses.replace(preparation(model), measures_model=False))
    assert not is_refused(preparation(model), Readiness("claude", knows_model=True))
    assert not is_refused(preparation(model), Readiness("claude"))


@pytest.mark.parametrize(
    ("said", "version"),
    [
        (
            {"result": "API Error: 400 no", "api_error_code": "claude_code_version_too_old"},
            "VERSION",
        ),
        ({"result": "API Error: 400 version 2.2.0 or newer is required."}, "2.2.0"),
    ],
)
def test_too_old_an_agent_is_told_by_the_apis_code_or_its_words(said, version):
    transcript = ClaudeReader.read([json.dumps({"type": "result", "is_error": True, **said})])
    assert transcript.fatal
    assert f'npm = ["@anthropic-ai/claude-code@{version}"]' in transcript.error
