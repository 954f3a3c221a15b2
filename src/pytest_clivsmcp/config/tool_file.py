"""An arm as read from tools/NAME.md: its keys are the front matter, its cheat sheet the body."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import Kind, SetupError, is_plain_name
from .arm import ArmKeys, SharedKeys, VariantKeys, WrittenArm, check_arm_name
from .front_matter import Document, read_document
from .problems import main_problem, problems_in


class _ToolKeys(ArmKeys):
    """A tool file's front matter.

    Attributes:
        type: Another name for `kind`.
        mcpServers: The tool's servers. They are validated later, when the file is read again as
            the arm's MCP config.
    """

    type: Kind | None = None
    mcpServers: dict[str, Any] = {}


class _VariantToolKeys(VariantKeys, _ToolKeys):
    pass


def read_tool(file: Path, top: SharedKeys) -> WrittenArm:
    """Read the arm that a tool file describes. `top` has the top-level keys of experiment.toml."""
    document = read_document(file)
    keys = _keys_with_defaults(document)
    _wrap_lone_items(keys)
    check_arm_name(file.stem, file)
    try:
        tool = (_VariantToolKeys if "like" in keys else _ToolKeys).model_validate(keys)
    except ValidationError as error:
        raise _explain(error, document, top) from None
    return WrittenArm(file.stem, file, tool, sheet=document.body)


def _keys_with_defaults(document: Document) -> dict[str, Any]:
    """Return the file's keys, with the `config`, `kind` and `commands` that it may leave out."""
    file = document.file
    keys = document.keys_with_values
    if keys.get("mcpServers"):
        if "config" in keys:
            raise document.error(["config"], "give `mcpServers` or `config`, not both")
        keys["config"] = f"tools/{file.name}"
    if "like" in keys:
        return keys | ({"kind": keys["type"]} if "type" in keys else {})
    has_servers = "config" in keys
    if "kind" not in keys:
        default_kind = "mcp" if has_servers else "cli"
        keys["kind"] = keys.get("type", default_kind)
    if keys["kind"] == "mcp" and not has_servers:
        raise document.error(["type"], "an mcp tool needs `mcpServers`")
    if keys["kind"] in ("cli", "both") and is_plain_name(file.stem):
        keys.setdefault("commands", [file.stem])
    return keys


def _wrap_lone_items(keys: dict[str, Any]) -> None:
    """Let a single name stand for a list of one, as in `commands: git`."""
    for key, field in _ToolKeys.model_fields.items():
        if field.annotation == list[str] and isinstance(keys.get(key), str):
            keys[key] = [keys[key]]


def _explain(error: ValidationError, document: Document, top: SharedKeys) -> SetupError:
    """Make the error that says what is wrong with a tool file's keys."""
    # Last first: a bad `type` is copied to `kind`, and the later error is about what was written.
    problem = main_problem(problems_in(error)[::-1])
    key = problem.key
    if not problem.is_unknown_key:
        message = f"{key}: {problem.reason}" if key else problem.reason
    elif key in type(top).model_fields:
        message = f"{key} belongs at the top of experiment.toml"
    else:
        message = f"unknown key {key}: {suggest(key, _ToolKeys.model_fields)}"
    return document.error(problem.location, message)
