"""Splitting shell text into words and operators, with tree-sitter-bash.

That grammar reads line breaks and some blanks differently from bash. So its tree is used only to
find the tokens, and every character that it leaves between them is accounted for here.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from .errors import NotSimple, syntax_error, unparsed

# Operators that another command must follow.
CHAINS = {"&&", "||", "|", "|&"}
SEPARATORS = {";", "&", *CHAINS}
# Redirects that close a stream, and so take no target.
CLOSING_REDIRECTS = {">&-", "<&-"}
REDIRECTS = {"<", ">", ">>", "&>", "&>>", "<&", ">&", ">|", *CLOSING_REDIRECTS}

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
_NON_WORD_NODES = {"comment", *SEPARATORS, *REDIRECTS}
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

_LINE_CONTINUATION = b"\\\n"
# One piece of the text between two nodes: blanks, a line continuation, a line break, or a character
# that the grammar skipped but that bash takes as part of a word.
_GAP_PIECE = re.compile(rb"[ \t]+|\\\n|(?P<newline>\n)|(?P<word>\\?.)", re.DOTALL)


class Token(NamedTuple):
    """A range of bytes. `kind` is "word", "comment", "newline", or the operator itself."""

    kind: str
    start: int
    end: int


@cache
def _language() -> Language:
    """Return the bash grammar, which is loaded on first use."""
    return Language(tree_sitter_bash.language())


def parse(source: bytes) -> Node:
    """Return the root of the syntax tree."""
    return Parser(_language()).parse(source).root_node


def walk(root: Node) -> Iterator[Node]:
    """Yield every node in the order of the text. A long chain is too deep for recursion."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)


def tokenize(source: bytes) -> list[Token]:
    """Return the tokens of shell text. Raise `NotSimple` if it is a script or does not parse."""
    root = parse(source)
    for node in walk(root):
        if node.type in _SCRIPTING_NODES and not node.has_error:
            raise NotSimple("out", _SCRIPTING_NODES[node.type])
    if root.has_error:
        raise syntax_error()

    tokens: list[Token] = []
    for token in _token_pieces(source, root):
        if tokens and _are_adjacent(tokens[-1], token, source):
            previous = tokens[-1]
            if previous.kind == "word" and token.kind == "word":
                tokens[-1] = Token("word", previous.start, token.end)
                continue
            follows_a_command_end = previous.kind == "newline" or previous.kind in SEPARATORS
            if token.kind == "comment" and not follows_a_command_end:
                raise unparsed("a # is joined to a word")
        tokens.append(token)
    return tokens


def _are_adjacent(first: Token, second: Token, source: bytes) -> bool:
    """Say whether bash sees nothing between two tokens."""
    gap = source[first.end : second.start]
    return not gap.replace(_LINE_CONTINUATION, b"")


def _token_pieces(source: bytes, root: Node) -> Iterator[Token]:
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
            yield Token(kind, start, end)
        position = end
    yield from _gap_pieces(source, position, len(source))


def _gap_pieces(source: bytes, start: int, end: int) -> Iterator[Token]:
    """Yield the line breaks and the pieces of words that lie between two nodes."""
    for piece in _GAP_PIECE.finditer(source, start, end):
        if piece.lastgroup is not None:
            yield Token(piece.lastgroup, piece.start(), piece.end())
