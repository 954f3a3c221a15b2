"""A broken experiment is refused before any trial. The agent is the real Claude Code."""

import pytest

from helpers import ARMS, assert_refused

TASK = "def test_a(trial): ask(trial)"


@pytest.mark.parametrize(
    ("file", "text", "phrase"),
    [
        ("experiment.toml", "[arms.mcp\n", "experiment.toml is not valid TOML"),
        ("experiment.toml", 'secrets = ["NOTES_TOKEN"]' + ARMS, "NOTES_TOKEN is not set"),
        ("experiment.toml", 'secrets = ["ANTHROPIC_API_KEY"]' + ARMS, "the model's credential"),
        ("experiment.toml", 'plugins = ["absent"]' + ARMS, "cannot import absent"),
        ("experiment.toml", 'path = ["absent"]' + ARMS, "`path` names absent"),
        ("experiment.toml", ARMS, "its command notes is not an executable on PATH"),
        ("experiment.toml", ARMS.replace('= "skill"', '= "absent"'), "a folder with a SKILL.md"),
        ("servers.json", '{"mcpServers": {a}}', "servers.json is not valid JSON"),
        ("servers.json", '{"mcpServers": {"a": {"url": "${WHERE}"}}}', "uses ${WHERE}, which is"),
        ("servers.json", '{"mcpServers": {"a": {"command": "absent"}}}', "a did not connect"),
        ("skill/SKILL.md", "---\ndisable-model-invocation: true\n---\n", "no agent could load it"),
        ("servers.json", '{"mcpServers": {"a": {"url": "x", "evn": {}}}}', "did you mean 'env'"),
        ("skill/SKILL.md", "---\nname: notes\n", "no closing ---"),
        ("servers.json", '{"mcpServers": {"a": {"url": "${command:U}"}}}', "only an editor"),
        (
            "servers.json",
            '{"mcpServers": {"a": {"url": "x", "disabled": true}}}',
            "switches off every server",
        ),
        (".env", "A=1\n\nmy key is 2\n", ".env, line 3, is not NAME=VALUE"),
        ("test_more.py", TASK, "are both the task a"),
        (
            "test_more.py",
            "import pytest\n@pytest.mark.trial(teir=1)\n" + TASK,
            "did you mean 'tier'",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_bad_file(project, file, text, phrase):
    project.tasks(TASK)
    project.write(file, text)
    assert_refused(project, project.run("--rehearse"), phrase)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_no_credentials(project, monkeypatch, workers):
    project.tasks(TASK)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    assert_refused(project, project.run("-n", workers), "Set ANTHROPIC_API_KEY", "add --rehearse")


def test_a_skill_folder_that_holds_the_experiment(project):
    project.tasks(TASK)
    project.write("../SKILL.md", "text")
    project.configure(arms=ARMS.replace('= "skill"', '= ".."'))
    assert_refused(project, project.run("--rehearse"), "move the skill to a folder of its own")
