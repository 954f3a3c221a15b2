"""The real Claude Code, driven by a rehearsal script."""

import json
import sys

import pytest


def test_a_padded_reply_is_blamed_on_its_tool(project):
    project.skip_preflight()
    project.tasks("""
        def script(prompt, arm):
            if arm.kind == "cli":
                yield Shell("notes get 1")
            else:
                yield Call("get", {"pad": 2000})
                yield Call("variables")
            yield Write("a", "b")

        def test_a(trial): trial.run("Go.", rehearsal=script)
    """)
    done = project.run("--rehearse", "--arm", "skill,mcp")
    assert "(1) mcp: Shorten the replies of get," in done.out
    (verdict,) = json.loads(project.cli("report", project.folder(), "--format", "json").out)[
        "verdicts"
    ]
    skill, mcp = verdict["breakdowns"]
    # 16,000 bytes, carried by three later turns: a call, a write and the answer.
    assert mcp["tools"]["get"] == pytest.approx(3 * 16_000 / 2.98, rel=0.03)
    assert skill["parts"]["skill"] > 0 == mcp["parts"]["skill"]
    assert mcp["parts"]["schemas"] > 0 == skill["parts"]["schemas"]
    assert sum(mcp["parts"].values()) == project.results()["a[mcp-1]"]["tokens"]["total"]


def test_the_real_agent_rehearses_an_experiment_with_an_empty_toml(project):
    project.write("experiment.toml", "")
    project.write("tools/notes.md", "\ufeff---\r\npath: bin\r\n---\r\nRun `notes get N`.\r\n")
    server = {"notes": {"command": sys.executable, "args": ["server.py"]}}
    project.write("tools/served.md", f"---\n{json.dumps({'mcpServers': server})}\n---\nCall get.")
    project.write("tasks/unscripted.md", "Do something.")
    project.write(
        "tasks/look-up.md",
        """\
        ---
        tier: 2
        values:
          n: {integer: [1, 999]}
        checks:
          - {file: colour.txt, equals: blue}
          - answer: note {{n}}
        rehearsal:
          cli:
            - {shell: "notes get {{n}}", find: 'is (\\w+)'}
            - write: colour.txt
            - answer: That was note {{n}}.
          mcp:
            - {call: get, arguments: {number: "{{n}}"}}
            - {write: colour.txt, content: blue}
        ---
        Save the colour of note {{n}} as colour.txt.
        """,
    )
    done = project.run("--rehearse", "--tier", "2", "-k", "look")
    assert project.outcomes() == {"look-up[notes-1]": "clean", "look-up[served-1]": "clean"}
    assert {result["claim"] for result in project.results().values()} == {"success"}
    prompts = [p.read_text().split("\n")[0] for p in project.folder().rglob("*.prompt.md")]
    assert len(prompts) == 2 and len(set(prompts)) == 1
    done = project.pytest("notes/tasks/unscripted.md", "--rehearse", "--arm", "notes")
    assert "1 skipped: the task has no rehearsal script" in done.out


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("yield Shell('echo odd'); 1 / 0", "division by zero\nThe last reply was: odd"),
        ("yield 'notes'", "not 'notes'"),
        ("pass", "a generator"),
    ],
)
def test_a_broken_script_is_an_error(project, script, cause):
    project.skip_preflight()
    project.tasks(
        f"def script(prompt, arm): {script}\ndef test_a(trial): trial.run('Go.', rehearsal=script)"
    )
    project.run("--rehearse", "--arm", "skill")
    assert "the rehearsal script broke" in project.result()["error"]
    assert cause in project.result()["error"]
