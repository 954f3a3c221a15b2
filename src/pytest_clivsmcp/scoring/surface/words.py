"""One shell word, checked character by character.

tree-sitter-bash overlooks some substitutions inside expansions and quotes, so a word counts
as harmless only if it also matches the patterns here.
"""

import re
from typing import NamedTuple

_VARIABLE = r"\$(?:[A-Za-z_]\w*+|[\d@*#?$!-])"
_OPERAND = rf"""(?:[^$`{{}}'"\\()<>\n]|{_VARIABLE})*+"""
_BRACED = rf"\$\{{#?(?:\w+|[@*#?$!-])(?:(?::?[-+?]|[#%]){_OPERAND})?\}}"
_READ = rf"{_VARIABLE}|{_BRACED}"
# A backslash and newline vanish before the shell looks at what follows the dollar sign.
_PLAIN_DOLLAR = r"\$(?![({\[]|\\\n)"
_EXPANDED_TEXT = rf"\\.|{_READ}|{_PLAIN_DOLLAR}"

_FLAGS = re.DOTALL | re.ASCII
_PARTS = (
    r"""(?P<bare>[^ \t\n|&;()<>'"\\$`]+)""",
    r"\\(?P<escaped>.)",
    r"'(?P<single>[^']*)'",
    r"\$'(?P<ansi>(?:[^'\\]|\\.)*+)'",
    rf'\$?"(?P<double>(?:[^"\\$`]|{_EXPANDED_TEXT})*+)"',
    rf"(?P<read>{_READ})",
    rf"""(?P<dollar>{_PLAIN_DOLLAR})(?!['"])""",
)
_PART = re.compile("|".join(_PARTS), _FLAGS)
_HEREDOC_BODY = re.compile(rf"(?:[^\\$`]|{_EXPANDED_TEXT})*+", _FLAGS)
_ASSIGNING = re.compile(r"\$\{\w+:?=")


class Word(NamedTuple):
    """`text` has its quotes removed. It is `fixed` unless the shell may expand it."""

    text: str
    fixed: bool

    def may_become(self, word: str) -> bool:
        return word.startswith(re.split(r"[$*?\[{\\]", self.text)[0])


def read_word(raw: str) -> Word | None:
    """The word, or None if it is not exactly one word that runs and assigns nothing."""
    text, fixed, position = "", True, 0
    while position < len(raw):
        part = _PART.match(raw, position)
        if part is None or part.lastgroup is None:
            return None
        kind, value = part.lastgroup, part[part.lastgroup]
        if kind == "double":
            fixed = fixed and not re.search(r"\$[\w{@*#?$!-]", re.sub(r"\\.", "", value))
            value = re.sub(r'\\(?:\n|([$`"\\]))', r"\1", value)
        elif kind == "escaped":
            value = value.strip("\n")
        elif kind == "bare":
            fixed = fixed and not re.search(r"[*?\[{~]", value)
        elif kind == "read" or (kind == "ansi" and "\\" in value):
            fixed = False
        text, position = text + value, part.end()
    return Word(text, fixed)


def is_harmless_heredoc(body: str) -> bool:
    """Whether the shell runs and assigns nothing when it expands this unquoted heredoc."""
    return _HEREDOC_BODY.fullmatch(body) is not None


def name_expansion(raw: str) -> str | None:
    """What the shell would do in text that is not harmless, if that is plain to see."""
    live = re.sub(r"\\.", "", raw, flags=re.DOTALL)
    if "$((" in live or "$[" in live:
        return "uses shell arithmetic"
    if "$(" in live or "`" in live:
        return "uses command substitution"
    return "assigns a variable" if _ASSIGNING.search(live) else None
