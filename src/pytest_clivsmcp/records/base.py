"""The base class of all records, the versions that are stored, and `SetupError`.

It also has the rules for the names and files that users give, which every layer applies.
"""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

# The version of the stored JSON.
FORMAT = 1
# Raise this when arms get something else by default. A run of another set-up is not resumed, and
# `compare` does not test its total tokens.
SETUP_VERSION = 4
# Raise this when a call gets another verdict. `recompute` moves a run to the present rules.
RULES_VERSION = 2
# The most bytes that a user's config, task or tool file may have.
FILE_LIMIT = 1_000_000

# In a rehearsal a script stands in for the model, and in a replay the calls of a live trial do.
Mode = Literal["live", "rehearsal", "replay"]
# An isolated arm has only its own surface. A deployed arm also has the agent's usual tools.
Design = Literal["isolated", "deployed"]
# What an arm is given: nothing, a CLI, MCP servers, or a CLI and servers.
Kind = Literal["baseline", "cli", "mcp", "both"]
# Whether an arm is meant to pass its tasks.
Expectation = Literal["pass", "fail", "either"]

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
PLAIN_NAME_RULE = "up to 100 letters, digits, '_', '.' and '-', with no '.' or '-' in front"


def _as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


# Text that people may write without quotes, as in PORT: 8080.
Text = Annotated[str, BeforeValidator(_as_text)]


class Record(BaseModel):
    """An immutable model. Its validator is built on first use, which keeps imports fast."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class SetupError(Exception):
    """Something that the user must put right. Its message is shown with no traceback."""

    # When a task's check raises this error: True fails the trial, and False makes it an error.
    may_be_the_agents_doing = False


def is_plain_name(name: str) -> bool:
    """Whether a name is safe as the name of a folder on any system."""
    return _PLAIN_NAME.fullmatch(name) is not None


def read_user_file(path: Path) -> str:
    """Return the text of a file that the user wrote, or raise a `SetupError` that names it."""
    not_utf8 = f"{path} is not UTF-8 text: save it as UTF-8"
    try:
        if path.stat().st_size > FILE_LIMIT:
            raise SetupError(f"{path} is over the limit of {FILE_LIMIT:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise SetupError(not_utf8) from None
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:  # UTF-16 and binary files can decode without an error
        raise SetupError(not_utf8)
    return text
