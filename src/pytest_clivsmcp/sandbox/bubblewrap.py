"""Confinement on Linux: an empty root, with only the system and an arm's needs bound in."""

import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

SYSTEM = tuple(
    map(Path, ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"))
)
# From the supervisor: bubblewrap, the first process of its namespace, then the agent.
DEPTH = 3

_ISOLATION = (
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"),
    *("--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
)


@cache
def why_unavailable() -> str | None:
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux"
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    probe = [*wrapper(shown=(), hidden=(), own=None, cwd=Path("/")), "/bin/sh", "-c", ":"]
    done = subprocess.run(probe, env={}, capture_output=True, text=True, errors="replace")
    return f"bubblewrap cannot start here ({done.stderr.strip()})" if done.returncode else None


def wrapper(
    *,
    shown: Collection[Path],
    hidden: Collection[Path],
    own: Path | None,
    cwd: Path,
    replaced: Mapping[Path, Path] | None = None,
) -> list[str]:
    """The start of a command that can read `shown` and the system, and write only `own`.

    A `hidden` path is blanked out wherever it lies inside something that is shown. `replaced` gives
    the file to show in the place of another.
    """
    mounts = _mounts({*SYSTEM, Path("/etc/resolv.conf").resolve(), *shown}, hidden)
    command = [shutil.which("bwrap") or "bwrap", *_ISOLATION]
    for arguments in mounts.values():
        command += arguments
    if own:
        command += ["--bind", str(own), str(own)]
    for place, file in (replaced or {}).items():
        command += ["--ro-bind", str(file), str(place)]
    for path in [*(path for path, how in mounts.items() if how[0] == "--tmpfs"), Path("/")]:
        command += ["--remount-ro", str(path)]
    return [*command, "--chdir", str(cwd), "--"]


def is_visible(path: Path, shown: Collection[Path], hidden: Collection[Path]) -> bool:
    for place in (path, *path.parents):
        if place in shown or place in SYSTEM:
            return True
        if place in hidden:
            return False
    return False


def _mounts(shown: set[Path], hidden: Collection[Path]) -> dict[Path, list[str]]:
    """Bubblewrap's arguments for each path, parents before their children."""
    shown = {path for path in shown if path.exists()}
    shown |= {path.resolve() for path in shown}
    shown = {path for path in shown if path.parts[1:2] not in (("proc",), ("dev",))}
    blanked = {
        path / secret.relative_to(real)
        for path, real in ((path, path.resolve()) for path in shown if not path.is_symlink())
        for secret in hidden
        if secret != real and secret.is_relative_to(real) and secret.exists()
    }
    mounts: dict[Path, list[str]] = {}
    for path in sorted(shown | blanked, key=lambda path: (len(path.parts), path)):
        above = next((mounts[parent] for parent in path.parents if parent in mounts), None)
        covered = above is not None and above[0] != "--tmpfs"
        name = str(path)
        if path not in shown:
            if covered:
                mounts[path] = ["--tmpfs", name] if path.is_dir() else _blank_file(name)
        elif not covered:
            if path.is_symlink():
                mounts[path] = ["--symlink", str(path.resolve()), name]
            else:
                mounts[path] = ["--ro-bind", str(path.resolve()), name]
    return mounts


def _blank_file(name: str) -> list[str]:
    return ["--dev-bind", "/dev/null", name]
