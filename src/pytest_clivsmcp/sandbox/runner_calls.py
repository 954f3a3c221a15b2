"""Reading a command that has npx or uvx download a package and run its program."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

# The options that change neither what is installed nor what is run.
IGNORED_OPTIONS = (
    "--", "-y", "--yes", "-q", "--quiet", "--silent", "--prefer-offline", "--prefer-online",
    "--isolated", "--no-cache", "--no-progress", "--refresh",
)  # fmt: skip

_RUNNERS = ("npx", "uvx", "uv tool run", "bunx", "pnpx", "pnpm dlx", "yarn dlx", "pipx run")
_NPX_PACKAGE_OPTIONS = ("-p", "--package")
_UVX_WITH_OPTIONS = ("-w", "--with")
_UVX_PYTHON_OPTIONS = ("-p", "--python")
_UVX_INDEX_OPTIONS = (
    "-i", "--index-url", "--extra-index-url", "--index", "--default-index", "--index-strategy",
    "-f", "--find-links", "--prerelease", "--exclude-newer",
)  # fmt: skip
# NAME or @SCOPE/NAME, and perhaps @VERSION, which may be a range or a tag.
_NPM_PACKAGE = re.compile(
    r"(?P<name>(?:@\w[\w.-]*/)?\w[\w.-]*)(?<!\.tgz)(?:@(?P<version>[^:/]+))?", re.ASCII
)
# uvx's own way to write NAME[EXTRA]==VERSION.
_AT_VERSION = re.compile(r"(?P<name>[\w.-]+(?:\[.*\])?)@(?P<version>latest|\d[\w.!+]*)")
_REMOTE_URL = re.compile(r"git\+(?:https?|ssh)://|https?://")
# A comma between two requirements, and not one in a>1,<2 or a[b,c].
_BETWEEN_REQUIREMENTS = re.compile(r",\s*(?=\w)(?![^\[]*\])")

_Options = list[tuple[str, str]]


class RunnerCall(NamedTuple):
    """What a command asks of a package runner.

    Attributes:
        words: The command, up to the arguments that are meant for the program.
        packages: What to install, as npm or pip would be told it.
        program: The program to run. None for the one that an npm package has as its own.
        index_options: The options that say where and how packages are looked for.
        python: The Python that uvx is told to use.
    """

    runner: Literal["npx", "uvx"]
    words: Sequence[str]
    packages: Sequence[str]
    program: str | None
    index_options: Sequence[str] = ()
    python: str | None = None


def runner_of(words: Sequence[str]) -> str | None:
    """Name the package runner that a command starts, even one whose calls we cannot read."""
    if not words:
        return None
    start = [Path(words[0]).name, *words[1:3]]
    for runner in _RUNNERS:
        if start[: len(runner.split())] == runner.split():
            return runner
    return None


def read_call(words: Sequence[str]) -> RunnerCall | None:
    """Read a call of npx or uvx. Return None if it has an unknown option, or a local package."""
    runner = runner_of(words)
    if runner == "npx":
        return _read_npx(words)
    if runner in ("uvx", "uv tool run"):
        return _read_uvx(words, start=len(runner.split()))
    return None


def split_npm_package(package: str) -> tuple[str, str | None]:
    """Split one of an npx call's `packages` into its name, and the version that is asked for."""
    found = _NPM_PACKAGE.fullmatch(package)
    assert found
    return found["name"], found["version"]


def _read_npx(words: Sequence[str]) -> RunnerCall | None:
    read = _read_options(words, 1, [*_NPX_PACKAGE_OPTIONS, "--registry"])
    if read is None:
        return None
    options, own_words = read
    named = [value for name, value in options if name in _NPX_PACKAGE_OPTIONS]
    packages = [package.removesuffix("@latest") for package in named or own_words[-1:]]
    if not all(map(_NPM_PACKAGE.fullmatch, packages)):
        return None
    registry = [f"{name}={value}" for name, value in options if name == "--registry"]
    return RunnerCall("npx", own_words, packages, own_words[-1] if named else None, registry)


def _read_uvx(words: Sequence[str], start: int) -> RunnerCall | None:
    known = ["--from", *_UVX_WITH_OPTIONS, *_UVX_PYTHON_OPTIONS, *_UVX_INDEX_OPTIONS]
    read = _read_options(words, start, known)
    if read is None:
        return None
    options, own_words = read
    program = re.split(r"[^\w.-]", own_words[-1])[0]
    source = own_words[-1]
    packages = []
    index_options = []
    python = None
    for name, value in options:
        if name == "--from":
            source = value
        elif name in _UVX_WITH_OPTIONS:
            packages += _BETWEEN_REQUIREMENTS.split(value)
        elif name in _UVX_PYTHON_OPTIONS:
            python = value
        else:
            index_options += [name, value]

    if source.partition("@")[0] == "python":  # this is no package, but Python itself
        python = source.partition("@")[2] or python
    else:
        packages.insert(0, source)
    if _REMOTE_URL.match(own_words[-1]):  # only uv knows the name of its program
        return None
    packages = [_as_requirement(package) for package in packages]
    if not packages or not all(map(_is_published, packages)):
        return None
    return RunnerCall("uvx", own_words, packages, program, index_options, python)


def _read_options(
    words: Sequence[str], start: int, known: Collection[str]
) -> tuple[_Options, Sequence[str]] | None:
    """Return the options with their values, and the words up to the first that is no option."""
    options: _Options = []
    position = start
    while position < len(words):
        word = words[position]
        position += 1
        name, equals, value = word.partition("=")
        if not word.startswith("-"):
            return options, words[:position]
        if name in known and equals:
            options.append((name, value))
        elif name in known and position < len(words):
            options.append((name, words[position]))
            position += 1
        elif word not in IGNORED_OPTIONS:
            return None
    return None


def _as_requirement(package: str) -> str:
    found = _AT_VERSION.fullmatch(package)
    if found is None:
        return package
    if found["version"] == "latest":
        return found["name"]
    return f"{found['name']}=={found['version']}"


def _is_published(package: str) -> bool:
    """Say whether a requirement names something in an index or at a URL, and no local file."""
    if _REMOTE_URL.match(package):
        return True
    try:
        url = Requirement(package).url
    except InvalidRequirement:
        return False
    if url is None:
        return not package.endswith((".whl", ".tar.gz", ".zip"))
    return _REMOTE_URL.match(url) is not None
