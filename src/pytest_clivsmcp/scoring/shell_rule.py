"""The rules that decide whether a shell call is in surface.

In an isolated arm, it is in surface if the shell starts only the arm's programs. In a deployed arm
any call is in surface, unless it runs something that the arm forbids.
"""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._util.text import one_line
from ..records.surface import Judgement, Surface
from ..records.transcript import ToolCall
from .shell_syntax import Command, NotSimple, Word, commands_anywhere, simple_commands, unparsed
from .skill_files import skill_uses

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
    def name(self) -> str:
        """The program, without its folder."""
        return posixpath.basename(self.words[0].text)

    @property
    def arguments(self) -> list[Word]:
        return self.words[1:]


def judge_shell(text: str, surface: Surface, skill: str | None = None, cwd: str = "") -> Judgement:
    """Judge a shell call in an isolated arm.

    The call may use the files of `skill`. `cwd` is the folder in which it ran, if that is known.
    """
    try:
        commands = simple_commands(text)
        programs = _allowed_programs(commands, surface, skill, cwd)
    except NotSimple as problem:
        return Judgement(verdict=problem.verdict, reason=problem.reason, single=False)

    single = _is_one_plain_command(commands)
    if surface.single_cli_command and not single:
        reason = "is more than one plain command, which --single-cli-command rules out"
        return Judgement(verdict="out", reason=reason, single=False)
    return Judgement(verdict="in", reason=f"starts only {', '.join(programs)}", single=single)


def judge_deployed_shell(call: ToolCall, surface: Surface) -> Judgement:
    """Judge a shell call in a deployed arm. It is out only if it is visibly forbidden."""
    for invocation in programs_started_by(call, surface):
        # Take an expansion as it is written, since it cannot be seen to be forbidden.
        arguments = [Word(word.text, fixed=True) for word in invocation.arguments]
        forbidden = _forbidden_command(invocation.name, arguments, surface)
        if forbidden:
            reason = f"runs {forbidden}, which the arm forbids"
            return Judgement(verdict="out", reason=reason, single=False)

    try:
        single = _is_one_plain_command(simple_commands(call.command or ""))
    except NotSimple:
        single = False
    return Judgement(verdict="in", reason="runs nothing that the arm forbids", single=single)


def _is_one_plain_command(commands: Sequence[Command]) -> bool:
    return len(commands) == 1 and commands[0].plain


def _allowed_programs(
    commands: Sequence[Command], surface: Surface, skill: str | None, cwd: str
) -> list[str]:
    """Name what the commands start, without repeats. Raise `NotSimple` if any is not allowed."""
    if not commands:
        raise NotSimple("out", "runs no command")
    on_the_skill = skill_uses(commands, skill, cwd) if skill else [False] * len(commands)
    programs = []
    for command, is_on_the_skill in zip(commands, on_the_skill, strict=True):
        if is_on_the_skill:
            programs.append(f"{_shown(command.words[0])} on the arm's skill")
        else:
            programs.append(_allowed_program(command, surface))
    return list(dict.fromkeys(programs))


def _allowed_program(command: Command, surface: Surface) -> str:
    """Return the program that a command starts. Raise `NotSimple` if it is not allowed."""
    if not command.words:
        raise NotSimple("out", "has a redirect with no command")
    program, *arguments = command.words
    if not program.fixed:
        raise NotSimple("out", f"takes its program from an expansion: {_shown(program)}")
    if program.text not in surface.commands and program.text not in surface.helpers:
        raise NotSimple("out", f"starts {_shown(program)}")
    forbidden = _forbidden_command(program.text, arguments, surface)
    if forbidden:
        raise NotSimple("out", f"runs {forbidden}, which the arm forbids")
    return program.text


def _forbidden_command(program: str, arguments: list[Word], surface: Surface) -> str | None:
    """Return the forbidden command that this one runs, such as "gh repo delete", if there is one.

    An entry of `forbid` that does not start with a program's name is a subcommand of each of the
    arm's CLIs.
    """
    for entry in surface.forbid:
        words = entry.split()
        if words[0] == program:
            subcommand = words[1:]
        elif words[0] in surface.commands or words[0] in surface.helpers:
            continue  # The entry is about another program.
        elif program in surface.commands:
            subcommand = words
        else:
            continue
        if _starts_with_subcommand(arguments, subcommand):
            return " ".join([program, *subcommand])
    return None


def _starts_with_subcommand(arguments: list[Word], subcommand: list[str]) -> bool:
    """Say whether the arguments begin with the subcommand's words, leaving options aside.

    We do not know which options take a value. A word after an option may be its value or a part of
    the subcommand, so both readings are followed. Raise `NotSimple` if an expansion could turn into
    the subcommand's next word.
    """
    # For each reading that is still possible, how many of the subcommand's words it has matched.
    match_counts = {0}
    follows_option = False
    for argument in arguments:
        if len(subcommand) in match_counts or not match_counts:
            break
        if argument.text.startswith("-"):
            follows_option = "=" not in argument.text
            continue

        next_counts = set()
        for count in match_counts:
            expected_word = subcommand[count]
            if not argument.fixed and argument.may_become(expected_word):
                raise unparsed(f"its subcommand is an expansion, {_shown(argument)}")
            if argument.text == expected_word:
                next_counts.add(count + 1)
            if follows_option:
                next_counts.add(count)  # Read the argument as the option's value.
        match_counts = next_counts
        follows_option = False
    return len(subcommand) in match_counts


def _shown(word: Word) -> str:
    return one_line(word.text, 60)


def programs_started_by(call: ToolCall, surface: Surface) -> Iterator[Invocation]:
    """Yield each program that a shell call visibly starts, however the call is written.

    This looks inside loops, substitutions, `bash -c` and wrappers such as `timeout`. It cannot see
    what a script file or an expansion starts. Another arm's CLI is hidden from the shell, so it is
    left out unless the call shows that it ran.
    """
    for invocation in _invocations(call.command or "", depth=0):
        is_hidden = invocation.name in surface.hidden_commands
        if not is_hidden or _hidden_program_ran(invocation, call):
            yield invocation


def _hidden_program_ran(invocation: Invocation, call: ToolCall) -> bool:
    """Say whether the call reached a hidden program. PATH does not lead to one, but a path may."""
    if "/" not in invocation.words[0].text:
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
        position += 2 if arguments[position] in options_with_values else 1
    return invocation.arguments[position:]
