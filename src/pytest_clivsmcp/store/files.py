"""Writing files so that none is ever half written, and reading records back from them."""

import filecmp
import os
import re
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from ..records.base import FORMAT, Record, SetupError

RecordT = TypeVar("RecordT", bound=Record)

# The start of a record that has a version: {"format": 2
_FORMAT_FIELD = re.compile(rb'\s*\{\s*"format":\s*(\d{1,9})\b')
# With less room than this, in bytes, ordinary writes begin to fail.
_LEAST_ROOM = 128 * 2**10


class Damaged(SetupError):
    """Raised for a stored file that does not hold the record that it should."""


def write_atomically(path: Path, content: Iterable[bytes], *, durable: bool = True) -> bool:
    """Replace a file whole or not at all, and return whether that changed it.

    With `durable`, wait until the content is on the disk.
    """
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        unchanged = path.exists() and filecmp.cmp(draft, path, shallow=False)
        draft.replace(path)
        return not unchanged
    finally:
        draft.unlink(missing_ok=True)


def write_record(path: Path, record: Record, *, durable: bool = True) -> None:
    write_atomically(path, [record.model_dump_json(indent=1).encode(), b"\n"], durable=durable)


def read_record(path: Path, kind: type[RecordT]) -> RecordT:
    """Read a record. Raise `Damaged` if it is invalid, or `SetupError` if its format is too new."""
    content = path.read_bytes()
    format_field = _FORMAT_FIELD.match(content)
    if format_field and (version := int(format_field[1])) > FORMAT:
        raise SetupError(f"{path} has format {version}: upgrade pytest-clivsmcp to read it")
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"])) or "content"
        raise Damaged(f"{path} is damaged ({location}: {problem['msg']})") from None


def read_record_or_none(path: Path, kind: type[RecordT]) -> RecordT | None:
    """Return None if the file is missing or damaged."""
    try:
        return read_record(path, kind)
    except (Damaged, FileNotFoundError):
        return None


def room_on_disk(path: Path) -> int:
    """Return the free bytes on the disk that holds this path, which need not exist yet."""
    existing = next(place for place in (path, *path.parents) if place.exists())
    return shutil.disk_usage(existing).free


def is_full(path: Path) -> bool:
    return room_on_disk(path) < _LEAST_ROOM
