"""clivsmcp doctor"""

import argparse
import dataclasses
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from .._util.signals import interrupt_on_termination
from ..config.experiment import Experiment
from ..config.front_matter import markdown_files
from ..config.task_file import load_task
from ..records.base import SetupError
from ..report.terminal import wrap
from ..sandbox import bubblewrap
from ..sandbox.arm_check import arm_notices
from ..sandbox.environment import installer_environment, load_env_files
from ..targets.registry import TARGETS, is_used
from .arguments import (
    AddCommand,
    add_agent_options,
    add_design,
    add_experiments,
    found_experiments,
    open_experiment,
)
from .arms import faults_of, hooks_of, preparation_of, toolless

OLDEST_NODE = 20


class Finding(NamedTuple):
    """A warning is about something that a rehearsal can do without."""

    state: Literal["ok", "warning", "FAULT"]
    subject: str
    text: str


def register(add_command: AddCommand) -> None:
    parser = add_command("doctor", help="check this machine and each arm, and say how to mend them")
    add_experiments(parser)
    add_agent_options(parser)
    add_design(parser)
    parser.set_defaults(handler=doctor)


def doctor(arguments: argparse.Namespace) -> int:
    states = []
    with interrupt_on_termination():
        for finding in _findings(arguments):
            first, *rest = wrap(f"{finding.subject}: {finding.text}", width=91)
            print(f"{finding.state:<9}{first}", *rest, sep="\n" + " " * 9, flush=True)
            states.append(finding.state)
    return 1 if "FAULT" in states else 0


def _findings(arguments: argparse.Namespace) -> Iterator[Finding]:
    experiments = []
    for path in found_experiments(arguments):
        try:
            experiments.append(open_experiment(path, arguments.design))
        except SetupError as error:
            yield Finding("FAULT", "experiment", str(error))
    if not experiments:
        load_env_files(Path.cwd(), Path.cwd())
    yield _node()
    yield from _targets(experiments)
    yield _confinement()
    yield from _agent(experiments[0] if experiments else toolless(Path.cwd(), {}), arguments)
    for experiment in experiments:
        yield from _tasks(experiment)
        for arm in experiment.arms:
            yield from _arm(experiment, arm, arguments)


def _node() -> Finding:
    remedy = f"install Node.js {OLDEST_NODE} or later, with npm"
    if not (shutil.which("node") and shutil.which("npm")):
        return Finding("FAULT", "Node", f"node or npm is not on PATH: {remedy}")
    said = subprocess.run(
        ["node", "--version"], env=installer_environment(), capture_output=True, text=True
    ).stdout.strip()
    if (major := re.match(r"v(\d+)", said)) and int(major[1]) >= OLDEST_NODE:
        return Finding("ok", "Node", said)
    return Finding("FAULT", "Node", f"{said or 'it does not start'}: {remedy}")


def _targets(experiments: list[Experiment]) -> Iterator[Finding]:
    """Say what this machine has of each target. A missing one is a fault only if it is used."""
    for target in TARGETS:
        try:
            found = target().diagnose()
        except SetupError as error:
            is_needed = any(is_used(target, experiment) for experiment in experiments)
            yield Finding("FAULT" if is_needed else "warning", target.name, str(error))
            continue
        if found is not None:
            yield Finding("ok", target.name, found)


def _confinement() -> Finding:
    if (reason := bubblewrap.why_unavailable()) is None:
        return Finding("ok", "confinement", "bubblewrap")
    remedy = "run trials in a Linux container or virtual machine"
    if sys.platform == "linux":
        remedy = "install the package bubblewrap"
    if shutil.which("bwrap"):
        remedy = (
            "allow user namespaces (on Ubuntu, `sysctl -w "
            "kernel.apparmor_restrict_unprivileged_userns=0`; in Docker, --privileged)"
        )
    return Finding("warning", "confinement", f"{reason}, so an agent can read your files: {remedy}")


def _agent(like: Experiment, arguments: argparse.Namespace) -> Iterator[Finding]:
    """The credentials are looked for, and sent nowhere."""
    plain = toolless(like.folder, {}).arms
    bare = {"arms": plain, "system": []} | {target.name: False for target in TARGETS}
    experiment = like.model_copy(update=bare)
    try:
        hooks, preparation = (
            hooks_of(experiment),
            preparation_of(experiment, list(plain), arguments),
        )
        readiness = hooks.prepare(preparation)
        for fault in readiness.faults.values():
            raise SetupError(fault)
    except SetupError as error:
        yield Finding("FAULT", "agent", str(error))
        return
    yield Finding("ok", "agent", f"{readiness.name} {readiness.version or ''}".strip())
    try:
        hooks.prepare(dataclasses.replace(preparation, pays=True))
        found = "none is needed" if readiness.free else "found, but not tried against the API"
        yield Finding("ok", "credentials", found)
    except SetupError as error:
        yield Finding("warning", "credentials", str(error))


def _tasks(experiment: Experiment) -> Iterator[Finding]:
    for file in markdown_files(experiment.folder / "tasks"):
        try:
            load_task(file, experiment)
        except SetupError as error:
            yield Finding("FAULT", f"{experiment.name}, task {file.stem}", str(error))


def _arm(experiment: Experiment, arm: str, arguments: argparse.Namespace) -> Iterator[Finding]:
    subject = f"{experiment.name}, arm {arm}"
    try:
        preparation = preparation_of(experiment, [arm], arguments)
        readiness = hooks_of(experiment).prepare(preparation)
        faults = [
            fault
            for prepared_arm in preparation.prepared_arms
            for fault in faults_of(prepared_arm, readiness)
        ]
    except SetupError as error:
        yield Finding("FAULT", subject, str(error))
        return
    yield from (Finding("FAULT", subject, fault) for fault in faults)
    if not faults:
        yield Finding("ok", subject, "it starts with its surface")
    for notice in (
        *readiness.notices,
        *(n for prepared_arm in preparation.prepared_arms for n in arm_notices(prepared_arm)),
    ):
        yield Finding("warning", experiment.name, notice)
