"""An agent may read its skill's own files and run its scripts."""

import pytest

from pytest_clivsmcp import Surface, ToolCall
from pytest_clivsmcp.scoring.skill_files import with_folders
from pytest_clivsmcp.scoring.surface import pytest_clivsmcp_classify, surfaces_used

SURFACE = Surface(kind="cli", tools=["Bash"], commands=["notes"], skill="notes")
SKILL = "/w/.claude/skills/notes"


def verdict_on(call, surface=SURFACE):
    return pytest_clivsmcp_classify(call, surface).verdict


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("cat .claude/skills/notes/references/api.md", "in"),
        (f"grep -n get {SKILL}/references/api.md | head -5", "in"),
        (f"{SKILL}/scripts/sum.sh 1 $HOME", "in"),
        ("python3 .claude/skills/notes/scripts/sum.py --all > out.txt", "in"),
        (f"uv run {SKILL}/scripts/sum.py | notes add", "in"),
        (f"cd {SKILL} && bash scripts/sum.sh && cat references/api.md", "in"),
        (f"cd {SKILL}/scripts && node sum.js", "in"),
        (f"grep -A 2 404 {SKILL}/references/api.md", "in"),
        (f"cd {SKILL} && cat ~/notes.txt", "out"),
        (f"cd {SKILL}/scripts && jq .", "out"),
        (f"cd {SKILL}/scripts && python3 -c 'print(1)'", "out"),
        (f"cd {SKILL} && cd ../.. && cat answer.txt", "out"),
        (f"python3 {SKILL}/scripts/../../../../mine.py", "out"),
        (f"python3 mine.py {SKILL}/scripts/sum.py", "out"),
        (f"python3 {SKILL}/scripts/$NAME", "out"),
        (f"bash {SKILL}/scripts/sum.sh | jq .", "out"),
        ("python3 /w/.claude/skills/other/scripts/sum.py", "out"),
        ("python3 scripts/sum.py", "out"),
    ],
)
def test_a_skills_own_files_and_scripts(command, verdict):
    call = ToolCall(name="Bash", command=command)
    assert verdict_on(call) == verdict


def test_the_shell_stays_in_the_skills_folder_and_its_script_is_a_use():
    commands = [f"cd {SKILL}", "./scripts/sum.sh", "cd /w", "./scripts/sum.sh"]
    calls = with_folders(ToolCall(name="Bash", command=command) for command in commands)
    assert list(map(verdict_on, calls)) == ["in", "in", "in", "out"]
    assert surfaces_used(calls[:1], SURFACE) == []
    assert surfaces_used(calls[:2], SURFACE) == ["cli"]
