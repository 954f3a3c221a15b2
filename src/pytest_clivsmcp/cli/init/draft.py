"""An experiment that is being put together, and keeping credentials out of its files.

Each credential in a command or URL that the user typed is replaced by a ${VARIABLE}.
"""

import contextlib
import itertools
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from ...sandbox.environment import secret_values
from ...sandbox.runners import pinnable_package, read_call
from ...sandbox.toolcache import main_program, own_programs, published_version
from ...store.redaction import CREDENTIAL_FORMATS, URL_PARAMETER, URL_PASSWORD

# Values that are credentials if their name says so.
_NAMED_VALUES = (
    r"[?&](?P<name>[\w-]+)=(?P<value>[^&#]+)",  # ?key=abc
    r'"(?P<name>[\w-]+)"\s*:\s*"(?P<value>(?:[^"\\]|\\.)+)"',  # {"apiKey": "abc"}
    r"^(?:--[\w-]+=|-H)?(?P<name>[\w-]+): *(?!//)(?P<value>.+)",  # X-Api-Key: abc
    r"^(?:--[\w-]+=|-e(?=[A-Z]))(?P<name>\w+)=(?P<value>.+)",  # --env=API_KEY=abc
    r"^(?P<name>[\w.-]+)=(?P<value>(?:(?![; ]\w[\w ]*=).)+)",  # API_KEY=abc, --api-key=abc
    r"(?<=[; ])(?P<name>\w+)=(?P<value>'[^']*'|\{[^}]*\}|[^; ]+)",  # host=db password=abc
)
# Values that are credentials by their place or form, each after the end of its variable's name.
_UNNAMED_VALUES = (
    ("PASSWORD", URL_PASSWORD),
    ("PASSWORD", re.compile(r"(?<![\w-])[\w.-]+:(?P<value>[^\s/]+)@(?:tcp|unix)\(")),  # Go's DSNs
    ("PASSWORD", re.compile(r"(?i); *pwd=(?P<value>[^;]+)")),  # ODBC's
    ("TOKEN", re.compile(r"https?://(?P<value>[\w.~%-]{16,})@")),
    ("TOKEN", re.compile(r"\bBearer +(?P<value>[\w.~+/=-]+)")),
    ("TOKEN", URL_PARAMETER),
    ("TOKEN", CREDENTIAL_FORMATS),
)
_SCHEME = re.compile(r"(?i)(?:Bearer|Basic|Token|Bot|ApiKey) +")
_FLAG = re.compile(r"--[\w-]+|-[a-z][\w-]+")
_LOGIN_FLAGS = ("-u", "--user")  # as in curl -u name:password
_REFERENCE = re.compile(r"\$\{[^}]*\}")


@dataclass
class Draft:
    """An experiment for the user's own tool, before it is written.

    Attributes:
        texts: The text of each file, by its path from the experiment's folder.
        npm_pins: The version of each npm package that the tool runs through npx.
        advice: What the user must still do.
        secrets: The credentials that the user typed, by the variables that stand for them.
    """

    name: str
    texts: dict[str, str] = field(default_factory=dict)
    npm_pins: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """The experiment's folder, from the user's."""
        return Path("experiments", self.name)

    def pin_npx_package(self, command: list[str]) -> Path | None:
        """If the command is `npx PACKAGE`, pin that package and put it in the tool cache.

        Return the package's program, if there is one to run in place of npx.
        """
        package = pinnable_package(read_call(command))
        if package is None:
            return None
        name, wanted = package
        version = self.npm_pins[name] = published_version(name, wanted, settings={})
        program = main_program(name, version)
        return own_programs(name, version) / program if program else None

    def path_to(self, path: Path) -> str:
        """Return the path from the experiment, or an absolute one if it is outside the project."""
        path = Path(os.path.abspath(path))  # noqa: PTH100 - a virtualenv's link must stay a link
        if path.is_relative_to(Path.cwd()):
            return os.path.relpath(path, self.folder)
        return str(path)


def credentials_in(quote: str) -> dict[str, str]:
    """Map each credential in a command, JSON or message to a name. The quote may be cut short."""
    draft = Draft("tool")
    quote = quote.replace("`", " ")
    hide_in_arguments(draft, quote.split())
    for closing in ("", "'", '"'):
        with contextlib.suppress(ValueError):
            hide_in_text(draft, quote + closing)
            hide_in_arguments(draft, shlex.split(quote + closing))
            break
    # The shell's quoting may stand between the parts of a value.
    parts = ((part, name) for name, value in draft.secrets.items() for part in value.split("'"))
    return dict(parts)


def hide_in_arguments(draft: Draft, arguments: list[str]) -> list[str]:
    """Return a command's arguments, with a variable for each credential in them."""
    hidden = []
    for flag, argument in itertools.pairwise(["", *arguments]):
        user, _, password = argument.partition(":")
        if flag in _LOGIN_FLAGS and password and not password.isdigit():
            hidden.append(f"{user}:{_hide(draft, f'{draft.name}_PASSWORD', password)}")
        elif _FLAG.fullmatch(flag) and not argument.startswith("-"):
            hidden.append(hide_in_value(draft, flag, argument))
        else:
            hidden.append(hide_in_text(draft, argument))
    return hidden


def hide_in_value(draft: Draft, name: str, value: str) -> str:
    """Return a flag's or a variable's value, which by its name may be a credential as a whole."""
    if _is_secret(name):
        return _hide(draft, name, value)
    return hide_in_text(draft, value)


def hide_in_text(draft: Draft, text: str) -> str:
    """Return a URL or one word of a command, with a variable for each credential in it."""
    for pattern in _NAMED_VALUES:
        # From the end, so that the earlier matches keep their places.
        for found in reversed(list(re.finditer(pattern, text))):
            if _is_secret(found["name"]):
                text = _hide_match(draft, found["name"], found, text)
    for ending, compiled in _UNNAMED_VALUES:
        for found in reversed(list(compiled.finditer(text))):
            text = _hide_match(draft, f"{draft.name}_{ending}", found, text)
    return text


def _hide_match(draft: Draft, name: str, found: re.Match[str], text: str) -> str:
    """Hide a match's group "value", or all of the match if it has no such group."""
    start, end = found.span("value" if "value" in found.re.groupindex else 0)
    return text[:start] + _hide(draft, name, text[start:end]) + text[end:]


def _is_secret(name: str) -> bool:
    return bool(secret_values({_as_variable(name): ""}) or secret_values({name: ""}))


def _as_variable(name: str) -> str:
    """Return API_KEY for --api-key or apiKey."""
    words = re.sub(r"(?<=[a-z])(?=Key)", "_", name.lstrip("-"))
    return re.sub(r"\W|^(?=\d)", "_", words, flags=re.ASCII).upper()


def _hide(draft: Draft, name: str, value: str) -> str:
    """Note a credential in the draft, and return what to write in its place."""
    scheme = _SCHEME.match(value)
    kept = scheme[0] if scheme else ""
    secret = value.removeprefix(kept)
    if not secret or _REFERENCE.search(secret):
        return value
    if name.lower() == "authorization":
        name = f"{draft.name}_TOKEN"

    variable = _as_variable(name)
    numbers = itertools.count(2)
    while draft.secrets.get(variable, secret) != secret:
        variable = f"{_as_variable(name)}_{next(numbers)}"
    if variable not in draft.secrets:
        draft.secrets[variable] = secret
        place = f" after {kept.strip()}" if kept else ""
        draft.advice.append(
            f"set {variable} in the shell or in .env, to the credential{place}: "
            "it is not written down"
        )
    return f"{kept}${{{variable}}}"
