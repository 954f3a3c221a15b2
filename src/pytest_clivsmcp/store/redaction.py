"""Taking credentials and the path of the user's home folder out of text."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..records.result import Result
from ..records.tools import Definition

# A shorter value would match ordinary text.
_SHORTEST_SECRET = 6

# Credentials that can be recognised without knowing their values.
CREDENTIAL_FORMATS = re.compile(
    r"""
    (?<![A-Za-z0-9])(?:
        sk-(?:ant|proj)-[\w-]{16,}                              # Anthropic, OpenAI
      | sk-[A-Za-z0-9]{32,}                                     # OpenAI
      | [sr]k_live_[A-Za-z0-9]{16,}                             # Stripe
      | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,}         # GitHub
      | glpat-[\w-]{20,}                                        # GitLab
      | (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9+/])              # AWS
      | AIza[\w-]{35}(?![\w+/-]) | ya29\.[\w-]{20,}             # Google
      | xox[abeprs]-[\w-]{10,}                                  # Slack
      | npm_[A-Za-z0-9]{36}                                     # npm
      | pypi-AgE[\w-]{40,}                                      # PyPI
      | hf_[A-Za-z]{34}                                         # Hugging Face
      | (?<![_-])eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}        # a JSON web token
    )
    # A private key, even if its end was cut off.
    | -----BEGIN[A-Z ]*PRIVATE[ ]KEY----- [^-]*+ (?:-----END[A-Z ]*PRIVATE[ ]KEY-----)?
    """,
    re.VERBOSE | re.ASCII,
)
# Such as ?token=VALUE, where an & may be escaped for HTML or JSON. Group 1 is all but the value.
URL_PARAMETER = re.compile(
    r"((?:[?&]|&amp;|\\u0026)(?:x-(?:amz|goog)-(?:signature|credential|security-token)"
    r"|sig|signature|jwt|token|access_token)=)(?P<value>[\w%.~+/=-]{8,})",
    re.IGNORECASE | re.ASCII,
)
# As in https://user:PASSWORD@host. Group 1 is "://user:". Either part may have an @ of its own.
URL_PASSWORD = re.compile(r"(://[\w.%+@-]*:)(?P<value>[^\s/\[\]\"']{1,256})(?=@)")
# A value that was shortened to HEAD...TAIL, between blanks or quotes.
_SHORTENED_VALUE = re.compile(r"(?<![^\s'\"])(?P<head>[^\s'\"]{0,400}?)\.\.\.(?P<tail>[^\s'\"]*)")
# The most characters of a secret to look for in such a head or tail.
_LONGEST_FRAGMENT = 120

# The fields of a result that can hold text from an agent or a task. Others are not redacted.
_FREE_TEXT_FIELDS = (
    "differences",
    "not_compared",
    "files",
    "files_removed",
    "error",
    "detail",
    "tool_calls",
    "tool_use",
    "definitions",
    "checks",
    "files_left_out",
    "gaps",
    "unread_instructions",
)
# JSON keys whose values say what kind of thing an object is.
_TAG_KEYS = {"type", "subtype", "role", "status", "terminal_reason", "verdict", "kind"}
_PLAIN_WORD = re.compile(r"[A-Za-z_]{1,32}")
_SURROGATES = re.compile(r"[\ud800-\udfff]")


class Redactor:
    """Redacts known secrets, anything that looks like a credential, and the home path.

    `secrets` maps each secret value to the name of its variable. A value that is also in `public`
    is left alone, because calls are judged by such names: a database's name may be its password.
    """

    def __init__(self, secrets: Mapping[str, str], public: Collection[str] = ()) -> None:
        self._variable_names: dict[str, str] = {}
        for value, name in secrets.items():
            if len(value) < _SHORTEST_SECRET or value in public:
                continue
            for encoding in _encodings(value):
                self._variable_names[encoding] = name
        # Longest first, so that a secret that holds another is replaced whole.
        self._secrets = sorted(self._variable_names, key=len, reverse=True)

        self._home_patterns: dict[str, re.Pattern[str]] = {}
        for home in {str(Path.home()), str(Path.home().resolve())} - {"/"}:
            # For /home/al, match neither /home/alice nor /mnt/home/al.
            self._home_patterns[home] = re.compile(rf"(?<![\w.-]){re.escape(home)}(?![\w-])")

    def credentials(self, text: str) -> str:
        """Redact credentials, but leave the home path."""
        for secret in self._secrets:
            if secret in text:
                text = text.replace(secret, f"[redacted:{self._variable_names[secret]}]")
        if "..." in text:
            text = _SHORTENED_VALUE.sub(self._redact_shortened, text)
        text = CREDENTIAL_FORMATS.sub("[redacted]", text)
        text = URL_PARAMETER.sub(r"\1[redacted]", text)
        return URL_PASSWORD.sub(r"\1[redacted]", text)

    def text(self, text: str) -> str:
        """Redact credentials, and replace the home path with ~."""
        text = self.credentials(text)
        for home, pattern in self._home_patterns.items():
            if home in text:
                text = pattern.sub("~", text)
        return text

    def result(self, result: Result) -> Result:
        """Redact a result's free text. Its names and labels are ours, and are left alone."""
        data = result.model_dump()
        if result.parts:
            # These tools are named after the agent's commands. Two names may become the same.
            tools: Counter[str] = Counter()
            for name, tokens in result.parts.tools.items():
                tools[self._text_for_result(name)] += tokens
            data["parts"]["tools"] = tools
        for field in _FREE_TEXT_FIELDS:
            data[field] = map_strings(data[field], self._text_for_result)
        return Result.model_validate(data)

    def definitions(self, definitions: Iterable[Definition]) -> list[Definition]:
        return [
            Definition.model_validate(map_strings(each.model_dump(), self._text_for_result))
            for each in definitions
        ]

    def _text_for_result(self, text: str) -> str:
        """Redact text, and replace lone surrogates, which cannot be stored as UTF-8."""
        return _SURROGATES.sub("\ufffd", self.text(text))

    def _redact_shortened(self, match: re.Match[str]) -> str:
        """Redact the two ends of a secret. pytest shortens a long value before we see it."""
        head = match["head"]
        tail = match["tail"]
        for secret in self._secrets:
            longest = min(len(secret), _LONGEST_FRAGMENT)
            for size in reversed(range(_SHORTEST_SECRET, longest + 1)):
                if head.endswith(secret[:size]):
                    head = f"{head[:-size]}[redacted]"
                if tail.startswith(secret[-size:]):
                    tail = f"[redacted]{tail[size:]}"
        return f"{head}...{tail}"


def _encodings(secret: str) -> set[str]:
    """Return the ways in which a secret may be written: as it is, in JSON, in a URL, in base64."""
    raw = secret.encode(errors="replace")
    in_json = json.dumps(secret)[1:-1]
    in_url = quote(raw, safe="")
    # Base64 encodes three bytes at a time. A shorter last group is left off, because its encoding
    # depends on what follows it, such as the newline from echo.
    whole_groups = raw[: len(raw) // 3 * 3]
    in_base64 = base64.b64encode(whole_groups).decode()
    return {secret, in_json, in_url, in_base64}


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with `change` applied to its strings.

    Keys and tags that are plain words are kept, since they give the value its structure. Otherwise
    a variable such as SORT_KEY=message, which is named like a secret, could ruin a transcript.
    """
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if not isinstance(value, dict):
        return value

    changed = {}
    for key, item in value.items():
        new_key = key if _PLAIN_WORD.fullmatch(key) else change(key)
        if key in _TAG_KEYS and _PLAIN_WORD.fullmatch(str(item)):
            changed[new_key] = item
        else:
            changed[new_key] = map_strings(item, change)
    return changed
