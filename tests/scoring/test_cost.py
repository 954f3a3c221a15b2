"""What a trial costs: the user's prices, then list prices, then the agent's report."""

import json

import pytest

from pytest_clivsmcp import Tokens, Transcript, Turn
from pytest_clivsmcp.agents.hooks import Hooks
from pytest_clivsmcp.records.models import Price
from pytest_clivsmcp.records.result import Agent
from pytest_clivsmcp.scoring.measures import measure_usage
from pytest_clivsmcp.scoring.turns import Cuts, TokenTable

SONNET = "claude-sonnet-4-6"


def cost(transcript, **agent):
    return measure_usage(transcript, "live", Agent(name="a", model="m", **agent)).cost_usd


def used(model, *turns, **fields):
    turns = [Turn(model=model, tokens=tokens) for tokens in turns]
    models = {model: Tokens.sum(turn.tokens for turn in turns)}
    return Transcript(turns=turns, models=models, **{"ending": "completed"} | fields)


def parsed(*events):
    return Hooks().parse([json.dumps(event) for event in events])


def reply_start(**usage):
    message = {"id": str(usage), "model": SONNET, "usage": usage}
    return {"type": "stream_event", "event": {"type": "message_start", "message": message}}


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        (SONNET, 0.3),
        (f"anthropic/{SONNET}", 0.3),
        (f"global.anthropic.{SONNET}", 0.3),
        ("gpt-5.5", 0.5),
        ("openai/gpt-5.5", 0.5),
        ("lab/alpha", None),
        ("ollama/gpt-oss:120b-cloud", None),
    ],
)
def test_list_prices(model, dollars):
    assert cost(used(model, Tokens(input=100_000))) == dollars


def test_many_short_requests_are_not_priced_as_one_long_one():
    transcript = used("gpt-5.5", *[Tokens(input=100_000)] * 10)
    assert cost(transcript) == cost(transcript.model_copy(update={"turns": []})) == 5.0
    assert cost(used("gpt-5.5", Tokens(input=1_000_000))) > 5.0


def test_the_order_of_sources():
    transcript = used(SONNET, Tokens(input=100_000), cost_usd=0.2)
    own = {SONNET: Price(input=1, output=1, cache_read=1)}
    assert (cost(transcript, prices=own), cost(transcript, free=True)) == (0.1, 0.0)
    assert cost(transcript) == 0.3
    assert cost(used("lab/alpha", Tokens(input=100_000), cost_usd=0.2)) == 0.2
    with_side_model = transcript.models | {"claude-haiku-4-5": Tokens(input=100_000)}
    assert cost(transcript.model_copy(update={"models": with_side_model}), prices=own) == 0.2


def test_the_library_corrects_an_agent_that_prices_cache_reads_at_double():
    assert cost(used("claude-sonnet-5-5", Tokens(cache_read=100_000), cost_usd=0.02)) == 0.01


def test_the_agents_figure_stands_if_any_model_has_no_list_price():
    transcript = used(SONNET, Tokens(input=100_000), cost_usd=0.5)
    models = transcript.models | {"lab/alpha": Tokens(input=1)}
    assert cost(transcript.model_copy(update={"models": models})) == 0.5


@pytest.mark.parametrize(
    ("model", "write", "read"), [(SONNET, 3.75, 0.3), ("claude-sonnet-5-6", 2.5, 0.1)]
)
def test_a_saving_is_priced_as_the_model_prices_its_cache(model, write, read):
    turns = [Tokens(cache_write=10_000, output=2000), *[Tokens(cache_read=10_000)] * 9]
    transcript = used(model, *turns, tokens=Tokens.sum(turns))
    saving = TokenTable(transcript, None, cost(transcript)).saving(Cuts(start=1000))
    assert saving.dollars == pytest.approx((write + 9 * read) / 1000)


def test_a_reply_that_was_cut_off_is_paid_for_though_the_agent_reports_less():
    reported = {"inputTokens": 1000, "outputTokens": 0}
    transcript = parsed(
        {"type": "system", "subtype": "init", "model": SONNET},
        reply_start(input_tokens=1000),
        reply_start(input_tokens=150_000),
        {
            "type": "result",
            "terminal_reason": "aborted_streaming",
            "total_cost_usd": 0.003,
            "usage": {"input_tokens": 1000},
            "modelUsage": {SONNET: reported},
        },
    )
    assert (transcript.models[SONNET].input, cost(transcript)) == (151_000, 0.453)


def test_the_one_hour_cache_costs_twice_the_input():
    lifetimes = {"ephemeral_1h_input_tokens": 100_000}
    transcript = parsed(reply_start(cache_creation_input_tokens=100_000, cache_creation=lifetimes))
    assert (transcript.hour_cache, cost(transcript)) == (True, 0.6)


def test_opencodes_cut_turn_holds_at_least_the_one_before():
    tokens = {"input": 100_000, "output": 0, "cache": {"read": 0, "write": 0}}
    step_start = {"type": "step_start", "timestamp": 1}
    transcript = parsed(
        {"type": "clivsmcp", "subtype": "start", "agent": "opencode", "model": "gpt-5.5"},
        step_start,
        {"type": "step_finish", "part": {"reason": "tool-calls", "tokens": tokens, "cost": 0.5}},
        step_start,
    )
    assert transcript.tokens == Tokens(input=100_000, cache_read=100_000, exact=False)
    assert cost(transcript) == 0.55


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "result", "is_error": True, "stop_reason": "refusal", "result": "API Error: no"}],
        [
            {"type": "thread.started"},
            {"type": "turn.failed", "error": {"message": "Incomplete, reason: content_filter"}},
        ],
        [{"type": "error", "sessionID": "s", "error": {"name": "ContentFilterError"}}],
    ],
    ids=["claude", "codex", "opencode"],
)
def test_a_refusal_is_no_error(events):
    transcript = parsed(*events)
    assert (transcript.ending, transcript.error) == ("refused", None)
