"""Checking heredocs and cutting them out, as tree-sitter-bash reads them differently from bash."""

import re

from .errors import NotSimple, unparsed, unsafe_expansion
from .tokens import parse, tokenize, walk
from .words import is_harmless_heredoc

HEREDOC_LIMIT = 50

# << or <<-, and then the delimiter, written as 'EOF', "EOF", \EOF or EOF.
_OPENER = re.compile(
    rb"<<(?P<strips_tabs>-?)[ \t]*"
    rb"""(?:'([^'\n]+)'|"([^"\n$`\\]+)"|\\(\w+)|(?P<unquoted>\w[\w.-]*))"""
    rb"(?=[ \t\n|&;<>])"
)
# Everything up to the first line break that has no backslash before it.
_REST_OF_LINE = re.compile(rb"(?:[^\\\n]|\\.)*+\n", re.DOTALL)


def without_heredocs(source: bytes) -> tuple[bytes, set[int]]:
    """Turn heredocs and here-strings into plain input redirects.

    Return the new text and the positions of those redirects. Raise `NotSimple` if a heredoc may run
    something, or if it is unclear where one starts or ends.
    """
    positions: set[int] = set()
    while b"<<" in source:
        start = _first_heredoc(source)
        if start is None:
            break
        if len(positions) >= HEREDOC_LIMIT:
            raise unparsed(f"it has over {HEREDOC_LIMIT} heredocs")
        positions.add(start)
        if source.startswith(b"<<<", start):
            source = source[:start] + b"< " + source[start + len(b"<<<") :]
        else:
            source = _cut_heredoc(source, start)
    return source, positions


def unclear_heredoc_start() -> NotSimple:
    """Return the exception for a heredoc that bash may take to start somewhere else."""
    return unparsed("a heredoc starts in an unclear place")


def _first_heredoc(source: bytes) -> int | None:
    """Return the position of the first heredoc or here-string operator, if there is one."""
    for node in walk(parse(source)):
        if node.type in ("<<", "<<-", "<<<"):
            return node.start_byte
    return None


def _cut_heredoc(source: bytes, start: int) -> bytes:
    """Replace the heredoc that opens at `start` with the redirect `<_`, and remove its body."""
    opener = _OPENER.match(source, start)
    rest_of_line = None
    if opener is not None:
        rest_of_line = _REST_OF_LINE.match(source, opener.end())
    if opener is None or rest_of_line is None:
        tokenize(source)  # If the text is a script, this raises with a more useful reason.
        raise unparsed("a heredoc has an unusual delimiter")

    before_body = source[:start] + b"<_" + rest_of_line[0]
    _check_line_ends(before_body, start)

    body_start = rest_of_line.end()
    closing_line = _closing_line_pattern(opener).search(source, body_start)
    if closing_line is None:
        raise unparsed("a heredoc is never closed")
    body = source[body_start : closing_line.start()].decode()
    # The shell expands the body only if the delimiter has no quotes.
    if opener["unquoted"]:
        if not is_harmless_heredoc(body):
            raise unsafe_expansion(body)
        if "\\\n" in body:
            raise unparsed("a continued line may move the end of a heredoc")
    return before_body + source[closing_line.end() :]


def _check_line_ends(before_body: bytes, heredoc_start: int) -> None:
    """Raise `NotSimple` unless the last line break is really where the heredoc's body starts.

    It is not if it lies inside quotes, which `tokenize` rejects, or if a comment has already ended
    the line: a backslash does not continue a comment.
    """
    last_line_break = len(before_body) - 1
    for token in tokenize(before_body):
        if token.kind == "comment" and token.start > heredoc_start and token.end < last_line_break:
            raise unclear_heredoc_start()


def _closing_line_pattern(opener: re.Match[bytes]) -> re.Pattern[bytes]:
    """Return a pattern for the line that ends the heredoc with this opener."""
    # Each way to write the delimiter has its own group, so take the last group that matched.
    delimiter = re.escape(opener[opener.lastindex or 0])
    indent = rb"\t*" if opener["strips_tabs"] else b""
    return re.compile(rb"^" + indent + delimiter + rb"\n", re.MULTILINE)
