"""Running commands as the agent would: in the trial's folder, environment and confinement.

This serves a task's own commands, and the check that an arm's programs work when confined.
"""

import dataclasses
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._util.text import one_line
from ..config.hosts import EVERY_HOST
from ..records.base import SetupError
from ..sandbox.prepared_arm import PreparedArm
from .launch import Launch

_HELP_TIMEOUT = 10
_SHEBANG_BYTES = 512
_OUTPUT_LIMIT = 10 * 2**20
# The shell's $0, with which it begins its own error messages.
_SHELL_NAME = "clivsmcp"
# Any word that is not part of a path may be the name of a program.
_POSSIBLE_PROGRAM = re.compile(r"(?<![\w./-])[\w.+-]+")


class ShellExit(NamedTuple):
    """How a shell command ended, and what it printed. `advice` can be added to a sentence."""

    code: int | None
    stdout: str
    stderr: str
    timed_out: bool
    advice: str = ""


def run_shell(
    launch: Launch, command: str, flags: Sequence[str] = (), expose: Iterable[Path] = ()
) -> ShellExit:
    """Run a command in the trial's shell, and stop it if it prints too much.

    `flags` are for the shell. `expose` are further paths that the command may read.
    """
    lines: list[str] = []
    size = 0

    def record(line: str) -> bool:
        nonlocal size
        lines.append(line)
        size += len(line) + 1
        return size < _OUTPUT_LIMIT

    ending = dataclasses.replace(launch, record=record).execute(
        [launch.env["SHELL"], *flags, "-c", command, _SHELL_NAME],
        expose=expose,
        programs=set(_POSSIBLE_PROGRAM.findall(command)),
    )
    return ShellExit(ending.code, "\n".join(lines), ending.stderr, ending.timed_out)


def run_own_command(launch: Launch, command: str, *flags: str) -> ShellExit:
    """Run a command that the experiment's author wrote, up to the first line that fails.

    It works the same in every arm: it has all their programs, and may read the experiment's folder.
    """
    folder = launch.prepared_arm.experiment.folder
    unhidden_arm = _with_every_arms_programs(launch.prepared_arm)
    launch = dataclasses.replace(launch, prepared_arm=unhidden_arm)
    ending = run_shell(launch, command, flags=["-e", *flags], expose=[folder])
    _raise_if_a_program_is_missing(ending.stderr, folder)
    if ending.code and unhidden_arm.is_confined:
        visibility = unhidden_arm.visibility
        visibility = dataclasses.replace(visibility, files=[*visibility.files, folder])
        advice = visibility.advice_on_hidden_file(ending.stderr, launch.folder.root)
        return ending._replace(advice=f"; {advice}" if advice else "")
    return ending


def _with_every_arms_programs(prepared_arm: PreparedArm) -> PreparedArm:
    """Return the arm with the `path`, `expose` and `hosts` of all arms, and no program hidden."""
    arms = prepared_arm.experiment.arms.values()
    prepared_arm = prepared_arm.with_arm_keys(
        path=[folder for arm in arms for folder in arm.path],
        expose=[folder for arm in arms for folder in arm.expose],
        hosts=[host for arm in [prepared_arm.arm, *arms] for host in arm.hosts],
    )
    return prepared_arm.rebuilt(hidden_commands=(), hidden_servers=())


def _raise_if_a_program_is_missing(stderr: str, experiment_folder: Path) -> None:
    """Raise `SetupError` if Bash could not run a program that the command itself names.

    That means one on PATH or in the experiment's folder, and not one that the agent was to make.
    Bash prints, for example, "clivsmcp: line 1: jq: command not found".
    """
    on_path = r"[^/\n]+(?=: command not found)"
    in_experiment = rf"{re.escape(str(experiment_folder))}/.*(?=: )"
    pattern = rf"^{_SHELL_NAME}: (?:line \d+: )?({on_path}|{in_experiment}): (.*)"
    match = re.search(pattern, stderr, re.MULTILINE)
    if match:
        program, problem = match.groups()
        raise SetupError(f"the task's own command needs {program}: {problem}")


def run_setup_command(launch: Launch, command: str | None = None, whose: str = "") -> None:
    """Run a `setup` command, by default the arm's, and raise `SetupError` if it fails.

    `whose` names the command's owner in that error.
    """
    command = command or launch.arm.setup
    if not command:
        return
    # No agent has run yet, so the command may reach any host, as a fixture may.
    open_arm = launch.prepared_arm.with_arm_keys(hosts=[EVERY_HOST])
    launch = dataclasses.replace(launch, prepared_arm=open_arm)
    ending = run_own_command(launch, command, "-o", "pipefail")
    if not ending.code:
        return
    if ending.timed_out:
        problem = "did not end in time"
    else:
        last_line = ending.stderr.strip().split("\n")[-1]
        problem = f"exited with {ending.code}: {one_line(last_line, 200)}{ending.advice}"
    raise SetupError(f"the `setup` of {whose or launch.arm.name} {problem}")


def command_fault(launch: Launch) -> str | None:
    """Describe the first of the arm's commands that is missing, or works only when not confined.

    In a trial, a program that breaks for want of a hidden file would count as the agent's failure.
    """
    confined = dataclasses.replace(launch, timeout=_HELP_TIMEOUT, record=lambda line: True)
    unconfined = dataclasses.replace(
        confined, prepared_arm=launch.prepared_arm.rebuilt(confine="off")
    )
    start_check = launch.prepared_arm.supplies.start_check
    if start_check and launch.prepared_arm.confinement == "seatbelt":
        ending = dataclasses.replace(confined, timeout=launch.timeout).execute(start_check)
        if ending.code:
            return f"{start_check[0]} does not start: {one_line(ending.stderr.strip(), 200)}"
    for name in launch.arm.commands:
        program = shutil.which(name, path=launch.env["PATH"])
        if program is None:
            return (
                f"its command {name} is not an executable on PATH: install it, "
                "or name its folder in `path` or its package in `npm`"
            )
        first_line = b""
        with suppress(OSError), Path(program).open("rb") as file:
            first_line = file.readline(_SHEBANG_BYTES)
        interpreter = re.match(rb"#! *(/[^ \t\n]+)", first_line)
        if interpreter and not os.path.exists(interpreter[1]):  # noqa: PTH110
            missing = os.fsdecode(interpreter[1])
            return f"its command {name} cannot start: its first line names a missing {missing!r}"
        if not launch.prepared_arm.is_confined:
            continue
        ending = confined.execute([program, "--help"])
        fails_when_confined = ending.code and not ending.timed_out
        if fails_when_confined and unconfined.execute([program, "--help"]).code == 0:
            stderr_lines = ending.stderr.strip().splitlines() or [""]
            last_line = one_line(stderr_lines[-1], 200)
            advice = launch.advice_on_refusals() or "add the folder that it needs to `expose`"
            return f"`{name} --help` works only outside confinement ({last_line}): {advice}"
    return None
