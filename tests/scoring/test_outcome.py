"""Deciding an outcome, and putting a result together."""

import dataclasses

import pytest

from pytest_clivsmcp import AgentExit, Result, Transcript
from pytest_clivsmcp.records.result import Check
from pytest_clivsmcp.records.transcript import ToolCall
from pytest_clivsmcp.scoring.measures import CallVerdicts, Usage
from pytest_clivsmcp.scoring.results import Evidence, OutcomeDetails, decide_outcome

A_PASS = Evidence(
    transcript=Transcript(ending="completed"),
    ending=AgentExit(),
    time_limit=100,
    error=None,
    ended_by=None,
    in_surface=True,
    checks=[],
    failure=None,
    failure_notes=lambda: ["note: a hint"],
)
ONE_OF_TWO = [Check(name="a", ok=True), Check(name="b", ok=False)]
TIMED_OUT = AgentExit(timed_out=True)


@pytest.mark.parametrize(
    ("changes", "outcome", "score", "text"),
    [
        ({}, "clean", 1, None),
        ({"in_surface": False}, "escaped", 1, None),
        ({"failure": "wrong", "in_surface": False}, "failed", 0, "wrong\nnote: a hint"),
        ({"checks": ONE_OF_TWO}, "failed", 1 / 2, "check not met: b\nnote: a hint"),
        (
            {"checks": ONE_OF_TWO, "failure": "x"},
            "failed",
            1 / 3,
            "check not met: b\nx\nnote: a hint",
        ),
        ({"ended_by": "too long", "failure": "x"}, "failed", 0, "too long"),
        ({"ending": TIMED_OUT}, "timeout", 0, "the agent was stopped at the limit of 100 s"),
        ({"ending": TIMED_OUT, "error": "no API"}, "error", None, "no API"),
    ],
)
def test_what_decides_the_outcome(changes, outcome, score, text):
    decided = decide_outcome(dataclasses.replace(A_PASS, **changes))
    assert (decided.outcome, decided.score) == (outcome, score)
    assert (decided.detail or decided.error) == text


@pytest.mark.parametrize(
    ("calls", "ending"),
    [
        ([], "70 s, starting up or waiting for the model"),
        ([ToolCall(name="Bash", result="ok")], "70 s, waiting for the model"),
        ([ToolCall(name="Script", own_name="exec")], "70 s, waiting for the model"),
    ],
)
def test_a_stall_blames_the_model_only_if_the_agent_was_waiting_for_it(calls, ending):
    stall = AgentExit(timed_out=True, silent_seconds=70)
    evidence = dataclasses.replace(A_PASS, ending=stall, transcript=Transcript(tool_calls=calls))
    first_sentence = decide_outcome(evidence).detail.split(".")[0]
    assert first_sentence.endswith(f"in a stall: silent for {ending}")


def test_a_timeout_names_the_call_that_hung():
    calls = [ToolCall(name="Read", result="ok"), ToolCall(name="Bash", command="notes sync")]
    evidence = dataclasses.replace(
        A_PASS, ending=TIMED_OUT, transcript=Transcript(tool_calls=calls)
    )
    assert decide_outcome(evidence).detail.endswith("100 s, waiting for call 2, Bash notes sync")


@pytest.mark.parametrize("part", [OutcomeDetails, Usage, CallVerdicts])
def test_every_field_of_a_part_is_a_field_of_a_result(part):
    assert {field.name for field in dataclasses.fields(part)} <= set(Result.model_fields)
