"""What all records and all readers of a user's file have in common."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

FORMAT = 1
# A stored run resumes with the versions that it started with, so that its trials stay comparable.
# Set-up 2: CLI and MCP arms have Read, a model gets only the settings that suit it, and a
# rehearsal loads MCP schemas together and reads saved outputs.
SETUP_VERSION = 2
# Rules 2: a skill's own files and scripts, and text passed by a quoted heredoc, are in surface.
RULES_VERSION = 2
FILE_LIMIT = 1_000_000

Mode = Literal["live", "rehearsal"]
Design = Literal["isolated", "deployed"]
Kind = Literal["baseline", "cli", "mcp", "both"]
Expectation = Literal["pass", "fail", "either"]
# Text that people write without quotes, as in PORT: 8080.
Text = Annotated[str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, int | float) else v)]

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
PLAIN_NAME_RULE = "up to 100 letters, digits, '_', '.' and '-', with no '.' or '-' in front"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class SetupError(Exception):
    """Something that the user must put right. The message says it all: show no traceback."""


def is_plain_name(name: str) -> bool:
    """Whether a name can be a folder's on any system."""
    return _PLAIN_NAME.fullmatch(name) is not None


def read_user_file(path: Path) -> str:
    try:
        if path.stat().st_size > FILE_LIMIT:
            raise SetupError(f"{path} is over the limit of {FILE_LIMIT:,} bytes")
        if "\0" in (text := path.read_text(encoding="utf-8-sig")):
            raise UnicodeError
        return text
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
