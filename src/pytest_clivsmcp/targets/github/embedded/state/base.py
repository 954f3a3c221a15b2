"""What all of the state shares: refusals, tokens, ids and times."""

import base64
import binascii
import itertools
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

PERMISSIONS = ("administration", "contents", "issues", "pull_requests", "actions", "workflows")
# Ids are as long as GitHub's own, since their length is part of what is measured.
_ids = itertools.count(3_400_000_001)


class Refusal(Exception):
    """An error to send to the client, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def not_found() -> Refusal:
    """Return GitHub's plain 404."""
    return Refusal(404, "Not Found")


def now() -> str:
    """Return the time, as GitHub writes it."""
    return datetime.fromtimestamp(time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_id(prefix: str, key: object) -> str:
    """Return a GraphQL id that looks like GitHub's. The prefix gives the type: "I" is an issue."""
    checksum = zlib.crc32(str(key).encode())
    encoded = base64.urlsafe_b64encode(f"{checksum:09x}".encode()).decode()
    return f"{prefix}_kwDO{encoded}"


def decode_base64(content: str) -> bytes:
    """Decode a file that a client sent, ignoring white space. Refuse it if it is not Base64."""
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except (binascii.Error, ValueError):
        raise Refusal(422, "content is not valid Base64") from None


@dataclass(frozen=True)
class Token:
    """A user's token. `grants` maps a permission to "read" or "write"."""

    login: str
    grants: Mapping[str, str]

    def can(self, permission: str, level: str) -> bool:
        """Say whether the token has a permission at this level. Writing includes reading."""
        return self.grants.get(permission) in (level, "write")

    def require(self, permission: str, level: str) -> None:
        """Refuse the request unless the token has a permission at this level."""
        if not self.can(permission, level):
            raise Refusal(403, "Resource not accessible by personal access token")


@dataclass(eq=False, kw_only=True)
class Thing:
    """Anything that has an id and times. Each is equal only to itself."""

    id: int = field(default_factory=lambda: next(_ids))
    created_at: str = field(default_factory=now)
    updated_at: str = field(default_factory=now)
