"""Which GitHub a run uses, and with which tokens."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from ...records.base import SetupError

# The names of environment variables.
OWNER = "GITHUB_SANDBOX_OWNER"  # the account in which repositories are made
CONTROLLER = "GITHUB_CONTROLLER_TOKEN"  # our own token, which no agent is given
READER = "GITHUB_AGENT_TOKEN"  # the agent's token in tasks that only read
WRITER = "GITHUB_AGENT_TOKEN_RW"  # the agent's token in tasks that write

FIRST_WRITING_TIER = 2


def choose_backend(requested: str | None) -> str:
    """Return "real" or "local". If neither was requested, it is real when an owner is set."""
    if requested:
        return requested
    if os.environ.get(OWNER, "").strip():
        return "real"
    return "local"


def token_variable(tier: int | None) -> str:
    """Return the name of the variable that holds the agent's token for a task of this tier."""
    if tier is not None and tier >= FIRST_WRITING_TIER:
        return WRITER
    return READER


def required_setting(name: str) -> str:
    """Return a variable that real GitHub needs. Raise `SetupError` if it is missing or blank."""
    value = os.environ.get(name, "").strip()
    if not value:
        raise SetupError(
            f"{name} is not set, and real GitHub needs it: set it in the shell or .env, "
            "or use the embedded GitHub with --clivsmcp-github=local"
        )
    return value


@dataclass(frozen=True)
class Host:
    """A GitHub installation. `web` is where its pages are, such as https://github.com."""

    web: str

    @classmethod
    def configured(cls) -> "Host":
        """Return the host that GITHUB_HOST names, or github.com."""
        address = os.environ.get("GITHUB_HOST", "").strip().rstrip("/") or "github.com"
        if "://" not in address:
            address = f"https://{address}"
        parts = urlsplit(address)
        return cls(f"{parts.scheme}://{parts.netloc.removeprefix('api.')}")

    @property
    def name(self) -> str:
        """The host's name, with its port if it has one."""
        return urlsplit(self.web).netloc

    @property
    def names(self) -> list[str]:
        """All that a tool must reach, as entries of `hosts`. Logs and files are kept elsewhere."""
        names = [self.name, f"*.{self.name}"]
        if self.is_cloud:
            names += ["*.githubusercontent.com", "productionresultssa*.blob.core.windows.net"]
        return names

    @property
    def is_cloud(self) -> bool:
        """Whether GitHub runs it, and not a company on a server of its own."""
        return self.name == "github.com" or self.name.endswith(".ghe.com")

    @property
    def api(self) -> str:
        """The address of the REST API."""
        if self.is_cloud:
            return f"https://api.{self.name}"
        return f"{self.web}/api/v3"
