"""Copying the files that an agent left in its working folder into the store."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from .redaction import Redactor

FILE_LIMIT = 10 * 2**20
TOTAL_LIMIT = 50 * 2**20
COUNT_LIMIT = 1000
_NOTES_LIMIT = 20


def keep_files(workdir: Path, destination: Path, redactor: Redactor) -> list[str]:
    """Copy the working folder, redacted. Return notes on which files were left out, and why."""
    left_out: list[str] = []
    bytes_kept = 0
    for count, file in enumerate(files_in(workdir)):
        if count >= COUNT_LIMIT:
            return [*left_out[:_NOTES_LIMIT], f"all files after the first {COUNT_LIMIT}"]
        name = redactor.text(str(file.relative_to(workdir)))
        try:
            status = file.lstat()
            if not stat.S_ISREG(status.st_mode):
                left_out.append(f"{name}: a link or a special file")
                continue
            if status.st_size > min(FILE_LIMIT, TOTAL_LIMIT - bytes_kept):
                left_out.append(f"{name}: over the size limit")
                continue
            content = redact_content(file.read_bytes(), redactor)
            if content is None:
                left_out.append(f"{name}: a binary file that holds a credential")
                continue
            copy = destination / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            bytes_kept += copy.write_bytes(content)
        except OSError as error:
            left_out.append(f"{name}: {error.strerror}")
    return left_out[:_NOTES_LIMIT]


def redact_content(content: bytes, redactor: Redactor) -> bytes | None:
    """Redact a file's content.

    An edit would corrupt a binary file. So one is returned as it is, or as None if it holds a
    credential.
    """
    text = content.decode(errors="surrogateescape")
    is_binary = b"\0" in content
    if not is_binary:
        return redactor.text(text).encode(errors="surrogateescape")
    if redactor.credentials(text) != text:
        return None
    return content


def files_in(workdir: Path) -> Iterator[Path]:
    """Yield the files and links under a folder, in a fixed order, without following any link."""
    if workdir.is_symlink():
        return
    for parent, folders, files in os.walk(workdir):
        # .claude holds the skill, which we put there. Editing `folders` steers the walk.
        folders[:] = sorted(set(folders) - {".claude"}, key=_dot_folders_last)
        links_to_folders = [name for name in folders if Path(parent, name).is_symlink()]
        for name in sorted(files + links_to_folders):
            yield Path(parent, name)


def _dot_folders_last(name: str) -> tuple[bool, str]:
    """Sort dot folders last. They hold tools' logs, which are the first to drop at a limit."""
    return name.startswith("."), name
