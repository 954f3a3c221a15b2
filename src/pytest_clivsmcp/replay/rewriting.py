"""Rewriting a recorded call or answer for today's attempt, word by word.

This decides which of its words may have come from a reply. `values` decides what becomes of them.
"""

import keyword
import re
from collections.abc import Collection
from itertools import pairwise
from typing import Any

from ..records.surface import Surface
from ..records.transcript import ToolCall
from ..scoring.surface.syntax import commands_anywhere
from ..scoring.words import has_digit, leaves, plain, replace_words
from .values import TakenValues

# The value of such an argument is the model's own choice, even if a reply has it too.
_OWN_CHOICE = re.compile(
    r"-*(?:description|element|limit|offset|page|per_?-?page|max\w*|timeout\w*|time|wait|sleep"
    r"|depth|head|tail|lines|n|L|width|height)",
    re.IGNORECASE,
)
# Words of the shell, Python and JavaScript. To blank one would break a script.
_SYNTAX = re.compile(
    r"do|done|then|fi|case|esac|until|eof|print|open|read|write|json|len|sum|str|int|list|null"
    r"|const|let|var|new|function|map|filter|select|length|document|text|value"
)
_KEYWORDS = {word.casefold() for word in keyword.kwlist}
# In a command, a word after one of these is an option, a variable or a file descriptor.
_BEFORE_SHELL_SYNTAX = ("-", "$", "&", "%")


class Rewriter:
    """Rewrites what the model wrote. `taught` are the words of the skill and the definitions."""

    def __init__(self, values: TakenValues, surface: Surface, taught: Collection[str]) -> None:
        self._values = values
        self._surface = surface
        self._taught = taught

    def answer(self, text: str, turn: int) -> str:
        """Return the model's final answer as it would be today."""
        return replace_words(
            text, lambda found: self._values.rewrite(found[0], turn, is_argument=False)
        )

    def call(self, call: ToolCall) -> ToolCall:
        """Return a call as it would be today."""
        if call.command is None:
            arguments = set()
            if call.name.startswith("mcp__"):
                arguments = {plain(text) for _, text in leaves(call.input)}
            rewritten = self._json(call.input, call.turn, arguments)
            return call.model_copy(update={"input": rewritten})
        command = self._command(call.command, call.turn)
        rewritten = {
            key: command if value == call.command else value for key, value in call.input.items()
        }
        return call.model_copy(update={"input": rewritten, "command": command})

    def _json(self, value: Any, turn: int, arguments: Collection[str]) -> Any:
        """Rewrite each string and whole number in a call's arguments."""
        if isinstance(value, dict):
            rewritten = dict(value)
            for key, member in value.items():
                # A long description may be the very text that the task asks for.
                if isinstance(member, str) or not _OWN_CHOICE.fullmatch(key):
                    of_member = () if _OWN_CHOICE.fullmatch(key) else arguments
                    rewritten[key] = self._json(member, turn, of_member)
            return rewritten
        if isinstance(value, list):
            return [self._json(item, turn, arguments) for item in value]
        if isinstance(value, str):
            return replace_words(value, lambda found: self._word(found[0], turn, arguments))
        if isinstance(value, int | float) and not isinstance(value, bool):
            text = self._json(str(value), turn, arguments)
            try:
                return type(value)(text.replace(",", ""))
            except ValueError:  # the tool's ids are no longer numbers
                return text
        return value

    def _command(self, command: str, turn: int) -> str:
        """Rewrite a shell command, apart from its programs, options and limits."""
        arguments = set()
        own_words = set()
        for words in commands_anywhere(command):
            texts = [word.text for word in words]
            own_words.update(texts[:1])
            for before, text in pairwise(texts):
                if _OWN_CHOICE.fullmatch(before) and text.isdecimal():
                    own_words.add(text)
                elif texts[0] in self._surface.commands:
                    arguments.add(plain(text.rpartition("=")[2]))

        def rewrite(found: re.Match[str]) -> str:
            word = found[0]
            is_syntax = command.endswith(_BEFORE_SHELL_SYNTAX, 0, found.start())
            is_syntax |= word.isdecimal() and command.startswith(">", found.end())
            if is_syntax or word in own_words:
                return word
            return self._word(word, turn, arguments)

        return replace_words(command, rewrite)

    def _word(self, written: str, turn: int, arguments: Collection[str]) -> str:
        """Rewrite one word of a call, unless the model knew it without any reply."""
        word = plain(written)
        if not has_digit(word):
            if word in self._taught or word in _KEYWORDS or _SYNTAX.fullmatch(word):
                return written
            if len(word) == 1:  # a variable
                return written
        return self._values.rewrite(written, turn, is_argument=word in arguments)
