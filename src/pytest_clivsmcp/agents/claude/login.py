"""How Claude Code reaches its model: the user's own credentials, or a rehearsal's."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ...records.base import SetupError
from .. import ollama

_TOKENS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# These secrets can go by pipe, which keeps them out of /proc/PID/environ as well. Each is given
# with the variable that tells Claude Code which file descriptor to read it from.
_PIPES = {
    "ANTHROPIC_API_KEY": "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR",
    "CLAUDE_CODE_OAUTH_TOKEN": "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR",
}
_SETTINGS = ("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_MAX_RETRIES")
_TRUE_VALUES = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class _Cloud:
    """What Claude Code needs to reach a model through a cloud provider.

    Attributes:
        prefixes: How the names of the provider's variables begin.
        files: Each variable that names a file, with where that file is by default.
    """

    prefixes: tuple[str, ...]
    files: dict[str, str]


# Each provider, by the variable that switches it on.
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": _Cloud(
        prefixes=("AWS_", "ANTHROPIC_BEDROCK_", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"),
        files={
            "AWS_CONFIG_FILE": "~/.aws/config",
            "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
            "AWS_WEB_IDENTITY_TOKEN_FILE": "",
        },
    ),
    "CLAUDE_CODE_USE_VERTEX": _Cloud(
        prefixes=(
            "ANTHROPIC_VERTEX_",
            "VERTEX_REGION_",
            "CLOUD_ML_REGION",
            "GOOGLE_CLOUD_",
            "GCLOUD_PROJECT",
            "CLAUDE_CODE_SKIP_VERTEX_AUTH",
        ),
        files={
            "GOOGLE_APPLICATION_CREDENTIALS": (
                "~/.config/gcloud/application_default_credentials.json"
            )
        },
    ),
}


@dataclass(frozen=True)
class Login:
    """What Claude Code is given so that it can reach its model.

    Attributes:
        variables: These are for Claude Code alone, and not for its shell or its servers.
        piped: Maps a variable that will name a file descriptor to the secret that is read from it.
        files: The files of credentials that Claude Code must be able to read.
    """

    variables: dict[str, str]
    piped: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


def rehearsal_login(url: str) -> Login:
    """Return a login for the scripted model at this URL."""
    return Login(
        variables={"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_MAX_RETRIES": "1"},
        piped={_PIPES["ANTHROPIC_API_KEY"]: "rehearsal"},
    )


def ollama_login(model: str, timeout: float) -> Login:
    """Return a login for Ollama, which gets none of the user's Anthropic settings or keys."""
    variables = {
        "ANTHROPIC_BASE_URL": ollama.address(),
        "ANTHROPIC_AUTH_TOKEN": ollama.key(),
        # This line of the prompt changes with the task, so Ollama could not reuse what follows it.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        # Ollama can be silent for minutes while it reads a prompt. The trial's limit ends that.
        "API_TIMEOUT_MS": str(round(1000 * timeout)),
        "API_FORCE_IDLE_TIMEOUT": "0",
        "CLAUDE_ENABLE_BYTE_WATCHDOG": "0",
        "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
    }
    # Subagents and side tasks would ask for a Claude model by its family.
    for family in ("HAIKU", "SONNET", "OPUS"):
        variables[f"ANTHROPIC_DEFAULT_{family}_MODEL"] = ollama.own_name(model)
    return Login(variables)


def users_login(*, confined: bool) -> Login:
    """Return the user's own login: from the environment, or else the one that Claude Code saved.

    Raise `SetupError` if there is none that the agent could use.
    """
    environment = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    variables = {name: environment[name] for name in _SETTINGS + _TOKENS if name in environment}
    signed_in = any(name in variables for name in _TOKENS)

    piped = {}
    for name, descriptor_variable in _PIPES.items():
        if name in variables:
            piped[descriptor_variable] = variables.pop(name)

    files = []
    for switch, cloud in _CLOUDS.items():
        if environment.get(switch, "0").lower() in _TRUE_VALUES:
            signed_in = True
            cloud_login = _cloud_login(switch, cloud, environment)
            variables.update(cloud_login.variables)
            files.extend(cloud_login.files)

    if not signed_in:
        variables.update(_saved_login(confined=confined))
    return Login(variables, piped, files)


def _cloud_login(switch: str, cloud: _Cloud, environment: dict[str, str]) -> Login:
    """Collect the user's variables and files for one cloud provider."""
    prefixes = (switch, *cloud.prefixes)
    variables = {name: value for name, value in environment.items() if name.startswith(prefixes)}
    files = []
    for name, default in cloud.files.items():
        file = Path(environment.get(name, default)).expanduser().absolute()
        if file.is_file():
            variables[name] = str(file)
            files.append(file)
    return Login(variables, files=files)


def _saved_login(*, confined: bool) -> dict[str, str]:
    """Return the variables that lead Claude Code to the login that it has saved for the user.

    The login is used where it lies: its tokens rotate, so a copy would sign the user out.
    """
    chosen_folder = os.environ.get("CLAUDE_CONFIG_DIR")
    folder = Path(chosen_folder or Path.home() / ".claude")
    if (folder / ".credentials.json").is_file():
        variables = {"CLAUDE_CONFIG_DIR": str(folder)}
    elif sys.platform == "darwin" and not chosen_folder and _in_keychain():
        variables = {"HOME": str(Path.home()), "USER": os.environ.get("USER", "")}
    else:
        raise SetupError(
            "a live run needs model credentials, and none is set. Set ANTHROPIC_API_KEY (or "
            "ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_OAUTH_TOKEN, or Bedrock or Vertex settings) in the "
            "shell or .env, or add --rehearse to run with a scripted model, free of charge."
        )
    if confined:
        raise SetupError(
            "confinement hides your saved Claude login from the agent. Run `claude setup-token` "
            "and set CLAUDE_CODE_OAUTH_TOKEN to the token, or set ANTHROPIC_API_KEY, or add "
            "--rehearse to run with a scripted model, free of charge."
        )
    return variables


def _in_keychain() -> bool:
    """Say whether the macOS keychain holds a Claude Code login."""
    command = ["/usr/bin/security", "find-generic-password", "-s", "Claude Code-credentials"]
    return subprocess.run(command, capture_output=True).returncode == 0
