"""Reading the files that a trial left, to show them in the page."""

import base64
from dataclasses import dataclass
from pathlib import Path

from ..._util.text import shorten
from ...store.kept import files_in

# The most files of one trial whose content is shown, and the most bytes of one picture.
FILE_LIMIT = 8
PICTURE_LIMIT = 2**20

# The bytes that each type of picture starts with. SVG is left out, as it can hold a script.
_PICTURE_TYPES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}


@dataclass(frozen=True)
class KeptFile:
    """A file that a trial left. `picture` is a data URL. Other binary files have no content."""

    name: str
    size: int
    text: str = ""
    picture: str = ""


def kept_files(folder: Path, text_limit: int) -> tuple[list[KeptFile], list[str]]:
    """Return the first files of a trial with their content, and the names of all the others."""
    shown: list[KeptFile] = []
    others = []
    for file in files_in(folder):
        if file.is_symlink() or not file.is_file():
            continue
        name = file.relative_to(folder)
        is_a_tools_own = name.parts[0].startswith(".")  # dot folders hold the tools' logs
        if len(shown) < FILE_LIMIT and not is_a_tools_own:
            shown.append(_read_file(folder, name, text_limit))
        else:
            others.append(str(name))
    return shown, others


def _read_file(folder: Path, name: Path, text_limit: int) -> KeptFile:
    """Read a file as a picture or as text. Of any other file, keep only the name and size."""
    size = (folder / name).stat().st_size
    with (folder / name).open("rb") as file:
        content = file.read(PICTURE_LIMIT)
    picture_type = _picture_type(content)
    if picture_type and size <= PICTURE_LIMIT:
        encoded = base64.b64encode(content).decode()
        return KeptFile(str(name), size, picture=f"data:image/{picture_type};base64,{encoded}")
    if picture_type or b"\0" in content:
        return KeptFile(str(name), size)
    return KeptFile(str(name), size, text=shorten(content.decode(errors="replace"), text_limit))


def _picture_type(content: bytes) -> str | None:
    """Return the type of picture that these bytes start, or None if they are not one."""
    for first_bytes, picture_type in _PICTURE_TYPES.items():
        if content.startswith(first_bytes):
            return picture_type
    return None
