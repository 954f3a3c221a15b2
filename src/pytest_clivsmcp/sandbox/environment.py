"""The user's environment variables: loading them, passing them on, and telling which are secret."""

import io
import json
import os
import re
import subprocess
import sys
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv import dotenv_values, load_dotenv
from dotenv.parser import parse_stream

from ..config.hosts import Host
from ..records.base import SetupError, read_user_file

MODEL_CREDENTIALS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "AWS_BEARER_TOKEN_BEDROCK",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
)
CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
# The variables with which we, or an agent, reach a model or GitHub. No tool gets one unasked.
_OUR_VARIABLES = re.compile(
    r"""
      (?:ANTHROPIC|OPENAI|CODEX|AZURE_OPENAI)_.* | CLAUDE.*
    | AWS_BEARER_TOKEN_BEDROCK
    | GITHUB_(?:CONTROLLER_TOKEN|AGENT_TOKEN|AGENT_TOKEN_RW)
    | (?:CEREBRAS|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE|GOOGLE_GENERATIVE_AI|GROQ|MISTRAL|MOONSHOT
        |OLLAMA|OPENROUTER|TOGETHER|XAI)_API_KEY
    """,
    re.VERBOSE,
)
# The keys of a cloud account, which are ours only if the model is reached through that cloud.
_CLOUD_KEYS = {
    "CLAUDE_CODE_USE_BEDROCK": "AWS_",
    "CLAUDE_CODE_USE_MANTLE": "AWS_",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "AWS_",
    "CLAUDE_CODE_USE_FOUNDRY": "AZURE_",
}
_REGISTRY_PREFIXES = ("NPM_", "NODE_AUTH", "ARTIFACTORY_", "JFROG_", "CLOUDSMITH_", "NEXUS_")
# Holds the names that came from .env files, with a checksum of each value. It is a variable so
# that an xdist worker can tell them from the shell's.
_LOADED = "CLIVSMCP_LOADED_FROM_ENV_FILES"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_INHERITED = (*CERTIFICATES, "TZ", "PYENV_VERSION")
_NO_TRACKING_OR_UPDATES = {
    "DO_NOT_TRACK": "1",
    "NO_UPDATE_NOTIFIER": "1",
    "npm_config_update_notifier": "false",
}

# Matches GITHUB_TOKEN, DB_PASS and apiKey, but not MONKEY, TOKENIZER or TOKEN_FILE.
_SECRET_NAME = re.compile(
    r"""
    (?:
        (?:^|[_-])(?:KEY|PASS|PAT|AUTH|COOKIE)      # only as whole words
      | (?-i:[a-z]Key)                              # camel case
      | APIKEY | AUTHORIZATION | TOKEN | SECRET | PASS(?:WORD|WD|PHRASE) | _PWD
    )
    # The word must end there, and the name must not go on to say that it only points to a secret.
    (?: $ | [_-](?!(?:FILE|PATH|DIR|URL|SOCK|ID|NAME|TYPE)$) )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_AUTHORIZATION_SCHEME = re.compile(r"^(?:Bearer|Basic|token) +")


def load_env_files(folder: Path, root: Path) -> None:
    """Load each .env from `folder` up to the project's `root` into this process's environment.

    The nearest file wins, and variables that are set otherwise win over all files. What an earlier
    call loaded is taken out first, since it may be another experiment's.
    """
    for name in _loaded_from_env_files():
        del os.environ[name]
    os.environ.pop(_LOADED, None)
    set_otherwise = set(os.environ)
    parents = [parent for parent in folder.parents if parent.is_relative_to(root)]
    try:
        for place in dict.fromkeys([folder, *parents, root]):
            file = place / ".env"
            if file.is_file():
                load_dotenv(stream=io.StringIO(_read_valid_env_text(file)))
    finally:
        loaded = {name: _checksum(name) for name in os.environ.keys() - set_otherwise}
        if loaded:
            os.environ[_LOADED] = json.dumps(loaded)


def _loaded_from_env_files() -> list[str]:
    """Name the variables that still have the value that a .env file gave them."""
    checksums = json.loads(os.environ.get(_LOADED, "{}"))
    return [name for name in checksums if name in os.environ and _checksum(name) == checksums[name]]


def _checksum(name: str) -> int:
    return zlib.crc32(os.fsencode(os.environ[name]))


def read_env_file(file: Path) -> dict[str, str]:
    """Return the variables that a .env file sets, without loading them."""
    values = dotenv_values(stream=io.StringIO(_read_valid_env_text(file)))
    return {name: value for name, value in values.items() if value is not None}


def _read_valid_env_text(file: Path) -> str:
    """Return the text of a .env file. Raise `SetupError` at a line that dotenv would skip."""
    text = read_user_file(file)
    for binding in parse_stream(io.StringIO(text)):
        if not binding.error:
            continue
        # dotenv counts the blank lines before a statement as its start.
        statement = binding.original.string
        leading_blanks = statement.removesuffix(statement.lstrip())
        line_number = binding.original.line + leading_blanks.count("\n")
        raise SetupError(
            f"{file}, line {line_number}, is not NAME=VALUE: correct it, or comment it out with #"
        )
    return text


def users_variables() -> dict[str, str]:
    """Return this process's variables, stripped. A blank one counts as unset."""
    return {name: value.strip() for name, value in os.environ.items() if value.strip()}


def inherited_variables(*, proxies: bool = True) -> dict[str, str]:
    """Return what every trial gets. Of the user's variables, that is what any program needs."""
    names = (*_INHERITED, *_PROXIES) if proxies else _INHERITED
    variables = {name: os.environ[name] for name in names if os.environ.get(name)}
    if any(name in variables for name in _PROXIES):
        # A trial's own servers are on loopback, where a proxy cannot reach them.
        users_own = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
        direct_hosts = ",".join(filter(None, [users_own, "127.0.0.1,localhost"]))
        variables["NO_PROXY"] = variables["no_proxy"] = direct_hosts
    return variables | _NO_TRACKING_OR_UPDATES | {"LANG": "C.UTF-8", "TERM": "dumb"}


def is_our_variable(name: str) -> bool:
    """Say whether a variable is one with which we, or an agent, reach a model or GitHub."""
    clouds = tuple(prefix for switch, prefix in _CLOUD_KEYS.items() if os.environ.get(switch))
    is_cloud_key = name.startswith(clouds) and _SECRET_NAME.search(name)
    return bool(is_cloud_key or _OUR_VARIABLES.fullmatch(name))


def installer_environment() -> dict[str, str]:
    """Return the user's environment without our own variables, and without the tools' secrets.

    An installer needs the user's registry and proxy settings, but it runs other people's scripts.
    """
    from_env_files = _loaded_from_env_files()
    variables = {}
    for name, value in os.environ.items():
        is_a_tools_secret = name in from_env_files and _SECRET_NAME.search(name)
        may_be_a_models_key = name.endswith("_API_KEY")
        is_a_registrys = name.upper().startswith(_REGISTRY_PREFIXES)
        if (is_a_tools_secret or may_be_a_models_key) and not is_a_registrys:
            continue
        if name != _LOADED and not is_our_variable(name):
            variables[name] = value
    return variables | _NO_TRACKING_OR_UPDATES


def start_script(
    script: str, arguments: Sequence[int], variables: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Start a script of this package in a session of its own, without the user's environment."""
    # Python itself may need these to find its shared libraries.
    env = {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
    # -I ignores the user's Python settings, and -S saves loading site-packages.
    command = [sys.executable, "-IS", str(Path(__file__).with_name(script)), *map(str, arguments)]
    return subprocess.Popen(command, env=env | dict(variables), start_new_session=True, **options)


def secret_values(variables: Mapping[str, str]) -> dict[str, str]:
    """Map each value whose variable is named like a credential to that name."""
    secrets: dict[str, str] = {}
    for name, value in variables.items():
        if name == "ANTHROPIC_CUSTOM_HEADERS":
            secrets |= secret_values(parse_headers(value))
        elif name in MODEL_CREDENTIALS or _SECRET_NAME.search(name):
            secret = _AUTHORIZATION_SCHEME.sub("", value.strip())
            secrets[secret] = name
    return secrets


def parse_headers(text: str) -> dict[str, str]:
    """Read lines of the form `Name: value`."""
    headers = {}
    for line in text.splitlines():
        name, _, value = line.partition(":")
        if name.strip():
            headers[name.strip()] = value.strip()
    return headers


def host_in(name: str, variables: Mapping[str, str]) -> Host:
    """Return the host of the URL in a variable. Raise `SetupError` if it holds no URL."""
    with suppress(ValueError):
        if re.match(r"https?://[^/:]", variables[name]):
            return Host.of_url(variables[name])
    raise SetupError(f"{name} is not a URL: give one such as https://gateway.example.com")
