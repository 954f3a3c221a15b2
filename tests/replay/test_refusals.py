"""Commands that cannot be a replay are refused before anything starts."""

import pytest

from helpers import plant
from made_up import AGENT, result, store
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.records.base import SetupError
from pytest_clivsmcp.records.run import ReplaySource
from pytest_clivsmcp.replay.playback import Recording


def recording(path, *results, **fields):
    store(path, results, **fields)
    for each in results:
        for suffix in ("jsonl", "prompt.md"):
            plant(path / f"transcripts/{each.arm}/{each.task}/{each.trial}.{suffix}")
    return path


def test_only_the_passed_trials_of_working_arms_are_replayed(tmp_path):
    outcomes = ["clean", "escaped", "failed", "timeout", "error"]
    results = [result("mcp", outcome, trial=n) for n, outcome in enumerate(outcomes, 1)]
    found = Recording(recording(tmp_path, *results, result("baseline", expect="fail")))
    assert list(map(str, found.trials)) == ["a[mcp-1]", "a[mcp-2]"]


@pytest.mark.parametrize(
    ("outcome", "fields", "removed", "message"),
    [
        ("clean", {"mode": "rehearsal"}, None, "only a live run can be replayed"),
        ("clean", {"agent": AGENT.model_copy(update={"name": "custom"})}, None, "plugin's agent"),
        ("failed", {}, None, "no passed trial"),
        ("clean", {}, "transcripts/mcp/a/1.jsonl", "1.jsonl is missing"),
        ("clean", {}, "run.json", "is not a run"),
    ],
)
def test_a_run_that_cannot_be_replayed(tmp_path, outcome, fields, removed, message):
    recording(tmp_path, result("mcp", outcome), **fields)
    if removed:
        (tmp_path / removed).unlink()
    with pytest.raises(SetupError, match=message):
        Recording(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rehearse"], "does not go with --rehearse"),
        (["--model", "other"], "--model differs from the recording's (m)"),
        (["--run", "base"], "a replay is a run of its own"),
    ],
)
def test_options_that_do_not_go_with_a_replay(project, flags, message):
    project.tasks("def test_a(trial): ask(trial)")
    recording(project.folder("base"), result("mcp"))
    done = project.run("--replay", "base", *flags)
    assert (done.returncode, message in done.out) == (pytest.ExitCode.USAGE_ERROR, True)


@pytest.mark.parametrize("command", ["recompute", "plan", "judge"])
def test_commands_that_need_a_models_trials_refuse_a_replay(tmp_path, capsys, command):
    source = ReplaySource(run="base", updated_at="2020-01-01T00:00:00Z")
    store(tmp_path, [result("mcp", mode="replay")], mode="replay", replay_of=source)
    assert main([command, str(tmp_path)]) == 2
    assert "use the live run base" in capsys.readouterr().err
