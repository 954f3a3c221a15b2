"""An arm's project instructions, and those that a trial's folder happens to have."""

import pytest

from helpers import ARMS, assert_refused, plant

WITH_INSTRUCTIONS = ARMS.replace('skill = "skill"', 'instructions = "../repo/AGENTS.md"')


@pytest.mark.parametrize(
    ("text", "phrase"),
    [(None, "must name a file"), (" \n", "which is empty"), ("See @more.md", "imports @more.md")],
)
def test_a_file_that_cannot_arrive_whole_is_refused(stubbed, text, phrase):
    plant(stubbed.root / "repo/more.md")
    if text:
        plant(stubbed.root / "repo/AGENTS.md", text)
    stubbed.configure(arms=WITH_INSTRUCTIONS)
    stubbed.tasks("def test_a(trial): ask(trial)")
    assert_refused(stubbed, stubbed.run("--arm", "skill"), phrase)


def test_no_other_arm_gets_a_copy_and_other_such_files_are_named(stubbed):
    plant(stubbed.root / "repo/AGENTS.md", "Ask @someone, or read `@docs/CLAUDE.md`.")
    plant(stubbed.root / "repo/docs/CLAUDE.md")
    (stubbed.root / "repo/CLAUDE.md").symlink_to("AGENTS.md")
    stubbed.configure('workspace = "../repo"', WITH_INSTRUCTIONS)
    stubbed.tasks("def test_a(trial): ask(trial); assert os.listdir(trial.workdir) == ['docs']")
    assert stubbed.run("--arm", "skill,mcp").returncode == 0
    unread = [result["unread_instructions"] for result in stubbed.results().values()]
    assert unread == [["docs/CLAUDE.md"]] * 2
