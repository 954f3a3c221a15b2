"""clivsmcp report RUN RUN"""

import csv
import io
import json
import random
from pathlib import Path

import pytest

import made_up
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.result import Agent


def run_of(folder, name, ratio, trials=8, **fields):
    agent = Agent(name=name, model="m")
    results = made_up.simulated(random.Random(1), ratio=ratio, trials=trials, unclean=0)
    results = [result.model_copy(update={"agent": agent}) for result in results]
    return str(made_up.store(folder / name, results, agent=agent, **fields))


def report(capsys, *arguments):
    assert main(["report", *arguments]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("ratio", "trials", "holds", "sentence"),
    [
        (3, 8, True, "The verdict holds in all 2 runs: mcp is better."),
        (0.5, 8, False, "mcp is better in claude with m; skill is better in codex"),
        (3, 1, None, "Cannot tell whether the runs agree: mcp is better in claude"),
    ],
)
def test_each_run_keeps_its_own_verdict(tmp_path, capsys, ratio, trials, holds, sentence):
    runs = [run_of(tmp_path, "claude", 2), run_of(tmp_path, "codex", ratio, trials)]
    both = json.loads(report(capsys, *runs, "--format", "json"))
    assert both["runs"] == [json.loads(report(capsys, run, "--format", "json")) for run in runs]
    (verdict,) = both["verdicts"]
    assert verdict["holds"] is holds and sentence in verdict["sentence"]
    for form in ("terminal", "md", "html"):
        assert sentence in " ".join(report(capsys, *runs, "--format", form).split())
    rows = csv.DictReader(io.StringIO(report(capsys, *runs, "--format", "csv")))
    assert [row["agent"] for row in rows] == ["claude"] * 96 + ["codex"] * 12 * trials


def test_arms_in_another_order_do_not_turn_a_ratio_over(tmp_path, capsys):
    runs = [run_of(tmp_path, "claude", 2), run_of(tmp_path, "codex", 2)]
    file = Path(runs[1], "run.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"arm_order": ["mcp", "skill"]}))
    both = json.loads(report(capsys, *runs, "--format", "json"))
    assert len({run["verdicts"][0]["tokens"]["ratio"] for run in both["runs"]}) == 1


@pytest.mark.parametrize("fields", [{"mode": "rehearsal"}, {"experiment": "other"}])
def test_unlike_runs_are_refused(tmp_path, capsys, fields):
    runs = [run_of(tmp_path, "claude", 2), run_of(tmp_path, "codex", 2, **fields)]
    assert main(["report", *runs]) == 2
    assert "must be of one kind" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "labels"),
    [(("v1", "v2"), "v1; skill is better in v2"), (("r", "r"), "in b/")],
)
def test_runs_of_one_model_go_by_their_names_or_folders(tmp_path, capsys, names, labels):
    runs = [
        run_of(tmp_path / "a", "claude", 2, run=names[0]),
        run_of(tmp_path / "b", "claude", 0.5, run=names[1]),
    ]
    assert labels in " ".join(report(capsys, *runs).split())
