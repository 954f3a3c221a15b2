"""Which prompt, tool or reply each of a trial's tokens is charged to."""

import random

import pytest

from helpers import CASES
from pytest_clivsmcp import Surface, Tokens, ToolCall, Transcript, Turn
from pytest_clivsmcp.agents.claude.stream import ClaudeReader
from pytest_clivsmcp.scoring.turns import attribute

SURFACE = Surface(kind="cli", tools=[], commands=["pw"], servers=["notes"])


def transcript(sizes, calls=(), side=0):
    turns = [Turn(model="m", tokens=Tokens(input=context, output=out)) for context, out in sizes]
    models = {"m": Tokens.sum(turn.tokens for turn in turns), "small": Tokens(input=side)}
    return Transcript(
        turns=turns, tool_calls=calls, models=models, tokens=Tokens.sum(models.values())
    )


def total(parts):
    fields = parts.model_dump()
    return sum(fields.pop("tools").values()) + sum(fields.values())


def test_each_part_is_weighted_by_the_turns_that_carried_it():
    calls = [
        ToolCall(name="Skill", skill="s", turn=0),
        ToolCall(name="Bash", command="pw snapshot", turn=1, result_size=300),
        ToolCall(name="mcp__notes__get", turn=1, result_size=100),
        ToolCall(name="ToolSearch", turn=2),
    ]
    sizes = [(1000, 10), (1510, 20), (1930, 30), (2010, 40)]
    assert attribute(transcript(sizes, calls, side=7), SURFACE).model_dump() == {
        "start": 4 * 1000,
        "skill": 3 * 500,
        "tools": {"pw snapshot": 2 * 300, "get": 2 * 100},
        "schemas": 1 * 50,
        "output": 100 + 3 * 10 + 2 * 20 + 1 * 30,
        "side": 7,
        "remainder": 0,
    }


def test_growth_with_no_call_is_a_remainder():
    assert attribute(transcript([(100, 10), (150, 0)]), SURFACE).remainder == 40


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("pw click e5", "pw click"),
        ("pw type hello", "pw type"),
        ("pw --raw eval 'a.b'", "pw eval"),
        ("pw -s main snapshot", "pw snapshot"),
        ("pw -S work -X quit", "pw quit"),
        ("pw -C repo --no-pager log", "pw log"),
        ("pw --json list -s open", "pw list"),
        ("pw --help", "pw --help"),
        ("sleep 1; pw snapshot | head", "pw snapshot"),
        ("for a in b; do pw click $a; done", "pw click"),
        ("for a in b; do ls; done", "Bash (a script)"),
    ],
)
def test_a_shell_call_goes_by_its_subcommand(command, name):
    made = transcript([(100, 0), (150, 0)], [ToolCall(name="Bash", command=command)])
    assert attribute(made, SURFACE).tools == {name: 50}


def test_the_subcommands_of_a_chain_share_its_reply():
    call = ToolCall(name="Bash", command="pw open x && pw snapshot | head")
    parts = attribute(transcript([(100, 0), (150, 0)], [call]), SURFACE)
    assert parts.tools == {"pw open": 25, "pw snapshot": 25}


def test_the_parts_add_up_even_when_the_context_shrinks():
    rng = random.Random(1)
    for _ in range(500):
        sizes = [(rng.randrange(1, 9000), rng.randrange(300)) for _ in range(rng.randint(1, 8))]
        calls = [
            ToolCall(
                name=rng.choice("abc"),
                turn=rng.randrange(len(sizes)),
                result_size=rng.randrange(99),
            )
            for _ in range(rng.randrange(9))
        ]
        parts = attribute(made := transcript(sizes, calls, rng.randrange(50)), SURFACE)
        assert total(parts) == made.tokens.total
        assert min([parts.start, parts.output, parts.remainder, *parts.tools.values()]) >= 0


@pytest.mark.parametrize(
    "file",
    sorted(CASES.glob("claude/*scrape-ok.jsonl")),
    ids=lambda f: f.stem,
)
def test_real_streams_leave_no_remainder(file):
    read = ClaudeReader.read(file.read_text("utf-8").splitlines())
    parts = attribute(read, SURFACE)
    assert (total(parts), parts.remainder) == (read.tokens.total, 0)
