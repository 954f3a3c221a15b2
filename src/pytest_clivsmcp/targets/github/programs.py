"""gh and github-mcp-server, behind launchers that point only them at a trial's proxy."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from ..._util.logs import setup_log
from ...records.base import SetupError
from ...sandbox.environment import installer_environment
from ...sandbox.supplies import Supplies
from ...sandbox.system_packages import install_system_package
from ...sandbox.toolcache import cache_folder, installing, npm_package

SERVER = "github-mcp-server"
SERVER_SETTING = "CLIVSMCP_GITHUB_MCP_SERVER"
IMAGE = (
    "ghcr.io/github/github-mcp-server"
    "@sha256:e3816a476a977cfb836e7d221510011436c654d11861db66ecfd826601aba6a4"
)
IMAGE_VERSION = "1.0.4 (Docker)"
PROXY, AUTHORITY = "CLIVSMCP_GITHUB_PROXY", "CLIVSMCP_GITHUB_CA"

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
# Until a trial sets its own token, a config's ${GH_TOKEN} must not find the user's.
_VARIABLES = {"GH_TOKEN": "none", "GITHUB_HOST": "", "GH_TELEMETRY": "0"}
_VARIABLES |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_PROMPT_DISABLED": "1"}


def schema_file() -> Path:
    package = "@octokit/graphql-schema"
    return npm_package(package, "16.0.0") / package / "schema.graphql"


def get_gh() -> None:
    if not shutil.which("gh"):
        install_system_package(
            dict.fromkeys(("apt-get", "dnf", "zypper", "brew"), "gh")
            | dict.fromkeys(("pacman", "apk"), "github-cli")
        )


def find_server() -> str | None:
    """None means Docker. A virtualenv's programs count as on PATH, activated or not."""
    if chosen := os.environ.get(SERVER_SETTING):
        if found := shutil.which(Path(chosen).expanduser()):
            return os.path.abspath(found)  # noqa: PTH100 - a link must stay a link
        raise SetupError(f"{SERVER_SETTING} is {chosen}, which is not a program")
    return shutil.which(SERVER) or shutil.which(SERVER, path=sysconfig.get_path("scripts"))


def supplies(*, gh: bool, server: bool) -> Supplies:
    """For an arm that uses one program, both or neither."""
    launchers: dict[str, tuple[str, str]] = {}
    programs, files = [], []
    if gh:
        if (program := shutil.which("gh")) is None:
            raise SetupError("gh is not on PATH: run `clivsmcp setup`, or install GitHub's CLI")
        launchers["gh"] = shlex.quote(program), _version(program)
        programs.append(program)
    if server and (program := find_server()):
        launchers[SERVER] = shlex.quote(program), _version(program)
        programs.append(program)
    elif server:
        docker, endpoint = _docker()
        launchers[SERVER] = (
            f"{shlex.join([docker, '--host', endpoint])} {_DOCKER_ARGUMENTS}",
            IMAGE_VERSION,
        )
        programs.append(docker)
        files += [Path(endpoint.removeprefix("unix://"))] * endpoint.startswith("unix://")
    return Supplies(
        folders=(_write(launchers),),
        programs=tuple(programs),
        files=tuple(files),
        env=_VARIABLES,
        versions={name: version for name, (_, version) in launchers.items()},
    )


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    # None of the user's GitHub variables, so that even --version reaches no account.
    variables = {
        k: v for k, v in installer_environment().items() if not k.startswith(("GH_", "GITHUB_"))
    }
    return subprocess.run(
        command, env=variables | _VARIABLES, capture_output=True, text=True, errors="replace"
    )


def _version(program: str) -> str:
    found = re.search(r"\d+\.\d+\.\d+", _ask(program, "--version").stdout)
    return found[0] if found else "unknown"


def _docker() -> tuple[str, str]:
    """The client, and its engine's address, with the image pulled."""
    docker = shutil.which("docker")
    if docker is None or _ask(docker, "info").returncode:
        raise SetupError(
            f"{SERVER} is not on PATH, and Docker is not running: "
            f"start Docker, or set {SERVER_SETTING}"
        )
    if _ask(docker, "image", "inspect", IMAGE).returncode:
        setup_log.info("pulling %s", IMAGE)
        if (pulled := _ask(docker, "pull", IMAGE)).returncode:
            raise SetupError(f"docker could not pull {IMAGE}: {pulled.stderr.strip()}")
    context = _ask(docker, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    return docker, context.stdout.strip() or "unix:///var/run/docker.sock"


def _write(launchers: dict[str, tuple[str, str]]) -> Path:
    folder = (
        cache_folder("github") / hashlib.sha256(f"{_LAUNCHER}{launchers}".encode()).hexdigest()[:16]
    )
    with installing(folder):
        folder.mkdir(exist_ok=True)
        for name, (command, version) in launchers.items():
            if not os.access(file := folder / name, os.X_OK):
                file.write_text(_LAUNCHER.format(command=command, version=version))
                file.chmod(0o755)
    return folder
