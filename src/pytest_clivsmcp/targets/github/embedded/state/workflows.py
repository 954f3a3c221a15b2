"""Workflows and their runs. Nothing is really run, and the YAML is read only by patterns."""

import re
from dataclasses import dataclass

from ..git import Commit
from .base import Thing

WORKFLOW_FOLDER = ".github/workflows/"


@dataclass(eq=False)
class Workflow(Thing):
    """A workflow file."""

    path: str
    name: str


@dataclass(eq=False)
class Run(Thing):
    """A finished run of a workflow. It has one job, with a step for each command."""

    workflow: Workflow
    number: int
    branch: str
    commit: Commit
    job: str
    commands: list[str]

    @property
    def conclusion(self) -> str:
        """How it ended: in failure if a command is `false`, or says `exit` with an error status."""
        fails = any(re.search(r"\bexit [1-9]|^false$", command) for command in self.commands)
        return "failure" if fails else "success"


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


def step_commands(text: str) -> list[str]:
    """Return the first line of each `run:` step in the workflow."""
    return re.findall(r"\brun: *(.+)", text)
