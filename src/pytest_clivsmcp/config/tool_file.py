"""An arm as read from tools/NAME.md."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import (
    Kind,
    SetupError,
    is_plain_name,
)
from ..records.terms import Terms
from .arm import Arm, ArmKeys, SharedKeys, check_name, complete_arm
from .front_matter import read_document


class _ToolKeys(ArmKeys):
    """A tool file's front matter. Its servers are read with the arm's config."""

    type: Kind | None = None
    mcpServers: dict[str, Any] = {}


def read_tool(file: Path, top: SharedKeys, terms: Terms) -> Arm:
    document = read_document(file)
    keys = {key: value for key, value in document.keys.items() if value is not None}
    if keys.get("mcpServers"):
        if "config" in keys:
            raise SetupError(f"{document.place(['config'])}: give `mcpServers` or `config`")
        keys["config"] = f"tools/{file.name}"
    kind = keys.setdefault("kind", keys.get("type", "mcp" if "config" in keys else "cli"))
    if kind == "mcp" and "config" not in keys:
        raise SetupError(f"{document.place(['type'])}: an mcp tool needs `mcpServers`")
    if kind in ("cli", "both") and is_plain_name(file.stem):
        keys.setdefault("commands", [file.stem])
    for key, field in _ToolKeys.model_fields.items():
        if field.annotation == list[str] and isinstance(keys.get(key), str):
            keys[key] = [keys[key]]
    check_name(file.stem, file)
    try:
        tool = _ToolKeys.model_validate(keys)
    except ValidationError as error:
        # `kind` repeats `type`, so the last of two like errors is about what was written.
        problem = min(reversed(error.errors()), key=lambda e: e["type"] != "extra_forbidden")
        where, key = document.place(problem["loc"]), ".".join(map(str, problem["loc"]))
        if problem["type"] != "extra_forbidden":
            why = problem["msg"].removeprefix("Value error, ")
            raise SetupError(": ".join(filter(None, [where, key, why]))) from None
        if key in type(top).model_fields:
            raise SetupError(f"{where}: {key} belongs at the top of experiment.toml") from None
        advice = suggest(key, _ToolKeys.model_fields)
        raise SetupError(f"{where}: unknown key {key}: {advice}") from None
    arm = complete_arm(file.stem, tool, top, file, terms)
    return arm.model_copy(update={"sheet": document.body})
