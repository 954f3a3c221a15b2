"""New experiments: copies of the bundled ones, and a start on the user's own."""

from collections.abc import Mapping
from pathlib import Path

from ...records.base import SetupError

# By their paths from the user's folder.
Files = Mapping[Path, bytes]


def write_new(files: Files) -> list[Path]:
    """Write all of the files or none, and return those that were not there already."""
    new = [path for path in files if not (path.exists() or path.is_symlink())]
    for path, content in files.items():
        if path not in new and not (path.is_file() and path.read_bytes() == content):
            raise SetupError(f"{path} exists, and is not overwritten: move it, or use another name")
        for parent in (p for p in path.parents if p.exists() and not p.is_dir()):
            raise SetupError(f"{parent} is a file where a folder is needed: move it")
    for path in new:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(files[path])
        if files[path].startswith(b"#!"):
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)
    return new
