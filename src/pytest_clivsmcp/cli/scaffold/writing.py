"""Writing a new experiment's files without overwriting any of the user's."""

from collections.abc import Mapping
from pathlib import Path

from ...records.base import SetupError

# The content of each file, by its path from the user's folder.
Files = Mapping[Path, bytes]


def write_new_files(files: Files) -> list[Path]:
    """Write the files that do not exist yet, and return their paths.

    If anything is in the way of one file, raise SetupError and write none.
    """
    new_paths = [path for path in files if not (path.exists() or path.is_symlink())]
    for path, content in files.items():
        if path not in new_paths and not _has_content(path, content):
            raise SetupError(f"{path} exists, and is not overwritten: move it, or use another name")
        for parent in path.parents:
            if parent.exists() and not parent.is_dir():
                raise SetupError(f"{parent} is a file where a folder is needed: move it")

    for path in new_paths:
        content = files[path]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
        if content.startswith(b"#!"):
            _make_executable(path)
    return new_paths


def _has_content(path: Path, content: bytes) -> bool:
    """Whether the path is a file that holds exactly these bytes."""
    return path.is_file() and path.read_bytes() == content


def _make_executable(path: Path) -> None:
    """Let whoever may read the file also run it."""
    mode = path.stat().st_mode
    read_bits = mode & 0o444
    execute_bits = read_bits >> 2  # r-- becomes --x
    path.chmod(mode | execute_bits)
