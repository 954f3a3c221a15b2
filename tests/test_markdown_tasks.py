"""Experiments without Python, run as a user would."""

import json
import sys

import pytest

from helpers import leftovers

SHEET = "---\ncommands: notes\n{}---\nRun `notes get N`."


def markdown_only(project, top='plugins = ["stub_agent"]'):
    project.configure(top, arms="")
    project.write("tools/cli.md", SHEET.format(""))
    return project


def write_task(project, name, front, **order):
    project.write(f"tasks/{name}.md", f"---\n{front}\n---\n{json.dumps(order)}")


def test_each_kind_of_check_passes_and_fails(project, confine):
    markdown_only(project)
    project.write("verify.sh", 'grep -qF "$1" out.txt')
    project.write("tasks/given.txt", "code {{n}}, {{other}}")
    values = "values: {n: {integer: [10, 99]}, s: [a b]}\nfiles: given.txt\nsetup: echo 1 > made\n"
    right = {"out.txt": "{{s}}\r\n", "out.json": '{"n": {{n}}}'}
    checks = {
        "equals": ("{file: out.txt, equals: '{{s}}'}", {"write": {"out.txt": "a b c"}}),
        "exists": ("{file: out.txt}", {"write": {}}),
        "json": ("{file: out.json, json: {n: '{{n}}'}}", {"write": {"out.json": '{"n": "{{n}}"}'}}),
        "lines": ('{command: "test -f out.json\\ntrue"}', {"write": {}}),
        "truth": ("{answer: {json: '[1]'}}", {"answer": "[true]"}),
        "number": ("{answer: '{{n}}'}", {"answer": "It is 1{{n}}, or {{n}}.5"}),
        "whole": ("{answer: {equals: 'It is {{n}}.'}}", {"answer": "It is not {{n}}."}),
        "pattern": ("{answer: {matches: 'is {{n}}[.]$'}}", {"answer": "It is {{n}}!"}),
        "status": ("{command: 'sh {{experiment}}/verify.sh {{s}}'}", {"write": {"out.txt": "a"}}),
        "output": ("{command: cat made out.txt, contains: [1, a b]}", {"write": {"out.txt": "a"}}),
    }
    good = {"write": right, "answer": "It is {{n}}.\nTASK_COMPLETE"}
    for name, (check, wrong) in checks.items():
        said = {"answer": "[1.0]"} if name == "truth" else {}
        write_task(project, f"{name}-right", f"{values}checks: [{check}]", **good | said)
        write_task(project, f"{name}-wrong", f"{values}checks: [{check}]", **good | wrong)
    project.run(confine)
    assert project.outcomes() == {
        f"{name}-{side}[cli-1]": outcome
        for name in checks
        for side, outcome in (("right", "clean"), ("wrong", "failed"))
    }
    detail = project.results()["equals-wrong[cli-1]"]["detail"]
    assert "out.txt should equal 'a b', and is 'a b c'" in detail
    kept = project.folder() / "results/cli/json-right/1"
    number = json.loads((kept / "out.json").read_text())["n"]
    assert (kept / "given.txt").read_text() == f"code {number}, {{{{other}}}}"
    assert leftovers() == []


def test_a_fault_in_the_tasks_own_commands_is_an_error(project):
    markdown_only(project)
    write_task(project, "setup", "setup: |\n  false\n  true\nchecks: {file: a}")
    write_task(project, "program", "checks: {command: no-such-program out}")
    write_task(project, "script", "checks: {command: sh out}", write={"out": "no-such-program"})
    project.write("unrunnable.sh", "true")
    write_task(project, "mode", "checks: {command: '{{experiment}}/unrunnable.sh'}")
    project.run()
    results = project.results()
    assert "unrunnable.sh: Permission denied" in results["mode[cli-1]"]["error"]
    assert "`setup` of setup exited with 1" in results["setup[cli-1]"]["error"]
    assert "needs no-such-program" in results["program[cli-1]"]["error"]
    assert results["script[cli-1]"]["outcome"] == "failed"


def test_checks_have_every_arms_programs_and_folders_are_copied_whole(project):
    project.write("experiment.toml", 'plugins = ["stub_agent"]\n[arms.none]\nkind = "baseline"')
    project.write("tools/notes.md", "---\npath: bin\n---\n")
    (project.experiment / "tree/empty").mkdir(parents=True)
    (project.experiment / "tree/link").symlink_to("empty")
    write_task(project, "a", "files: tree\nchecks: {command: test -d tree/link/. && notes}")
    project.run()
    assert project.outcomes() == {"a[none-1]": "clean", "a[notes-1]": "clean"}


def test_a_task_with_no_check_is_labelled_wherever_it_is_shown(project):
    markdown_only(project)
    project.write("tools/other.md", SHEET.format(""))
    early = [["Bash", {"command": "notes TASK_COMPLETE"}, "TASK_COMPLETE"]]
    order = {"answer": "TASK_COMPLETE", "other": {"calls": early, "answer": "I am done."}}
    project.write("tasks/trust-me.md", json.dumps(order))
    done = project.run("--clivsmcp-report", "--clivsmcp-html")
    assert project.outcomes() == {"trust-me[cli-1]": "clean", "trust-me[other-1]": "failed"}
    assert all(result["self_reported"] for result in project.results().values())
    assert done.out.count("s, self-reported") == 2
    assert "(self-reported in 1 task)" in " ".join(done.out.split())
    assert {case[1]["self_reported"] for case in project.junit().values()} == {"true"}
    for form in ("md", "html"):
        text = (project.folder() / f"report.{form}").read_text()
        assert text.count("trust-me (self-reported)") >= 3
    assert ",success,true," in project.cli("report", project.folder(), "--format", "csv").out
    assert "Self-reported" in project.cli("compare", project.folder(), project.folder()).out
    prompt = (project.folder() / "transcripts/cli/trust-me/1.prompt.md").read_text()
    assert (
        prompt.index("TASK_FAILED") < prompt.index("# Your tool: cli") < prompt.index("notes get")
    )


def test_false_claims_are_counted_for_each_arm(project):
    markdown_only(project)
    project.write("tools/other.md", SHEET.format(""))
    said = {"answer": "TASK_COMPLETE"}
    write_task(project, "a", "checks: {file: x}", **said, other={"answer": "TASK_FAILED"})
    write_task(project, "b", "checks: {file: x}", **said, write={"x": ""})
    done = project.run()
    assert [r["claim"] for r in project.results().values()] == [
        *["success"] * 2,
        "failure",
        "success",
    ]
    report = json.loads(project.cli("report", project.folder(), "--format", "json").out)
    rates = {
        t["arm"]: (t["false_claims"]["count"], t["false_claims"]["total"]) for t in report["totals"]
    }
    assert rates == {"cli": (1, 2), "other": (0, 1)}
    assert "Claimed, but failed: a[cli-1]." in done.out


def test_cleanup_runs_only_under_confinement(project, confine, serve, tmp_path):
    heard = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            heard.append(scope["path"])
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})

    (precious := tmp_path / "precious").touch()
    call = f"import urllib.request as r; r.urlopen('{serve(app)}/cleaned')"
    cleanup = f'rm -f {precious}; python3 -c "{call}"; false'
    markdown_only(project).write("tools/cli.md", SHEET.format(f"cleanup: {json.dumps(cleanup)}\n"))
    write_task(project, "a", "tier: 1", answer="TASK_COMPLETE")
    done = project.run(confine)
    confined = confine.endswith("require")
    assert (done.returncode, precious.exists()) == (0, True)
    assert heard == ["/cleaned"] * confined
    assert ("`cleanup` is skipped" in done.out) is not confined


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("tasks/a.md", "task a"),
        ("given", "task a"),
        ("check.sh", "task a"),
        ("tools/cli.md", "cheat sheet"),
    ],
)
def test_a_run_is_not_resumed_after_its_files_change(project, file, change):
    markdown_only(project).write("given", "text")
    project.write("check.sh", "true")
    write_task(project, "a", "files: given\nchecks:\n- command: sh {{experiment}}/check.sh")
    assert project.run().returncode == 0
    project.write(file, (project.experiment / file).read_text() + " more")
    done = project.run()
    assert (done.returncode, change in done.out, len(project.starts())) == (4, True, 1)


def test_a_broken_task_stops_the_run_before_any_trial(project):
    markdown_only(project)
    write_task(project, "good", "tier: 1")
    write_task(project, "broken", "tier: [1")
    done = project.run("-n", "2")
    assert (done.returncode, project.starts()) == (4, [])
    assert "broken.md, line 2" in done.out and "Traceback" not in done.out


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
