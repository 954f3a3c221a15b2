"""The cloud providers through which Claude Code can reach a model, and what each one needs."""

import configparser
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...records.base import SetupError

_TRUE_VALUES = ("1", "true", "yes", "on")
_SWITCH_PREFIX = "CLAUDE_CODE_USE_"
# These are named like a provider's switch, but choose no provider.
_OTHER_SWITCHES = {
    "CLAUDE_CODE_USE_CCR_V2",
    "CLAUDE_CODE_USE_COWORK_PLUGINS",
    "CLAUDE_CODE_USE_NATIVE_FILE_SEARCH",
    "CLAUDE_CODE_USE_POWERSHELL_TOOL",
}


@dataclass(frozen=True)
class Provider:
    """What Claude Code needs to reach a model through a cloud provider.

    Attributes:
        prefixes: How the names of the provider's variables begin.
        files: Each variable that names a file, with where that file is by default.
        hosts: Where its models and its sign-in are.
    """

    prefixes: tuple[str, ...]
    files: dict[str, str]
    hosts: tuple[str, ...]


_AWS = Provider(
    prefixes=("AWS_", "ANTHROPIC_BEDROCK_", "ANTHROPIC_AWS_"),
    files={
        "AWS_CONFIG_FILE": "~/.aws/config",
        "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
        "AWS_WEB_IDENTITY_TOKEN_FILE": "",
    },
    hosts=("bedrock*.amazonaws.com", "sts.*amazonaws.com", "*.api.aws"),
)
_GOOGLE = Provider(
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
_AZURE = Provider(
    prefixes=("ANTHROPIC_FOUNDRY_", "AZURE_"),
    files={"AZURE_CLIENT_CERTIFICATE_PATH": "", "AZURE_FEDERATED_TOKEN_FILE": ""},
    hosts=("*.services.ai.azure.com", "login.microsoftonline.com"),
)
# Each provider, by the variable that switches it on.
PROVIDERS = {
    "CLAUDE_CODE_USE_BEDROCK": _AWS,
    "CLAUDE_CODE_USE_MANTLE": _AWS,
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": _AWS,
    "CLAUDE_CODE_USE_VERTEX": _GOOGLE,
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": _GOOGLE,
    "CLAUDE_CODE_USE_FOUNDRY": _AZURE,
}


def is_on(name: str, environment: Mapping[str, object]) -> bool:
    """Say whether a variable that works as a switch is on."""
    return str(environment.get(name, "")).lower() in _TRUE_VALUES


def switches_on(environment: Mapping[str, object]) -> list[str]:
    """Name the variables that choose a provider, whether or not we know it."""
    switches = [name for name in environment if name.startswith(_SWITCH_PREFIX)]
    return [name for name in switches if name not in _OTHER_SWITCHES and is_on(name, environment)]


def provider_variables(switch: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the user's variables for one provider. Raise `SetupError` if they cannot work."""
    if switch not in PROVIDERS:
        raise SetupError(
            f"{switch} is set, but that provider is not supported, and the run would be billed "
            "elsewhere: unset it, or reach the provider through ANTHROPIC_BASE_URL"
        )
    provider = PROVIDERS[switch]
    prefixes = (switch, *provider.prefixes)
    variables = {name: value for name, value in environment.items() if name.startswith(prefixes)}
    skip = skip_switch(switch)
    if skip in environment:
        variables[skip] = environment[skip]
    variables |= existing_files(provider.files, environment)
    if provider is _AWS and not is_on(skip, environment):
        _settle_aws_profile(variables)
    return variables


def skip_switch(switch: str) -> str:
    """Name the variable which says that a gateway signs in to this provider, and not the agent."""
    return f"CLAUDE_CODE_SKIP_{switch.removeprefix(_SWITCH_PREFIX)}_AUTH"


def existing_files(defaults: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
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
    if section not in config:
        return {}
    return dict(config[section])
