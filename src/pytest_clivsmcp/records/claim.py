"""What an agent says of its own work, by a marker in its final answer."""

import re
from typing import Literal

Claim = Literal["success", "failure"]

CLAIM_RULE = (
    "End your final answer with a line that says only TASK_COMPLETE if you did the whole task, "
    "or TASK_FAILED if you did not."
)
_MARKER = re.compile(r"[*`]*\bTASK\\?_(COMPLETE|FAILED)\b[*`.!]*")


def claim_in(answer: str) -> Claim | None:
    """An answer that names both is a success only if it ends on that marker alone."""
    found = set(_MARKER.findall(answer))
    last = _MARKER.fullmatch(answer.strip().rpartition("\n")[2].strip())
    if found == {"COMPLETE"} or (last and last[1] == "COMPLETE"):
        return "success"
    return "failure" if found else None


def without_markers(answer: str) -> str:
    return _MARKER.sub("", answer).strip()
