"""The real Claude Code, terminal tools, lldb, Python and OpenCode, with a scripted model."""

import pytest
from unconfined_trial import require_programs

from helpers import Project, leftovers


@pytest.fixture
def checkout(tmp_path):
    require_programs()
    project = Project.copy_of("experiments/terminal", tmp_path)
    yield project
    project.stop()


@pytest.mark.weekly
def test_all_three_tasks_are_clean_in_all_four_arms(checkout):
    done = checkout.run("--rehearse", "-n", "2")
    assert "12 passed, 3 xfailed" in done.out
    for result in checkout.results().values():
        expected = ("failed", None) if result["arm"] == "baseline" else ("clean", "success")
        assert (result["outcome"], result["claim"]) == expected
    assert leftovers() == []

    for task in ("debug_lldb", "python_repl", "project_analysis"):
        files = checkout.folder().glob(f"transcripts/*/{task}/1.prompt.md")
        prompts = [file.read_text().partition("\n\n# Your tool")[0] for file in files]
        assert prompts == prompts[:1] * 5


def test_a_task_is_clean_through_a_server_and_through_a_shell(checkout):
    checkout.skip_preflight()
    checkout.run("--rehearse", "-k", "python_repl", "--arm", "terminalcp,tmux")
    assert list(checkout.outcomes().values()) == ["clean", "clean"]
    assert leftovers() == []


def test_the_sheets_shell_examples_are_in_surface(checkout):
    done = checkout.cli("verify-arms", checkout.experiment, "--arm", "terminalcp-cli,tmux,screen")
    assert (done.returncode, done.out.count(": ok")) == (0, 3)
