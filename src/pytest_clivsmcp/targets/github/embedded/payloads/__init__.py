"""The REST API's replies, at GitHub's full size, since their size is what an experiment measures.

Start with `repos.py`. Each other module adds the payloads of one part of a repository, and
`Payloads` joins them.
"""

from .actions import ActionsPayloads
from .code import CodePayloads
from .issues import IssuePayloads
from .repos import API, WEB, Json, profile_payload, user_payload

__all__ = ["API", "WEB", "Json", "Payloads", "profile_payload", "user_payload"]


class Payloads(IssuePayloads, CodePayloads, ActionsPayloads):
    """Writes the payload of anything in one repository, as one token sees it."""
