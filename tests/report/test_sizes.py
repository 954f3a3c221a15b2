"""Tasks with a size, in the report."""

import json
import math
import random
import re

import pytest

from made_up import result, store, summary
from pytest_clivsmcp.analysis.summary import as_shown
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.result import FirstRequest, Parts
from pytest_clivsmcp.report import document
from pytest_clivsmcp.report.blocks import terminal_lines
from pytest_clivsmcp.report.sections import sizes


def trials(ratios, count=6, spread=0.03, name="count-{}", seed=0, **fields):
    """At each size, skill uses `ratio` times the tokens of mcp. With None, mcp fails."""
    rng = random.Random(seed)
    made = []
    for size, ratio in ratios.items():
        for number in range(1, count + 1):
            known = {"task": name.format(size), "size": size, "trial": number, **fields}
            tokens = 10_000 * (ratio or 1) * math.exp(rng.gauss(0, spread))
            made.append(result("skill", "clean", tokens, **known))
            made.append(result("mcp", "clean" if ratio else "failed", 10_000, **known))
    return made


def text_of(blocks):
    return " ".join(" ".join(terminal_lines(blocks)).split())


@pytest.mark.parametrize(
    ("results", "phrase"),
    [
        (
            trials({5: 2, 50: 1.5, 500: 0.3}),
            "changes between sizes 50 and 500. At 5 and 50, mcp uses fewer tokens. At 500, skill",
        ),
        (trials({500: 0.3, 50: 1, 5: 2}), "changes between sizes 5 and 500."),
        (trials({5: 2, 50: 0.5, 500: 2}), "between sizes 5 and 50, and again between sizes 50 and"),
        (trials({5: 2, 50: 3}), "is the same at every size."),
        (trials({5: 2, 50: 0.5}, count=1), "may change between sizes 5 and 50, but that could be"),
        (
            trials({5: 2, 2000: None}, count=12),
            "is not shown to change. At 5, mcp uses fewer tokens. At 2,000, no trial passed in "
            "both. At 2,000, skill is right more often.",
        ),
        (trials({5: 2, 50: 0.5}, name="n{}x"), "These are different tasks"),
    ],
)
def test_the_crossover_is_named_only_as_far_as_it_is_shown(results, phrase):
    assert phrase in text_of(sizes(summary(*results)))


@pytest.mark.parametrize(
    ("ratios", "doubt"),
    [
        ({5: 1.2, 50: 0.5}, "as measured, but not like for like"),
        ({5: 1.2, 50: 3}, "like for like, but not as measured"),
    ],
)
def test_a_change_that_built_in_tools_decide_is_not_named_as_a_fact(ratios, doubt):
    results = []
    for each in trials(ratios):
        tools = {"Bash": 3000} if each.arm == "skill" else {}
        request = FirstRequest(agent=1000, built_in_tools=tools, tool=0)
        known = {
            "first_request": request,
            "start_context": request.total,
            "parts": Parts(start=2 * request.total),
        }
        results.append(each.model_copy(update=known))
    run = summary(*results)
    assert f"may change between sizes 5 and 50, {doubt}." in text_of(sizes(run))
    assert "depends on the size" not in text_of(document.one_screen(run))


def test_a_rehearsal_goes_by_its_ratios_and_the_screen_names_the_change():
    results = trials({5: 2, 50: 0.5}, count=1, mode="rehearsal")
    screen = text_of(document.one_screen(as_shown(summary(*results, mode="rehearsal"))))
    assert "mcp used fewer tokens on count-5; skill used fewer tokens on count-50." in screen


def test_a_crossover_is_the_answer():
    screen = text_of(document.one_screen(summary(*trials({5: 2, 50: 0.5}))))
    assert "It depends on the size: mcp uses fewer tokens on count-5; skill uses fewer" in screen


def test_the_largest_sizes_of_two_tasks_make_no_series():
    results = trials({500: 2}, name="a-{}") + trials({2000: 0.5}, name="b-{}")
    assert summary(*results).sizes == []


def test_fewer_tokens_for_more_dollars_is_said():
    results = [
        each.model_copy(update={"cost_usd": 9}) if each.arm == "skill" else each
        for each in trials({5: 2, 50: 0.5})
    ]
    assert "At 50, the arm with fewer tokens cost more" in text_of(sizes(summary(*results)))


@pytest.mark.slow
def test_a_crossover_is_rarely_named_where_there_is_none():
    # The worst case: one size is sure, so a false finding at either of the others is enough.
    runs = (trials({5: 2, 50: 1, 500: 1}, count=5, spread=0.3, seed=seed) for seed in range(200))
    assert sum(bool(summary(*run).sizes[0].crossovers[0].between) for run in runs) <= 10


def test_every_format_has_the_sizes(here, capsys):
    results = trials({5: 2, 50: 1.5, 500: 0.3})
    results.append(result("baseline", "failed", task="count-5", size=5, expect="fail"))
    run = store(here / "r", results)

    def report(form):
        assert main(["report", str(run), "--format", form]) == 0
        return capsys.readouterr().out

    (series,) = json.loads(report("json"))["sizes"]
    cheaper = {"5": "mcp", "50": "mcp", "500": "skill"}
    assert series["crossovers"] == [
        {"a": "skill", "b": "mcp", "cheaper": cheaper, "between": [[50, 500]]}
    ]
    assert [point["arm"] for point in series["points"]] == ["skill", "mcp"] * 3
    assert report("csv").splitlines()[-1].endswith(",500")
    assert "## By size: count" in report("md")
    _, tokens_chart, _ = re.findall(r"(?s)<svg.*?</svg>", report("html"))
    skill, mcp = (
        [float(height) for height in re.findall(r'<text x="\S+" y="([\d.]+)%" dy=".3em"', line)]
        for line in tokens_chart.split("<g ")[1:]
    )
    assert skill[0] < skill[1] < mcp[0] == mcp[2] < skill[2]
