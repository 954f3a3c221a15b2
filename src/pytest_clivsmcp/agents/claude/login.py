"""How Claude Code reaches its model: at an endpoint of ours, or with the user's own login."""

import configparser
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...records.base import SetupError
from ...sandbox.environment import host_in, parse_headers, secret_values, users_variables
from ...sandbox.prepared_arm import PreparedArm
from ...sandbox.seatbelt import KEYCHAINS
from ...store.transcripts import decode_event
from ..endpoint import Endpoint
from ..launch import Launch
from ..relay import Api

_TRUE_VALUES = ("1", "true", "yes", "on")
_SWITCH_PREFIX = "CLAUDE_CODE_USE_"
# These are named like a provider's switch, but choose no provider.
_OTHER_SWITCHES = {
    "CLAUDE_CODE_USE_CCR_V2",
    "CLAUDE_CODE_USE_COWORK_PLUGINS",
    "CLAUDE_CODE_USE_NATIVE_FILE_SEARCH",
    "CLAUDE_CODE_USE_POWERSHELL_TOOL",
}

EXPOSE_CREDENTIALS = "CLIVSMCP_EXPOSE_CREDENTIALS"

_ANTHROPIC = "api.anthropic.com"
_TOKEN_REFRESH_HOSTS = ("platform.claude.com", "console.anthropic.com")
_SUBSCRIPTION_TOKEN = "sk-ant-oat"
# Unlike CLAUDE_CONFIG_DIR, this leaves all else that Claude Code writes in the trial's folder.
_LOGIN_FOLDER = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
_TOKENS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_CREDENTIALS = (*_TOKENS, "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE")
# These secrets can go by pipe, which keeps them out of /proc/PID/environ as well. Each is given
# with the variable that tells Claude Code which file descriptor to read it from.
_PIPES = {
    "ANTHROPIC_API_KEY": "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR",
    "CLAUDE_CODE_OAUTH_TOKEN": "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR",
}
# The prefixes of the settings that an API or a gateway may need. Others are not passed on,
# so that the user's own preferences do not shape a trial.
_SETTINGS = (
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_BETAS",
    "ANTHROPIC_DEFAULT_",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "API_TIMEOUT_MS",
    "CLAUDE_CODE_MAX_RETRIES",
    "CLAUDE_CODE_CERT_STORE",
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
class _Provider:
    """What Claude Code needs to reach a model through a cloud provider.

    Attributes:
        prefixes: How the names of the provider's variables begin.
        files: Each variable that names a file, with where that file is by default.
        hosts: Where its models and its sign-in are.
    """

    prefixes: tuple[str, ...]
    files: dict[str, str]
    hosts: tuple[str, ...]


_AWS = _Provider(
    prefixes=("AWS_", "ANTHROPIC_BEDROCK_", "ANTHROPIC_AWS_"),
    files={
        "AWS_CONFIG_FILE": "~/.aws/config",
        "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
        "AWS_WEB_IDENTITY_TOKEN_FILE": "",
    },
    hosts=("bedrock*.amazonaws.com", "sts.*amazonaws.com", "*.api.aws"),
)
_GOOGLE = _Provider(
    prefixes=(
        "ANTHROPIC_VERTEX_",
        "ANTHROPIC_GOOGLE_CLOUD_",
        "VERTEX_REGION_",
        "CLOUD_ML_REGION",
        "GOOGLE_CLOUD_",
        "GCLOUD_PROJECT",
    ),
    files={
        "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json"
    },
    hosts=("*.googleapis.com",),
)
_AZURE = _Provider(
    prefixes=("ANTHROPIC_FOUNDRY_", "AZURE_"),
    files={"AZURE_CLIENT_CERTIFICATE_PATH": "", "AZURE_FEDERATED_TOKEN_FILE": ""},
    hosts=("*.services.ai.azure.com", "login.microsoftonline.com"),
)
# Each provider, by the variable that switches it on.
_PROVIDERS = {
    "CLAUDE_CODE_USE_BEDROCK": _AWS,
    "CLAUDE_CODE_USE_MANTLE": _AWS,
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": _AWS,
    "CLAUDE_CODE_USE_VERTEX": _GOOGLE,
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": _GOOGLE,
    "CLAUDE_CODE_USE_FOUNDRY": _AZURE,
}


@dataclass(frozen=True)
class Login:
    """What Claude Code is given so that it can reach its model.

    Attributes:
        variables: These are for Claude Code alone, and not for its shell or its servers.
        piped: Maps a variable that will name a file descriptor to the secret that is read from it.
        files: The files of credentials that Claude Code must be able to read.
        hosts: What it must be able to reach, if that is not our own endpoint.
    """

    variables: dict[str, str]
    piped: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)


def login_for(endpoint: Endpoint, launch: Launch) -> Login:
    """Return the login for our endpoint, or the user's own if the endpoint has no URL."""
    if not endpoint.url:
        return users_login(launch.prepared_arm)
    environment = users_variables()
    variables = {"ANTHROPIC_BASE_URL": endpoint.url}
    if endpoint.is_scripted:
        variables["CLAUDE_CODE_MAX_RETRIES"] = "1"
    elif endpoint.is_local:
        variables |= _local_model_settings(endpoint.model, launch.timeout)
    else:
        variables = _settings(environment) | variables
    # The relay puts the real key in whichever header Claude Code chooses.
    if endpoint.is_local or (not endpoint.is_scripted and "ANTHROPIC_AUTH_TOKEN" in environment):
        return Login(variables | {"ANTHROPIC_AUTH_TOKEN": endpoint.key})
    return Login(variables, piped={_PIPES["ANTHROPIC_API_KEY"]: endpoint.key})


def _local_model_settings(model: str, timeout: float) -> dict[str, str]:
    variables = {
        # This line of the prompt changes with the task, so the server could not reuse what follows.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        "API_TIMEOUT_MS": str(round(1000 * timeout)),
        "API_FORCE_IDLE_TIMEOUT": "0",
        "CLAUDE_ENABLE_BYTE_WATCHDOG": "0",
        "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
    }
    # Subagents and side tasks would ask for a Claude model by its family.
    for family in ("HAIKU", "SONNET", "OPUS"):
        variables[f"ANTHROPIC_DEFAULT_{family}_MODEL"] = model
    return variables


def _settings(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_SETTINGS)}


def users_gateway() -> Api | None:
    """Return the user's own gateway, for us to relay, or None if Claude Code must go directly.

    Anthropic's own API is not relayed, since Claude Code sends other betas and cache marks to any
    other address. A subscription's token must not pass through us, and a cloud signs its requests.
    """
    environment = users_variables()
    url = environment.get("ANTHROPIC_BASE_URL", "")
    key = environment.get("ANTHROPIC_AUTH_TOKEN") or environment.get("ANTHROPIC_API_KEY")
    if not (url and key) or key.startswith(_SUBSCRIPTION_TOKEN) or _switches_on(environment):
        return None
    if host_in("ANTHROPIC_BASE_URL", environment).name == _ANTHROPIC:
        return None
    headers = parse_headers(environment.get("ANTHROPIC_CUSTOM_HEADERS", ""))
    headers = {name.lower(): value for name, value in headers.items()}
    if "ANTHROPIC_API_KEY" in environment:
        headers.setdefault("x-api-key", environment["ANTHROPIC_API_KEY"])
    certificate_file, key_file = map(_client_certificate(environment).get, _CLIENT_CERTIFICATE)
    if certificate_file is None:
        return Api(url, key, headers)
    passphrase = environment.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE")
    return Api(url, key, headers, (certificate_file, key_file, passphrase))


def users_login(prepared_arm: PreparedArm) -> Login:
    """Return the user's own login: from the environment, or else the one that Claude Code saved.

    Raise `SetupError` if there is none that the agent could use and its shell could not read.
    """
    environment = users_variables()
    variables = _settings(environment)
    variables |= {name: environment[name] for name in _CREDENTIALS if name in environment}
    file_variables = list(_CLIENT_CERTIFICATE)
    variables |= _client_certificate(environment)
    hosts = [_ANTHROPIC]
    exposed = []
    for switch in _switches_on(environment):
        variables |= _provider_variables(switch, environment)
        file_variables += _PROVIDERS[switch].files
        hosts += _PROVIDERS[switch].hosts
        if not is_on(_skip_switch(switch), environment):
            exposed.append(f"the cloud credentials of {switch}")
    files = [Path(variables[name]) for name in file_variables if name in variables]
    for name in variables:
        if name.endswith("_BASE_URL") or name.startswith("AWS_ENDPOINT_URL"):
            host = host_in(name, variables)
            hosts.append(f"{host.name}:{host.port}")

    piped = {}
    for name, descriptor_variable in _PIPES.items():
        if name in variables:
            piped[descriptor_variable] = variables.pop(name)
    switches = {_skip_switch(switch) for switch in _PROVIDERS}
    exposed += [name for name in secret_values(variables).values() if name not in switches]
    exposed += [name for name in file_variables if name in variables]
    if not _switches_on(environment) and not any(name in environment for name in _TOKENS):
        _refuse_unusable_login(environment)
        variables |= _saved_login(prepared_arm)
        if "HOME" in variables and prepared_arm.is_confined:
            exposed.append("your keychain")
            files.append(Path.home() / KEYCHAINS)
            hosts += _TOKEN_REFRESH_HOSTS
    can_read = prepared_arm.arm.tools or prepared_arm.servers
    if exposed and can_read and not is_on(EXPOSE_CREDENTIALS, environment):
        raise SetupError(
            f"Claude Code would hold {exposed[0]} where the agent's shell and tools can read that. "
            "Use ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or a gateway's ANTHROPIC_BASE_URL and "
            f"key, or set {EXPOSE_CREDENTIALS}=1 if these credentials can do nothing but call the "
            "model"
        )
    return Login(variables, piped, files, hosts)


def login_notices() -> list[str]:
    """Tell the user if Claude Code, as they use it themselves, would bill another account."""
    unread = _unread_settings(users_variables())
    if not unread:
        return []
    return [
        f"{', '.join(unread)} in {_config_folder() / 'settings.json'} is not used: "
        "the run is billed to the credentials in your shell or .env"
    ]


def _saved_login(prepared_arm: PreparedArm) -> dict[str, str]:
    """Return the variables that lead Claude Code to the login that it has saved for the user.

    The login is used where it lies: its tokens rotate, so a copy would sign the user out.
    """
    chosen_folder = os.environ.get("CLAUDE_CONFIG_DIR")
    folder = _config_folder()
    if (folder / ".credentials.json").is_file():
        variables = {_LOGIN_FOLDER: str(folder)}
    elif sys.platform == "darwin" and not chosen_folder and _in_keychain():
        # The keychain is found by HOME, and with no folder the login has its usual name there.
        return {"HOME": str(Path.home()), "USER": os.environ.get("USER", ""), _LOGIN_FOLDER: ""}
    else:
        raise SetupError(
            "a live run needs model credentials, and none is set. Set ANTHROPIC_API_KEY (or "
            "ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_OAUTH_TOKEN, or a cloud provider's settings) in the "
            "shell or .env, or add --rehearse to run with a scripted model, free of charge."
        )
    if prepared_arm.is_confined:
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


def _refuse_unusable_login(environment: dict[str, str]) -> None:
    """Raise `SetupError` if the user set up a login that we cannot use: do not bill another."""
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
        names += _switches_on(variables)
        names += [name for name in (*_TOKENS, "ANTHROPIC_BASE_URL") if variables.get(name)]
    return [name for name in names if name not in environment]


def _config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _client_certificate(environment: dict[str, str]) -> dict[str, str]:
    """Return the full paths of a gateway's client certificate and key, if the user has them."""
    paths = _existing_files(dict.fromkeys(_CLIENT_CERTIFICATE, ""), environment)
    for name in _CLIENT_CERTIFICATE:
        if name in environment and name not in paths:
            raise SetupError(f"{name} is {environment[name]}, which is not a file")
    return paths


def is_on(name: str, environment: Mapping[str, object]) -> bool:
    return str(environment.get(name, "")).lower() in _TRUE_VALUES


def _switches_on(environment: Mapping[str, object]) -> list[str]:
    """Name the variables that choose a provider, whether or not we know it."""
    switches = [name for name in environment if name.startswith(_SWITCH_PREFIX)]
    return [name for name in switches if name not in _OTHER_SWITCHES and is_on(name, environment)]


def _provider_variables(switch: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the user's variables for one provider. Raise `SetupError` if they cannot work."""
    if switch not in _PROVIDERS:
        raise SetupError(
            f"{switch} is set, but that provider is not supported, and the run would be billed "
            "elsewhere: unset it, or reach the provider through ANTHROPIC_BASE_URL"
        )
    provider = _PROVIDERS[switch]
    prefixes = (switch, *provider.prefixes)
    variables = {name: value for name, value in environment.items() if name.startswith(prefixes)}
    skip = _skip_switch(switch)
    if skip in environment:
        variables[skip] = environment[skip]
    variables |= _existing_files(provider.files, environment)
    if provider is _AWS and not is_on(skip, environment):
        _settle_aws_profile(variables)
    return variables


def _skip_switch(switch: str) -> str:
    """Name the variable that leaves it to a gateway to sign in to this provider."""
    return f"CLAUDE_CODE_SKIP_{switch.removeprefix(_SWITCH_PREFIX)}_AUTH"


def _existing_files(defaults: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return the full path for each of these variables whose file exists."""
    paths = {}
    for name, default in defaults.items():
        file = Path(environment.get(name, default)).expanduser().absolute()
        if file.is_file():
            paths[name] = str(file)
    return paths


def _settle_aws_profile(variables: dict[str, str]) -> None:
    """Put exported keys in the place of a profile that needs single sign-on, or else refuse it.

    AWS's library prefers the profile, but the agent does not have the user's sign-on cache.
    """
    config = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeError):  # the agent reports a broken file itself
        config.read(variables.get("AWS_CONFIG_FILE", ""), "utf-8-sig")
    name = variables.get("AWS_PROFILE", "default")
    profile = _aws_profile(config, name)
    source_profile = _aws_profile(config, profile.get("source_profile", name))
    needs_sign_on = any(key.startswith("sso_") for key in profile | source_profile)
    has_api_key = "AWS_BEARER_TOKEN_BEDROCK" in variables or "ANTHROPIC_AWS_API_KEY" in variables
    if has_api_key or not needs_sign_on:
        return
    if "AWS_ACCESS_KEY_ID" not in variables:
        raise SetupError(
            f"the AWS profile {name} uses single sign-on, whose cache the agent cannot read: "
            'first run eval "$(aws configure export-credentials --format env)"'
        )
    variables.pop("AWS_PROFILE", None)
    if "region" in profile and "AWS_DEFAULT_REGION" not in variables:
        variables.setdefault("AWS_REGION", profile["region"])


def _aws_profile(config: configparser.ConfigParser, name: str) -> dict[str, str]:
    section = name if name == "default" else f"profile {name}"
    return dict(config[section]) if section in config else {}
