"""clivsmcp audit --follow"""

import json

from helpers import wait_until
from model_api import bash


def read_until(process, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(process.stdout.readline())
        assert lines[-1], f"it ended before {text!r}: {''.join(lines)}"
    return "".join(lines)


def test_calls_show_while_the_trial_runs_and_replay_after_it(project, api):
    api.steps = [bash("notes get 7"), bash("until [ -e go ]; do sleep 0.1; done; printf '\\e[2Jx'")]
    project.tasks("""
        def test_a(trial):
            open("workdir", "w").write(str(trial.workdir))
            trial.run("Go.")
    """)
    trial = project.begin("--arm", "skill")
    wait_until((project.root / "workdir").exists)
    follower = project.start("audit", "--follow", project.folder(), module="clivsmcp")
    early = read_until(follower, "until [ -e go ]")
    assert "| note 7 is blue" in early and "result (in: starts only notes)" in early
    assert (trial.poll(), project.results()) == (None, {})
    (project.root / (project.root / "workdir").read_text() / "go").touch()
    late = follower.stdout.read()
    assert (follower.wait(), project.finish(trial).returncode) == (0, 1)
    assert "2  result (out:" in late and "Done." in late and "\x1b" not in late
    replay = project.cli("audit", "--follow", project.folder() / "transcripts/skill/a/1.jsonl")
    assert replay.out == (early + late).partition("\n")[2]


def test_any_growing_file_can_be_followed(project):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "notes get"}}
    reply = {"type": "tool_result", "tool_use_id": "t", "content": "line\n" * 100}
    rest = json.dumps({"type": "user", "message": {"content": [reply]}}) + "\n"
    with (project.root / "stream.jsonl").open("w") as stream:
        print(json.dumps({"type": "assistant", "message": {"content": [call]}}), file=stream)
        print(rest[:20], end="", file=stream, flush=True)
        follower = project.start("audit", "stream.jsonl", "--follow", module="clivsmcp")
        read_until(follower, "1  Bash  notes get")
        print(rest[20:] + json.dumps({"type": "result", "result": "TASK_FAILED"}), file=stream)
    late = follower.stdout.read()
    assert (follower.wait(), late.count("| line")) == (0, 40)
    assert "and 60 more lines" in late and "claim:          failure" in late
