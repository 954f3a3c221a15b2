"""Reading shell text as a list of simple commands, or saying why it is not one.

A simple command is a program with its arguments and redirects. Pipes, `&&`, `;` and the like may
join several. Anything more, such as a loop, an assignment or a substitution, makes a script.

The steps are: `heredocs` cuts out the heredocs, `tokens` splits what is left, `words` checks each
word, and this module groups the words into commands.
"""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tree_sitter import Node

from .errors import NotSimple, syntax_error, unparsed, unsafe_expansion
from .heredocs import HEREDOC_LIMIT, unclear_heredoc_start, without_heredocs
from .tokens import CHAINS, CLOSING_REDIRECTS, REDIRECTS, SEPARATORS, Token, parse, tokenize, walk
from .words import Word, read_word

__all__ = ["Command", "NotSimple", "commands_anywhere", "simple_commands"]

SIZE_LIMIT = 200_000

# What can stand directly before a redirect: a number as in 2>log, or a variable as in {fd}>log.
_DESCRIPTOR_NUMBER = re.compile(r"[0-9]{1,9}")
_DESCRIPTOR_VARIABLE = re.compile(r"\{.+\}")

# "$(cat <<'EOF' ... EOF)" is the usual way to pass text of several lines as one argument.
# These match its first line, if the delimiter is written as 'EOF', "EOF" or \EOF, and its end.
_CAT_HEREDOC_START = re.compile(
    r"(?<![\\$])\$\([ \t]*cat[ \t]+<<(?P<strips_tabs>-?)[ \t]*"
    r"""(?:'([\w.-]+)'|"([\w.-]+)"|\\(\w+))[ \t]*\n"""
)
_CAT_HEREDOC_END = re.compile(r"\n[ \t\n]*\)")
_PROBE_WORD = "the-text-starts-here"


@dataclass
class Command:
    """One simple command.

    Attributes:
        words: The program and its arguments, without any redirects.
        plain: Whether it has no redirect and runs in the foreground.
    """

    words: list[Word] = field(default_factory=list)
    plain: bool = True


# Cached because each call is read three times: to store it, to judge it and to name it.
@lru_cache(maxsize=256)
def simple_commands(text: str) -> Sequence[Command]:
    """Return the commands in shell text. Raise `NotSimple` if it is, or may be, more than that.

    A substitution that only prints a quoted heredoc counts as plain text.
    """
    if len(text.encode(errors="replace")) > SIZE_LIMIT or "\0" in text:
        raise unparsed(f"it is over {SIZE_LIMIT:,} bytes or holds a NUL")
    return _read_commands(_replace_cat_heredocs(text))


def commands_anywhere(text: str) -> Iterator[list[Word]]:
    """Yield the words of each command in any shell text, even in loops and substitutions.

    Unlike `simple_commands`, this proves nothing about what else the text may start.
    """
    try:
        commands = simple_commands(text)
    except NotSimple:
        yield from _commands_in_script(text)
        return
    for command in commands:
        yield command.words


def _commands_in_script(text: str) -> Iterator[list[Word]]:
    """Yield the words of each command that tree-sitter finds, even if the text has errors."""
    for node in walk(parse(text.encode(errors="replace"))):
        if node.type == "command":
            children = node.children_by_field_name("name") + node.children_by_field_name("argument")
            yield [_word_of_node(child) for child in children]


def _word_of_node(node: Node) -> Word:
    """Return a node's text as a word. One that is not harmless is kept as it was written."""
    raw = (node.text or b"").decode(errors="replace")
    return read_word(raw) or Word(raw, fixed=False)


def _read_commands(text: str) -> list[Command]:
    """Cut out the heredocs, split the rest into tokens, and group those into commands."""
    source, heredoc_positions = without_heredocs(text.encode(errors="replace") + b"\n")
    tokens = tokenize(source)
    # Each heredoc must have become an input redirect, and not a part of a word or a comment.
    redirect_positions = {token.start for token in tokens if token.kind == "<"}
    if not heredoc_positions.issubset(redirect_positions):
        raise unclear_heredoc_start()
    return _CommandReader(source).read(tokens)


class _CommandReader:
    """Groups tokens into commands, and raises `NotSimple` at the first one that is not allowed."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._commands: list[Command] = []
        self._current: Command | None = None  # None between two commands
        self._expects_target = False  # after a redirect such as >
        self._expects_command = False  # the last command ended in an operator such as &&

    def read(self, tokens: list[Token]) -> list[Command]:
        """Return the commands that the tokens make up."""
        for token, next_token in itertools.zip_longest(tokens, tokens[1:]):
            if token.kind == "comment":
                continue
            if token.kind == "newline" or token.kind in SEPARATORS:
                self._end_command(token.kind)
            elif token.kind in REDIRECTS:
                self._add_redirect(token.kind)
            else:
                self._add_word(token, next_token)
        if self._expects_command or self._expects_target:
            raise syntax_error()
        return self._commands

    def _current_command(self) -> Command:
        """Return the command that is being read, starting one if there is none."""
        if self._current is None:
            self._current = Command()
            self._commands.append(self._current)
        return self._current

    def _end_command(self, separator: str) -> None:
        """Take in a line break, or an operator that must have a command before it."""
        if self._expects_target:
            raise syntax_error()
        if self._current is None:
            if separator != "newline":
                raise syntax_error()
            return
        if separator == "&":
            self._current.plain = False
        self._expects_command = separator in CHAINS
        self._current = None

    def _add_redirect(self, operator: str) -> None:
        """Take in a redirect operator. The next word is its target, unless it closes a stream."""
        if self._expects_target:
            raise syntax_error()
        self._current_command().plain = False
        self._expects_target = operator not in CLOSING_REDIRECTS

    def _add_word(self, token: Token, next_token: Token | None) -> None:
        """Check a word, and add it to the current command unless it belongs to a redirect."""
        command = self._current_command()
        raw = self._source[token.start : token.end].decode(errors="replace")
        word = read_word(raw)
        if word is None:
            raise unsafe_expansion(raw)

        if self._expects_target:
            self._expects_target = False
            if word.text.startswith(("/dev/tcp/", "/dev/udp/")):
                raise NotSimple("out", "opens a network connection from the shell")
            return
        if _touches_redirect(token, next_token):
            if _DESCRIPTOR_VARIABLE.fullmatch(raw):
                raise NotSimple("out", "assigns a variable")
            if _DESCRIPTOR_NUMBER.fullmatch(raw):
                return
        command.words.append(word)


def _touches_redirect(token: Token, next_token: Token | None) -> bool:
    """Say whether a redirect follows the token with no blank between them."""
    if next_token is None:
        return False
    return next_token.kind.startswith(("<", ">")) and next_token.start == token.end


def _replace_cat_heredocs(text: str) -> str:
    """Put a quoted string in the place of each substitution that only prints a quoted heredoc."""
    position = 0
    for _ in range(HEREDOC_LIMIT):
        opener = _CAT_HEREDOC_START.search(text, position)
        if opener is None:
            break
        position = opener.end()
        heredoc = _read_cat_heredoc(text, opener)
        before = text[: opener.start()]
        if heredoc is None or not _ends_within_double_quotes(before):
            continue
        body, end = heredoc
        # Close the double quotes, give the body in single quotes, and open them again.
        replacement = f'"{shlex.quote(body)}"'
        text = before + replacement + text[end:]
        position = len(before) + len(replacement)
    return text


def _read_cat_heredoc(text: str, opener: re.Match[str]) -> tuple[str, int] | None:
    """Return the heredoc's body and where the substitution ends, or None if that holds more."""
    # Each way to write the delimiter has its own group, so take the last group that matched.
    delimiter = re.escape(opener[opener.lastindex or 0])
    indent = r"\t*" if opener["strips_tabs"] else ""
    # Within a substitution, bash can end a heredoc at a line that only starts with the delimiter.
    closing_line = re.compile(rf"^{indent}{delimiter}", re.MULTILINE).search(text, opener.end())
    if closing_line is None:
        return None
    closing_bracket = _CAT_HEREDOC_END.match(text, closing_line.end())
    if closing_bracket is None:
        return None
    body = text[opener.end() : closing_line.start()].rstrip("\n")
    return body, closing_bracket.end()


def _ends_within_double_quotes(text: str) -> bool:
    """Say whether the text stops inside a double-quoted word of its last command.

    Anywhere else, a substitution is just other text, or its output is split into words. To find
    out, add a closing quote and a probe word, and see whether they end the last word.
    """
    try:
        commands = _read_commands(f'{text}"{_PROBE_WORD}')
    except NotSimple:
        return False
    if _PROBE_WORD in text or not commands:
        return False
    words = commands[-1].words
    return bool(words) and words[-1].text.endswith(_PROBE_WORD)
