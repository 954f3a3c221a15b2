"""clivsmcp export"""

import json
import shutil

from harbor.models.trajectories import Trajectory

import made_up
from helpers import CASES
from pytest_clivsmcp.cli import main

STREAMS = sorted([*CASES.glob("claude/*.jsonl"), *CASES.glob("other-agents/*.jsonl")])


def test_every_stream_exports_as_harbors_own_models_want(tmp_path, capsys):
    audits = {}
    for file in STREAMS:
        main(["audit", str(file), "--json"])
        audits[file.stem] = json.loads(capsys.readouterr().out)
        (place := tmp_path / "r/transcripts/mcp" / file.stem).mkdir(parents=True)
        shutil.copy(file, place / "1.jsonl")
        (place / "1.prompt.md").write_text("Do it.")
    results = [made_up.result("mcp", task=task) for task in audits]
    never = made_up.result("mcp", "error", task="never", agent_started=False)
    assert (
        main(["export", str(made_up.store(tmp_path / "r", [*results, never])), "--format", "atif"])
        == 0
    )
    assert "left out: 1 trial whose agent never started" in capsys.readouterr().out
    assert len(audits) > 20
    for task, audit in audits.items():
        read = Trajectory.model_validate_json((tmp_path / f"r/atif/mcp/{task}/1.json").read_bytes())
        calls = [call for step in read.steps for call in step.tool_calls or []]
        assert (read.steps[0].message, len(calls)) == ("Do it.", len(audit["tool_calls"]))
        assert sum(step.metrics is not None for step in read.steps) == (audit["turns"] or 0)
        assert (read.final_metrics.total_prompt_tokens, read.extra["outcome"]) == (100, "clean")

    read = Trajectory.model_validate_json(
        (tmp_path / "r/atif/mcp/opencode-shellmcp/1.json").read_bytes()
    )
    step = read.steps[1]
    assert (step.tool_calls[0].function_name, step.observation.results[0].content) == (
        "bash",
        "probe-42\n",
    )
    metrics = step.metrics
    assert (metrics.prompt_tokens, metrics.cached_tokens, metrics.completion_tokens) == (
        1000,
        600,
        50,
    )
    assert read.steps[-1].message == "TASK_COMPLETE"
