"""Shell text as a list of simple commands, or the reason why it is not one.

tree-sitter-bash gives the structure. It reads heredocs, line breaks and some blanks
differently from bash, so heredocs are cut out first, and every character between its tokens
must be accounted for.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from .words import Word, is_harmless_heredoc, name_expansion, read_word

SIZE_LIMIT = 200_000
HEREDOC_LIMIT = 50

_STRUCTURE = {
    *("program", "list", "pipeline", "redirected_statement"),
    *("command", "command_name", "file_redirect"),
}
_CHAINS = {"&&", "||", "|", "|&"}
_SEPARATORS = {";", "&", *_CHAINS}
_CLOSERS = {">&-", "<&-"}
_REDIRECTS = {"<", ">", ">>", "&>", "&>>", "<&", ">&", ">|", *_CLOSERS}
_SCRIPTING = {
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
_HEREDOC_OPENER = re.compile(
    rb"""<<(-?)[ \t]*(?:'([^'\n]+)'|"([^"\n$`\\]+)"|\\(\w+)|(\w[\w.-]*))(?=[ \t\n|&;<>])"""
)
# "$(cat <<'EOF' ... EOF)" is the usual way to pass text of several lines as one argument.
_TEXT_OPENER = re.compile(
    r"""(?<![\\$])\$\([ \t]*cat[ \t]+<<(-?)[ \t]*(?:'([\w.-]+)'|"([\w.-]+)"|\\(\w+))[ \t]*\n"""
)
_TEXT_CLOSER = re.compile(r"\n[ \t\n]*\)")
_MARK = "the-text-starts-here"


class NotSimple(Exception):
    def __init__(self, verdict: Literal["out", "unparsed"], reason: str) -> None:
        self.verdict, self.reason = verdict, reason


@dataclass
class Command:
    """`plain` means that it has no redirect and runs in the foreground."""

    words: list[Word] = field(default_factory=list)
    plain: bool = True


class _Token(NamedTuple):
    kind: str  # "word", "comment", "newline", or the operator itself
    start: int
    end: int


def _unreadable(what: str) -> NotSimple:
    return NotSimple("unparsed", f"cannot be shown to be in surface: {what}")


# A call is read to store it, to judge it, and to name it.
@lru_cache(maxsize=256)
def simple_commands(text: str, *, literal_heredocs: bool = True) -> Sequence[Command]:
    """With `literal_heredocs`, a substitution that only prints a quoted heredoc is plain text."""
    if len(text.encode(errors="replace")) > SIZE_LIMIT or "\0" in text:
        raise _unreadable(f"it is over {SIZE_LIMIT:,} bytes or holds a NUL")
    return _read(_with_literal_texts(text) if literal_heredocs else text)


def _read(text: str) -> list[Command]:
    source, openers = _without_heredocs(text.encode(errors="replace") + b"\n")
    tokens = _tokens(source)
    if not openers <= {token.start for token in tokens if token.kind == "<"}:
        raise _unreadable("a heredoc starts in an unclear place")
    return _commands(source, tokens)


def _with_literal_texts(text: str) -> str:
    """Put a quoted string in the place of each substitution that only prints a quoted heredoc."""
    position = 0
    for _ in range(HEREDOC_LIMIT):
        if (opener := _TEXT_OPENER.search(text, position)) is None:
            break
        position = opener.end()
        before = text[: opener.start()]
        found = _printed_text(text, opener)
        if found and _ends_within_double_quotes(before):
            body, end = found
            before += f'"{shlex.quote(body)}"'
            text, position = before + text[end:], len(before)
    return text


def _printed_text(text: str, opener: re.Match[str]) -> tuple[str, int] | None:
    """The heredoc's text, and where the substitution ends, if it holds nothing else."""
    delimiter = re.escape(opener[opener.lastindex or 0])
    indent = r"\t*" if opener[1] else ""
    # Within a substitution, bash can end a heredoc at a line that only starts with the delimiter.
    last_line = re.compile(rf"^{indent}{delimiter}", re.M).search(text, opener.end())
    closer = last_line and _TEXT_CLOSER.match(text, last_line.end())
    if not last_line or not closer:
        return None
    return text[opener.end() : last_line.start()].rstrip("\n"), closer.end()


def _ends_within_double_quotes(text: str) -> bool:
    """Elsewhere the same characters are other text, or are split into words."""
    try:
        commands = _read(f'{text}"{_MARK}')
    except NotSimple:
        return False
    last_words = commands[-1].words[-1:] if commands else []
    return _MARK not in text and any(word.text.endswith(_MARK) for word in last_words)


def commands_anywhere(text: str) -> Iterator[list[Word]]:
    """The words of each command in any shell text, in loops and substitutions too.

    Unlike `simple_commands`, this proves nothing about what else the text may start.
    """
    try:
        yield from (command.words for command in simple_commands(text))
    except NotSimple:
        for node in _walk(_parse(text.encode(errors="replace"))):
            if node.type == "command":
                parts = node.children_by_field_name("name")
                parts += node.children_by_field_name("argument")
                yield [_as_word(part) for part in parts]


def _as_word(node: Node) -> Word:
    raw = (node.text or b"").decode(errors="replace")
    return read_word(raw) or Word(raw, fixed=False)


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)


def _parse(source: bytes) -> Node:
    return Parser(_language()).parse(source).root_node


def _without_heredocs(source: bytes) -> tuple[bytes, set[int]]:
    """Turn heredocs and here-strings into plain input redirects, and say where they are."""
    openers: set[int] = set()
    while b"<<" in source:
        starts = (n.start_byte for n in _walk(_parse(source)) if n.type in ("<<", "<<-", "<<<"))
        start = next(starts, None)
        if start is None:
            break
        if len(openers) >= HEREDOC_LIMIT:
            raise _unreadable(f"it has over {HEREDOC_LIMIT} heredocs")
        openers.add(start)
        if source.startswith(b"<<<", start):
            source = source[:start] + b"< " + source[start + 3 :]
        else:
            source = _cut_heredoc(source, start)
    return source, openers


def _cut_heredoc(source: bytes, start: int) -> bytes:
    opener = _HEREDOC_OPENER.match(source, start)
    line = opener and re.compile(rb"(?:[^\\\n]|\\.)*+\n", re.S).match(source, opener.end())
    if not opener or not line:
        _tokens(source)  # Scripting, if there is any, makes the better reason.
        raise _unreadable("a heredoc has an unusual delimiter")
    head = source[:start] + b"<_" + line[0]
    # The body starts here only if the line break is not inside quotes or a comment's tail.
    tokens = _tokens(head)
    if any(t.kind == "comment" and t.start > start and t.end < len(head) - 1 for t in tokens):
        raise _unreadable("a heredoc starts in an unclear place")
    delimiter = re.escape(opener[opener.lastindex or 0])
    indent = rb"\t*" if opener[1] else b""
    closer = re.compile(rb"^" + indent + delimiter + rb"\n", re.M).search(source, line.end())
    if closer is None:
        raise _unreadable("a heredoc is never closed")
    body = source[line.end() : closer.start()].decode()
    if opener[5]:
        if not is_harmless_heredoc(body):
            raise _expands(body)
        if "\\\n" in body:
            raise _unreadable("a continued line may move the end of a heredoc")
    return head + source[closer.end() :]


def _expands(raw: str) -> NotSimple:
    action = name_expansion(raw)
    return NotSimple("out", action) if action else _unreadable("it has an unusual expansion")


def _tokens(source: bytes) -> list[_Token]:
    root = _parse(source)
    for node in _walk(root):
        if node.type in _SCRIPTING and not node.has_error:
            raise NotSimple("out", _SCRIPTING[node.type])
    if root.has_error:
        raise _unreadable("it does not parse as shell")
    tokens: list[_Token] = []
    position = 0

    def add(kind: str, start: int, end: int) -> None:
        last = tokens[-1] if tokens else None
        if last and not source[last.end : start].replace(b"\\\n", b""):
            if last.kind == "word" and kind == "word":
                start = tokens.pop().start
            elif kind == "comment" and last.kind not in {"newline", *_SEPARATORS}:
                raise _unreadable("a # is joined to a word")
        tokens.append(_Token(kind, start, end))

    def add_gap(end: int) -> None:
        for piece in re.compile(rb"[ \t]+|\\\n|(\n)|(\\?.)", re.S).finditer(source, position, end):
            if piece.lastindex:
                add("newline" if piece[1] else "word", *piece.span())

    stack = [root]
    while stack:
        node = stack.pop()
        if node.type in _STRUCTURE:
            stack += reversed(node.children)
            continue
        # The grammar can take a line break into the word that follows it.
        raw = source[node.start_byte : node.end_byte]
        start = node.end_byte - len(raw.lstrip(b"\n"))
        add_gap(start)
        if start < node.end_byte:
            known = node.type in {"comment", *_SEPARATORS, *_REDIRECTS}
            add(node.type if known else "word", start, node.end_byte)
        position = node.end_byte
    add_gap(len(source))
    return tokens


def _commands(source: bytes, tokens: list[_Token]) -> list[Command]:
    commands: list[Command] = []
    current: Command | None = None
    wants_target = wants_command = False
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.kind == "comment":
            continue
        if token.kind == "newline" or token.kind in _SEPARATORS:
            if wants_target or (current is None and token.kind != "newline"):
                raise _unreadable("it does not parse as shell")
            if current:
                current.plain &= token.kind != "&"
                wants_command = token.kind in _CHAINS
            current = None
            continue
        if current is None:
            commands.append(current := Command())
        if token.kind in _REDIRECTS:
            if wants_target:
                raise _unreadable("it does not parse as shell")
            current.plain, wants_target = False, token.kind not in _CLOSERS
            continue
        raw = source[token.start : token.end].decode(errors="replace")
        word = read_word(raw)
        if word is None:
            raise _expands(raw)
        prefixes_redirect = following and following.kind[0] in "<>" and following.start == token.end
        if wants_target:
            wants_target = False
            if word.text.startswith(("/dev/tcp/", "/dev/udp/")):
                raise NotSimple("out", "opens a network connection from the shell")
        elif prefixes_redirect and re.fullmatch(r"\{.+\}", raw):
            raise NotSimple("out", "assigns a variable")
        elif not (prefixes_redirect and re.fullmatch(r"[0-9]{1,9}", raw)):
            current.words.append(word)
    if wants_command or wants_target:
        raise _unreadable("it does not parse as shell")
    return commands
