"""Turning `init --cli COMMAND` into a CLI arm, and a skill that holds the tool's own help."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._util.text import printable
from ...config.servers import find_relative_path
from ...records.base import SetupError
from ...sandbox.environment import inherited_variables, secret_values
from ...sandbox.fetching import fetch
from ...sandbox.runner_calls import read_call
from ...store.redaction import Redactor
from .credentials import hide_in_arguments
from .draft import Draft, split_command

_HELP_FLAG = "--help"
_HELP_TIMEOUT_SECONDS = 10
_MOST_HELP_CHARACTERS = 6000
_LOOKS_LIKE_HELP = re.compile(r"^ *(?:usage|options|commands)\b", re.IGNORECASE | re.MULTILINE)
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_COLOUR_CODE = r"\x1b\[[\d;]*m"


@dataclass(frozen=True)
class CliArm:
    """What the templates know as `cli`.

    Attributes:
        command: The one word with which the agent starts the tool.
        path: The folders to add to PATH so that it is found.
        flag: The flag that makes the tool describe itself, or None if it then exits with an error.
        usage: What it then printed.
        fence: Enough backticks to put that in a Markdown code block.
        secrets: The variables that its launcher needs.
    """

    command: str
    path: list[str]
    flag: str | None
    usage: str
    fence: str
    secrets: Sequence[str] = ()


def add_cli_arm(draft: Draft, typed_command: str) -> CliArm:
    """Find the user's CLI and read its help. Add a launcher to the draft if it needs one."""
    words, executable = _find_program(draft, split_command("--cli", typed_command))
    program, *arguments = words
    if arguments:
        # The arm allows a program by its name. Without a launcher, `python -m tool` would allow
        # `python`, with all that it can do.
        command = draft.name
        path = ["bin"]
        without_secrets = [program, *hide_in_arguments(draft, arguments)]
        draft.texts[f"bin/{command}"] = _launcher_script(command, without_secrets, executable)
        variables = _VARIABLE.findall(" ".join(without_secrets))
        secrets = list(secret_values({name: name for name in variables}).values())
    else:
        command = Path(program).name
        path = []
        secrets = []
        if "/" in program:
            path.append(draft.path_to(executable.parent))

    call = read_call(words)
    if call is not None:  # in the empty home, the runner would download it
        executable = fetch(call, {}, os.environ.get("PATH", ""), draft.npm_pins, {}).program
        arguments = words[len(call.words) :]
        program = command
    usage, exit_code = _read_help([str(executable.absolute()), *_with_absolute_paths(arguments)])
    # An agent that copied the program's path from its help would leave the arm's surface.
    usage = usage.replace(str(executable.absolute()), Path(program).name)
    if draft.secrets:  # its help may repeat its arguments
        names = {value: name for name, value in draft.secrets.items()}
        usage = Redactor(names, public=[draft.name, command]).credentials(usage)
    if not usage:
        draft.advice.append(
            f"`{command} {_HELP_FLAG}` gave no help, so describe the tool in "
            f"{draft.folder}/skill/SKILL.md"
        )
    # The example task's rehearsal runs the flag, and would stop at a failure.
    flag = _HELP_FLAG if exit_code == 0 else None
    return CliArm(command, path, flag, usage, _code_fence(usage), sorted(secrets))


def _find_program(draft: Draft, words: list[str]) -> tuple[list[str], Path]:
    """Return the command to run, and the file of its program.

    In an npx call, the pinned package's own program takes the place of npx.
    """
    program = os.path.expanduser(words[0])  # noqa: PTH111 - ./tool must keep its dot
    call = read_call(words)
    pinned = draft.pin_npx_package(words)
    if call and pinned:
        program = str(pinned)
        words = [pinned.name, *words[len(call.words) :]]
    executable = shutil.which(program)
    if not executable:
        raise SetupError(f"--cli: {words[0]} is not a program, here or on PATH")
    return words, Path(executable)


def _launcher_script(launcher_name: str, words: list[str], executable: Path) -> str:
    """Return a shell script that runs the command from any folder, with further arguments."""
    program, *arguments = words
    # By its bare name, a program that is called the same as the launcher would be the launcher.
    if "/" in program or program == launcher_name:
        program = str(executable.absolute())
    command_line = " ".join(map(_shell_word, _with_absolute_paths([program, *arguments])))
    return f'#!/bin/sh\nexec {command_line} "$@"\n'


def _shell_word(word: str) -> str:
    """Quote a word so that the shell fills in each ${VARIABLE} in it, and changes nothing else."""
    if not _VARIABLE.search(word):
        return shlex.quote(word)
    escaped = re.sub(rf'["`\\]|(?!{_VARIABLE.pattern})\$', r"\\\g<0>", word)
    return f'"{escaped}"'


def _with_absolute_paths(words: list[str]) -> list[str]:
    """Return the words, with each relative path in them made absolute."""
    new_words = []
    for word in words:
        flag, path = find_relative_path(word, Path.cwd())
        if path is None:
            new_words.append(word)
        else:
            new_words.append(f"{flag}{path}")
    return new_words


def _read_help(command: list[str]) -> tuple[str, int | None]:
    """Run the command with --help in an empty home. Return its help or "", and its exit code."""
    with tempfile.TemporaryDirectory() as home:
        try:
            process = subprocess.run(
                [*command, _HELP_FLAG],
                cwd=home,
                env=inherited_variables() | {"PATH": os.environ.get("PATH", ""), "HOME": home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_HELP_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            return "", None
    output = process.stdout or process.stderr
    usage = printable(re.sub(_COLOUR_CODE, "", output)).strip()
    # Some programs exit with an error after their help. Any other failure's output is no help.
    if process.returncode != 0 and not _LOOKS_LIKE_HELP.search(usage):
        return "", process.returncode
    if len(usage) > _MOST_HELP_CHARACTERS:
        usage, _, _ = usage[:_MOST_HELP_CHARACTERS].rpartition("\n")
    return usage, process.returncode


def _code_fence(text: str) -> str:
    """Return three backticks, or more if the text has so many that they would end the block."""
    fence = "```"
    while fence in text:
        fence += "`"
    return fence
