"""The REST routes, with a module for each part of GitHub's API.

Start with `table.py`. Importing any other module adds its routes to the table.
"""

from . import accounts, actions, commits, contents, git_data, issues, labels, pulls, search
from .table import ROUTES, Call

__all__ = [
    "ROUTES",
    "Call",
    "accounts",
    "actions",
    "commits",
    "contents",
    "git_data",
    "issues",
    "labels",
    "pulls",
    "search",
]
