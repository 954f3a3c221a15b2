"""How Claude Code reaches its model: the user's own credentials, or a rehearsal's."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ...records.base import SetupError
from ...store.transcripts import decode_event
from .. import ollama
from .providers import PROVIDERS, existing_files, provider_variables, switches_on

_TOKENS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# These secrets can go by pipe, which keeps them out of /proc/PID/environ as well. Each is given
# with the variable that tells Claude Code which file descriptor to read it from.
_PIPES = {
    "ANTHROPIC_API_KEY": "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR",
    "CLAUDE_CODE_OAUTH_TOKEN": "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR",
}
# How the names begin of the settings that an API or a gateway may need. Others are not passed on,
# so that the user's own preferences do not shape a trial.
_SETTINGS = (
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_BETAS",
    "ANTHROPIC_DEFAULT_",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "API_TIMEOUT_MS",
    "CLAUDE_CODE_MAX_RETRIES",
    "CLAUDE_CODE_CERT_STORE",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
    "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS",
    "CLAUDE_CODE_PROMPT_CACHE_TTL",
    "DISABLE_PROMPT_CACHING",
    "ENABLE_PROMPT_CACHING_1H",
    "FORCE_PROMPT_CACHING_5M",
)
_CLIENT_CERTIFICATE = ("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY")
# Ways to sign in that need files or programs of the user's, which the agent does not have.
_UNSUPPORTED_LOGINS = ("ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID")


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
    environment = _users_variables()
    variables = {}
    for name, value in environment.items():
        if name.startswith(_SETTINGS) or name in _TOKENS:
            variables[name] = value
    file_variables = list(_CLIENT_CERTIFICATE)
    variables |= _client_certificate(environment)
    for switch in switches_on(environment):
        variables |= provider_variables(switch, environment)
        file_variables += PROVIDERS[switch].files
    files = [Path(variables[name]) for name in file_variables if name in variables]

    if not _is_signed_in(environment):
        _refuse_unusable_login(environment)
        variables |= _saved_login(confined=confined)
    piped = {}
    for name, descriptor_variable in _PIPES.items():
        if name in variables:
            piped[descriptor_variable] = variables.pop(name)
    return Login(variables, piped, files)


def login_notices() -> list[str]:
    """Tell the user if Claude Code, as they use it themselves, would bill another account."""
    unread = _unread_settings(_users_variables())
    if not unread:
        return []
    return [
        f"{', '.join(unread)} in {_config_folder() / 'settings.json'} is not used: "
        "the run is billed to the credentials in your shell or .env"
    ]


def _users_variables() -> dict[str, str]:
    return {name: value.strip() for name, value in os.environ.items() if value.strip()}


def _config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _is_signed_in(environment: dict[str, str]) -> bool:
    return bool(switches_on(environment)) or any(name in environment for name in _TOKENS)


def _client_certificate(environment: dict[str, str]) -> dict[str, str]:
    """Return the full paths of a gateway's client certificate and key, if the user has them."""
    paths = existing_files(dict.fromkeys(_CLIENT_CERTIFICATE, ""), environment)
    for name in _CLIENT_CERTIFICATE:
        if name in environment and name not in paths:
            raise SetupError(f"{name} is {environment[name]}, which is not a file")
    return paths


def _unread_settings(environment: dict[str, str]) -> list[str]:
    """Name what in the user's own settings.json chooses an account, and is not in `environment`."""
    file = _config_folder() / "settings.json"
    if not file.is_file():
        return []
    settings = decode_event(file.read_text("utf-8-sig", "replace")) or {}
    names = []
    if settings.get("apiKeyHelper"):
        names.append("apiKeyHelper")
    variables = settings.get("env")
    if isinstance(variables, dict):
        names += switches_on(variables)
        names += [name for name in (*_TOKENS, "ANTHROPIC_BASE_URL") if variables.get(name)]
    return [name for name in names if name not in environment]


def _refuse_unusable_login(environment: dict[str, str]) -> None:
    """Raise `SetupError` for a login that we would pass over in favour of the saved one."""
    for name in _UNSUPPORTED_LOGINS:
        if name in environment:
            raise SetupError(
                f"signing in with {name} is not supported: set ANTHROPIC_API_KEY or "
                "ANTHROPIC_AUTH_TOKEN in the shell or .env"
            )
    unread = _unread_settings(environment)
    if "apiKeyHelper" in unread:
        advice = 'first run export ANTHROPIC_AUTH_TOKEN="$(YOUR_HELPER)", or ANTHROPIC_API_KEY'
    else:
        advice = "set the variables of its `env` in the shell or .env"
    if unread:
        raise SetupError(
            f"a trial does not read {', '.join(unread)} in {_config_folder() / 'settings.json'}: "
            f"{advice}"
        )


def _saved_login(*, confined: bool) -> dict[str, str]:
    """Return the variables that lead Claude Code to the login that it has saved for the user.

    The login is used where it lies: its tokens rotate, so a copy would sign the user out.
    """
    chosen_folder = os.environ.get("CLAUDE_CONFIG_DIR")
    folder = _config_folder()
    if (folder / ".credentials.json").is_file():
        variables = {"CLAUDE_CONFIG_DIR": str(folder)}
    elif sys.platform == "darwin" and not chosen_folder and _in_keychain():
        variables = {"HOME": str(Path.home()), "USER": os.environ.get("USER", "")}
    else:
        raise SetupError(
            "a live run needs model credentials, and none is set. Set ANTHROPIC_API_KEY (or "
            "ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_OAUTH_TOKEN, or a cloud provider's settings) in the "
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
