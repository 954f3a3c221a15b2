"""What the embedded GitHub holds, and the changes that both of its APIs can make.

Start with `repo.py`: a `World` holds repositories, and a `Repo` holds everything else. GraphQL
errors quote the names of `Repo`, `Issue`, `Label` and `Comment`, so agents read those names.
"""

from .base import PERMISSIONS, Refusal, Thing, Token, decode_base64, node_id, not_found, now
from .issues import Comment, Event, Issue, Label, Pull
from .repo import Repo, World
from .workflows import Run, Workflow

__all__ = [
    "PERMISSIONS",
    "Comment",
    "Event",
    "Issue",
    "Label",
    "Pull",
    "Refusal",
    "Repo",
    "Run",
    "Thing",
    "Token",
    "Workflow",
    "World",
    "decode_base64",
    "node_id",
    "not_found",
    "now",
]
