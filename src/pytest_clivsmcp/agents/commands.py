"""Checking that a CLI arm's programs are there, and work inside its confinement."""

import dataclasses
import shutil

from ..records.text import one_line
from .launch import Launch

_HELP_TIMEOUT = 10


def command_fault(launch: Launch) -> str | None:
    """A program that breaks for want of a hidden file would count as the agent's failure."""
    confined = dataclasses.replace(launch, timeout=_HELP_TIMEOUT, record=lambda line: True)
    free = dataclasses.replace(confined, kit=dataclasses.replace(launch.kit, confine="off"))
    for name in launch.arm.commands:
        program = shutil.which(name, path=launch.env["PATH"])
        if program is None:
            return (
                f"its command {name} is not an executable on PATH: install it, "
                "or name its folder in `path` or its package in `npm`"
            )
        if launch.kit.confinement == "bubblewrap":
            inside = confined.execute([program, "--help"])
            if inside.code and not inside.timed_out and free.execute([program, "--help"]).code == 0:
                said = "".join(inside.stderr.strip().splitlines()[-1:])
                return (
                    f"`{name} --help` works only outside confinement ({one_line(said, 200)}): "
                    "add the folder that it needs to `expose`"
                )
    return None
