"""clivsmcp audit --follow, while the real Claude Code works."""

from helpers import read_until, wait_until
from model_api import bash


def test_calls_show_while_the_trial_runs_and_replay_after_it(project, api):
    project.skip_preflight()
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
