"""Experiments without Python, run as a user would."""

import json
import re

import pytest

from markdown_project import SHEET, markdown_only, write_task
from pytest_clivsmcp.run.markdown_task import _groups


@pytest.mark.parametrize(
    ("pattern", "found"), [(r"is (\w+)", "blue"), (r"is \w+", "is blue"), (r"blue(ish)?", "")]
)
def test_what_a_rehearsal_step_finds(pattern, found):
    assert _groups(re.search(pattern, "note 1 is blue"), "reply") == {"reply": found}


@pytest.mark.slow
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


@pytest.mark.slow
def test_checks_have_every_arms_programs_and_folders_are_copied_whole(project):
    project.write("experiment.toml", 'plugins = ["stub_agent"]\n[arms.none]\nkind = "baseline"')
    project.write("tools/notes.md", "---\npath: bin\n---\n")
    (project.experiment / "tree/empty").mkdir(parents=True)
    (project.experiment / "tree/link").symlink_to("empty")
    write_task(project, "a", "files: tree\nchecks: {command: test -d tree/link/. && notes}")
    project.run()
    assert project.outcomes() == {"a[none-1]": "clean", "a[notes-1]": "clean"}


@pytest.mark.slow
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
    screen = " ".join(done.out.split())
    assert "cli claimed success in 1 of 1 unchecked trial" in screen and "right in" not in screen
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


@pytest.mark.slow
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
    assert "Claimed success, but failed: a[cli-1]." in done.out


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_broken_task_stops_the_run_before_any_trial(project):
    markdown_only(project)
    write_task(project, "good", "tier: 1")
    project.write("tasks/broken.md", "---\ntier: [1\n---\nGo.")
    done = project.run("-n", "2")
    assert (done.returncode, project.starts()) == (4, [])
    assert "broken.md, line 2" in done.out and "Traceback" not in done.out


@pytest.mark.slow
def test_a_check_sees_the_answer_as_text(project):
    markdown_only(project)
    answer = 'it\'s "é" $(touch ran) `touch ran` \\ *\nEND\ntouch ran'
    project.write("wanted", answer)
    commands = [
        "printf %s {{answer}}",
        'printf %s "{{answer}}"',
        "printf %s '{{answer}}'",
        "printenv CLIVSMCP_ANSWER",
        'printf %s "$(printf %s {{answer}})"',
        'printf %s "$(: "(" \')\'; (:))$(printf %s "{{answer}}")"',
        "cat <<END\n{{answer}}\nEND",
        "cat {{experiment}}/wanted",
    ]
    checks = [{"command": command, "equals": "{{answer}}"} for command in commands]
    checks += [{"command": 'echo "$(echo {{answer}})"; test ! -e ran'}, {"answer": "it's"}]
    write_task(project, "text", json.dumps({"checks": checks}), answer=f"{answer}\nTASK_COMPLETE")
    computed = "checks: {command: echo $((71 * 20)), in_answer: true}"
    write_task(project, "right", computed, answer="x" * 200_000 + "\0 It is 1,420.")
    write_task(project, "wrong", computed, answer="It is 1420.5")
    write_task(project, "silent", "checks: {command: echo, in_answer: true}", answer="7")
    write_task(project, "file", "checks: {file: '{{answer}}'}", answer="x" * 300)
    write_task(project, "empty", "checks: {command: echo 42, contains: '{{answer}}'}", answer="")
    write_task(project, "json", "checks: {command: 'echo []', json: '{{answer}}'}", answer="[oh")
    write_task(project, "own", "values: {answer: 7}\nchecks: {command: 'test {{answer}} = 7'}")
    project.run()
    passed = {"text": True, "right": True, "own": True}
    passed |= {"wrong": False, "empty": False, "json": False, "silent": False, "file": False}
    assert {result["task"]: result["passed"] for result in project.results().values()} == passed


@pytest.mark.slow
def test_each_size_is_a_task(project):
    markdown_only(project)
    front = "size: [5, 50]\nsetup: seq {{size}} > f\nchecks: {command: wc -l < f, equals: '5'}"
    write_task(project, "count", front)
    project.run()
    assert project.outcomes() == {"count-5[cli-1]": "clean", "count-50[cli-1]": "failed"}
