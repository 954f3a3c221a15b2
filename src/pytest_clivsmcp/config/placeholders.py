"""Filling in the {{names}} of a Markdown task, in plain text, JSON values and shell commands."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z_]\w*) *\}\}")

# The pieces of a command that are filled in, or that change how what follows must be quoted.
_SHELL_PIECE = re.compile(
    "|".join(
        [
            PLACEHOLDER.pattern,  # its name is group 1
            r"""(?<!<)<<-? *(?P<quote>['"\\]?)(?P<delimiter>\w+)['"]?""",  # a heredoc's opener
            r"\\(?s:.)",  # an escaped character
            r"""['"\n()]""",
            r"\$\(",
            r"(?<!\S)#.*",  # a comment
        ]
    )
)

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Variable:
    """A value that a command gets from its environment, so that it is never read as code."""

    name: str


ANSWER = Variable("CLIVSMCP_ANSWER")


def fill(text: str, values: Values, escape: Callable[[str], str] = str) -> str:
    """Replace each placeholder with its value, passed through `escape`. Leave unknown names."""

    def replacement(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        return escape(str(values[name])) if name in values else placeholder[0]

    return PLACEHOLDER.sub(replacement, text)


def fill_data(data: Any, values: Values) -> Any:
    """Fill in a JSON value. A string that is nothing but a placeholder takes its value's type."""
    if isinstance(data, dict):
        return {fill(key, values): fill_data(item, values) for key, item in data.items()}
    if isinstance(data, list):
        return [fill_data(item, values) for item in data]
    if not isinstance(data, str):
        return data
    placeholder = PLACEHOLDER.fullmatch(data)
    if placeholder and placeholder[1] in values:
        return values[placeholder[1]]
    return fill(data, values)


def fill_command(command: str, values: Values) -> str:
    """Fill in a shell command, so that the shell takes each value as text.

    A value is quoted to suit its place: outside quotes, within quotes, or in a heredoc.
    Raise ValueError if a `Variable` stands where the shell would not expand it.
    """
    filled = []
    position = 0
    open_quote = ""
    # For each bracket that is open, the quote that was open around it.
    outer_quotes: list[str] = []
    # Heredocs that were opened on this line. Their bodies start on the next.
    heredocs: list[re.Match[str]] = []
    while piece := _SHELL_PIECE.search(command, position):
        filled.append(command[position : piece.start()])
        text = piece[0]
        position = piece.end()
        if piece[1] in values:
            text = _quoted(values[piece[1]], open_quote)
        elif text in ("'", '"'):
            if not open_quote:
                open_quote = text
            elif open_quote == text:
                open_quote = ""
        elif _is_plain_within_quotes(text[0], open_quote):
            # Take only that character, and look for pieces in the rest.
            text = text[0]
            position = piece.start() + 1
        elif text in ("$(", "("):  # quoting starts afresh within $(...)
            outer_quotes.append(open_quote)
            open_quote = ""
        elif text == ")" and outer_quotes:
            open_quote = outer_quotes.pop()
        elif piece["delimiter"]:
            heredocs.append(piece)
        elif text == "\n" and not open_quote:
            for opener in heredocs:
                body, position = _fill_heredoc(opener, command, position, values)
                text += body
            heredocs.clear()
        filled.append(text)
    filled.append(command[position:])
    return "".join(filled)


def _quoted(value: object, open_quote: str) -> str:
    """Quote a value if it needs it. A quote that is open is closed before it and opened after."""
    if isinstance(value, Variable):
        return f'{open_quote}"${value.name}"{open_quote}'
    quoted = shlex.quote(str(value))
    if quoted == str(value):
        return quoted
    return f"{open_quote}{quoted}{open_quote}"


def _is_plain_within_quotes(character: str, open_quote: str) -> bool:
    """Whether the open quote stops this character from starting a comment, heredoc or the like."""
    if open_quote == "'":
        return character in ("#", "<", "\\", "$", "(", ")")
    if open_quote == '"':
        return character in ("#", "<", "(", ")")
    return False


def _fill_heredoc(
    opener: re.Match[str], command: str, start: int, values: Values
) -> tuple[str, int]:
    """Fill in the heredoc whose body begins at `start`. Return its text, and where it ends."""
    closing_line = re.compile(rf"^\t*{opener['delimiter']}$\n?", re.M)
    closing = closing_line.search(command, start)
    end = closing.end() if closing else len(command)
    body = command[start:end]

    def replacement(placeholder: re.Match[str]) -> str:
        value = values.get(placeholder[1])
        is_literal = bool(opener["quote"])  # the shell expands nothing in such a body
        if not isinstance(value, Variable):
            return fill(placeholder[0], values, str if is_literal else _escape_for_heredoc)
        if is_literal:
            raise ValueError(
                f"{placeholder[0]} cannot stand in a heredoc whose delimiter is quoted: "
                f"read the variable {value.name}"
            )
        return "${" + value.name + "}"

    return PLACEHOLDER.sub(replacement, body), end


def _escape_for_heredoc(text: str) -> str:
    return re.sub(r"[\\$`]", r"\\\g<0>", text)
