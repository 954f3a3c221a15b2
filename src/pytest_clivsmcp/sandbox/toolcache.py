"""Installing the programs that arms need.

Exact versions of packages go into the tool cache, each once and in a folder of its own. Any number
of processes may install at the same time. The system's packages are installed only by
`clivsmcp setup`.
"""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs

from .._util.locks import locked
from .._util.logs import setup_log
from ..records.base import SetupError
from .environment import installer_environment

_EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+[\w.+-]*")
_FIRST_LINES = slice(6)

# Each package manager's arguments to install without asking. The first one on PATH is used.
_INSTALL_ARGUMENTS = {
    "apt-get": ["install", "-qy"],
    "dnf": ["install", "-y"],
    "pacman": ["-S", "--noconfirm"],
    "zypper": ["--non-interactive", "install"],
    "apk": ["add"],
    "brew": ["install"],
}
# Where Homebrew and MacPorts put programs, which an editor's or a service's PATH may lack.
_MACOS_PACKAGE_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin")


class MissingPackage(SetupError):
    """A program is missing, which `clivsmcp setup` can offer to install.

    `names` is its package's name, or maps each package manager to its own name for it.
    """

    def __init__(self, message: str, names: Mapping[str, str] | str) -> None:
        super().__init__(message)
        self.names = names


def cache_folder(part: str) -> Path:
    """Return the path of one of the cache's folders, such as "npm". It may not exist yet."""
    root = os.environ.get("CLIVSMCP_CACHE_DIR") or platformdirs.user_cache_path("clivsmcp")
    # Every trial comes here, and os.path is much faster than pathlib.
    real_root = os.path.realpath(os.path.expanduser(root))  # noqa: PTH111
    return Path(real_root, part)


def hashed_folder(part: str, content: object) -> Path:
    """Return a path in the cache that is named by what it holds."""
    return cache_folder(part) / hashlib.sha256(repr(content).encode()).hexdigest()[:16]


@contextmanager
def installing(folder: Path) -> Iterator[None]:
    """Hold the lock on a folder of the cache, and turn any `OSError` into a `SetupError`."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(Path(f"{folder}.lock")):
            yield
    except OSError as error:
        raise SetupError(
            f"cannot install into {folder}: {error.strerror}. "
            "Set CLIVSMCP_CACHE_DIR to a folder that you can write."
        ) from None


def install_once(
    folder: Path, label: str, install: Callable[[], None], *, is_virtualenv: bool = False
) -> None:
    """Have `install` make a folder of the cache, unless that is complete already."""
    marker = folder / ".complete"

    def is_installed() -> bool:
        # The Python from which a virtualenv was made may have been removed.
        lacks_python = is_virtualenv and not (folder / "bin/python").exists()
        return marker.exists() and not lacks_python

    if is_installed():
        return
    with installing(folder):
        if is_installed():  # by another process, while we waited for the lock
            return
        setup_log.info("installing %s into %s", label, folder)
        shutil.rmtree(folder, ignore_errors=True)  # an interrupted install may have left it
        try:
            install()
        except SetupError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        marker.touch()


def cached_scripts(part: str, scripts: Mapping[str, str]) -> Path:
    """Return a folder of the cache that holds these texts as programs, by their names."""
    folder = hashed_folder(part, scripts)
    for name, text in scripts.items():
        file = folder / name
        if not os.access(file, os.X_OK):
            with installing(folder):
                folder.mkdir(exist_ok=True)
                if not os.access(file, os.X_OK):  # another process may be running it by now
                    write_script(file, text)
    return folder


def write_script(file: Path, text: str) -> None:
    file.write_text(text, "utf-8")
    file.chmod(0o755)


def run_installer(command: list[str], **variables: str) -> None:
    """Run an installer whose result the caller checks. A failure is only logged."""
    process = _run(command, variables)
    if process.returncode != 0:
        setup_log.info("that failed: %s", _complaint(process, slice(1)))


def run_installer_or_raise(
    command: list[str],
    advice: str,
    variables: Mapping[str, str],
    *,
    cwd: Path | None = None,
    stdin: str = "",
    shown: slice = _FIRST_LINES,
) -> None:
    """If it fails, raise `SetupError` with the advice and the `shown` lines of its output."""
    process = _run(command, variables, cwd, stdin)
    if process.returncode != 0:
        raise SetupError(f"{advice}\n{_complaint(process, shown)}")


def _run(
    command: list[str], variables: Mapping[str, str], cwd: Path | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    env = installer_environment() | dict(variables)
    return subprocess.run(
        command, cwd=cwd, env=env, input=stdin, capture_output=True, text=True, errors="replace"
    )


def _complaint(process: subprocess.CompletedProcess[str], shown: slice) -> str:
    return "\n".join((process.stderr or process.stdout).strip().splitlines()[shown])


def npm_package(name: str, version: str) -> Path:
    """Install a package unless it is there, and return the node_modules that holds it."""
    return npm_packages({name: version}, settings={})


def npm_packages(versions: Mapping[str, str], settings: Mapping[str, str]) -> Path:
    """The same for packages that must find each other. `settings` are variables for npm."""
    pins = [f"{name}@{version}" for name, version in sorted(versions.items())]
    folder = cache_folder("npm") / ",".join(pins).replace("/", "+")
    label = " and ".join(pins)

    def install() -> None:
        node = _require_node_program("node", f"installing {label} needs it")
        npm = _require_node_program("npm", f"installing {label} needs it")
        variables = dict(settings)
        prefix = Path(node).resolve().parent.parent
        # With Node's installed headers, a native module needs no download.
        if (prefix / "include/node").is_dir() and "npm_config_nodedir" not in os.environ:
            variables.setdefault("npm_config_nodedir", str(prefix))
        folder.mkdir()
        (folder / "package.json").write_text('{"private": true}\n')
        run_installer_or_raise(
            [npm, "install", "--no-audit", "--no-fund", "--loglevel=error", "--save-exact", *pins],
            f"npm could not install {label}: check its name and version, and the network.",
            variables,
            cwd=folder,
        )

    install_once(folder, label, install)
    return folder / "node_modules"


def tool_folders(pins: Mapping[str, str]) -> list[Path]:
    """Install an experiment's pinned packages, and return the folders to put on PATH for them."""
    for name in pins:
        _require_node_program("node", f"{name} runs on it")
    return [own_programs(name, version) for name, version in pins.items()]


def own_programs(name: str, version: str) -> Path:
    """Install a package, and return a folder of links to its own programs.

    npm's .bin will not do. It has the dependencies' programs too, and one of those can be an agent.
    """
    node_modules = npm_package(name, version)
    folder = node_modules / ".programs"
    if folder.exists():
        return folder
    with installing(node_modules.parent):
        draft = Path(tempfile.mkdtemp(dir=node_modules))
        draft.chmod(0o755)
        for link in (node_modules / ".bin").glob("*"):
            target = link.readlink()
            if target.is_relative_to(f"../{name}"):
                (draft / link.name).symlink_to(target)
        if folder.exists():
            shutil.rmtree(draft)  # Another process made it while we waited for the lock.
        else:
            draft.rename(folder)
    return folder


def main_program(name: str, version: str) -> str | None:
    """Name the program that npx runs: the one that is named after the package, or its only one."""
    links = sorted(own_programs(name, version).iterdir())
    name_without_scope = name.rpartition("/")[2]
    if name_without_scope in [link.name for link in links]:
        return name_without_scope
    if len({link.resolve() for link in links}) == 1:
        return links[0].name
    return None


def published_version(name: str, wanted: str | None, settings: Mapping[str, str]) -> str:
    """Ask npm for a package's newest version that fits `wanted`: a version, a range or a tag."""
    if wanted and _EXACT_VERSION.fullmatch(wanted):
        return wanted
    npm = _require_node_program("npm", f"{name} comes from it")
    package = f"{name}@{wanted or 'latest'}"
    process = _run([npm, "view", package, "version", "--json"], settings)
    versions: list[str] = re.findall(f'"({_EXACT_VERSION.pattern})"', process.stdout)
    if process.returncode != 0 or not versions:
        raise SetupError(f"npm cannot find {package}: check the name, and the network")
    return max(versions, key=lambda version: [int(n) for n in re.findall(r"\d+", version)[:3]])


def _require_node_program(name: str, purpose: str) -> str:
    program = shutil.which(name)
    if not program:
        raise SetupError(f"{name} is not on PATH, and {purpose}: install Node.js 20 or later")
    return program


def require_programs(names: Iterable[str]) -> None:
    """Raise `SetupError` if any of the programs in an experiment's `system` is not on PATH."""
    missing = [name for name in names if not shutil.which(name)]
    if missing:
        raise SetupError(
            f"`system` names {', '.join(missing)}, not found on PATH: run `clivsmcp setup`"
        )


def find_bash() -> str:
    """Return the bash that runs a trial's commands: the system's, unless only another is new."""
    folders = ["/bin", "/usr/bin", *os.get_exec_path(), *_MACOS_PACKAGE_FOLDERS]
    fallback = ""
    for folder in folders:
        program = shutil.which("bash", path=folder) if folder.startswith("/") else None
        if program and _is_bash_4_or_later(program):
            return program
        fallback = fallback or program or ""
    return fallback


def outdated_bash() -> str | None:
    """Say what is wrong if there is only a bash 3, as on a new Mac."""
    program = find_bash()
    if not program or _is_bash_4_or_later(program):
        return None
    return (
        f"{program} is older than bash 4, and fails on commands that agents often write, such as "
        "a commit message with an apostrophe: run `clivsmcp setup`, or install a newer bash"
    )


@cache
def _is_bash_4_or_later(program: str) -> bool:
    command = [program, "-c", "((BASH_VERSINFO >= 4))"]
    try:
        return subprocess.run(command, env={}, stdin=subprocess.DEVNULL).returncode == 0
    except OSError:
        return False


def install_commands(names: Mapping[str, str] | str) -> list[list[str]]:
    """Return the commands that would install a package: none, if there is no package manager."""
    manager = next(filter(shutil.which, _INSTALL_ARGUMENTS), None)
    if manager is None:
        return []
    package = names if isinstance(names, str) else names[manager]

    launcher = [manager]
    is_root = os.geteuid() == 0
    if not is_root and manager != "brew" and shutil.which("sudo"):
        launcher = ["sudo", manager]

    commands = [[*launcher, "update", "-q"]] if manager == "apt-get" else []
    commands.append([*launcher, *_INSTALL_ARGUMENTS[manager], package])
    return commands
