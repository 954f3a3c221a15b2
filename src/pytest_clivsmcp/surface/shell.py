"""The shell rule: a command is in surface if the shell starts only the arm's programs."""

from ..records.surface import Judgement, Surface
from ..records.text import one_line
from .skill_reads import skill_reads
from .syntax import Command, NotSimple, simple_commands
from .words import Word


def judge_shell(text: str, surface: Surface, skill: str | None = None, cwd: str = "") -> Judgement:
    """`skill` is the arm's, if the agent loads it through the shell, and `cwd` is where the
    command ran, if that is known."""
    try:
        commands = simple_commands(text)
        if not commands:
            raise NotSimple("out", "runs no command")
        reads = skill_reads(commands, skill, cwd) if skill else [False] * len(commands)
        programs = [
            f"{command.words[0].text} on the arm's skill" if read else _program(command, surface)
            for command, read in zip(commands, reads, strict=True)
        ]
    except NotSimple as problem:
        return Judgement(verdict=problem.verdict, reason=problem.reason, single=False)
    single = len(commands) == 1 and commands[0].plain
    if surface.single_cli_command and not single:
        reason = "is more than one plain command, which --single-cli-command rules out"
        return Judgement(verdict="out", reason=reason, single=False)
    reason = f"starts only {', '.join(dict.fromkeys(programs))}"
    return Judgement(verdict="in", reason=reason, single=single)


def _program(command: Command, surface: Surface) -> str:
    if not command.words:
        raise NotSimple("out", "has a redirect with no command")
    program, *arguments = command.words
    allowed = [*surface.commands, *surface.helpers]
    if not program.fixed:
        raise NotSimple("out", f"takes its program from an expansion: {one_line(program.text, 60)}")
    if program.text not in allowed:
        raise NotSimple("out", f"starts {one_line(program.text, 60)}")
    for entry in surface.forbid:
        subcommand = entry.split()
        if subcommand[0] == program.text:
            del subcommand[0]
        elif subcommand[0] in allowed or program.text not in surface.commands:
            continue
        if _runs(subcommand, arguments):
            name = " ".join([program.text, *subcommand])
            raise NotSimple("out", f"runs {name}, which the arm forbids")
    return program.text


def _runs(subcommand: list[str], arguments: list[Word]) -> bool:
    """Whether the arguments begin with the subcommand, options aside.

    Which options take a value is unknown, so a word after one may be either.
    """
    matched, after_option = {0}, False
    for argument in arguments:
        if len(subcommand) in matched or not matched:
            break
        if argument.text.startswith("-"):
            after_option = "=" not in argument.text
            continue
        if not argument.fixed and any(argument.may_become(subcommand[n]) for n in matched):
            raise NotSimple(
                "unparsed",
                f"cannot be shown to be in surface: its subcommand is an expansion, "
                f"{one_line(argument.text, 60)}",
            )
        advanced = {count + 1 for count in matched if subcommand[count] == argument.text}
        matched = advanced | matched if after_option else advanced
        after_option = False
    return len(subcommand) in matched
