"""A run that a release stored opens whole, and every command that only reads still works on it."""

import json
import shutil

import pytest

from helpers import CASES
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.base import RULES_VERSION
from pytest_clivsmcp.store.run_folder import RunFolder

# Each run's trials, and the attempts, dollars and token ratio in its own release's report.
RUNS = {
    "format-1": (4, 5, 0.05, 2.0),
    "releases/670b582": (2, 2, 0.06323, 1.71052),
    "releases/85ea9ed": (2, 2, 0.06946, 1.62251),
}


@pytest.fixture(params=RUNS)
def name(request):
    return request.param


@pytest.fixture
def run(name, tmp_path):
    return RunFolder.open(shutil.copytree(CASES / name, tmp_path / "run"))


def holds(new, old):
    """Later versions may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_it_opens_whole(name, run):
    results, problems = run.results()
    assert (len(results), problems) == (RUNS[name][0], [])
    files = [run.settings_file, *(run.slot(r.key).result for r in results), *run.attempt_files()]
    for record, file in zip(
        [run.settings(), *results, *run.earlier_attempts()], files, strict=True
    ):
        assert holds(record.model_dump(mode="json"), json.loads(file.read_bytes())), file


def test_its_report_keeps_its_figures(name, run, capsys):
    assert main(["report", str(run.path), "--format", "json"]) == 0
    report = json.loads(capsys.readouterr().out)
    figures = (report["attempts"], report["spent_usd"], report["verdicts"][0]["tokens"]["ratio"])
    assert figures == pytest.approx(RUNS[name][1:], abs=1e-5)
    for form in ("terminal", "md", "html", "csv"):
        assert main(["report", str(run.path), "--format", form]) == 0
        assert "skill" in capsys.readouterr().out


def test_it_exports(name, run):
    assert main(["export", str(run.path)]) == 0
    trajectories = [json.loads(file.read_bytes()) for file in run.path.glob("atif/*/*/*.json")]
    assert len(trajectories) == RUNS[name][0]
    assert all(len(trajectory["steps"]) > 1 for trajectory in trajectories)


def test_it_compares_by_tool_with_no_step_before(run, capsys):
    main(["compare", str(run.path), str(run.path), "--format", "json"])
    compared = json.loads(capsys.readouterr().out)
    assert [arm["tokens"]["ratio"] for arm in compared["arms"]] == [1, 1]
    assert all(task["tool_tokens"]["old"] is not None for task in compared["tasks"])


def test_it_is_recomputed_to_the_same_figures(name, run, capsys):
    before, _ = run.results()
    assert main(["recompute", str(run.path)]) == 0
    assert f"recomputed {RUNS[name][0]} trials" in capsys.readouterr().out
    for old, new in zip(before, run.results()[0], strict=True):
        assert (new.outcome, new.tokens) == (old.outcome, old.tokens)
        assert new.cost_usd == pytest.approx(old.cost_usd)
    assert {arm.surface.rules_version for arm in run.settings().arms.values()} == {RULES_VERSION}


def test_other_rules_are_replaced_in_the_whole_run_or_not_at_all(tmp_path, capsys):
    run = RunFolder.open(shutil.copytree(CASES / "releases/670b582", tmp_path / "run"))
    slot = next(slot for slot in run.slots() if slot.key.arm == "skill")
    heredoc = json.dumps("stock lookup \"$(cat <<'EOF'\nnails\nEOF\n)\"")
    slot.transcript.write_text(slot.transcript.read_text().replace('"stock lookup nails"', heredoc))
    slot.write(slot.read().model_copy(update={"outcome": "escaped", "in_surface": False}))

    assert main(["recompute", str(run.path), "--arm", "skill"]) == 2
    assert "leave out --arm and --tier" in capsys.readouterr().err
    assert slot.read().outcome == "escaped"
    assert main(["recompute", str(run.path)]) == 0
    assert "shelf[skill-1]: escaped -> clean" in capsys.readouterr().out
    assert main(["recompute", str(run.path), "--arm", "skill"]) == 0
