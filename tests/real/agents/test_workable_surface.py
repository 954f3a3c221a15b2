"""What an honest model does in an isolated arm must be possible, and must not be an escape."""

import pytest

from model_api import bash


def test_claude_code_reads_and_replaces_files_but_only_its_own(project, api, confine):
    project.skip_preflight()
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
    project.skip_preflight()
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
