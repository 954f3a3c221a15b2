"""Files that would be misread are refused, and other tools' files are left alone."""

import json
import re

import pytest

from _clivsmcp_entry import _looks_like_ours
from helpers import assert_refused, plant
from markdown_project import markdown_only
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.config.front_matter import (
    markdown_files,
    read_document,
    refuse_misplaced_skill_keys,
)
from pytest_clivsmcp.config.server_files import load_servers

TASK = "---\nchecks:\n  - answer: blue\n---\nWhat colour is it?\n"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (f"```markdown\n{TASK}```", "code fence"),
        (f"Here is your task:\n\n~~~~\n{TASK}~~~~", "code fence"),
        ("```yaml\nchecks:\n  - answer: blue\n```\nWhat colour?", "code fence"),
        ('+++\n[[checks]]\nanswer = "blue"\n+++\nWhat colour?', "must be YAML or JSON"),
    ],
)
def test_checks_never_become_part_of_the_prompt(tmp_path, text, phrase):
    with pytest.raises(SetupError, match=phrase):
        read_document(plant(tmp_path / "a.md", text))


def test_a_prompt_may_begin_with_code(tmp_path):
    text = "```python\nprint(1)\n```\nWhat does it print?"
    assert read_document(plant(tmp_path / "a.md", text)).body == text


@pytest.mark.parametrize(
    "form",
    ["```markdown\n---\n{}---\n```", "Here:\n~~~\n---\n{}---", "# Notes\n---\n{}---", "{}---"],
)
def test_a_skills_keys_never_become_part_of_its_body(tmp_path, form):
    keys = "name: notes\ndescription: Keep notes.\n"
    with pytest.raises(SetupError, match=r"SKILL\.md, line \d: the front matter is broken"):
        refuse_misplaced_skill_keys(tmp_path / "SKILL.md", form.format(keys))
    refuse_misplaced_skill_keys(tmp_path / "SKILL.md", f"---\n{keys}---\n{form.format(keys)}")


def test_every_task_is_collected_and_none_of_its_files(stubbed):
    markdown_only(stubbed)
    checker = "def test_outputs(): assert False"
    uses = "files: [seed, ../board]\nsetup: sh {{experiment}}/test_it.py"
    files = {
        "tasks/colour.markdown": TASK,
        "tasks/data.txt": "",
        "tasks/colour/tests/test_outputs.py": checker,
        "tasks/colour/tests/conftest.py": "raise SystemExit",
        "tasks/colour/seed/task.md": "Buy milk.",
        "tasks/repair/repair.md": "Repair it.",
        "tasks/repair/test_repair.py": checker,
        "tasks/repair/test_python.py": "def test_python(trial): pass",
        "tasks/sort/task.md": f"---\n{uses}\n---\nGo",
        "tasks/board/copied.md": TASK,
        "seed/test_seed.py": checker,
        "test_it.py": checker,
        "tasks/easy/one.md": TASK,
        "tasks/easy/unclear.md": "Is this a task?",
        "tasks/_drafts/two.md": TASK,
    }
    for name, text in files.items():
        stubbed.write(name, text)
    said = stubbed.pytest("notes", "--collect-only").out
    collected = re.findall(r"(?:::|Function )test_(\w+)", said)
    assert sorted(collected) == ["colour", "one", "python", "repair", "sort"]
    assert re.findall(r"(\w+\.md) is no task", said) == ["unclear.md"]
    stubbed.write("tasks/size.md.txt", TASK)
    with pytest.raises(SetupError, match=r"rename it to size\.md"):
        markdown_files(stubbed.experiment / "tasks")


@pytest.mark.parametrize(
    ("text", "is_ours"),
    [
        ("[alarms]\nkind = 'smoke'", False),
        ("arms = 3\nkind = 'bandit'", False),
        ("[arms.control]\nweight = 1", False),
        ("[arms.a]\nkind = 'mcp'", True),
        ('\ufeff[ arms . "a" ]\r\nkind="mcp"', True),
        ("timeout = 1\r[arms.a]\rkind = 'mcp'", True),
        ("arms.a.kind = 'mcp'", True),
        ("arms = {a = {kind = 'mcp'}}", True),
    ],
)
def test_whose_experiment_file_it_is(tmp_path, text, is_ours):
    (tmp_path / "experiment.toml").write_text(text, "utf-8")
    assert _looks_like_ours(tmp_path) == is_ours


@pytest.mark.parametrize("piece", ['\\"', "/*x"])
def test_a_config_at_the_size_limit_that_is_cut_off_is_refused(tmp_path, piece):
    start = '{"mcpServers": {"a": {"command": ' + '"' * (piece != "/*x")
    with pytest.raises(SetupError, match="not valid JSON"):
        load_servers(plant(tmp_path / "a.json", start + piece * 300_000), tmp_path)


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_plugins_config(tmp_path, wrapped):
    servers = {"notes": {"command": "${CLAUDE_PLUGIN_ROOT}/run", "args": ["${CLAUDE_PLUGIN_ROOT}"]}}
    text = json.dumps({"mcpServers": servers} if wrapped else servers)
    experiment = plant(tmp_path / "x/experiment.toml").parent
    server = load_servers(plant(tmp_path / "plugin/.mcp.json", text), experiment)["notes"]
    server = server.expand({}, experiment)
    assert [server.command, *server.args] == [f"{tmp_path}/plugin/run", f"{tmp_path}/plugin"]


@pytest.mark.slow
def test_several_models_are_refused(stubbed):
    stubbed.tasks("def test_a(trial): ask(trial)")
    assert_refused(stubbed, stubbed.run("--model", "a,b"), "names several models")
