"""Turns the notes project into an experiment that is written in Markdown."""

import json

SHEET = "---\ncommands: notes\n{}---\nRun `notes get N`."


def markdown_only(project, top='plugins = ["stub_agent"]'):
    project.configure(top, arms="")
    project.write("tools/cli.md", SHEET.format(""))
    return project


def write_task(project, name, front, **order):
    """Most of these tasks need no work, since the test is about something else."""
    if front.startswith("{"):
        front = json.dumps(json.loads(front) | {"may_do_nothing": True})
    else:
        front += "\nmay_do_nothing: true"
    project.write(f"tasks/{name}.md", f"---\n{front}\n---\n{json.dumps(order)}")
