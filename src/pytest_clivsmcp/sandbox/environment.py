"""Which of the user's variables reach a trial, and which are secret."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values, load_dotenv
from dotenv.parser import parse_stream

from ..records.base import SetupError, read_user_file

MODEL_CREDENTIALS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    *("ANTHROPIC_CUSTOM_HEADERS", "AWS_BEARER_TOKEN_BEDROCK"),
)
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_INHERITED = (*CERTIFICATES, *_PROXIES, "TZ", "PYENV_VERSION")
_QUIET = {
    "DO_NOT_TRACK": "1",
    "NO_UPDATE_NOTIFIER": "1",
    "npm_config_update_notifier": "false",
}
_SECRET_NAME = re.compile(
    r"(?:(?:^|[_-])(?:KEY|PASS|PAT|AUTH|COOKIE)|(?-i:[a-z]Key)|APIKEY|AUTHORIZATION"
    r"|TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)|_PWD)"
    r"(?:$|[_-](?!(?:FILE|PATH|DIR|URL|SOCK|ID|NAME|TYPE)$))",
    re.IGNORECASE,
)


def load_env_files(folder: Path, root: Path) -> None:
    """Load each .env from `folder` up to the project's `root`. The nearest wins, and the
    shell's variables win over all."""
    parents = [parent for parent in folder.parents if parent.is_relative_to(root)]
    for place in dict.fromkeys([folder, *parents, root]):
        if (file := place / ".env").is_file():
            load_dotenv(stream=io.StringIO(_checked_text(file)))


def read_env_file(file: Path) -> dict[str, str]:
    values = dotenv_values(stream=io.StringIO(_checked_text(file)))
    return {name: value for name, value in values.items() if value is not None}


def _checked_text(file: Path) -> str:
    text = read_user_file(file)
    for bad in (line.original for line in parse_stream(io.StringIO(text)) if line.error):
        number = bad.line + len(re.findall("\n", re.split(r"\S", bad.string)[0]))
        raise SetupError(f"{file}, line {number}, is not NAME=VALUE: mend it, or put # first")
    return text


def inherited_variables() -> dict[str, str]:
    """The allow-list: what any program needs to work on this machine and its network."""
    variables = {name: os.environ[name] for name in _INHERITED if os.environ.get(name)}
    if any(name in variables for name in _PROXIES):
        direct = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
        hosts = ",".join(filter(None, [direct, "127.0.0.1", "localhost"]))
        variables |= {"NO_PROXY": hosts, "no_proxy": hosts}
    return variables | _QUIET | {"LANG": "C.UTF-8", "TERM": "dumb"}


def installer_environment() -> dict[str, str]:
    """Installers need the user's registry and proxy settings, but run others' scripts."""
    model = ("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_", *MODEL_CREDENTIALS)
    return {k: v for k, v in os.environ.items() if not k.startswith(model)} | _QUIET


def secret_values(variables: Mapping[str, str]) -> dict[str, str]:
    """Map each value whose variable is named like a credential to that name."""
    secrets: dict[str, str] = {}
    for name, value in variables.items():
        if name == "ANTHROPIC_CUSTOM_HEADERS":
            headers = (line.partition(":") for line in value.splitlines())
            secrets |= secret_values({key.strip(): text.strip() for key, _, text in headers})
        elif name in MODEL_CREDENTIALS or _SECRET_NAME.search(name):
            secrets[re.sub(r"^(?:Bearer|Basic|token) +", "", value.strip())] = name
    return secrets
