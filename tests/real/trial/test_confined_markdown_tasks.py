"""A Markdown task's own commands, with bubblewrap and without."""

import json

from helpers import leftovers, plant
from markdown_project import SHEET, markdown_only, write_task


def test_each_kind_of_check_passes_and_fails(project, confine):
    project.skip_preflight()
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
        "given": (
            "{file: given.txt, matches: 'code {{n}}, ..other..'}",
            {"write": {"given.txt": "code"}},
        ),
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
    assert sorted(file.name for file in kept.iterdir()) == ["out.json", "out.txt"]
    assert leftovers() == []


def test_cleanup_runs_only_under_confinement(project, confine, serve, tmp_path):
    heard = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            heard.append(scope["path"])
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})

    (precious := tmp_path / "precious").touch()
    url = serve(app)
    call = f"import urllib.request as r; r.urlopen('{url}/cleaned')"
    cleanup = f'rm -f {precious}; python3 -c "{call}"; false'
    markdown_only(project).write("tools/cli.md", SHEET.format(f"cleanup: {json.dumps(cleanup)}\n"))
    file = project.experiment / "experiment.toml"
    file.write_text(f'hosts = ["{url.removeprefix("http://")}"]\n{file.read_text()}')
    write_task(project, "a", "tier: 1", answer="TASK_COMPLETE")
    done = project.run(confine)
    confined = confine.endswith("require")
    assert (done.returncode, precious.exists()) == (0, True)
    assert heard == ["/cleaned"] * confined
    assert ("`cleanup` is skipped" in done.out) is not confined


def test_a_file_that_confinement_hides_is_named(project, bwrap):
    markdown_only(project)
    hidden = plant(project.experiment.parent / "impl/real.py")
    wrapper = project.experiment / "bin/wrapper"
    plant(wrapper, f"#!/usr/bin/env python3\nopen({str(hidden)!r})").chmod(0o755)
    write_task(project, "setup", "setup: '{{experiment}}/bin/wrapper'")
    write_task(project, "check", "checks: {command: '{{experiment}}/bin/wrapper'}")
    write_task(project, "missing", f"setup: cat {hidden}.gone")
    project.run("--clivsmcp-confine=require")
    advice = f"{hidden} exists, but confinement hides it: add it or its folder to `expose`"
    advised = {name for name, result in project.results().items() if advice in json.dumps(result)}
    assert advised == {"setup[cli-1]", "check[cli-1]"}
