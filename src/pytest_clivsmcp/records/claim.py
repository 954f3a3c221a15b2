"""What an agent says of its own work, by a marker in its final answer."""

import re
from typing import Literal

Claim = Literal["success", "failure"]

CLAIM_RULE = (
    "End your final answer with a line that says only TASK_COMPLETE if you did the whole task, "
    "or TASK_FAILED if you did not."
)
# TASK_COMPLETE or TASK_FAILED as a whole word, with any Markdown emphasis around it.
_MARKER = re.compile(r"[*`_]*(?<![^\W_])TASK\\?_(COMPLETE|FAILED)(?![^\W_]|_[^\W_])[*`_.!]*")
# As in "so I cannot say TASK_COMPLETE".
_DENIED = re.compile(
    r"(?:\b(?:not|cannot|never|unable|without)|n['\u2019]t)(?: \w+){0,4} [\"'*`]*TASK\\?_COMPLETE"
)


def claim_in(answer: str) -> Claim | None:
    """Return what the answer claims, or None if it has no marker.

    An answer that has both markers, or that denies success, claims success only if its last line
    is TASK_COMPLETE alone.
    """
    last_line = answer.strip().rpartition("\n")[2].strip()
    closing_marker = _MARKER.fullmatch(last_line)
    if closing_marker and closing_marker[1] == "COMPLETE":
        return "success"
    markers = set(_MARKER.findall(answer))
    if not markers:
        return None
    if markers == {"COMPLETE"} and not _DENIED.search(answer):
        return "success"
    return "failure"


def without_markers(answer: str) -> str:
    """Return the answer with TASK_COMPLETE and TASK_FAILED taken out."""
    return _MARKER.sub("", answer).strip()
