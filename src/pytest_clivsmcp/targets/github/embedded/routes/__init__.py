"""The REST routes. Importing a module of them adds them to the table."""

from . import accounts, actions, code, issues, pulls
from .table import ROUTES, Call

__all__ = ["ROUTES", "Call", "accounts", "actions", "code", "issues", "pulls"]
