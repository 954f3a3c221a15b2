"""Turns the notes project into an experiment that is written in Markdown."""

import json

SHEET = "---\ncommands: notes\n{}---\nRun `notes get N`."


def markdown_only(project, top='plugins = ["stub_agent"]'):
    project.configure(top, arms="")
    project.write("tools/cli.md", SHEET.format(""))
    return project


def write_task(project, name, front, **order):
    project.write(f"tasks/{name}.md", f"---\n{front}\n---\n{json.dumps(order)}")
