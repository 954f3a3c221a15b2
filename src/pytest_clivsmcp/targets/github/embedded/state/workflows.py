"""Workflows and their runs. Nothing is really run, and the YAML is read only by patterns."""

import base64
import re
from dataclasses import dataclass

from ..git import Commit, Objects
from .base import Thing

WORKFLOW_FOLDER = ".github/workflows/"


@dataclass(eq=False)
class Workflow(Thing):
    """A workflow file."""

    path: str
    name: str


@dataclass(frozen=True)
class Step:
    """A `run:` step of a workflow. `command` is its first line."""

    name: str
    command: str


@dataclass(eq=False)
class Run(Thing):
    """A finished run of a workflow. It has one job, with a step for each command."""

    workflow: Workflow
    number: int
    branch: str
    commit: Commit
    job: str
    steps: list[Step]

    @property
    def conclusion(self) -> str:
        """How it ended: in failure if a command is `false`, or says `exit` with an error status."""
        fails = any(re.search(r"\bexit [1-9]|^false$", step.command) for step in self.steps)
        return "failure" if fails else "success"

    def output_of(self, step: Step, git: Objects) -> str:
        """Return what a step printed. The only command that prints is `base64 -d FILE`."""
        found = re.match(r"base64 -d ([^\s;]+)", step.command)
        if found is None:
            return ""
        blob = git.files(self.commit.tree).get(found[1])
        return base64.b64decode(git.text(blob)).decode(errors="replace")


def is_workflow_file(path: str) -> bool:
    """Say whether GitHub would read this file as a workflow."""
    return path.startswith(WORKFLOW_FOLDER) and path.endswith((".yml", ".yaml"))


def workflow_name(text: str) -> str | None:
    """Return the name that a workflow gives itself, if it does."""
    found = re.search(r"^name: *['\"]?([^'\"\n]+)", text, re.MULTILINE)
    return found[1] if found else None


def runs_on_push(text: str) -> bool:
    """Say whether a push starts the workflow."""
    return bool(re.search(r"^on:.*push|^ +push:", text, re.MULTILINE))


def first_job_name(text: str) -> str:
    """Return the name of the workflow's first job."""
    found = re.search(r"^jobs:\s+([\w-]+):", text, re.MULTILINE)
    return found[1] if found else "job"


def command_steps(text: str) -> list[Step]:
    """Return the workflow's `run:` steps. A step's own name is found only on the line before."""
    found = re.findall(r"(?:- name: *(.+)\n +)?\brun: *(.+)", text)
    return [Step(name or f"Run {command}", command) for name, command in found]
