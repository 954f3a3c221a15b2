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
from ..config.task_file import load_task
from ..config.task_folder import TaskFolder, task_name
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

OLDEST_NODE = 20

_STATE_COLUMN_WIDTH = 9
_NO_TESTS = 5  # pytest's exit code


class Finding(NamedTuple):
    """The result of one check. A warning is about something that a rehearsal can do without."""

    state: Literal["ok", "warning", "FAULT"]
    subject: str
    text: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp doctor`."""
    add_experiments(parser)
    add_agent_options(parser)
    add_design(parser)


def main(arguments: argparse.Namespace) -> int:
    """Print each finding as soon as it is made. Return 1 if any is a fault."""
    exit_code = 0
    with interrupt_on_termination():
        for finding in _check_everything(arguments):
            _print_finding(finding)
            if finding.state == "FAULT":
                exit_code = 1
    return exit_code


def _print_finding(finding: Finding) -> None:
    """Print the state in one column, and the wrapped text beside it."""
    lines = wrap(f"{finding.subject}: {finding.text}", width=WIDTH - _STATE_COLUMN_WIDTH)
    line_break = "\n" + " " * _STATE_COLUMN_WIDTH
    print(finding.state.ljust(_STATE_COLUMN_WIDTH) + line_break.join(lines), flush=True)


def _check_everything(arguments: argparse.Namespace) -> Iterator[Finding]:
    """Load the experiments, check the machine, and then check each experiment."""
    experiments = []
    for path in find_experiments(arguments.experiments):
        try:
            experiments.append(open_experiment(path, arguments.design))
        except SetupError as error:
            yield Finding("FAULT", "experiment", str(error))
    if not experiments:
        load_env_files(Path.cwd(), Path.cwd())

    yield _check_node()
    yield from _check_targets(experiments)
    yield _check_confinement()
    shell_problem = outdated_bash()
    if shell_problem:
        yield Finding("warning", "shell", shell_problem)
    if experiments:
        yield from _check_agent(experiments[0], arguments)
    else:
        yield from _check_agent(experiment_without_tools(Path.cwd(), npm={}), arguments)

    for experiment in experiments:
        is_sound = True
        arms = (_check_arm(experiment, arm, arguments) for arm in experiment.arms)
        for finding in itertools.chain(_check_markdown_tasks(experiment), *arms):
            is_sound &= finding.state != "FAULT"
            yield finding
        if is_sound:  # or else the tasks would only repeat that fault
            yield from _try_tasks(experiment, arguments)


def _check_node() -> Finding:
    """Check that npm and a recent enough Node.js are on PATH."""
    advice = f"install Node.js {OLDEST_NODE} or later, with npm"
    if not (shutil.which("node") and shutil.which("npm")):
        return Finding("FAULT", "Node", f"node or npm is not on PATH: {advice}")
    process = subprocess.run(
        ["node", "--version"], env=installer_environment(), capture_output=True, text=True
    )
    version = process.stdout.strip()  # such as v22.1.0
    major_version = re.match(r"v(\d+)", version)
    if major_version and int(major_version[1]) >= OLDEST_NODE:
        return Finding("ok", "Node", version)
    return Finding("FAULT", "Node", f"{version or 'it does not start'}: {advice}")


def _check_targets(experiments: list[Experiment]) -> Iterator[Finding]:
    """Check the targets that the experiments use. With no experiment, warn of any missing one."""
    for target in TARGETS:
        is_needed = any(is_used(target, experiment) for experiment in experiments)
        if experiments and not is_needed:
            continue
        try:
            diagnosis = target().diagnose()
        except SetupError as error:
            yield Finding("FAULT" if is_needed else "warning", target.name, str(error))
            continue
        if diagnosis is not None:
            yield Finding("ok", target.name, diagnosis)


def _check_confinement() -> Finding:
    reason = why_unconfined()
    if reason is None:
        return Finding("ok", "confinement", f"{SANDBOX} keeps a command from files and ports")
    return Finding("warning", "confinement", f"{reason}, so a live run will not start. {remedy()}")


def _check_agent(experiment: Experiment, arguments: argparse.Namespace) -> Iterator[Finding]:
    """Check that the agent starts with no tools, and then that it has credentials.

    The credentials are only looked for. They are sent nowhere.
    """
    experiment = _with_tools_removed(experiment)
    try:
        hooks = load_hooks(experiment)
        preparation = build_preparation(experiment, list(experiment.arms), arguments)
        readiness = hooks.prepare(preparation)
    except SetupError as error:
        yield Finding("FAULT", "agent", str(error))
        return
    faults = list(readiness.faults.values())
    if faults:
        yield Finding("FAULT", "agent", faults[0])
        return
    yield Finding("ok", "agent", describe_agent(readiness))

    try:
        hooks.prepare(dataclasses.replace(preparation, pays=True))
    except SetupError as error:
        yield Finding("warning", "credentials", str(error))
        return
    if readiness.free:
        yield Finding("ok", "credentials", "none is needed")
    else:
        yield Finding("ok", "credentials", "found, but not tried against the API")


def _with_tools_removed(experiment: Experiment) -> Experiment:
    """Return a copy that needs only the agent: one arm, and no tools, programs or targets."""
    changes: dict[str, object] = {
        "arms": experiment_without_tools(experiment.folder, npm={}).arms,
        "system": [],
    }
    for target in TARGETS:
        changes[target.name] = False
    return experiment.model_copy(update=changes)


def _check_markdown_tasks(experiment: Experiment) -> Iterator[Finding]:
    """Yield a fault for each task file that does not load."""
    for file in TaskFolder.of(experiment.folder).tasks:
        try:
            load_task(file, experiment)
        except SetupError as error:
            yield Finding("FAULT", f"{experiment.name}, task {task_name(file)}", str(error))


def _try_tasks(experiment: Experiment, arguments: argparse.Namespace) -> Iterator[Finding]:
    """Have pytest run each task with a stand-in for the agent, and yield what that shows."""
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
        yield Finding("warning", experiment.name, "it has no task")
        return
    if findings is None:
        said = most_telling_line(f"it exited with {done.returncode}\n{done.stdout}\n{done.stderr}")
        yield Finding("FAULT", experiment.name, f"pytest cannot collect its tasks: {said}")
        return
    faults = findings["refusals"] + findings["broken"]
    for fault in faults:
        yield Finding("FAULT", experiment.name, fault)
    if findings["tried"] and not faults:
        text = f"an agent that does nothing fails the {plural(findings['tried'], 'task')} tried"
        yield Finding("ok", experiment.name, text)
    for warning in findings["warnings"]:
        yield Finding("warning", experiment.name, warning)


def _check_arm(
    experiment: Experiment, arm: str, arguments: argparse.Namespace
) -> Iterator[Finding]:
    """Start the agent with this arm's tools, and yield the arm's faults and notices."""
    subject = f"{experiment.name}, arm {arm}"
    faults = []
    try:
        preparation = build_preparation(experiment, [arm], arguments)
        readiness = load_hooks(experiment).prepare(preparation)
        for prepared_arm in preparation.prepared_arms:  # one for each of the arm's MCP configs
            faults += find_faults(preparation, prepared_arm, readiness)
    except SetupError as error:
        yield Finding("FAULT", subject, str(error))
        return
    for fault in faults:
        yield Finding("FAULT", subject, fault)
    if not faults and readiness.available_tools:
        yield Finding("ok", subject, "it starts with its surface")
    elif not faults:
        yield Finding("warning", subject, NOT_STARTED)
    for notice in find_notices(preparation, readiness):
        yield Finding("warning", experiment.name, notice)
