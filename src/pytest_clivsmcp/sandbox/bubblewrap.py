"""Confining an agent on Linux: it gets an empty root, with only the system and its arm's needs."""

import os
import shutil
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

# The folders that every confined agent can read.
SYSTEM = (
    Path("/usr"),
    Path("/etc"),
    Path("/bin"),
    Path("/sbin"),
    Path("/lib"),
    Path("/lib32"),
    Path("/lib64"),
    Path("/nix/store"),
)
# These files are often links that lead out of /etc.
_NETWORK_SETTINGS = (Path("/etc/resolv.conf"), Path("/etc/hosts"), Path("/etc/nsswitch.conf"))
# How many processes down from the supervisor a confined agent is: first comes bubblewrap, then the
# first process of its namespace, and then the agent.
DEPTH = 3

_ISOLATION_OPTIONS = (
    "--unshare-pid",
    "--unshare-ipc",
    "--die-with-parent",
    "--new-session",
    "--cap-drop", "ALL",
    "--proc", "/proc",
    "--dev", "/dev",
)  # fmt: skip


def wrapper(
    *,
    shown: Collection[Path],
    hidden: Collection[Path],
    own: Path,
    cwd: Path,
    replaced: Mapping[Path, Path] | None = None,
    tmp: Path | None = None,
) -> list[str]:
    """Return the words to put before a command in order to confine it.

    The command can read the system and `shown`, and write only in `own`. A `hidden` path is masked
    wherever it lies inside something that is shown. `replaced` maps a path in the sandbox to the
    file to show there. `tmp` is the folder to show as /tmp, which is otherwise new and empty.
    """
    mounts = _plan_mounts(frozenset({*SYSTEM, *_NETWORK_SETTINGS, *shown}), frozenset(hidden))

    command = [shutil.which("bwrap") or "bwrap", *_ISOLATION_OPTIONS]
    command += ["--bind", str(tmp), "/tmp"] if tmp else ["--tmpfs", "/tmp"]
    for path, arguments in mounts.items():
        if tmp and arguments[0] == "--symlink" and _is_made_already(path, mounts, tmp):
            continue
        command += arguments
    command += ["--bind", str(own), str(own)]
    for place, file in (replaced or {}).items():
        command += ["--ro-bind", str(file), str(place)]
    # The masks and the root turn read-only last, once all mount points have been made in them.
    for path, arguments in mounts.items():
        if arguments[0] == "--tmpfs":
            command += ["--remount-ro", str(path)]
    command += ["--remount-ro", "/"]
    command += ["--chdir", str(cwd), "--"]
    return command


@cache
def _for_root_alone() -> list[Path]:
    """Return what only root may read in /etc. It owns those files, so needs no capability to."""
    if os.getuid() != 0:
        return []
    closed = []
    for parent, folders, files in os.walk(os.path.realpath("/etc")):
        for name in [*folders, *files]:
            path = f"{parent}/{name}"
            needed = stat.S_IROTH | stat.S_IXOTH if name in folders else stat.S_IROTH
            with suppress(FileNotFoundError):
                if os.lstat(path).st_mode & needed != needed:
                    closed.append(Path(path))
    return closed


def _is_made_already(link: Path, mounts: Collection[Path], tmp: Path) -> bool:
    """Say whether another sandbox has left this link in their /tmp. To make it again would fail."""
    if not link.is_relative_to("/tmp") or any(parent in mounts for parent in link.parents):
        return False
    return (tmp / link.relative_to("/tmp")).is_symlink()


def is_visible(path: Path, shown: Collection[Path], hidden: Collection[Path]) -> bool:
    """Say whether a confined agent can read a path. The nearest shown or hidden folder decides."""
    for place in (path, *path.parents):
        if place in shown or place in SYSTEM:
            return True
        if place in hidden:
            return False
    return False


@lru_cache(maxsize=32)
def _plan_mounts(wanted: frozenset[Path], hidden: frozenset[Path]) -> dict[Path, list[str]]:
    """Return bubblewrap's arguments for each path that needs a mount, parents before children.

    A shown path is read-only. A hidden one is masked with an empty folder or an empty file.
    """
    shown = _mountable_paths(wanted)
    masked = _paths_to_mask(shown, {*hidden, *_for_root_alone()})
    mounts: dict[Path, list[str]] = {}
    for path in sorted(shown | masked, key=lambda path: (len(path.parts), path)):
        already_visible = _is_visible_through_parent(path, mounts)
        if path in shown and not already_visible:
            option = "--symlink" if path.is_symlink() else "--ro-bind"
            mounts[path] = [option, str(path.resolve()), str(path)]
        elif path not in shown and already_visible:
            mask = ["--tmpfs"] if path.is_dir() else ["--dev-bind", "/dev/null"]
            mounts[path] = [*mask, str(path)]
    return mounts


def _mountable_paths(shown: Collection[Path]) -> set[Path]:
    """Return those of the paths that exist, together with what their links lead to."""
    mountable = set()
    for path in shown:
        if path.exists():
            mountable.update(_chain_of_links(path))
            mountable.add(path.resolve())
    # The sandbox has a /proc and a /dev of its own.
    return {path for path in mountable if path.parts[1:2] not in [("proc",), ("dev",)]}


def _chain_of_links(path: Path) -> list[Path]:
    """Return a path that exists, and each step on the way from it to what it links to."""
    chain = [path]
    while chain[-1].is_symlink():
        link = chain[-1]
        target = Path(os.path.normpath(link.parent.resolve() / link.readlink()))
        if target in chain or not target.exists():
            break
        chain.append(target)
    return chain


def _paths_to_mask(shown: set[Path], hidden: Collection[Path]) -> set[Path]:
    """Return each place in the sandbox where a hidden path would appear inside a shown folder."""
    masked = set()
    for path in shown:
        if path.is_symlink():
            continue
        real_path = path.resolve()
        for hidden_path in hidden:
            is_inside = hidden_path != real_path and hidden_path.is_relative_to(real_path)
            if is_inside and hidden_path.exists():
                masked.add(path / hidden_path.relative_to(real_path))
    return masked


def _is_visible_through_parent(path: Path, mounts: Mapping[Path, list[str]]) -> bool:
    """Say whether the nearest mount above a path shows what is in it."""
    for parent in path.parents:
        if parent in mounts:
            return mounts[parent][0] != "--tmpfs"
    return False
