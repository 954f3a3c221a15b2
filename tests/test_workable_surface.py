"""What an honest model does in an isolated arm must be possible, and must not be an escape."""

import functools

import pytest

from model_api import bash
from pytest_clivsmcp import Call, Surface, ToolCall
from pytest_clivsmcp.agents.rehearsal.foresight import foreseen_tools
from pytest_clivsmcp.scoring.surface.classifier import pytest_clivsmcp_classify
from pytest_clivsmcp.scoring.surface.skill_files import with_folders
from pytest_clivsmcp.scoring.surface.use import surfaces_used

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
    assert verdict_on(call, SURFACE.model_copy(update={"rules_version": 1})) == "out"


def test_the_shell_stays_in_the_skills_folder_and_its_script_is_a_use():
    commands = [f"cd {SKILL}", "./scripts/sum.sh", "cd /w", "./scripts/sum.sh"]
    calls = with_folders(ToolCall(name="Bash", command=command) for command in commands)
    assert list(map(verdict_on, calls)) == ["in", "in", "in", "out"]
    assert surfaces_used(calls[:1], SURFACE) == []
    assert surfaces_used(calls[:2], SURFACE) == ["cli"]


def test_claude_code_reads_and_replaces_files_but_only_its_own(project, api, confine):
    project.write("skill/references/more.md", "More on notes.")
    project.tasks("""
        import subprocess

        def test_a(trial):
            subprocess.run(["git", "init", "-q"], cwd=trial.workdir, check=True)
            (trial.workdir / "old.txt").write_text("old")
            trial.run("Go.")
            assert trial.read_text("old.txt") == "new"
            status = ["git", "status", "--porcelain"]
            assert subprocess.check_output(status, cwd=trial.workdir) == b"?? old.txt\\n"
    """)
    api.steps = [
        ("Read", {"file_path": "old.txt"}),
        ("Write", {"file_path": "old.txt", "content": "new"}),
        ("Read", {"file_path": ".claude/skills/notes/references/more.md"}),
        bash("notes get \"$(cat <<'EOF'\n$(id)\nEOF\n)\""),
        ("Write", {"file_path": "/tmp/elsewhere.txt", "content": "x"}),
        ("Read", {"file_path": "/etc/passwd"}),
    ]
    project.run("--arm", "skill", confine)
    result = project.result()
    assert result["outcome"] == "clean"
    assert [call["verdict"] for call in result["tool_calls"]] == ["in"] * 4 + ["blocked"] * 2
    assert "More on notes." in api.replies()[2] and api.replies()[3] == "note $(id) is blue"
    assert result["parts"]["skill"] > 0


def test_a_rehearsal_pays_for_a_long_output_in_both_arms(project):
    project.write("bin/notes", "#!/bin/sh\nseq -f 'line %g of the note' 3500\necho THE END\n")
    project.tasks("""
        def script(prompt, arm):
            reply = yield Shell("notes") if arm.kind == "cli" else Call("lines")
            return reply.text.strip()[-7:]

        def test_a(trial): assert trial.run("Go.", rehearsal=script).answer == "THE END"
    """)
    lines = '"".join(f"line {n} of the note\\n" for n in range(3500)) + "THE END"'
    server = (project.experiment / "server.py").read_text()
    project.write("server.py", server.replace("TOOLS = {", f'TOOLS = {{"lines": lambda: {lines},'))
    project.run("--rehearse", "--arm", "skill,mcp")
    for result in project.results().values():
        assert result["outcome"] == "clean"
        (tokens,) = result["parts"]["tools"].values()
        assert tokens > 18_000, "75 KB, put down to the tool and not to Read"


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_rehearsal_loads_the_schemas_that_it_needs_at_once(project, agent):
    steps = "[{call: get}, {call: variables}, {call: get}]"
    project.write("tasks/a.md", f"---\nrehearsal: {{mcp: {steps}}}\n---\nGo.")
    project.run("--rehearse", "--arm", "mcp", "--agent", agent)
    quotes = [call["quote"] for call in project.result()["tool_calls"]]
    (search,) = [quote for quote in quotes if "select:" in quote or "ALL_TOOLS.find" in quote]
    assert "notes__get" in search and "notes__variables" in search and "die" not in search


class Driver:
    def look(self):
        return Call("snapshot")

    def click(self):
        return Call("click")


RENAMED = {"old": ("new", "method"), "unused": ("type", "method")}


def helper():
    yield Call("mcp__browser__navigate")
    yield Call(RENAMED["old"][0])


def script(last, prompt, arm):
    yield from helper()
    yield Driver().look()
    yield Call(last)


def test_a_scripts_tools_are_found_in_what_it_uses():
    tools = ["navigate", "snapshot", "click", "new", "close", "type"]
    found = foreseen_tools(functools.partial(script, "close"), tools)
    assert found == ["close", "navigate", "new", "snapshot"]
