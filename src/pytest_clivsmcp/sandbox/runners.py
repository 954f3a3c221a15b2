"""Starting from the tool cache what npx or uvx would download.

A trial has a new home and no way to a registry. So a server's command is changed to the program in
the cache, and scripts and shells find a stand-in for the runner, which starts that program.
"""

import os
import re
import shlex
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..config.servers import Server
from ..records.base import SetupError
from ..store.redaction import Redactor
from .hiding import IN_SHELL
from .toolcache import (
    cached_scripts,
    hashed_folder,
    install_once,
    main_program,
    npm_packages,
    published_version,
    run_installer_or_raise,
)

# The options that change neither what is installed nor what is run.
_IGNORED_OPTIONS = (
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

# The variables that set up npm or uv, less those about a trial's own folders and network.
_RUNNER_SETTING = re.compile(r"(?:npm_config|uv)_\w+(?<!offline)(?<!cache)(?<!_dir)", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(r"(?<=://)(?!git@)[^/\s]*@")
# Any call that it does not know goes to the next program of its name on PATH.
_STAND_IN = """#!/bin/sh
count=0 typed=
for word in "$@"; do
    count=$((count + 1))
    case "$word" in {ignored}) continue;; esac
    typed="$typed $word"
    case "$typed" in
{cases}
    esac
done
IFS=:
for folder in $PATH; do
    if [ -x "$folder/{name}" ] && ! [ "$folder/{name}" -ef "$0" ]; then
        exec "$folder/{name}" "$@"
    fi
done
echo "{name}: command not found" >&2
exit 127
"""


_Options = list[tuple[str, str]]
# The exact packages, by what was asked for, such as {"npx notes": ["notes@1.2.0"]}.
Locks = dict[str, list[str]]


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


@dataclass(frozen=True)
class FetchedTool:
    """A program that was put in the tool cache for one call of a runner.

    Attributes:
        words: The call as it is written, up to the program's own arguments.
        program: Its file. The folder that holds it goes on its PATH, as under the runner.
        locks: The exact packages, by what was asked for. A run stores these.
        versions: To show to users: the versions of only those packages that the call names.
    """

    words: Sequence[str]
    program: Path
    locks: Mapping[str, list[str]]
    versions: Mapping[str, str]


@dataclass(frozen=True)
class Fetched:
    """All that was fetched for one arm.

    Attributes:
        for_servers: For the servers whose own command is a runner.
        for_scripts: For the calls that a script or the agent makes.
        notices: A line for the user about each call that could not be fetched ahead of time.
    """

    for_servers: Sequence[FetchedTool] = ()
    for_scripts: Sequence[FetchedTool] = ()
    notices: Sequence[str] = ()

    @property
    def tools(self) -> list[FetchedTool]:
        return [*self.for_servers, *self.for_scripts]

    def in_place_of(self, server: Server, search_path: str) -> Server:
        """Return the server, changed to start from the tool cache if it was fetched."""
        words = [server.command, *server.args]
        for tool in self.for_servers:
            if words[: len(tool.words)] == list(tool.words):
                path = f"{tool.program.parent}:{server.env.get('PATH', search_path)}"
                changes = {
                    "command": str(tool.program),
                    "args": words[len(tool.words) :],
                    "env": server.env | {"PATH": path},
                }
                return server.model_copy(update=changes)
        return server


def runner_of(words: Sequence[str]) -> str | None:
    """Name the package runner that a command starts, even one whose calls we cannot read."""
    start = [Path(words[0]).name, *words[1:3]] if words else []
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


def _split_npm_package(package: str) -> tuple[str, str | None]:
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
        elif word not in _IGNORED_OPTIONS:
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


def pinnable_package(call: RunnerCall | None) -> tuple[str, str | None] | None:
    """If a call is of the form `npx PACKAGE[@VERSION]`, return that name and version."""
    if call is None or call.program or call.index_options:
        return None
    return _split_npm_package(call.packages[0])


def with_pinned_program(server: Server, pins: Mapping[str, str]) -> Server:
    """If npx would run a package in `npm`, return the server with that program, from PATH."""
    words = [server.command or "", *server.args]
    call = read_call(words)
    name, version = pinnable_package(call) or ("", None)
    if call is None or name not in pins or version not in (None, pins[name]):
        return server
    program = main_program(name, pins[name])
    if program is None:
        return server
    return server.model_copy(update={"command": program, "args": words[len(call.words) :]})


def fetch(
    call: RunnerCall,
    variables: Mapping[str, str],
    search_path: str,
    pins: Mapping[str, str],
    locks: Locks,
) -> FetchedTool:
    """Install a call's packages unless they are in the cache, and return its program.

    `variables` and `search_path` are those that the runner would have in a trial. A package's
    version comes from `pins` or `locks`. Failing those it is looked up, and added to `locks`.
    """
    settings = {
        name: value
        for name, value in variables.items()
        if value and _RUNNER_SETTING.fullmatch(name)
    }
    try:
        if call.runner == "npx":
            tool = _fetch_from_npm(call, settings, pins, locks)
        else:
            tool = _fetch_with_uv(call, settings, search_path, locks)
        if not tool.program.is_file():
            raise SetupError(f"{call.packages[0]} has no program {tool.program.name}")
    except SetupError as error:
        message = f"cannot fetch what `{' '.join(call.words)}` runs: {error}"
        raise SetupError(Redactor({}).credentials(_LOGIN_IN_URL.sub("", message))) from None
    return tool


def _fetch_from_npm(
    call: RunnerCall, settings: dict[str, str], pins: Mapping[str, str], locks: Locks
) -> FetchedTool:
    for option in call.index_options:
        settings["npm_config_registry"] = option.removeprefix("--registry=")
    packages = {}
    versions = {}
    for package in call.packages:
        name, wanted = _split_npm_package(package)
        label = f"npx {package}"
        if name in pins and wanted is None:
            locks[label] = [f"{name}@{pins[name]}"]
        elif label not in locks:
            locks[label] = [f"{name}@{published_version(name, wanted, settings)}"]
        packages[name] = versions[label] = locks[label][0].rpartition("@")[2]

    programs = npm_packages(packages, settings) / ".bin"
    program = call.program or main_program(name, packages[name])
    if program is None:
        raise SetupError(f"{name} has no default program: write `npx -p {name} PROGRAM`")
    own_locks = {label: locks[label] for label in versions}
    return FetchedTool(call.words, programs / program, own_locks, versions)


def _fetch_with_uv(
    call: RunnerCall, settings: dict[str, str], search_path: str, locks: Locks
) -> FetchedTool:
    """Make a virtualenv, which works read-only. uvx itself writes to its cache at every start."""
    runner = shutil.which(call.words[0], path=search_path)
    uv = runner and shutil.which("uv", path=f"{Path(runner).resolve().parent}:{search_path}")
    if not uv:
        raise SetupError(f"{call.words[0]} is not on PATH: install uv")
    label = _LOGIN_IN_URL.sub("", " ".join(["uvx", *call.packages]))
    if call.python:
        label += f" for Python {call.python}"

    with tempfile.TemporaryDirectory() as scratch:

        def run(*arguments: str, stdin: str = "") -> None:
            command = [uv, "--quiet", *arguments]
            advice = "check the name, and the network."
            run_installer_or_raise(command, advice, settings, cwd=Path(scratch), stdin=stdin)

        def make_virtualenv(folder: Path) -> list[str]:
            """Return the options with which `uv pip` works on it."""
            chosen_python = ["--python", call.python] if call.python else []
            run("venv", "--no-project", *chosen_python, str(folder))
            return ["--python", str(folder / "bin/python"), *call.index_options]

        lock = locks.get(label)
        if lock is None:
            options = [*make_virtualenv(Path(scratch, "env")), "--no-header", "--no-annotate"]
            if "UV_OFFLINE" not in os.environ:
                options.append("--refresh")  # or uv may miss a release of the last few minutes
            run("pip", "compile", *options, "-o", "lock", "-", stdin="\n".join(call.packages))
            lock = Path(scratch, "lock").read_text().splitlines()
            locks[label] = [_LOGIN_IN_URL.sub("", line) for line in lock]

        folder = hashed_folder("uvx", [locks[label], call.python or settings.get("UV_PYTHON")])

        def install() -> None:
            # A trial cannot write bytecode there, and would compile it at every start.
            options = [*make_virtualenv(folder), "--compile-bytecode", "--link-mode=copy"]
            run("pip", "install", *options, "--no-deps", "--", *lock)

        install_once(folder, label.removeprefix("uvx "), install, is_virtualenv=True)

    program = folder / "bin" / (call.program or "")
    versions = {label: _versions_of(call.packages, locks[label])}
    return FetchedTool(call.words, program, {label: locks[label]}, versions)


def _versions_of(packages: Sequence[str], lock: Sequence[str]) -> str:
    """Return the version that a lock has for each of these packages, and any URL that it has."""
    names = [canonicalize_name(re.split(r"[^\w.-]", package)[0]) for package in packages]
    pinned = dict(line.split("==", 1) for line in lock if "==" in line)
    urls = [line.partition(" @ ")[2] for line in lock if " @ " in line]
    return ", ".join([*urls, *(pinned[name] for name in names if name in pinned)])


def stand_ins(pins: Mapping[str, str], tools: Iterable[FetchedTool]) -> Path | None:
    """Return a folder with a stand-in for each runner that has anything to start from the cache."""
    cases = defaultdict(list)
    for name, version in pins.items():
        program = main_program(name, version)
        if program is not None:
            calls = [[name], [f"{name}@latest"], [f"{name}@{version}"]]
            cases["npx"].append(_case(calls, f'exec {shlex.quote(program)} "$@"'))
    for tool in tools:
        folder = shlex.quote(str(tool.program.parent))
        start = f'PATH={folder}:$PATH; exec {shlex.quote(str(tool.program))} "$@"'
        # A shell from which another arm's CLI is hidden must not reach it this way.
        guard = f'[ -z "${IN_SHELL}" ] || break; '
        cases[tool.words[0]].append(_case(_spellings(tool), start, guard))
    if not cases:
        return None

    scripts = {}
    for runner, lines in cases.items():
        scripts[runner] = _STAND_IN.format(
            name=runner, ignored="|".join(_IGNORED_OPTIONS), cases="\n".join(lines)
        )
    return cached_scripts("runners", scripts)


def _spellings(tool: FetchedTool) -> list[list[str]]:
    """Return the call's arguments as written, and with the same version asked for otherwise."""
    *options, last = [word for word in tool.words[1:] if word not in _IGNORED_OPTIONS]
    name = last.removesuffix("@latest")
    spellings = [last]
    for label, version in tool.versions.items():
        if label.partition(" ")[2] == name:
            spellings = [name, f"{name}@latest", f"{name}@{version}"]
    return [[*options, spelling] for spelling in spellings]


def _case(calls: Iterable[list[str]], start: str, guard: str = "") -> str:
    patterns = "|".join(shlex.quote(" " + " ".join(words)) for words in calls)
    return f'        {patterns}) {guard}shift "$count"; {start};;'
