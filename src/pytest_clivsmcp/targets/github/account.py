"""Which GitHub a run uses, and with which tokens."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from ...records.base import SetupError

OWNER = "GITHUB_SANDBOX_OWNER"
CONTROLLER = "GITHUB_CONTROLLER_TOKEN"
READER = "GITHUB_AGENT_TOKEN"
WRITER = "GITHUB_AGENT_TOKEN_RW"
FIRST_WRITING_TIER = 2


def choose(asked: str | None) -> str:
    return asked or ("real" if os.environ.get(OWNER, "").strip() else "local")


def token_variable(tier: int | None) -> str:
    return WRITER if (tier or 0) >= FIRST_WRITING_TIER else READER


def setting(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise SetupError(
        f"{name} is not set, and real GitHub needs it: set it in the shell or .env, "
        "or use the embedded GitHub with --clivsmcp-github=local"
    )


@dataclass(frozen=True)
class Host:
    """`web` is where its pages are, such as https://github.com."""

    web: str

    @classmethod
    def configured(cls) -> "Host":
        name = os.environ.get("GITHUB_HOST", "").strip().rstrip("/") or "github.com"
        parts = urlsplit(name if "://" in name else f"https://{name}")
        return cls(f"{parts.scheme}://{parts.netloc.removeprefix('api.')}")

    @property
    def name(self) -> str:
        return urlsplit(self.web).netloc

    @property
    def api(self) -> str:
        is_cloud = self.name == "github.com" or self.name.endswith(".ghe.com")
        return f"https://api.{self.name}" if is_cloud else f"{self.web}/api/v3"
