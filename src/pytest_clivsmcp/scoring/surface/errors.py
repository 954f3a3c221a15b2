"""The exception that ends the reading of a shell call, and carries the call's verdict."""

from typing import Literal

from .words import describe_expansion


class NotSimple(Exception):
    """Raised for shell text that is more than a list of simple, allowed commands.

    Attributes:
        verdict: "out" if the text breaks a rule, or "unparsed" if we cannot tell what it does.
        reason: Why, in the words that a result stores.
    """

    def __init__(self, verdict: Literal["out", "unparsed"], reason: str) -> None:
        self.verdict = verdict
        self.reason = reason


def unparsed(why: str) -> NotSimple:
    """Return the exception for text of which we cannot tell what it does."""
    return NotSimple("unparsed", f"cannot be shown to be in surface: {why}")


def syntax_error() -> NotSimple:
    """Return the exception for text that is not valid shell."""
    return unparsed("it does not parse as shell")


def unsafe_expansion(text: str) -> NotSimple:
    """Return the exception for a word or a heredoc that may run or assign something."""
    reason = describe_expansion(text)
    if reason:
        return NotSimple("out", reason)
    return unparsed("it has an unusual expansion")
