"""A GitHub for one trial: where its API is, and how the agent's programs are to reach it."""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..._util.web import serving
from .account import CONTROLLER, OWNER, READER, WRITER, Host, setting
from .embedded.app import PLAIN_HOST, github_app
from .embedded.proxy import authority, proxying
from .embedded.state import PERMISSIONS, Token, World
from .programs import AUTHORITY, PROXY, schema_file

# In a tool's error, these are GitHub's doing and not the agent's.
OUTAGE = re.compile(
    r"API rate limit (?:already )?exceeded|secondary rate limit|was submitted too quickly"
    r"|HTTP 50[0234]\b|: 50[0234] |Something went wrong while executing your query"
    r"|error connecting to [\w.-]+|i/o timeout|TLS handshake timeout"
)

_READS = dict.fromkeys(("contents", "issues", "pull_requests", "actions"), "read")
_GRANTS = {
    CONTROLLER: dict.fromkeys(PERMISSIONS, "write"),
    READER: _READS,
    WRITER: _READS | dict.fromkeys(("contents", "issues", "pull_requests"), "write"),
}


@dataclass(frozen=True)
class Backend:
    """`env` is for the agent. `gaps` grows as it asks for what the embedded GitHub lacks."""

    api: str
    owner: str
    controller_token: str
    agent_token: str
    env: dict[str, str]
    gaps: list[str] = field(default_factory=list)


def real_github(agent_variable: str) -> Backend:
    host, token = Host.configured(), setting(agent_variable)
    env = {"GH_TOKEN": token}
    if host.name != "github.com":
        env |= {"GH_HOST": host.name, "GH_ENTERPRISE_TOKEN": token, "GITHUB_HOST": host.web}
    return Backend(host.api, setting(OWNER), setting(CONTROLLER), token, env)


def new_world(*, organisation: bool = True) -> tuple[World, dict[str, str]]:
    """An account, and its three tokens by their variables' names."""
    world = World("sandbox-org" if organisation else "sandbox-user", organisation=organisation)
    tokens = {name: f"github_pat_{secrets.token_hex(41)}" for name in _GRANTS}
    world.tokens = {tokens[name]: Token("sandbox-user", grants) for name, grants in _GRANTS.items()}
    return world, tokens


@contextmanager
def embedded_github(
    agent_variable: str, folder: Path, *, tls: bool = sys.platform != "darwin"
) -> Iterator[Backend]:
    """`folder` must be one that the agent can read. Go programs on macOS trust only the
    system's certificates, so there they speak plain HTTP to a host of another name."""
    world, tokens = new_world()
    (certificate := folder / "github-ca.pem").write_bytes(authority()[0])
    with serving(github_app(world, schema_file())) as api, proxying(api) as proxy:
        env = {"GH_TOKEN": tokens[agent_variable], PROXY: proxy, AUTHORITY: os.fspath(certificate)}
        if not tls:
            env |= {"GH_HOST": PLAIN_HOST, "GITHUB_HOST": f"http://{PLAIN_HOST}"}
        yield Backend(api, world.owner, tokens[CONTROLLER], tokens[agent_variable], env, world.gaps)
