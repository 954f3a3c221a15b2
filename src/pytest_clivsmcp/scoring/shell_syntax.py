"""Reading shell text as a list of simple commands, or saying why it is not one.

A simple command is a program with its arguments and redirects. Pipes, `&&`, `;` and the like may
join several. Anything more, such as a loop, an assignment or a substitution, makes a script.

Start with `simple_commands`. It cuts out the heredocs, splits the rest into tokens, checks each
word, and groups the words into commands.
"""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_SIZE_LIMIT = 200_000
_HEREDOC_LIMIT = 50

# tree-sitter-bash overlooks some substitutions inside expansions and quotes. So a word counts as
# harmless, meaning that it runs and assigns nothing, only if it also matches the patterns here.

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

# Operators that another command must follow.
_CHAINS = {"&&", "||", "|", "|&"}
_SEPARATORS = {";", "&", *_CHAINS}
# Redirects that close a stream, and so take no target.
_CLOSING_REDIRECTS = {">&-", "<&-"}
_REDIRECTS = {"<", ">", ">>", "&>", "&>>", "<&", ">&", ">|", *_CLOSING_REDIRECTS}

# Nodes that only hold other nodes.
_CONTAINER_NODES = {
    "program",
    "list",
    "pipeline",
    "redirected_statement",
    "command",
    "command_name",
    "file_redirect",
}
_NON_WORD_NODES = {"comment", *_SEPARATORS, *_REDIRECTS}
# Nodes that make the text a script, each with the reason that its verdict gives.
_SCRIPTING_NODES = {
    "command_substitution": "uses command substitution",
    "process_substitution": "uses process substitution",
    "arithmetic_expansion": "uses shell arithmetic",
    "variable_assignment": "assigns a variable",
    "declaration_command": "assigns a variable",
    "unset_command": "unsets a variable",
    "subshell": "starts a subshell",
    "compound_statement": "groups commands",
    "for_statement": "uses a loop",
    "c_style_for_statement": "uses a loop",
    "while_statement": "uses a loop",
    "if_statement": "uses a conditional",
    "case_statement": "uses a conditional",
    "test_command": "uses a shell test",
    "negated_command": "negates a command",
    "function_definition": "defines a function",
}

# One piece of the text between two nodes: blanks, a line continuation, a line break, or a character
# that the grammar skipped but that bash takes as part of a word.
_GAP_PIECE = re.compile(rb"[ \t]+|\\\n|(?P<newline>\n)|(?P<word>\\?.)", re.DOTALL)

# << or <<-, and then the delimiter, written as 'EOF', "EOF", \EOF or EOF.
_OPENER = re.compile(
    rb"<<(?P<strips_tabs>-?)[ \t]*"
    rb"""(?:'([^'\n]+)'|"([^"\n$`\\]+)"|\\(\w+)|(?P<unquoted>\w[\w.-]*))"""
    rb"(?=[ \t\n|&;<>])"
)
# Everything up to the first line break that has no backslash before it.
_REST_OF_LINE = re.compile(rb"(?:[^\\\n]|\\.)*+\n", re.DOTALL)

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


class Word(NamedTuple):
    """A word without its quotes. It is not `fixed` if the shell may expand it."""

    text: str
    fixed: bool

    def may_become(self, word: str) -> bool:
        """Say whether this could expand into `word`, going by the text before its expansion."""
        known_start = _UNKNOWN_FROM_HERE.split(self.text)[0]
        return word.startswith(known_start)


@dataclass
class Command:
    """A program and its arguments. It is `plain` if it has no redirect and no trailing `&`."""

    words: list[Word] = field(default_factory=list)
    plain: bool = True


class NotSimple(Exception):
    """Raised for shell text that is more than a list of simple, allowed commands.

    The verdict is "out" if the text breaks a rule, and "unparsed" if we cannot tell what it does.
    """

    def __init__(self, verdict: Literal["out", "unparsed"], reason: str) -> None:
        self.verdict = verdict
        self.reason = reason


class _Token(NamedTuple):
    """A range of bytes. `kind` is "word", "comment", "newline", or the operator itself."""

    kind: str
    start: int
    end: int


# Cached because each call is read three times: to store it, to judge it and to name it.
@lru_cache(maxsize=256)
def simple_commands(text: str) -> Sequence[Command]:
    """Return the commands in shell text. Raise `NotSimple` if it is, or may be, more than that.

    A substitution that only prints a quoted heredoc counts as plain text.
    """
    if len(text.encode(errors="replace")) > _SIZE_LIMIT or "\0" in text:
        raise unparsed(f"it is over {_SIZE_LIMIT:,} bytes or holds a NUL")
    return _read_commands(_replace_cat_heredocs(text))


def commands_anywhere(text: str) -> Iterator[list[Word]]:
    """Yield the words of each command in any shell text, even in loops and substitutions.

    Unlike `simple_commands`, this proves nothing about what else the text may start.
    """
    try:
        yield from [command.words for command in simple_commands(text)]
    except NotSimple:
        for node in _walk(_parse(text.encode(errors="replace"))):
            if node.type == "command":
                yield _words_of(node)


def _words_of(command: Node) -> list[Word]:
    """Return a command node's words. One that is not harmless is kept as it was written."""
    nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
    texts = [(node.text or b"").decode(errors="replace") for node in nodes]
    return [_read_word(raw) or Word(raw, fixed=False) for raw in texts]


def _read_commands(text: str) -> list[Command]:
    source, heredoc_positions = _without_heredocs(text.encode(errors="replace") + b"\n")
    tokens = _tokenize(source)
    # Each heredoc must have become an input redirect, and not a part of a word or a comment.
    redirect_positions = {token.start for token in tokens if token.kind == "<"}
    if not heredoc_positions.issubset(redirect_positions):
        raise _unclear_heredoc_start()
    return _CommandReader(source).read(tokens)


class _CommandReader:
    """Groups tokens into commands, and raises `NotSimple` at the first one that is not allowed."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._commands: list[Command] = []
        self._current: Command | None = None  # None between two commands
        self._expects_target = False  # after a redirect such as >
        self._expects_command = False  # the last command ended in an operator such as &&

    def read(self, tokens: list[_Token]) -> list[Command]:
        for token, next_token in itertools.zip_longest(tokens, tokens[1:]):
            if token.kind == "comment":
                continue
            if token.kind == "newline" or token.kind in _SEPARATORS:
                self._end_command(token.kind)
            elif token.kind in _REDIRECTS:
                self._add_redirect(token.kind)
            else:
                self._add_word(token, next_token)
        if self._expects_command or self._expects_target:
            raise _syntax_error()
        return self._commands

    def _current_command(self) -> Command:
        if self._current is None:
            self._current = Command()
            self._commands.append(self._current)
        return self._current

    def _end_command(self, separator: str) -> None:
        """Take in a line break, or an operator that must have a command before it."""
        if self._expects_target:
            raise _syntax_error()
        if self._current is None:
            if separator != "newline":
                raise _syntax_error()
            return
        if separator == "&":
            self._current.plain = False
        self._expects_command = separator in _CHAINS
        self._current = None

    def _add_redirect(self, operator: str) -> None:
        """Take in a redirect operator. The next word is its target, unless it closes a stream."""
        if self._expects_target:
            raise _syntax_error()
        self._current_command().plain = False
        self._expects_target = operator not in _CLOSING_REDIRECTS

    def _add_word(self, token: _Token, next_token: _Token | None) -> None:
        """Check a word, and add it to the current command unless it belongs to a redirect."""
        command = self._current_command()
        raw = self._source[token.start : token.end].decode(errors="replace")
        word = _read_word(raw)
        if word is None:
            raise _unsafe_expansion(raw)

        if self._expects_target:
            self._expects_target = False
            if word.text.startswith(("/dev/tcp/", "/dev/udp/")):
                raise NotSimple("out", "opens a network connection from the shell")
            return
        if next_token and next_token.kind.startswith(("<", ">")) and next_token.start == token.end:
            if _DESCRIPTOR_VARIABLE.fullmatch(raw):
                raise NotSimple("out", "assigns a variable")
            if _DESCRIPTOR_NUMBER.fullmatch(raw):
                return
        command.words.append(word)


def unparsed(why: str) -> NotSimple:
    return NotSimple("unparsed", f"cannot be shown to be in surface: {why}")


def _syntax_error() -> NotSimple:
    return unparsed("it does not parse as shell")


def _unclear_heredoc_start() -> NotSimple:
    return unparsed("a heredoc starts in an unclear place")


def _unsafe_expansion(text: str) -> NotSimple:
    """Describe a word or a heredoc that may run or assign something."""
    unescaped = re.sub(r"\\.", "", text, flags=re.DOTALL)
    if "$((" in unescaped or "$[" in unescaped:
        return NotSimple("out", "uses shell arithmetic")
    if "$(" in unescaped or "`" in unescaped:
        return NotSimple("out", "uses command substitution")
    if _ASSIGNING_EXPANSION.search(unescaped):
        return NotSimple("out", "assigns a variable")
    return unparsed("it has an unusual expansion")


def _read_word(raw: str) -> Word | None:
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
        if kind == "double_quoted":
            text += _DOUBLE_QUOTED_ESCAPE.sub(r"\1", content)
        elif piece[0] != "\\\n":  # a line continuation adds nothing
            text += content
        if fixed and _may_expand(kind, content):
            fixed = False
        position = piece.end()
    return Word(text, fixed)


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


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _parse(source: bytes) -> Node:
    return Parser(_language()).parse(source).root_node


def _walk(root: Node) -> Iterator[Node]:
    """Yield every node in the order of the text. A long chain is too deep for recursion."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)


def _tokenize(source: bytes) -> list[_Token]:
    """Return the tokens of shell text. Raise `NotSimple` if it is a script or does not parse.

    tree-sitter-bash reads line breaks and some blanks differently from bash. So its tree is used
    only to find the tokens, and every character that it leaves between them is accounted for.
    """
    root = _parse(source)
    for node in _walk(root):
        if node.type in _SCRIPTING_NODES and not node.has_error:
            raise NotSimple("out", _SCRIPTING_NODES[node.type])
    if root.has_error:
        raise _syntax_error()

    tokens: list[_Token] = []
    for token in _token_pieces(source, root):
        previous = tokens[-1] if tokens else None
        # Bash sees nothing between two tokens that only line continuations part.
        if previous and not source[previous.end : token.start].replace(b"\\\n", b""):
            if previous.kind == "word" and token.kind == "word":
                tokens[-1] = _Token("word", previous.start, token.end)
                continue
            follows_a_command_end = previous.kind == "newline" or previous.kind in _SEPARATORS
            if token.kind == "comment" and not follows_a_command_end:
                raise unparsed("a # is joined to a word")
        tokens.append(token)
    return tokens


def _token_pieces(source: bytes, root: Node) -> Iterator[_Token]:
    """Yield the tokens in the tree and in its gaps. One word may come in several pieces."""
    position = 0
    stack = [root]
    while stack:
        node = stack.pop()
        if node.type in _CONTAINER_NODES:
            stack += reversed(node.children)
            continue
        # The grammar can take a line break into the word that follows it.
        end = node.end_byte
        text = source[node.start_byte : end].lstrip(b"\n")
        start = end - len(text)
        yield from _gap_pieces(source, position, start)
        if text:
            kind = node.type if node.type in _NON_WORD_NODES else "word"
            yield _Token(kind, start, end)
        position = end
    yield from _gap_pieces(source, position, len(source))


def _gap_pieces(source: bytes, start: int, end: int) -> Iterator[_Token]:
    """Yield the line breaks and the pieces of words that lie between two nodes."""
    for piece in _GAP_PIECE.finditer(source, start, end):
        if piece.lastgroup is not None:
            yield _Token(piece.lastgroup, piece.start(), piece.end())


def _without_heredocs(source: bytes) -> tuple[bytes, set[int]]:
    """Turn heredocs and here-strings into plain input redirects.

    Return the new text and the positions of those redirects. Raise `NotSimple` if a heredoc may run
    something, or if it is unclear where one starts or ends.
    """
    positions: set[int] = set()
    while b"<<" in source:
        operators = (node for node in _walk(_parse(source)) if node.type in ("<<", "<<-", "<<<"))
        start = next((node.start_byte for node in operators), None)
        if start is None:
            break
        if len(positions) >= _HEREDOC_LIMIT:
            raise unparsed(f"it has over {_HEREDOC_LIMIT} heredocs")
        positions.add(start)
        if source.startswith(b"<<<", start):
            source = source[:start] + b"< " + source[start + len(b"<<<") :]
        else:
            source = _cut_heredoc(source, start)
    return source, positions


def _cut_heredoc(source: bytes, start: int) -> bytes:
    """Replace the heredoc that opens at `start` with the redirect `<_`, and remove its body."""
    opener = _OPENER.match(source, start)
    rest_of_line = _REST_OF_LINE.match(source, opener.end()) if opener else None
    if opener is None or rest_of_line is None:
        _tokenize(source)  # If the text is a script, this raises with a more useful reason.
        raise unparsed("a heredoc has an unusual delimiter")

    before_body = source[:start] + b"<_" + rest_of_line[0]
    _check_line_ends(before_body, start)

    body_start = rest_of_line.end()
    # Each way to write the delimiter has its own group, so take the last group that matched.
    delimiter = re.escape(opener[opener.lastindex or 0])
    indent = rb"\t*" if opener["strips_tabs"] else b""
    closing_pattern = re.compile(rb"^" + indent + delimiter + rb"\n", re.MULTILINE)
    closing_line = closing_pattern.search(source, body_start)
    if closing_line is None:
        raise unparsed("a heredoc is never closed")
    body = source[body_start : closing_line.start()].decode()
    # The shell expands the body only if the delimiter has no quotes.
    if opener["unquoted"]:
        if not _HARMLESS_HEREDOC.fullmatch(body):
            raise _unsafe_expansion(body)
        if "\\\n" in body:
            raise unparsed("a continued line may move the end of a heredoc")
    return before_body + source[closing_line.end() :]


def _check_line_ends(before_body: bytes, heredoc_start: int) -> None:
    """Raise `NotSimple` unless the last line break is really where the heredoc's body starts.

    It is not if it lies inside quotes, which `_tokenize` rejects, or if a comment has already ended
    the line: a backslash does not continue a comment.
    """
    last_line_break = len(before_body) - 1
    for token in _tokenize(before_body):
        if token.kind == "comment" and token.start > heredoc_start and token.end < last_line_break:
            raise _unclear_heredoc_start()


def _replace_cat_heredocs(text: str) -> str:
    """Put a quoted string in the place of each substitution that only prints a quoted heredoc."""
    position = 0
    for _ in range(_HEREDOC_LIMIT):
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
