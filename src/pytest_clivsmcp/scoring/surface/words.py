"""Checking one shell word, character by character.

tree-sitter-bash overlooks some substitutions inside expansions and quotes. So a word counts as
harmless, meaning that it runs and assigns nothing, only if it also matches the patterns here.
"""

import re
from typing import NamedTuple

# $NAME, $1, or a special variable such as $?.
_VARIABLE = r"\$(?:[A-Za-z_]\w*+|[\d@*#?$!-])"
# What may follow the operator in ${NAME:-default}: plain text and variables.
_OPERAND = rf"""(?:[^$`{{}}'"\\()<>\n]|{_VARIABLE})*+"""
# ${NAME}, ${#NAME}, ${NAME:-default}, ${NAME%suffix} and the like, but not ${NAME:=value}.
_BRACED_VARIABLE = rf"\$\{{#?(?:\w+|[@*#?$!-])(?:(?::?[-+?]|[#%]){_OPERAND})?\}}"
_ANY_VARIABLE = rf"{_VARIABLE}|{_BRACED_VARIABLE}"
# A dollar sign that does not start $(, ${ or $[. A line continuation must not follow it either,
# since that vanishes before the shell looks at the next character.
_PLAIN_DOLLAR = r"\$(?![({\[]|\\\n)"
# The harmless uses of a backslash or a dollar sign within double quotes or a heredoc.
_HARMLESS_SPECIAL = rf"\\.|{_ANY_VARIABLE}|{_PLAIN_DOLLAR}"

_FLAGS = re.DOTALL | re.ASCII
# A harmless word is a row of these pieces.
_PIECE_PATTERNS = (
    r"""(?P<unquoted>[^ \t\n|&;()<>'"\\$`]+)""",
    r"\\(?P<escaped>.)",
    r"'(?P<single_quoted>[^']*)'",
    r"\$'(?P<ansi_quoted>(?:[^'\\]|\\.)*+)'",
    rf'\$?"(?P<double_quoted>(?:[^"\\$`]|{_HARMLESS_SPECIAL})*+)"',
    rf"(?P<variable>{_ANY_VARIABLE})",
    rf"""(?P<dollar>{_PLAIN_DOLLAR})(?!['"])""",
)
_PIECE = re.compile("|".join(_PIECE_PATTERNS), _FLAGS)
_HARMLESS_HEREDOC = re.compile(rf"(?:[^\\$`]|{_HARMLESS_SPECIAL})*+", _FLAGS)

_VARIABLE_START = re.compile(r"\$[\w{@*#?$!-]")
# Without quotes, these start a wildcard, a brace expansion or a home folder.
_EXPANDING_CHARACTER = re.compile(r"[*?\[{~]")
# From the first of these on, we cannot tell what a word will be.
_UNKNOWN_FROM_HERE = re.compile(r"[$*?\[{\\]")
# Within double quotes, a backslash escapes only a line break and these four characters.
_DOUBLE_QUOTED_ESCAPE = re.compile(r'\\(?:\n|([$`"\\]))')
# ${NAME=value} or ${NAME:=value}.
_ASSIGNING_EXPANSION = re.compile(r"\$\{\w+:?=")


class Word(NamedTuple):
    """One word of a command.

    Attributes:
        text: The word with its quotes removed.
        fixed: False if the shell may expand it into something else.
    """

    text: str
    fixed: bool

    def may_become(self, word: str) -> bool:
        """Say whether this could expand into `word`, going by the text before its expansion."""
        known_start = _UNKNOWN_FROM_HERE.split(self.text)[0]
        return word.startswith(known_start)


def read_word(raw: str) -> Word | None:
    """Read shell text as a word. Return None unless it is exactly one harmless word."""
    text = ""
    fixed = True
    position = 0
    while position < len(raw):
        piece = _PIECE.match(raw, position)
        if piece is None or piece.lastgroup is None:
            return None
        kind = piece.lastgroup
        content = piece[kind]
        text += _without_escapes(kind, content)
        if fixed and _may_expand(kind, content):
            fixed = False
        position = piece.end()
    return Word(text, fixed)


def _without_escapes(kind: str, content: str) -> str:
    """Return a piece of a word without the backslashes that the shell removes."""
    if kind == "double_quoted":
        return _DOUBLE_QUOTED_ESCAPE.sub(r"\1", content)
    if kind == "escaped" and content == "\n":
        return ""  # a line continuation
    return content


def _may_expand(kind: str, content: str) -> bool:
    """Say whether the shell may turn this piece of a word into other text."""
    if kind == "unquoted":
        return _EXPANDING_CHARACTER.search(content) is not None
    if kind == "double_quoted":
        unescaped = re.sub(r"\\.", "", content)
        return _VARIABLE_START.search(unescaped) is not None
    if kind == "ansi_quoted":
        return "\\" in content  # We do not decode escapes such as $'\x41'.
    return kind == "variable"


def is_harmless_heredoc(body: str) -> bool:
    """Say whether the shell runs and assigns nothing when it expands this unquoted heredoc."""
    return _HARMLESS_HEREDOC.fullmatch(body) is not None


def describe_expansion(raw: str) -> str | None:
    """Say what the shell would do in text that is not harmless, if that is plain to see."""
    unescaped = re.sub(r"\\.", "", raw, flags=re.DOTALL)
    if "$((" in unescaped or "$[" in unescaped:
        return "uses shell arithmetic"
    if "$(" in unescaped or "`" in unescaped:
        return "uses command substitution"
    if _ASSIGNING_EXPANSION.search(unescaped):
        return "assigns a variable"
    return None
