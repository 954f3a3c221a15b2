"""Copying the files that an agent left in its working folder into the store."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from .files import room_on_disk
from .redaction import Redactor

FILE_LIMIT = 10 * 2**20
_TOTAL_LIMIT = 50 * 2**20
COUNT_LIMIT = 1000
_DEPTH_LIMIT = 50
_NOTES_LIMIT = 20
# .claude holds the skill, which we put there. Git would not commit a recording that has a .git.
_NEVER_KEPT = {".claude", ".git"}
# The bytes that kept files must leave free, for the results and transcripts that are to come.
_ROOM_TO_LEAVE = 2**20


def keep_files(
    workdir: Path, destination: Path, redactor: Redactor, unchanged: Collection[Path] = ()
) -> list[str]:
    """Copy the working folder, redacted. Return notes on which files were left out, and why.

    `unchanged` are files that the task had put there, which are passed over.
    """
    left_out: list[str] = []
    bytes_kept = 0
    files = (file for file in files_in(workdir) if file not in unchanged)
    for count, file in enumerate(files):
        if count >= COUNT_LIMIT:
            return [*left_out[:_NOTES_LIMIT], f"all files after the first {COUNT_LIMIT}"]
        name = redactor.text(str(file.relative_to(workdir)))
        try:
            content = _content_to_keep(file, min(FILE_LIMIT, _TOTAL_LIMIT - bytes_kept), redactor)
            _write_copy(destination / name, content)
            bytes_kept += len(content)
        except _LeftOut as reason:
            left_out.append(f"{name}: {reason}")
        except OSError as error:
            left_out.append(f"{name}: {error.strerror}")
    return left_out[:_NOTES_LIMIT]


def file_states(workdir: Path) -> dict[Path, tuple[int, int]]:
    """Return each file's change time and size, which show whether it is written later."""
    states = {}
    for file in files_in(workdir):
        with suppress(OSError):
            status = file.lstat()
            states[file] = (status.st_ctime_ns, status.st_size)
    return states


class _LeftOut(Exception):
    """Says why a file is not kept."""


def _content_to_keep(file: Path, size_limit: int, redactor: Redactor) -> bytes:
    """Return a file's redacted content, or raise `_LeftOut`."""
    status = file.lstat()
    if stat.S_ISDIR(status.st_mode):
        raise _LeftOut(f"more than {_DEPTH_LIMIT} folders deep")
    if not stat.S_ISREG(status.st_mode):
        raise _LeftOut("a link or a special file")
    if status.st_size > size_limit:
        raise _LeftOut("over the size limit")
    content = redact_content(file.read_bytes(), redactor)
    if content is None:
        raise _LeftOut("a binary file that holds a credential")
    return content


def _write_copy(copy: Path, content: bytes) -> None:
    """Write a file whole or not at all, and only if the disk has room to spare."""
    if len(content) > room_on_disk(copy) - _ROOM_TO_LEAVE:
        raise _LeftOut("too little room on the disk")
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        copy.write_bytes(content)
    except BaseException:
        copy.unlink(missing_ok=True)
        raise


def redact_content(content: bytes, redactor: Redactor) -> bytes | None:
    """Redact a file's content.

    An edit would corrupt a binary file, so that is returned whole, or None if it has a credential.
    """
    text = content.decode(errors="surrogateescape")
    if b"\0" not in content:
        return redactor.text(text).encode(errors="surrogateescape")
    if redactor.credentials(text) != text:
        return None
    return content


def files_in(workdir: Path) -> Iterator[Path]:
    """Yield the files and links under a folder, in a fixed order, without following any link.

    A folder that lies deeper than the limit is yielded itself, and not entered.
    """
    if workdir.is_symlink():
        return
    for parent, folders, files in os.walk(workdir):
        # Dot folders come last. They hold tools' logs, which are the first to drop at a limit.
        kept = set(folders) - _NEVER_KEPT
        folders[:] = sorted(kept, key=lambda name: (name.startswith("."), name))
        if len(Path(parent).parts) - len(workdir.parts) < _DEPTH_LIMIT:
            not_entered = [name for name in folders if Path(parent, name).is_symlink()]
        else:
            not_entered = list(folders)
            folders.clear()
        for name in sorted({*files, *not_entered} - {".git"}):
            yield Path(parent, name)


def names_in(folder: Path) -> list[str]:
    """Return the paths of `files_in`, relative to the folder."""
    return [str(file.relative_to(folder)) for file in files_in(folder)]
