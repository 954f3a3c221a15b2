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
from .embedded.app import PLAIN_HOST, certificate_authority, github_app, proxying
from .embedded.state import PERMISSIONS, Token, World
from .programs import (
    AUTHORITY,
    CONTROLLER,
    OWNER,
    PROXY,
    READER,
    WRITER,
    Host,
    is_older,
    required_setting,
    schema_file,
)

# In a tool's error, these are GitHub's doing and not the agent's.
OUTAGE = re.compile(
    r"API rate limit (?:already )?exceeded|secondary rate limit|was submitted too quickly"
    r"|HTTP 50[0234]\b|: 50[0234] |Something went wrong while executing your query"
    r"|error connecting to [\w.-]+|i/o timeout|TLS handshake timeout"
)
# How gh and the server say that they cannot reach the embedded GitHub's proxy.
UNREACHABLE = re.compile(r"proxyconnect tcp: [^\n\"]{0,80}")
# From this version on, the server accepts plain HTTP only for 127.0.0.1, and keeps the port.
_FIRST_STRICT_SERVER = (1, 10)

_READ_ONLY = {"contents": "read", "issues": "read", "pull_requests": "read", "actions": "read"}
# What each token of the embedded GitHub may do.
_GRANTS = {
    CONTROLLER: dict.fromkeys(PERMISSIONS, "write"),
    READER: _READ_ONLY,
    WRITER: _READ_ONLY | {"contents": "write", "issues": "write", "pull_requests": "write"},
}


@dataclass(frozen=True)
class Backend:
    """The GitHub that one trial uses.

    `env` holds the agent's variables. `gaps` grows as the agent asks for things that the embedded
    GitHub lacks.
    """

    api: str
    owner: str
    controller_token: str
    agent_token: str
    env: dict[str, str]
    gaps: list[str] = field(default_factory=list)


def real_github(agent_variable: str) -> Backend:
    """Return the user's own GitHub. The agent gets the token in the named variable."""
    host = Host.configured()
    agent_token = required_setting(agent_variable)
    env = {"GH_TOKEN": agent_token}
    if host.name != "github.com":
        env |= {"GH_HOST": host.name, "GH_ENTERPRISE_TOKEN": agent_token, "GITHUB_HOST": host.web}
    return Backend(
        api=host.api,
        owner=required_setting(OWNER),
        controller_token=required_setting(CONTROLLER),
        agent_token=agent_token,
        env=env,
    )


def new_world(*, organisation: bool = True) -> tuple[World, dict[str, str]]:
    """Return an empty embedded account, and its three tokens by their variables' names."""
    owner = "sandbox-org" if organisation else "sandbox-user"
    world = World(owner, organisation=organisation)
    tokens = {}
    for variable, grants in _GRANTS.items():
        secret = f"github_pat_{secrets.token_hex(41)}"
        tokens[variable] = secret
        world.tokens[secret] = Token("sandbox-user", grants)
    return world, tokens


@contextmanager
def embedded_github(
    agent_variable: str,
    folder: Path,
    *,
    tls: bool = sys.platform != "darwin",
    server_version: str = "0",
) -> Iterator[Backend]:
    """Serve a new embedded GitHub, and a proxy that leads to it, while the block runs.

    The proxy's certificate is written to `folder`, which the agent must be able to read. Go
    programs on macOS trust only the system's certificates, so there they speak plain HTTP to a
    host of another name.
    """
    world, tokens = new_world()
    certificate = folder / "github-ca.pem"
    certificate.write_bytes(certificate_authority().pem)
    with serving(github_app(world, schema_file())) as api, proxying(api) as proxy:
        env = {"GH_TOKEN": tokens[agent_variable], PROXY: proxy, AUTHORITY: os.fspath(certificate)}
        if not tls:
            env |= {"GH_HOST": PLAIN_HOST, "GITHUB_HOST": f"http://{PLAIN_HOST}"}
            if not is_older(server_version, _FIRST_STRICT_SERVER):
                env["GITHUB_HOST"] = api
        yield Backend(
            api=api,
            owner=world.owner,
            controller_token=tokens[CONTROLLER],
            agent_token=tokens[agent_variable],
            env=env,
            gaps=world.gaps,
        )
