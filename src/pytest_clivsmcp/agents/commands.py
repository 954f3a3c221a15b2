"""Commands that are run as the agent would run them: an arm's programs, to see that they work
inside its confinement, and a task's own."""

import dataclasses
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._util.text import one_line
from ..records.base import SetupError
from .launch import Launch, with_prepared_arm

_HELP_TIMEOUT = 10
_OUTPUT_LIMIT = 10 * 2**20
_SHELL_NAME = "clivsmcp"


class ShellExit(NamedTuple):
    code: int | None
    stdout: str
    stderr: str
    timed_out: bool


def run_shell(
    launch: Launch, command: str, flags: Sequence[str] = (), expose: Iterable[Path] = ()
) -> ShellExit:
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
        programs=set(re.findall(r"(?<![\w./-])[\w.+-]+", command)),
    )
    return ShellExit(ending.code, "\n".join(lines), ending.stderr, ending.timed_out)


def run_own_command(launch: Launch, command: str, *flags: str) -> ShellExit:
    """One that the experiment's author wrote. It stops at the first line that fails, and is the
    same in every arm: it has all their programs, and may read the experiment's folder."""
    experiment = launch.prepared_arm.experiment
    arms = experiment.arms.values()
    everything = {key: [p for arm in arms for p in getattr(arm, key)] for key in ("path", "expose")}
    prepared_arm = launch.prepared_arm.with_arm_keys(**everything)
    prepared_arm = prepared_arm.rebuilt(hidden_commands=(), hidden_servers=())
    done = run_shell(
        with_prepared_arm(launch, prepared_arm), command, ["-e", *flags], [experiment.folder]
    )
    # Bash's word on a program that the command itself names, other than one that the agent made.
    own = rf"[^/\n]+(?=: command not found)|{re.escape(str(experiment.folder))}/.*(?=: )"
    if found := re.search(rf"^{_SHELL_NAME}: (?:line \d+: )?({own}): (.*)", done.stderr, re.M):
        raise SetupError(f"the task's own command needs {found[1]}: {found[2]}")
    return done


def set_up(launch: Launch, command: str | None = None, whose: str = "") -> None:
    """By default, run the arm's `setup`."""
    if not (command := command or launch.arm.setup):
        return
    if (done := run_own_command(launch, command, "-o", "pipefail")).code:
        said = one_line(done.stderr.strip().rpartition("\n")[2], 200)
        ending = "did not end in time" if done.timed_out else f"exited with {done.code}: {said}"
        raise SetupError(f"the `setup` of {whose or launch.arm.name} {ending}")


def command_fault(launch: Launch) -> str | None:
    """A program that breaks for want of a hidden file would count as the agent's failure."""
    confined = dataclasses.replace(launch, timeout=_HELP_TIMEOUT, record=lambda line: True)
    free = with_prepared_arm(confined, launch.prepared_arm.rebuilt(confine="off"))
    for name in launch.arm.commands:
        program = shutil.which(name, path=launch.env["PATH"])
        if program is None:
            return (
                f"its command {name} is not an executable on PATH: install it, "
                "or name its folder in `path` or its package in `npm`"
            )
        if launch.prepared_arm.confinement == "bubblewrap":
            inside = confined.execute([program, "--help"])
            if inside.code and not inside.timed_out and free.execute([program, "--help"]).code == 0:
                said = "".join(inside.stderr.strip().splitlines()[-1:])
                return (
                    f"`{name} --help` works only outside confinement ({one_line(said, 200)}): "
                    "add the folder that it needs to `expose`"
                )
    return None
