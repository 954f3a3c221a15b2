"""The tool cache: pinned npm packages, each installed once in a folder of its own."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from .._util.locks import locked
from .._util.logs import setup_log
from ..records.base import SetupError
from .environment import installer_environment


def cache_folder(part: str) -> Path:
    root = os.environ.get("CLIVSMCP_CACHE_DIR") or platformdirs.user_cache_path("clivsmcp")
    return Path(os.path.realpath(os.path.expanduser(root)), part)  # noqa: PTH111 - much faster


@contextmanager
def installing(folder: Path) -> Iterator[None]:
    """Hold the lock on a folder of the cache."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(Path(f"{folder}.lock")):
            yield
    except OSError as error:
        raise SetupError(
            f"cannot install into {folder}: {error.strerror}. "
            "Set CLIVSMCP_CACHE_DIR to a folder that you can write."
        ) from None


def _require_program(name: str, purpose: str) -> str:
    if program := shutil.which(name):
        return program
    raise SetupError(f"{name} is not on PATH, and {purpose}: install Node.js 20 or later")


def npm_package(name: str, version: str) -> Path:
    """Install a package unless it is there, and return the node_modules that holds it."""
    folder = cache_folder("npm") / f"{name.replace('/', '+')}@{version}"
    complete = folder / ".complete"
    if not complete.exists():
        with installing(folder):
            if not complete.exists():
                _install(f"{name}@{version}", folder)
                complete.touch()
    return folder / "node_modules"


def tool_folders(pins: Mapping[str, str]) -> list[Path]:
    """The folders of an experiment's npm programs."""
    for name in pins:
        _require_program("node", f"{name} runs on it")
    return [own_programs(name, version) for name, version in pins.items()]


def own_programs(name: str, version: str) -> Path:
    """npm's .bin has the dependencies' programs too, and one of those can be an agent."""
    modules = npm_package(name, version)
    folder = modules / ".programs"
    if not folder.exists():
        with installing(modules.parent):
            draft = Path(tempfile.mkdtemp(dir=modules))
            draft.chmod(0o755)
            for link in (modules / ".bin").glob("*"):
                if link.readlink().is_relative_to(f"../{name}"):
                    (draft / link.name).symlink_to(link.readlink())
            shutil.rmtree(draft) if folder.exists() else draft.rename(folder)
    return folder


def published_version(name: str, wanted: str | None) -> str:
    """The newest that fits `wanted`, which is a version, a range or a tag."""
    npm = _require_program("npm", f"{name} comes from it")
    command = [npm, "view", f"{name}@{wanted or 'latest'}", "version", "--json"]
    done = subprocess.run(command, env=installer_environment(), capture_output=True, text=True)
    versions = re.findall(r'"(\d+\.\d+\.\d+[\w.+-]*)"', done.stdout)
    if done.returncode or not versions:
        raise SetupError(f"npm knows no {command[2]}: check the name, and the network")
    return str(max(versions, key=lambda v: [int(n) for n in re.findall(r"\d+", v)[:3]]))


def _install(pin: str, folder: Path) -> None:
    prefix = Path(_require_program("node", f"installing {pin} needs it")).resolve().parent.parent
    # A native module is then built with no download of Node's headers.
    headers = {"npm_config_nodedir": str(prefix)} if (prefix / "include/node").is_dir() else {}
    npm = _require_program("npm", f"installing {pin} needs it")
    setup_log.info("installing %s into %s", pin, folder)
    shutil.rmtree(folder, ignore_errors=True)  # what an interrupted install left
    folder.mkdir()
    (folder / "package.json").write_text('{"private": true}\n')
    done = subprocess.run(
        [npm, "install", "--no-audit", "--no-fund", "--loglevel=error", "--save-exact", pin],
        cwd=folder,
        env=headers | installer_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        shutil.rmtree(folder, ignore_errors=True)
        said = "\n".join(done.stderr.strip().splitlines()[:6])
        raise SetupError(
            f"npm could not install {pin}: check `npm` in experiment.toml, and the network.\n{said}"
        )
