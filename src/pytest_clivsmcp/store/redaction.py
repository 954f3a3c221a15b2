"""Taking credentials and the home path out of text."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..records.result import Result

# A shorter value would match ordinary text.
SHORTEST_SECRET = 6

_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        sk-(?:ant|proj)-[\w-]{16,} | sk-[A-Za-z0-9]{32,} | [sr]k_live_[A-Za-z0-9]{16,}
      | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9+/]) | AIza[\w-]{35}(?![\w+/-]) | ya29\.[\w-]{20,}
      | xox[abeprs]-[\w-]{10,} | npm_[A-Za-z0-9]{36} | pypi-AgE[\w-]{40,} | hf_[A-Za-z]{34}
      | (?<![_-])eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}
    )
    | -----BEGIN[A-Z ]*PRIVATE[ ]KEY----- [^-]*+ (?:-----END[A-Z ]*PRIVATE[ ]KEY-----)?""",
    re.VERBOSE | re.ASCII,
)
_URL_PARAMETERS = re.compile(
    r"((?:[?&]|&amp;|\\u0026)(?:x-(?:amz|goog)-(?:signature|credential|security-token)"
    r"|sig|signature|jwt|token|access_token)=)[\w%.~+/=-]{8,}",
    re.IGNORECASE | re.ASCII,
)
_URL_PASSWORD = re.compile(r"(://[\w.%-]*:)[^\s/@\[\]\"']{1,256}(?=@)")
_LONGEST_END = 120
_SHORTENED = re.compile(r"(?<![^\s'\"])([^\s'\"]{0,400}?)\.\.\.([^\s'\"]*)")
_TAGS = {"type", "subtype", "role", "status", "terminal_reason", "verdict"}
_WORD = re.compile(r"[A-Za-z_]{1,32}")
_SURROGATES = re.compile(r"[\ud800-\udfff]")


class Redactor:
    """`secrets` maps values to their names. One that is also in `public`, as a database's
    name may be its password, is left, since calls are judged by such names."""

    def __init__(self, secrets: Mapping[str, str], public: Collection[str] = ()) -> None:
        self._names = {
            form: name
            for value, name in secrets.items()
            if len(value) >= SHORTEST_SECRET and value not in public
            for form in _forms(value)
        }
        self._values = sorted(self._names, key=len, reverse=True)
        homes = {str(Path.home()), str(Path.home().resolve())} - {"/"}
        self._homes = [(h, re.compile(rf"(?<![\w.-]){re.escape(h)}(?![\w-])")) for h in homes]

    def credentials(self, text: str) -> str:
        for value in self._values:
            if value in text:
                text = text.replace(value, f"[redacted:{self._names[value]}]")
        if "..." in text:
            text = _SHORTENED.sub(self._without_ends, text)
        text = _SHAPES.sub("[redacted]", text)
        return _URL_PASSWORD.sub(r"\1[redacted]", _URL_PARAMETERS.sub(r"\1[redacted]", text))

    def _without_ends(self, found: re.Match[str]) -> str:
        """pytest shortens a long value to its two ends before we see it."""
        head, tail = found[1], found[2]
        for value in self._values:
            for size in range(min(len(value), _LONGEST_END), SHORTEST_SECRET - 1, -1):
                if head.endswith(value[:size]):
                    head = f"{head[:-size]}[redacted]"
                if tail.startswith(value[-size:]):
                    tail = f"[redacted]{tail[size:]}"
        return f"{head}...{tail}"

    def text(self, text: str) -> str:
        text = self.credentials(text)
        for home, pattern in self._homes:
            if home in text:
                text = pattern.sub("~", text)
        return text

    def result(self, result: Result) -> Result:
        """Only free text is touched: names and labels are ours."""

        def clean(text: str) -> str:
            return _SURROGATES.sub("\ufffd", self.text(text))

        data = result.model_dump()
        if result.parts:  # its tools are named after the agent's commands
            tools: Counter[str] = Counter()
            for name, tokens in result.parts.tools.items():
                tools[clean(name)] += tokens
            data["parts"]["tools"] = tools
        free_text = ("error", "detail", "tool_calls", "checks", "files_left_out", "gaps")
        return Result.model_validate(
            data | {key: map_strings(data[key], clean) for key in free_text}
        )


def _forms(value: str) -> set[str]:
    raw = value.encode(errors="replace")
    # The last characters of base64 depend on what follows, such as the newline from echo.
    encoded = base64.b64encode(raw[: len(raw) // 3 * 3]).decode()
    return {value, json.dumps(value)[1:-1], quote(raw, safe=""), encoded}


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with its strings changed, but for the words that give it its shape:
    a variable such as SORT_KEY=message must not make a stream unreadable."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key if _WORD.fullmatch(key) else change(key): (
            item if key in _TAGS and _WORD.fullmatch(str(item)) else map_strings(item, change)
        )
        for key, item in value.items()
    }
