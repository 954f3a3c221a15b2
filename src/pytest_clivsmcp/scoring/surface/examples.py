"""Judging the shell examples in a skill or a cheat sheet, as if an agent had copied them."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from ...records.surface import Judgement, Surface
from ...records.transcript import ToolCall
from .shell import judge_deployed_shell, judge_shell

# A Markdown code block, from its opening ``` or ~~~ to the same fence again.
_CODE_BLOCK = re.compile(
    r"^[ \t]*(?P<fence>`{3,}|~{3,})[ \t]*(?P<language>\w*)[^\n]*\n"
    r"(?P<code>.*?)"
    r"^[ \t]*(?P=fence)",
    re.MULTILINE | re.DOTALL,
)
_INLINE_CODE = re.compile(r"`([^`\n]+)`")
_SHELL_LANGUAGES = {"bash", "sh", "shell", "zsh", "console"}
# A command after a prompt, as in "$ git log". The other lines of such a block are output.
_PROMPTED_COMMAND = re.compile(r"^[$>] (.*)", re.MULTILINE)
# Such as <file>, which the shell would take for two redirects.
PLACEHOLDER = re.compile(r"(?<!<)<([A-Za-z][\w.|-]*)>")


class Example(NamedTuple):
    """A command in a document, and the verdict that an agent would get for running it."""

    command: str
    judgement: Judgement


def examples(text: str, surface: Surface) -> Iterator[Example]:
    """Find and judge the shell commands in Markdown text: code blocks first, then inline code."""
    commands = _commands_in_blocks(text, surface) + _inline_commands(text, surface)
    return (Example(command, judge_example(command, surface)) for command in commands)


def _commands_in_blocks(text: str, surface: Surface) -> list[str]:
    """Return the commands in shell blocks, and in unlabelled blocks that start with the CLI."""
    commands: list[str] = []
    for block in _CODE_BLOCK.finditer(text):
        code = textwrap.dedent(block["code"])
        if block["language"]:
            is_shell = block["language"].lower() in _SHELL_LANGUAGES
        else:
            is_shell = _starts_with_cli(code, surface)
        if is_shell:
            commands += _PROMPTED_COMMAND.findall(code) or _split_statements(code, surface)
    return commands


def _inline_commands(text: str, surface: Surface) -> list[str]:
    """Return the inline code that runs the CLI with arguments, and does not only name it."""
    prose = _CODE_BLOCK.sub("", text)
    spans = _INLINE_CODE.findall(prose)
    return [span for span in spans if _starts_with_cli(span, surface) and " " in span]


def _starts_with_cli(text: str, surface: Surface) -> bool:
    """Say whether the first word, after any prompt, is one of the arm's CLIs."""
    words = text.removeprefix("$ ").split()
    return bool(words) and words[0] in surface.commands


def judge_example(command: str, surface: Surface) -> Judgement:
    """Fill in an example's placeholders, and judge it by the rules of the arm's design."""
    # A skill names its files from its own folder, or by a variable that Claude Code fills in.
    skill_folder = f"/skills/{surface.skill}"
    command = PLACEHOLDER.sub("VALUE", command)
    command = command.replace("${CLAUDE_SKILL_DIR}", skill_folder)
    if surface.design == "deployed":
        return judge_deployed_shell(ToolCall(name="Bash", command=command), surface)
    return judge_shell(command, surface, surface.skill, cwd=skill_folder)


def _split_statements(code: str, surface: Surface) -> Iterator[str]:
    """Split a block at each line break where the text so far is a whole command."""
    statement = ""
    for line in code.splitlines():
        is_blank_or_comment = not line.strip() or line.lstrip().startswith("#")
        if is_blank_or_comment and not statement:
            continue
        statement += line + "\n"
        if line.endswith("\\"):
            continue
        if judge_example(statement, surface).verdict != "unparsed":
            yield statement.strip()
            statement = ""
    if statement:
        yield statement.strip()
