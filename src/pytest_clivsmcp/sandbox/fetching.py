"""Fetching into the tool cache what one call of npx or uvx would download."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from .._util.logs import setup_log
from ..records.base import SetupError
from ..store.redaction import Redactor
from .environment import installer_environment
from .runner_calls import RunnerCall, split_npm_package
from .runners import FetchedTool
from .toolcache import cache_folder, installing, main_program, npm_packages, published_version

# The exact packages, by what was asked for, such as {"npx notes": ["notes@1.2.0"]}.
Locks = dict[str, list[str]]

# The variables that set up npm or uv, less those about a trial's own folders and network.
_RUNNER_SETTING = re.compile(r"(?:npm_config|uv)_\w+(?<!offline)(?<!cache)(?<!_dir)", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(r"(?<=://)(?!git@)[^/\s]*@")
_ERROR_LINES_SHOWN = 6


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
    settings = {}
    for name, value in variables.items():
        if value and _RUNNER_SETTING.fullmatch(name):
            settings[name] = value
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
        name, wanted = split_npm_package(package)
        label = f"npx {package}"
        if name in pins and wanted is None:
            locks[label] = [f"{name}@{pins[name]}"]
        elif label not in locks:
            locks[label] = [f"{name}@{published_version(name, wanted, settings)}"]
        packages[name] = versions[label] = locks[label][0].rpartition("@")[2]

    programs = npm_packages(packages, settings) / ".bin"
    program = call.program or main_program(name, packages[name])
    if program is None:
        raise SetupError(f"{name} has no one program: write `npx -p {name} PROGRAM`")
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
            _run_uv([uv, "--quiet", *arguments], settings, scratch, stdin)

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

        identity = repr([locks[label], call.python or settings.get("UV_PYTHON")])
        folder = cache_folder("uvx") / hashlib.sha256(identity.encode()).hexdigest()[:16]
        if not _is_installed(folder):
            with installing(folder):
                if not _is_installed(folder):  # another process may have done it meanwhile
                    setup_log.info("installing %s into %s", label.removeprefix("uvx "), folder)
                    shutil.rmtree(folder, ignore_errors=True)
                    # A trial cannot write bytecode there, and would compile it at every start.
                    options = [*make_virtualenv(folder), "--compile-bytecode", "--link-mode=copy"]
                    run("pip", "install", *options, "--no-deps", "--", *lock)
                    (folder / ".complete").touch()

    program = folder / "bin" / (call.program or "")
    versions = {label: _versions_of(call.packages, locks[label])}
    return FetchedTool(call.words, program, {label: locks[label]}, versions)


def _is_installed(virtualenv: Path) -> bool:
    # The Python that it was made from may have been removed.
    return (virtualenv / ".complete").exists() and (virtualenv / "bin/python").exists()


def _run_uv(command: list[str], settings: Mapping[str, str], cwd: str, stdin: str) -> None:
    done = subprocess.run(
        command,
        cwd=cwd,
        env=installer_environment() | dict(settings),
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        errors = "\n".join(done.stderr.strip().splitlines()[:_ERROR_LINES_SHOWN])
        raise SetupError(f"check the name, and the network.\n{errors}")


def _versions_of(packages: Sequence[str], lock: Sequence[str]) -> str:
    """Return the version that a lock has for each of these packages, and any URL that it has."""
    names = [canonicalize_name(re.split(r"[^\w.-]", package)[0]) for package in packages]
    pinned = dict(line.split("==", 1) for line in lock if "==" in line)
    urls = [line.partition(" @ ")[2] for line in lock if " @ " in line]
    return ", ".join([*urls, *(pinned[name] for name in names if name in pinned)])
