"""How Claude Code reaches its model: the user's own credentials, or a rehearsal's."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ...records.base import SetupError
from .. import ollama

_TOKENS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# These can go by pipe, which keeps them out of /proc/PID/environ as well.
_PIPES = {
    "ANTHROPIC_API_KEY": "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR",
    "CLAUDE_CODE_OAUTH_TOKEN": "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR",
}
_SETTINGS = ("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_MAX_RETRIES")


@dataclass(frozen=True)
class _Cloud:
    prefixes: tuple[str, ...]
    files: dict[str, str]  # a variable, and where its file is by default


_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": _Cloud(
        ("AWS_", "ANTHROPIC_BEDROCK_", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"),
        {
            "AWS_CONFIG_FILE": "~/.aws/config",
            "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
            "AWS_WEB_IDENTITY_TOKEN_FILE": "",
        },
    ),
    "CLAUDE_CODE_USE_VERTEX": _Cloud(
        (
            *("ANTHROPIC_VERTEX_", "VERTEX_REGION_", "CLOUD_ML_REGION"),
            *("GOOGLE_CLOUD_", "GCLOUD_PROJECT", "CLAUDE_CODE_SKIP_VERTEX_AUTH"),
        ),
        {"GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json"},
    ),
}


@dataclass(frozen=True)
class Login:
    """`variables` are for Claude Code alone. `piped` maps a variable that will name a file
    descriptor to the secret that is read from it."""

    variables: dict[str, str]
    piped: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


def rehearsal_login(url: str) -> Login:
    return Login(
        {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_MAX_RETRIES": "1"},
        {_PIPES["ANTHROPIC_API_KEY"]: "rehearsal"},
    )


def ollama_login(model: str, timeout: float) -> Login:
    """None of the user's Anthropic settings or keys goes to Ollama."""
    variables = {"ANTHROPIC_BASE_URL": ollama.address(), "ANTHROPIC_AUTH_TOKEN": ollama.key()}
    # This line of its prompt changes with the task, so Ollama could not reuse what follows it.
    variables["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"
    # Ollama can be silent for many minutes while it reads a prompt. The trial's limit ends that.
    variables["API_TIMEOUT_MS"] = str(round(1000 * timeout))
    variables["API_FORCE_IDLE_TIMEOUT"] = "0"
    variables["CLAUDE_ENABLE_BYTE_WATCHDOG"] = "0"
    variables["CLAUDE_ENABLE_STREAM_WATCHDOG"] = "0"
    # Subagents and side tasks would ask for a Claude model by its family.
    for family in ("HAIKU", "SONNET", "OPUS"):
        variables[f"ANTHROPIC_DEFAULT_{family}_MODEL"] = ollama.own_name(model)
    return Login(variables)


def users_login(*, confined: bool) -> Login:
    given = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    variables = {name: given[name] for name in (*_SETTINGS, *_TOKENS) if name in given}
    signed_in = any(name in variables for name in _TOKENS)
    piped = {_PIPES[name]: variables.pop(name) for name in _PIPES if name in variables}
    files = []
    for switch, cloud in _CLOUDS.items():
        if given.get(switch, "0").lower() in ("1", "true", "yes", "on"):
            signed_in = True
            variables |= {k: v for k, v in given.items() if k.startswith((switch, *cloud.prefixes))}
            for name, default in cloud.files.items():
                if (file := Path(given.get(name, default)).expanduser().absolute()).is_file():
                    variables[name] = str(file)
                    files.append(file)
    if not signed_in:
        variables |= _saved_login(confined=confined)
    return Login(variables, piped, files)


def _saved_login(*, confined: bool) -> dict[str, str]:
    """Use it where it lies: its tokens rotate, so a copy would sign the user out."""
    chosen = os.environ.get("CLAUDE_CONFIG_DIR")
    folder = Path(chosen) if chosen else Path.home() / ".claude"
    if (folder / ".credentials.json").is_file():
        variables = {"CLAUDE_CONFIG_DIR": str(folder)}
    elif sys.platform == "darwin" and not chosen and _in_keychain():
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
    command = ["/usr/bin/security", "find-generic-password", "-s", "Claude Code-credentials"]
    return subprocess.run(command, capture_output=True).returncode == 0
