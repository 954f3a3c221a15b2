"""`clivsmcp doctor`: check this machine and each arm, and say how to fix what is wrong."""

import argparse
import dataclasses
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from .._util.signals import interrupt_on_termination
from .._util.text import most_telling_line, plural
from ..config.experiment import Experiment
from ..config.task_file import TaskFolder, load_task, task_name
from ..records.base import SetupError
from ..report.blocks import WIDTH, wrap
from ..sandbox.confinement import SANDBOX, remedy, why_unconfined
from ..sandbox.environment import installer_environment, load_env_files
from ..sandbox.toolcache import outdated_bash
from ..targets.registry import TARGETS, is_used
from . import ABOUT_ARM, ABOUT_REHEARSAL
from .arguments import (
    add_agent_options,
    add_design,
    add_experiments,
    find_experiments,
    open_experiment,
)
from .arms import (
    NOT_STARTED,
    build_preparation,
    describe_agent,
    experiment_without_tools,
    find_faults,
    find_notices,
    load_hooks,
)

SUMMARY = "check this machine and each arm, and say how to fix them"
DESCRIPTION = (
    "Check Node.js, the agent, your credentials, and each experiment's tasks and arms, "
    "and say how to fix what is wrong. It calls no model. Exits with 1 on a fault, and with 0 if "
    f"there are only warnings, which do not stop a rehearsal. {ABOUT_ARM} {ABOUT_REHEARSAL}"
)

_OLDEST_NODE = 20
_STATE_COLUMN_WIDTH = 9
_NO_TESTS = 5  # pytest's exit code


class _Check(NamedTuple):
    """A warning is about something that a rehearsal can do without."""

    state: Literal["ok", "warning", "FAULT"]
    subject: str
    text: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiments(parser)
    add_agent_options(parser)
    add_design(parser)


def main(arguments: argparse.Namespace) -> int:
    exit_code = 0
    with interrupt_on_termination():
        for check in _check_everything(arguments):
            lines = wrap(f"{check.subject}: {check.text}", width=WIDTH - _STATE_COLUMN_WIDTH)
            line_break = "\n" + " " * _STATE_COLUMN_WIDTH
            print(check.state.ljust(_STATE_COLUMN_WIDTH) + line_break.join(lines), flush=True)
            if check.state == "FAULT":
                exit_code = 1
    return exit_code


def _check_everything(arguments: argparse.Namespace) -> Iterator[_Check]:
    experiments = []
    for path in find_experiments(arguments.experiments):
        try:
            experiments.append(open_experiment(path, arguments.design))
        except SetupError as error:
            yield _Check("FAULT", "experiment", str(error))
    if not experiments:
        load_env_files(Path.cwd(), Path.cwd())

    yield _check_node()
    yield from _check_targets(experiments)
    yield _check_confinement()
    if shell_problem := outdated_bash():
        yield _Check("warning", "shell", shell_problem)
    first = experiments[0] if experiments else experiment_without_tools(Path.cwd())
    yield from _check_agent(first, arguments)

    for experiment in experiments:
        is_healthy = True
        arms = (_check_arm(experiment, arm, arguments) for arm in experiment.arms)
        for check in itertools.chain(_check_markdown_tasks(experiment), *arms):
            is_healthy &= check.state != "FAULT"
            yield check
        if is_healthy:  # or else the tasks would only repeat that fault
            yield from _try_tasks(experiment, arguments)


def _check_node() -> _Check:
    advice = f"install Node.js {_OLDEST_NODE} or later, with npm"
    if not (shutil.which("node") and shutil.which("npm")):
        return _Check("FAULT", "Node", f"node or npm is not on PATH: {advice}")
    process = subprocess.run(
        ["node", "--version"], env=installer_environment(), capture_output=True, text=True
    )
    version = process.stdout.strip()  # such as v22.1.0
    major_version = re.match(r"v(\d+)", version)
    if major_version and int(major_version[1]) >= _OLDEST_NODE:
        return _Check("ok", "Node", version)
    return _Check("FAULT", "Node", f"{version or 'it does not start'}: {advice}")


def _check_targets(experiments: list[Experiment]) -> Iterator[_Check]:
    """Check the targets that the experiments use. With no experiment, warn of any missing one."""
    for target in TARGETS:
        is_needed = any(is_used(target, experiment) for experiment in experiments)
        if experiments and not is_needed:
            continue
        try:
            diagnosis = target().diagnose()
        except SetupError as error:
            yield _Check("FAULT" if is_needed else "warning", target.name, str(error))
            continue
        if diagnosis is not None:
            yield _Check("ok", target.name, diagnosis)


def _check_confinement() -> _Check:
    reason = why_unconfined()
    if reason is None:
        return _Check("ok", "confinement", f"{SANDBOX} keeps a command from files and ports")
    return _Check("warning", "confinement", f"{reason}, so a live run will not start. {remedy()}")


def _check_agent(experiment: Experiment, arguments: argparse.Namespace) -> Iterator[_Check]:
    """Start the agent with no tools, and then look for credentials. They are sent nowhere."""
    plain_arms = experiment_without_tools(experiment.folder).arms
    no_targets = {target.name: False for target in TARGETS}
    experiment = experiment.model_copy(update={"arms": plain_arms, "system": [], **no_targets})
    try:
        hooks = load_hooks(experiment)
        preparation = build_preparation(experiment, list(experiment.arms), arguments)
        readiness = hooks.prepare(preparation)
    except SetupError as error:
        yield _Check("FAULT", "agent", str(error))
        return
    for fault in readiness.faults.values():
        yield _Check("FAULT", "agent", fault)
        return
    yield _Check("ok", "agent", describe_agent(readiness))

    try:
        hooks.prepare(dataclasses.replace(preparation, pays=True))
    except SetupError as error:
        yield _Check("warning", "credentials", str(error))
        return
    if readiness.free:
        yield _Check("ok", "credentials", "none is needed")
    else:
        yield _Check("ok", "credentials", "found, but not tried against the API")


def _check_markdown_tasks(experiment: Experiment) -> Iterator[_Check]:
    for file in TaskFolder.of(experiment.folder).tasks:
        try:
            load_task(file, experiment)
        except SetupError as error:
            yield _Check("FAULT", f"{experiment.name}, task {task_name(file)}", str(error))


def _try_tasks(experiment: Experiment, arguments: argparse.Namespace) -> Iterator[_Check]:
    """Have pytest run each task with a stand-in for the agent, which does nothing."""
    with tempfile.TemporaryDirectory(prefix="clivsmcp-") as scratch:
        file = Path(scratch, "findings.json")
        options = [
            f"--clivsmcp-try-tasks={file}",
            f"--clivsmcp-design={experiment.design}",
            f"--clivsmcp-confine={arguments.confine}",
            "--numprocesses=0",
            "--tb=line",
        ]
        command = [sys.executable, "-m", "pytest", str(experiment.folder), *options]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        findings = json.loads(file.read_text()) if file.exists() else None
    if done.returncode == _NO_TESTS:
        yield _Check("warning", experiment.name, "it has no task")
        return
    if findings is None:
        said = most_telling_line(f"it exited with {done.returncode}\n{done.stdout}\n{done.stderr}")
        yield _Check("FAULT", experiment.name, f"pytest cannot collect its tasks: {said}")
        return
    faults = findings["refusals"] + findings["broken"]
    for fault in faults:
        yield _Check("FAULT", experiment.name, fault)
    if findings["tried"] and not faults:
        text = f"an agent that does nothing fails the {plural(findings['tried'], 'task')} tried"
        yield _Check("ok", experiment.name, text)
    for warning in findings["warnings"]:
        yield _Check("warning", experiment.name, warning)


def _check_arm(experiment: Experiment, arm: str, arguments: argparse.Namespace) -> Iterator[_Check]:
    subject = f"{experiment.name}, arm {arm}"
    faults = []
    try:
        preparation = build_preparation(experiment, [arm], arguments)
        readiness = load_hooks(experiment).prepare(preparation)
        for prepared_arm in preparation.prepared_arms:  # one for each of the arm's MCP configs
            faults += find_faults(preparation, prepared_arm, readiness)
    except SetupError as error:
        yield _Check("FAULT", subject, str(error))
        return
    for fault in faults:
        yield _Check("FAULT", subject, fault)
    if not faults and readiness.offers:
        yield _Check("ok", subject, "the agent starts with this arm's tools")
    elif not faults:
        yield _Check("warning", subject, NOT_STARTED)
    for notice in find_notices(preparation, readiness):
        yield _Check("warning", experiment.name, notice)
