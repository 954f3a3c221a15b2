"""The entries of `hosts`, which say what a trial may reach."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

EVERY_HOST = "*"
LOCALHOST = "localhost"
HTTP_PORT = 80
HTTPS_PORT = 443

_ENTRY = re.compile(r"((?:[a-z0-9_*-]+\.)*[a-z0-9_-]+|\[::1\])\.?(?::(\d{1,5}))?")
_NAMES_OF_THIS_MACHINE = re.compile(r"127\.0\.0\.1|0\.0\.0\.0|\[?::1?\]?|.*\.localhost")
_LAST_PORT = 65535


class Host(NamedTuple):
    """A name, a pattern such as *.example.com, or an IPv4 address. No port means the web's two."""

    name: str
    port: int | None = None

    @classmethod
    def at(cls, name: str, port: int | None) -> "Host":
        """Make a host, with "localhost" for each of the names of this machine."""
        return cls(LOCALHOST if _NAMES_OF_THIS_MACHINE.fullmatch(name) else name, port)

    @classmethod
    def parse(cls, entry: str) -> "Host":
        """Read NAME or NAME:PORT. Raise `ValueError` for anything else."""
        match = _ENTRY.fullmatch(entry.strip().lower())
        port = int(match[2]) if match and match[2] else None
        if not match or not (port is None or 0 < port <= _LAST_PORT):
            raise ValueError(
                f"{entry!r} is not a host: give it with no scheme or path, as in "
                '"api.example.com", "*.example.com" or "localhost:5432", or "*" for all'
            )
        return cls.at(match[1], port)

    @classmethod
    def of_url(cls, url: str) -> "Host":
        parts = urlsplit(url)
        usual_port = HTTPS_PORT if parts.scheme == "https" else HTTP_PORT
        return cls.at(parts.hostname or "", parts.port or usual_port)

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else (HTTP_PORT, HTTPS_PORT)

    @property
    def is_loopback(self) -> bool:
        return self.name == LOCALHOST or bool(re.fullmatch(r"127(\.\d+){3}", self.name))

    def covers(self, name: str) -> bool:
        return fnmatchcase(name, self.name)

    def __str__(self) -> str:
        if self.port is None or (self.port in (HTTP_PORT, HTTPS_PORT) and not self.is_loopback):
            return self.name
        return f"{self.name}:{self.port}"
