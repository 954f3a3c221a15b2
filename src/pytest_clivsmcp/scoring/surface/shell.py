"""The shell rules.

In an isolated arm, a command is in surface if the shell starts only the arm's programs. In a
deployed arm any command is, unless it runs something that the arm forbids.
"""

from ..._util.text import one_line
from ...records.surface import Judgement, Surface
from ...records.transcript import ToolCall
from .programs import started_by
from .skill_files import SkillUse, skill_uses
from .syntax import Command, NotSimple, simple_commands
from .words import Word


def judge_shell(text: str, surface: Surface, skill: str | None = None, cwd: str = "") -> Judgement:
    """Judge an isolated arm's command. It may use the files of `skill`. `cwd` is where it ran, if
    that is known."""
    try:
        commands = simple_commands(text, literal_heredocs=surface.rules_version > 1)
        if not commands:
            raise NotSimple("out", "runs no command")
        uses = skill_uses(commands, skill, cwd) if skill else [None] * len(commands)
        programs = [
            _program(command, use, surface) for command, use in zip(commands, uses, strict=True)
        ]
    except NotSimple as problem:
        return Judgement(verdict=problem.verdict, reason=problem.reason, single=False)
    single = len(commands) == 1 and commands[0].plain
    if surface.single_cli_command and not single:
        reason = "is more than one plain command, which --single-cli-command rules out"
        return Judgement(verdict="out", reason=reason, single=False)
    reason = f"starts only {', '.join(dict.fromkeys(programs))}"
    return Judgement(verdict="in", reason=reason, single=single)


def judge_deployed_shell(call: ToolCall, surface: Surface) -> Judgement:
    """Judge a deployed arm's command. Only what can be seen to be forbidden is out."""
    for start in started_by(call, surface):
        # An expansion is taken as it is written, since it cannot be seen to be forbidden.
        as_written = [Word(word.text, fixed=True) for word in start.arguments]
        if name := _forbidden(start.name, as_written, surface):
            reason = f"runs {name}, which the arm forbids"
            return Judgement(verdict="out", reason=reason, single=False)
    try:
        commands = simple_commands(call.command or "")
    except NotSimple:
        commands = []
    single = len(commands) == 1 and commands[0].plain
    return Judgement(verdict="in", reason="runs nothing that the arm forbids", single=single)


def _program(command: Command, use: SkillUse | None, surface: Surface) -> str:
    """Name what the command starts, or raise if that is not in surface."""
    if use == "read" or (use and surface.rules_version > 1):
        return f"{one_line(command.words[0].text, 60)} on the arm's skill"
    if not command.words:
        raise NotSimple("out", "has a redirect with no command")
    program, *arguments = command.words
    if not program.fixed:
        raise NotSimple("out", f"takes its program from an expansion: {one_line(program.text, 60)}")
    if program.text not in (*surface.commands, *surface.helpers):
        raise NotSimple("out", f"starts {one_line(program.text, 60)}")
    if name := _forbidden(program.text, arguments, surface):
        raise NotSimple("out", f"runs {name}, which the arm forbids")
    return program.text


def _forbidden(program: str, arguments: list[Word], surface: Surface) -> str | None:
    """The forbidden subcommand that this runs, if any.

    An entry that does not start with a program's name is a subcommand of the arm's CLIs.
    """
    programs = [*surface.commands, *surface.helpers]
    for entry in surface.forbid:
        subcommand = entry.split()
        if subcommand[0] == program:
            del subcommand[0]
        elif subcommand[0] in programs or program not in surface.commands:
            continue
        if _runs(subcommand, arguments):
            return " ".join([program, *subcommand])
    return None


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
