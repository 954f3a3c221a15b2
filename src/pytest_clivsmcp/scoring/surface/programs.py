"""Finding the programs that a shell call visibly starts, however the call is written.

This looks inside loops, substitutions, `bash -c` and wrappers such as `timeout`. It cannot see what
a script file or an expansion starts.
"""

import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...records.surface import Surface
from ...records.transcript import ToolCall
from .syntax import commands_anywhere
from .words import Word

_UV_OPTIONS = ("--with", "--from", "--python", "--project", "--directory")
# Programs that run the command that follows them, each with its options that take a value.
_WRAPPERS: dict[str, tuple[str, ...]] = {
    "bunx": (),
    "command": (),
    "env": ("-u", "-C"),
    "exec": (),
    "nice": (),
    "nohup": (),
    "npm exec": (),
    "npx": ("-p", "--package"),
    "pipx run": (),
    "pnpm exec": (),
    "poetry run": (),
    "setsid": (),
    "stdbuf": (),
    "sudo": ("-u", "-g"),
    "time": (),
    "timeout": ("-s", "-k", "--signal"),
    "uv run": _UV_OPTIONS,
    "uvx": _UV_OPTIONS,
    "watch": (),
    "xargs": ("-I", "-d", "-a", "-E"),
}
# A word that is meant for the wrapper itself: an option, NAME=VALUE, or a number such as "30s".
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)

_SHELLS = {"bash", "sh", "zsh", "dash"}
# The option before a shell's inline script: -c, alone or with others as in -lc.
_SCRIPT_OPTION = re.compile(r"-\w*c\w*")
_MOST_NESTED_SHELLS = 3

# Such as 2>/dev/null or &>log, but not 2>&1.
_STDERR_TO_FILE = re.compile(r"[2&]>\s*[^&\s]")
# The output of a call that names an outside path is stored as "[withheld ...", so it shows nothing.
_NOT_FOUND_OR_WITHHELD = re.compile(r"not found|No such file|^\[withheld")


class Invocation(NamedTuple):
    """One start of a program. `words` are the program and then its arguments."""

    words: list[Word]

    @property
    def path(self) -> str:
        """The program, as it was typed."""
        return self.words[0].text

    @property
    def name(self) -> str:
        """The program, without its folder."""
        return posixpath.basename(self.path)

    @property
    def arguments(self) -> list[Word]:
        """The words after the program."""
        return self.words[1:]


def programs_started_by(call: ToolCall, surface: Surface) -> Iterator[Invocation]:
    """Yield each program that a shell call starts.

    Another arm's CLI is hidden from the shell, so it is left out unless the call shows that it ran.
    """
    for invocation in _invocations(call.command or "", depth=0):
        is_hidden = invocation.name in surface.hidden_commands
        if not is_hidden or _hidden_program_ran(invocation, call):
            yield invocation


def _hidden_program_ran(invocation: Invocation, call: ToolCall) -> bool:
    """Say whether the call reached a hidden program. PATH does not lead to one, but a path may."""
    if "/" not in invocation.path:
        return False
    if call.is_error or call.result is None:
        return False
    if _STDERR_TO_FILE.search(call.command or ""):
        return False  # A "not found" would not be in the result.
    return not _NOT_FOUND_OR_WITHHELD.search(call.result)


def _invocations(text: str, depth: int) -> Iterator[Invocation]:
    """Yield each command in shell text, followed by the commands that it runs in turn."""
    for words in commands_anywhere(text):
        while words:
            invocation = Invocation(words)
            yield invocation
            script = _inline_script(invocation)
            if script and depth < _MOST_NESTED_SHELLS:
                yield from _invocations(script, depth + 1)
            words = _wrapped_command(invocation)


def _inline_script(invocation: Invocation) -> str | None:
    """Return the shell text that is given to `eval` or `bash -c`, if there is any."""
    arguments = [word.text for word in invocation.arguments]
    if invocation.name == "eval":
        return " ".join(arguments)
    if invocation.name in _SHELLS:
        for option, script in itertools.pairwise(arguments):
            if _SCRIPT_OPTION.fullmatch(option):
                return script
    return None


def _wrapped_command(invocation: Invocation) -> list[Word]:
    """Return the command that a wrapper runs, such as `git log` for `timeout 5 git log`."""
    program = invocation.name
    arguments = [word.text for word in invocation.arguments]
    if not arguments:
        return []
    if program == "find" and "-exec" in arguments:
        return invocation.arguments[arguments.index("-exec") + 1 :]
    if program == "command" and arguments[0] in ("-v", "-V"):
        return []  # This only looks a name up.

    with_subcommand = f"{program} {arguments[0]}"
    if with_subcommand in _WRAPPERS:
        options_with_values = _WRAPPERS[with_subcommand]
        position = 1
    elif program in _WRAPPERS:
        options_with_values = _WRAPPERS[program]
        position = 0
    else:
        return []

    while position < len(arguments) and _WRAPPER_ARGUMENT.fullmatch(arguments[position]):
        if arguments[position] in options_with_values:
            position += 2
        else:
            position += 1
    return invocation.arguments[position:]
