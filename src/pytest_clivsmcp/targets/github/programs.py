"""The user's GitHub settings, and the programs that an arm gets: gh and github-mcp-server.

Each program runs behind a launcher script, so that only it is pointed at a trial's proxy.
"""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ..._util.logs import setup_log
from ...records.base import SetupError
from ...sandbox.environment import installer_environment
from ...sandbox.prepared_arm import Supplies
from ...sandbox.toolcache import MissingPackage, cached_scripts, npm_package

# The names of environment variables.
OWNER = "GITHUB_SANDBOX_OWNER"  # the account in which repositories are made
CONTROLLER = "GITHUB_CONTROLLER_TOKEN"  # our own token, which no agent is given
READER = "GITHUB_AGENT_TOKEN"  # the agent's token in tasks that only read
WRITER = "GITHUB_AGENT_TOKEN_RW"  # the agent's token in tasks that write

SERVER = "github-mcp-server"
SERVER_SETTING = "CLIVSMCP_GITHUB_MCP_SERVER"
IMAGE = (
    "ghcr.io/github/github-mcp-server"
    "@sha256:e3816a476a977cfb836e7d221510011436c654d11861db66ecfd826601aba6a4"
)
IMAGE_VERSION = "1.0.4 (Docker)"
# The variables that tell a launcher of the embedded GitHub's proxy and its certificate authority.
PROXY = "CLIVSMCP_GITHUB_PROXY"
AUTHORITY = "CLIVSMCP_GITHUB_CA"

# Older versions ask for `projectCards`, which github.com refuses:
# https://github.com/cli/cli/issues/11983
_OLDEST_GH = (2, 82, 1)

# A launcher's text is part of a digest, so a change to it stops runs from resuming.
_LAUNCHER = f"""#!/bin/sh
# {{version}}
if [ -n "${PROXY}" ]; then
    export HTTPS_PROXY="${PROXY}" HTTP_PROXY="${PROXY}" SSL_CERT_FILE="${AUTHORITY}"
    export https_proxy="${PROXY}" http_proxy="${PROXY}" GIT_SSL_CAINFO="${AUTHORITY}"
    unset NO_PROXY no_proxy
fi
exec {{command}} "$@"
"""
_DOCKER_ARGUMENTS = (
    'run --rm --interactive --name "clivsmcp-$CLIVSMCP_TRIAL" '
    "--env GITHUB_PERSONAL_ACCESS_TOKEN --env GITHUB_HOST "
    f"${{{PROXY}:+--network host --env HTTPS_PROXY --env HTTP_PROXY --env SSL_CERT_FILE "
    f'--volume "${AUTHORITY}:${AUTHORITY}:ro"}} {IMAGE}'
)
_VARIABLES = {
    # Until a trial sets its own token, a config's ${GH_TOKEN} must not find the user's.
    "GH_TOKEN": "none",
    "GITHUB_HOST": "",
    "GH_TELEMETRY": "0",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_PROMPT_DISABLED": "1",
}
_GH_PACKAGES = {
    "apt-get": "gh",
    "dnf": "gh",
    "zypper": "gh",
    "brew": "gh",
    "pacman": "github-cli",
    "apk": "github-cli",
}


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
        """The `hosts` that a tool must reach. GitHub serves logs and files from other domains."""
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
        return f"https://api.{self.name}" if self.is_cloud else f"{self.web}/api/v3"


def token_variable(tier: int | None) -> str:
    """Name the variable that holds the agent's token. Tasks from tier 2 on may write."""
    return WRITER if tier is not None and tier >= 2 else READER


def required_setting(name: str) -> str:
    """Return a variable that real GitHub needs. Raise `SetupError` if it is missing or blank."""
    value = os.environ.get(name, "").strip()
    if not value:
        raise SetupError(
            f"{name} is not set, and real GitHub needs it: set it in the shell or .env, "
            "or use the embedded GitHub with --clivsmcp-github=local"
        )
    return value


def supplies(*, gh: bool, server: bool) -> Supplies:
    """Return what an arm needs to run gh, the server, both or neither."""
    launchers: dict[str, tuple[str, str]] = {}  # by name, a shell command and its version
    programs = []
    files = []
    if gh:
        gh_path = shutil.which("gh")
        if gh_path is None:
            raise MissingPackage(
                "gh is not on PATH: run `clivsmcp setup`, or install GitHub's CLI", _GH_PACKAGES
            )
        launchers["gh"] = (shlex.quote(gh_path), _version(gh_path))
        programs.append(gh_path)
    if server:
        server_path = find_server()
        if server_path:
            launchers[SERVER] = (shlex.quote(server_path), _version(server_path))
            programs.append(server_path)
        else:
            docker, endpoint = _prepare_docker()
            docker_command = shlex.join([docker, "--host", endpoint])
            launchers[SERVER] = (f"{docker_command} {_DOCKER_ARGUMENTS}", IMAGE_VERSION)
            programs.append(docker)
            if endpoint.startswith("unix://"):
                files.append(Path(endpoint.removeprefix("unix://")))
    scripts = {
        name: _LAUNCHER.format(command=command, version=version)
        for name, (command, version) in launchers.items()
    }
    return Supplies(
        folders=(cached_scripts("github", scripts),) if scripts else (),
        programs=tuple(programs),
        files=tuple(files),
        env=_VARIABLES,
        versions={name: version for name, (_, version) in launchers.items()},
    )


def find_server() -> str | None:
    """Return the path of github-mcp-server, or None if it has to run in Docker.

    A virtualenv's programs count as on PATH, activated or not.
    """
    chosen = os.environ.get(SERVER_SETTING)
    if not chosen:
        return shutil.which(SERVER) or shutil.which(SERVER, path=sysconfig.get_path("scripts"))
    found = shutil.which(Path(chosen).expanduser())
    if not found:
        raise SetupError(f"{SERVER_SETTING} is {chosen}, which is not a program")
    return os.path.abspath(found)  # noqa: PTH100 - a link must stay a link


def schema_file() -> Path:
    """Return GitHub's published GraphQL schema, downloading it if it is not in the cache."""
    package = "@octokit/graphql-schema"
    return npm_package(package, "16.0.0") / package / "schema.graphql"


def is_older(version: str, than: tuple[int, ...]) -> bool:
    """Say whether a version, such as "2.23.0", is known and is below another."""
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:3])
    return bool(numbers) and numbers < than


def gh_problem(version: str) -> str | None:
    """Say why this version of gh cannot work with github.com, and how to get a newer one."""
    if not is_older(version, _OLDEST_GH):
        return None
    oldest = ".".join(map(str, _OLDEST_GH))
    return (
        f"gh {version} is too old for real GitHub, where commands such as `gh issue view` or "
        f"`gh pr edit` fail with it: install {oldest} or later from https://cli.github.com, "
        "Homebrew or conda-forge, and put it first on PATH"
    )


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    """Run a command without the user's GitHub variables: even --version must reach no account."""
    variables = {
        name: value
        for name, value in installer_environment().items()
        if not name.startswith(("GH_", "GITHUB_"))
    }
    return subprocess.run(
        command, env=variables | _VARIABLES, capture_output=True, text=True, errors="replace"
    )


def _version(program: str) -> str:
    found = re.search(r"\d+\.\d+\.\d+", _run(program, "--version").stdout)
    return found[0] if found else "unknown"


def _prepare_docker() -> tuple[str, str]:
    """Pull the server's image if it is missing. Return docker's path and its engine's address."""
    docker = shutil.which("docker")
    if docker is None or _run(docker, "info").returncode != 0:
        raise SetupError(
            f"{SERVER} is not on PATH, and Docker is not running: "
            f"start Docker, or set {SERVER_SETTING}"
        )
    has_image = _run(docker, "image", "inspect", IMAGE).returncode == 0
    if not has_image:
        setup_log.info("pulling %s", IMAGE)
        pulled = _run(docker, "pull", IMAGE)
        if pulled.returncode != 0:
            raise SetupError(f"docker could not pull {IMAGE}: {pulled.stderr.strip()}")
    context = _run(docker, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    endpoint = context.stdout.strip() or "unix:///var/run/docker.sock"
    return docker, endpoint
