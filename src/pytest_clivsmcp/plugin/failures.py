"""The message of a failed check: the check, its line and the agent's answer, each once."""

import re
from pathlib import Path
from traceback import extract_tb

from .._util.text import for_terminal, shorten

_ANSWER_LIMIT = 2000
# A shorter answer is quoted whole wherever it is quoted.
_LONG_ANSWER = 150
# A quote of a long answer is known by this many of its first and last characters.
_TELLING_LENGTH = 20
# The line in which pytest traces a value back to `trial.run`, and the deeper lines below it.
_TRACING = re.compile(r"\n( *\+ +)(?:where|and) .*(?:<Transcript: |\.Trial object).*(?:\n\1 .*)*")


def without_tracing(message: str) -> str:
    """Take out of an assertion's message the lines that only repeat the answer and the prompt."""
    return _TRACING.sub("", message)


def failing_line(exception: BaseException, folder: Path) -> str:
    """Give the place and text of the last line in a folder through which an exception passed."""
    for frame in reversed(extract_tb(exception.__traceback__)):
        if Path(frame.filename).is_relative_to(folder):
            return f"{Path(frame.filename).relative_to(folder)}:{frame.lineno}: {frame.line}"
    return ""


def with_answer_once(message: str, answer: str) -> str:
    """Add the agent's answer to a message, in the place of any shortened quote of it."""
    answer = answer.strip()
    if not answer:
        return f"{message}\nThe agent gave no answer."
    if repr(answer) in message:
        return message
    if len(answer) >= _LONG_ANSWER:
        start = re.escape(answer[:_TELLING_LENGTH].splitlines()[0])
        end = re.escape(answer[-_TELLING_LENGTH:].splitlines()[-1])
        message = re.sub(rf"""(['"]){start}.*?(?:{end}|\.\.\.)\1""", "<the answer>", message)
    return f"{message}\nThe agent's answer: {for_terminal(shorten(answer, _ANSWER_LIMIT))}"
