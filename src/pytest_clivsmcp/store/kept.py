"""Keeping the files that an agent left."""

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
    """Copy the working folder, redacted. Returns what was left out, each with the reason."""
    left_out: list[str] = []
    total = 0
    for count, file in enumerate(files_in(workdir)):
        name = redactor.text(str(file.relative_to(workdir)))
        if count >= COUNT_LIMIT:
            return [*left_out[:_NOTES_LIMIT], f"all files after the first {COUNT_LIMIT}"]
        try:
            status = file.lstat()
            if not stat.S_ISREG(status.st_mode):
                left_out.append(f"{name}: a link or a special file")
            elif status.st_size > min(FILE_LIMIT, TOTAL_LIMIT - total):
                left_out.append(f"{name}: over the size limit")
            elif (content := redact_content(file.read_bytes(), redactor)) is None:
                left_out.append(f"{name}: a binary file that holds a credential")
            else:
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                total += (destination / name).write_bytes(content)
        except OSError as error:
            left_out.append(f"{name}: {error.strerror}")
    return left_out[:_NOTES_LIMIT]


def redact_content(content: bytes, redactor: Redactor) -> bytes | None:
    """None for a binary file with a credential in it, which an edit would only corrupt."""
    text = content.decode(errors="surrogateescape")
    if b"\0" in content:
        return content if redactor.credentials(text) == text else None
    return redactor.text(text).encode(errors="surrogateescape")


def files_in(workdir: Path) -> Iterator[Path]:
    if workdir.is_symlink():
        return
    for parent, folders, names in os.walk(workdir):
        # The skill was ours. Dot folders hold tools' logs, which come last in the limits.
        folders[:] = sorted(set(folders) - {".claude"}, key=lambda n: (n.startswith("."), n))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(names + links))
