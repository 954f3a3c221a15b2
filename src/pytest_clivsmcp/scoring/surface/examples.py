"""The shell examples in a skill or a cheat sheet, judged as if an agent had copied them."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from ...records.surface import Judgement, Surface
from ...records.transcript import ToolCall
from .shell import judge_deployed_shell, judge_shell

_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})[ \t]*(\w*)[^\n]*\n(.*?)^[ \t]*\1", re.M | re.S)
_SHELLS = {"bash", "sh", "shell", "zsh", "console"}
_PROMPT = re.compile(r"^[$>] (.*)", re.M)
_PLACEHOLDER = re.compile(r"(?<!<)<([A-Za-z][\w.|-]*)>")


class Example(NamedTuple):
    command: str
    judgement: Judgement


def examples(text: str, surface: Surface) -> Iterator[Example]:
    commands: list[str] = []
    for _, language, block in _FENCE.findall(text):
        block = textwrap.dedent(block)
        if language.lower() in _SHELLS or (not language and _starts_cli(block, surface)):
            commands += _PROMPT.findall(block) or _statements(block, surface)
    spans = re.findall(r"`([^`\n]+)`", _FENCE.sub("", text))
    commands += [span for span in spans if _starts_cli(span, surface) and " " in span]
    return (Example(command, _judge(command, surface)) for command in commands)


def _starts_cli(text: str, surface: Surface) -> bool:
    first = text.removeprefix("$ ").split()[:1]
    return bool(first) and first[0] in surface.commands


def _judge(command: str, surface: Surface) -> Judgement:
    # A skill names its files from its own folder, or by a variable that Claude Code fills in.
    folder = f"/skills/{surface.skill}"
    command = _PLACEHOLDER.sub("VALUE", command).replace("${CLAUDE_SKILL_DIR}", folder)
    if surface.design == "deployed":
        return judge_deployed_shell(ToolCall(name="Bash", command=command), surface)
    return judge_shell(command, surface, surface.skill, folder)


def _statements(block: str, surface: Surface) -> Iterator[str]:
    """Split a block at each line break where the text so far is a whole command."""
    pending = ""
    for line in block.splitlines():
        if not pending and (not line.strip() or line.lstrip().startswith("#")):
            continue
        pending += line + "\n"
        if not line.endswith("\\") and _judge(pending, surface).verdict != "unparsed":
            yield pending.strip()
            pending = ""
    if pending:
        yield pending.strip()
