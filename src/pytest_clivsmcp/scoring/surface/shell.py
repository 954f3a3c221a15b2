"""The rules that decide whether a shell call is in surface.

In an isolated arm, it is in surface if the shell starts only the arm's programs. In a deployed arm
any call is in surface, unless it runs something that the arm forbids.
"""

from collections.abc import Iterable, Sequence

from ..._util.text import one_line
from ...records.surface import Judgement, Surface
from ...records.transcript import ToolCall
from .errors import NotSimple, unparsed
from .programs import programs_started_by
from .skill_files import SkillUse, skill_uses
from .syntax import Command, simple_commands
from .words import Word

_LONGEST_WORD_IN_REASON = 60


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
    """Say whether there is just one command, in the foreground and with no redirect."""
    return len(commands) == 1 and commands[0].plain


def _allowed_programs(
    commands: Sequence[Command], surface: Surface, skill: str | None, cwd: str
) -> list[str]:
    """Name what the commands start, without repeats. Raise `NotSimple` if any is not allowed."""
    if not commands:
        raise NotSimple("out", "runs no command")
    uses: Iterable[SkillUse | None] = [None] * len(commands)
    if skill:
        uses = skill_uses(commands, skill, cwd)

    programs = []
    for command, use in zip(commands, uses, strict=True):
        if use is not None:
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
    """Return a word in a form that is fit to put in a verdict's reason."""
    return one_line(word.text, _LONGEST_WORD_IN_REASON)
