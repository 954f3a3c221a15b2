"""The plain answer, and the one screen that a run ends with."""

import random
import re

import pytest

from made_up import result, simulated, store, summary, tool_use
from pytest_clivsmcp.analysis.summary import as_shown
from pytest_clivsmcp.cli import COMMANDS, main
from pytest_clivsmcp.records.result import Agent, Parts
from pytest_clivsmcp.records.tools import Definition
from pytest_clivsmcp.report import document
from pytest_clivsmcp.report.answer import decision
from pytest_clivsmcp.report.blocks import terminal_lines
from pytest_clivsmcp.report.overview import caveats


def trials(arm, turns, replies=0, outcomes=("clean",) * 6, **fields):
    """Trials whose every turn carries 1,000 tokens, give or take a little, and these replies."""
    made = []
    for number, outcome in enumerate(outcomes, 1):
        start = 1000 + (20 * (number % 3) if arm == "skill" else 0)
        parts = Parts(start=start * turns, tools={"get": replies * turns})
        known = {"parts": parts, "start_context": start, "turns": turns, "trial": number}
        made.append(result(arm, outcome, (start + replies) * turns, **known | fields))
    return made


def said(*results, **fields):
    whole = as_shown(summary(*results, **fields))
    return decision(whole.answer, whole).sentence


@pytest.mark.parametrize(
    ("skill", "mcp", "expected"),
    [
        (
            trials("skill", 7),
            trials("mcp", 9),
            "skill used 21% fewer tokens, 7,140 a trial against 9,000, mostly because it took "
            "fewer turns.",
        ),
        (
            trials("skill", 5, replies=1000),
            trials("mcp", 5),
            "mcp used 50% fewer tokens, 5,000 a trial against 10,100, mostly because its tool's "
            "replies were shorter.",
        ),
        (trials("skill", 5), trials("mcp", 5), "mcp used 5,000 tokens a trial and skill 5,100."),
        (
            trials("skill", 5, cost_usd=0.9),
            trials("mcp", 9),
            "In dollars, skill cost $0.900 a trial and mcp $0.500.",
        ),
        (
            trials("skill", 5, outcomes=["failed"] * 12),
            trials("mcp", 5, outcomes=["clean"] * 12),
            "mcp was right in 12 of 12 trials and skill in 0 of 12.",
        ),
        (
            trials("skill", 5, outcomes=["clean", "failed"]),
            trials("mcp", 9, outcomes=["clean", "clean"]),
            "Cannot tell yet which is right more often. skill was right in 1 of 2 trials and mcp",
        ),
        (trials("skill", 5), [], "no two working arms to compare. skill was right in 6 of 6"),
    ],
)
def test_the_answer_in_plain_words(skill, mcp, expected):
    assert expected in said(*skill, *mcp)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("form", ["terminal", "md", "html"])
def test_a_rehearsal_has_no_interval_or_forecast(tmp_path, capsys, form, count):
    results = []
    for tier in (1, 2):
        fields = {"outcomes": ["clean"] * count, "mode": "rehearsal", "task": f"t{tier}"}
        results += trials("skill", 7, tier=tier, **fields) + trials("mcp", 9, tier=tier, **fields)
    main(["report", str(store(tmp_path, results, mode="rehearsal")), "--format", form])
    text = " ".join(capsys.readouterr().out.split("</style>", 1)[-1].split())
    assert re.search(r"With these scripts, .*skill used 2\d% fewer tokens, .* mostly because", text)
    assert "It cannot show how a model behaves" in text
    advice = r"interval\b|intervals[ ,]|cannot tell|too early|more trials"
    advice += r"|between \d|\(\d[\d.]*-\d|whisker"
    assert re.findall(advice, text) == []


def test_only_lesser_troubles_give_way_on_a_full_screen():
    arms = ("terminalcp-with-its-cli", "the-mcp-server-version-2", "tmux")
    results = simulated(random.Random(1), arms=arms, unclean=0.3, trials=2)
    escape = {"name": "Bash", "verdict": "out", "reason": "starts curl " * 30}
    long = "a long cause " * 50
    for number, outcome in enumerate(["error", "timeout", "escaped", "failed"], 3):
        fields = {"error": long, "detail": long, "tool_calls": [escape], "gaps": ["a gap"]}
        fields |= {"claim": "success", "tool_use": tool_use(get=900), "task": "t0"}
        results += [result(arm, outcome, trial=number, **fields) for arm in arms]
    unused = [Definition(name=f"tool_{n}" * 4, kind="mcp", start_tokens=99) for n in range(30)]
    made = summary(*results, definitions=dict.fromkeys(arms, unused))
    lines = list(terminal_lines(document.one_screen(made)))
    text = " ".join(lines)
    for phrase in ("(3) ", "3 trials ended in an error", "so it drops", "more kinds of trouble"):
        assert phrase in text
    assert "Claimed success" not in text
    assert sum(line.startswith(arms) and "$" in line and " of " in line for line in lines) >= 3
    assert "What went wrong" in lines


def test_what_holds_only_zeros_is_left_out():
    lines = terminal_lines(document.blocks(summary(*trials("skill", 7), *trials("mcp", 9))))
    absent = r"timeouts|errors|Escapes|escaped|went wrong|remainder|side models|skill text"
    assert re.findall(absent, "\n".join(lines)) == []


def test_arms_that_are_shown_apart_are_averaged_over_the_same_tasks():
    results = trials("skill", 5, outcomes=["failed"]) + trials("mcp", 5, outcomes=["clean"])
    made = summary(*results, *trials("mcp", 50, task="mcp_only"))
    assert [(side.arm, side.tasks) for side in made.breakdowns] == [
        ("skill", ["a"]),
        ("mcp", ["a"]),
    ]


@pytest.mark.slow
def test_a_run_ends_with_the_screen_and_a_failure_is_shown_once(stubbed):
    stubbed.tasks("""
        def test_a(trial):
            answer = "It is " + "teal, " * 60 + "I think."
            assert "ochre" in ask(trial, answer=answer).answer
    """)
    done = stubbed.run("--arm", "skill,mcp", "--trials", "2", "--clivsmcp-html")
    failure = re.split(r"_+ test_a\S+ _+", done.out)[1]
    assert (failure.count("teal"), "assert 'ochre' in <the answer>\n" in failure) == (60, True)
    assert ("where" in failure, "Captured log" in failure) == (False, False)
    assert re.search(r'test_tasks.py:\d+: assert "ochre" in ask', failure)
    assert "Transcript" not in done.out
    screen = done.out[done.out.index("notes, run r (live)") :]
    assert len(screen.splitlines()) <= 40
    assert "skill was right in 0 of 2 trials and mcp" in " ".join(screen.split())
    assert "full report: clivsmcp report notes/runs/r\n" in screen
    assert ("Validity" in screen, "FAILED" in screen) == (False, False)
    assert "Validity" in stubbed.run("--arm", "skill,mcp", "--trials", "2", "-v").out


def test_the_help_has_every_command_in_a_group(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    text = capsys.readouterr().out
    assert re.findall(r"^  ([a-z-]+)  +\w", text.partition("positional")[0], re.M) == list(COMMANDS)
    assert text.index("get started:") < text.index("  init") < text.index("look closer:")


def test_the_screen_says_what_the_agent_did_to_the_tool():
    agent = Agent(name="codex", model="m", code_mode=True)
    skill = Definition(name="the skill", kind="skill", text="x" * 900, text_cut=400)
    results = trials("skill", 7, unread_instructions=["AGENTS.md"]) + trials("mcp", 9)
    whole = summary(*results, agent=agent, definitions={"skill": [skill]})
    said = " ".join(block.text for block in caveats(whole))
    assert "Code mode: codex has m call MCP tools" in said
    assert "Arm skill: cut by the agent: loading the skill gives the model only about 500" in said
    assert "did not load AGENTS.md" in said
