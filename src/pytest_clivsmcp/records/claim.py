"""What an agent says of its own work, by a marker in its final answer."""

import re
from typing import Literal

Claim = Literal["success", "failure"]

CLAIM_RULE = (
    "End your final answer with a line that says only TASK_COMPLETE if you did the whole task, "
    "or TASK_FAILED if you did not."
)
_MARKER = re.compile(r"[*`_]*(?<![^\W_])TASK\\?_(COMPLETE|FAILED)(?![^\W_]|_[^\W_])[*`_.!]*")
# As in "so I cannot say TASK_COMPLETE".
_DENIED = re.compile(
    r"(?:\b(?:not|cannot|never|unable|without)|n['\u2019]t)(?: \w+){0,4} [\"'*`]*TASK\\?_COMPLETE"
)


def claim_in(answer: str) -> Claim | None:
    """An answer that names both, or denies success, is a success only if it ends on that alone."""
    found = set(_MARKER.findall(answer))
    last = _MARKER.fullmatch(answer.strip().rpartition("\n")[2].strip())
    if (last and last[1] == "COMPLETE") or (found == {"COMPLETE"} and not _DENIED.search(answer)):
        return "success"
    return "failure" if found else None


def without_markers(answer: str) -> str:
    return _MARKER.sub("", answer).strip()
