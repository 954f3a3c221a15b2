"""The programs that a shell call visibly starts, in whatever way it is written."""

import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...records.surface import Surface
from ...records.transcript import ToolCall
from .syntax import commands_anywhere
from .words import Word

# These run the command that follows them. Each has those of its options that take a value.
_WRAPPERS = {
    **dict.fromkeys(("command", "exec", "time", "nohup", "nice", "setsid", "stdbuf"), ""),
    **dict.fromkeys(("watch", "bunx", "poetry run", "pipx run", "pnpm exec", "npm exec"), ""),
    **dict.fromkeys(("uv run", "uvx"), "--with --from --python --project --directory"),
    "env": "-u -C",
    "timeout": "-s -k --signal",
    "sudo": "-u -g",
    "xargs": "-I -d -a -E",
    "npx": "-p --package",
}
_WRAPPERS_OWN_WORD = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.S)
_SHELLS = {"bash", "sh", "zsh", "dash"}
_DEEPEST_SHELL = 3


class Start(NamedTuple):
    """One start of a program."""

    words: list[Word]

    @property
    def path(self) -> str:
        """The program, as it was typed."""
        return self.words[0].text

    @property
    def arguments(self) -> list[Word]:
        return self.words[1:]

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


def started_by(call: ToolCall, surface: Surface) -> Iterator[Start]:
    """Leaves out another arm's CLI, unless the call shows that it was reached after all."""
    for start in _starts(call.command or "", depth=0):
        if start.name not in surface.hidden_commands or _was_reached(start, call):
            yield start


def _was_reached(start: Start, call: ToolCall) -> bool:
    """PATH does not lead to a hidden program, but a path may."""
    if "/" not in start.path or call.is_error or call.result is None:
        return False
    if re.search(r"[2&]>\s*[^&\s]", call.command or ""):  # which would hide "not found"
        return False
    # The output of a call that names an outside path is not stored, so it shows nothing.
    return not re.search(r"not found|No such file|^\[withheld", call.result)


def _starts(text: str, depth: int) -> Iterator[Start]:
    for words in commands_anywhere(text):
        while words:
            start = Start(words)
            yield start
            if (script := _inline_script(start)) and depth < _DEEPEST_SHELL:
                yield from _starts(script, depth + 1)
            words = _wrapped_command(start)


def _inline_script(start: Start) -> str | None:
    texts = [word.text for word in start.arguments]
    if start.name == "eval":
        return " ".join(texts)
    if start.name in _SHELLS:
        for option, script in itertools.pairwise(texts):
            if re.fullmatch(r"-\w*c\w*", option):
                return script
    return None


def _wrapped_command(start: Start) -> list[Word]:
    texts = [word.text for word in start.arguments]
    if start.name == "find" and "-exec" in texts:
        return start.arguments[texts.index("-exec") + 1 :]
    if start.name == "command" and {"-v", "-V"} & set(texts[:1]):  # which only looks a name up
        return []
    wrapper, position = start.name, 0
    if texts and f"{wrapper} {texts[0]}" in _WRAPPERS:
        wrapper, position = f"{wrapper} {texts[0]}", 1
    if wrapper not in _WRAPPERS:
        return []
    while position < len(texts) and _WRAPPERS_OWN_WORD.fullmatch(texts[position]):
        position += 2 if texts[position] in _WRAPPERS[wrapper].split() else 1
    return start.arguments[position:]
