"""The user's environment variables: loading them, passing them on, and telling which are secret."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values, load_dotenv
from dotenv.parser import parse_stream

from ..records.base import SetupError, read_user_file

MODEL_CREDENTIALS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "AWS_BEARER_TOKEN_BEDROCK",
)
CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
_MODEL_PREFIXES = ("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_", *MODEL_CREDENTIALS)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_INHERITED = (*CERTIFICATES, *_PROXIES, "TZ", "PYENV_VERSION")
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

    The nearest file wins, and variables that are already set win over all files.
    """
    parents = [parent for parent in folder.parents if parent.is_relative_to(root)]
    for place in dict.fromkeys([folder, *parents, root]):
        file = place / ".env"
        if file.is_file():
            load_dotenv(stream=io.StringIO(_read_valid_env_text(file)))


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


def inherited_variables() -> dict[str, str]:
    """Return the variables that every trial gets.

    Of the user's own, these are only what any program needs to work on this machine and its
    network.
    """
    variables = {name: os.environ[name] for name in _INHERITED if os.environ.get(name)}
    if any(name in variables for name in _PROXIES):
        # A trial's own servers are on loopback, where a proxy cannot reach them.
        direct_hosts = "127.0.0.1,localhost"
        users_direct_hosts = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
        if users_direct_hosts:
            direct_hosts = f"{users_direct_hosts},{direct_hosts}"
        variables["NO_PROXY"] = direct_hosts
        variables["no_proxy"] = direct_hosts
    return variables | _NO_TRACKING_OR_UPDATES | {"LANG": "C.UTF-8", "TERM": "dumb"}


def installer_environment() -> dict[str, str]:
    """Return the user's environment without the variables that are for models.

    An installer needs the user's registry and proxy settings, but it runs other people's scripts.
    """
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(_MODEL_PREFIXES)
    }
    return variables | _NO_TRACKING_OR_UPDATES


def secret_values(variables: Mapping[str, str]) -> dict[str, str]:
    """Map each value whose variable is named like a credential to that name."""
    secrets: dict[str, str] = {}
    for name, value in variables.items():
        if name == "ANTHROPIC_CUSTOM_HEADERS":
            secrets |= secret_values(_parse_headers(value))
        elif name in MODEL_CREDENTIALS or _SECRET_NAME.search(name):
            secret = _AUTHORIZATION_SCHEME.sub("", value.strip())
            secrets[secret] = name
    return secrets


def _parse_headers(text: str) -> dict[str, str]:
    """Read lines of the form `Name: value`."""
    headers = {}
    for line in text.splitlines():
        name, _, value = line.partition(":")
        headers[name.strip()] = value.strip()
    return headers
