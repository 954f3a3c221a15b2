"""A twin: an arm that is generated from another, so that both have one implementation."""

import re
from collections.abc import Sequence

from .._util.text import suggest
from .arm import Arm, arm_error

# The kind of arm from which each kind of twin is made.
_SOURCE_KINDS = {"cli": "mcp", "mcp": "cli"}
# The tool needs these whichever way it is reached, so a twin gets those of its source.
_SHARED_LISTS = ("path", "expose", "secrets", "hosts")
_SHARED_TABLES = ("env", "probe_env")


def with_twins_completed(arms: Sequence[Arm]) -> list[Arm]:
    """Return the arms, where each twin has what it shares with its source."""
    by_name = {arm.name: arm for arm in arms}
    completed = []
    for arm in arms:
        if arm.twin is None:
            completed.append(arm)
        else:
            completed.append(_complete(arm, _source_of(arm, by_name)))
    return completed


def _source_of(twin: Arm, arms: dict[str, Arm]) -> Arm:
    """Return the arm that `twin` names, if a twin of this kind can be made from it."""
    name = twin.twin or ""
    if twin.kind not in _SOURCE_KINDS:
        raise arm_error(twin, "only a cli or an mcp arm can be a `twin`")
    if name not in arms:
        raise arm_error(twin, f"`twin` names {name!r}, which is not an arm: {suggest(name, arms)}")
    source = arms[name]
    if source.kind != _SOURCE_KINDS[twin.kind] or source.twin:
        wanted = _SOURCE_KINDS[twin.kind]
        raise arm_error(
            twin, f"`twin` must name an arm of the kind {wanted} that is no twin itself"
        )
    if twin.kind == "cli" and (twin.config or twin.servers or len(twin.commands) > 1):
        raise arm_error(
            twin, f"it uses the server of {name}: give it one command, and no `config` or `servers`"
        )
    return source


def _complete(twin: Arm, source: Arm) -> Arm:
    keys: dict[str, object] = {"setup": source.setup or twin.setup}
    for key in _SHARED_LISTS:
        keys[key] = list(dict.fromkeys([*getattr(twin, key), *getattr(source, key)]))
    for key in _SHARED_TABLES:
        keys[key] = getattr(twin, key) | getattr(source, key)
    if twin.kind == "cli":
        keys["config"] = source.config
        for key in ("servers", "hide", "describe", "server_instructions"):
            keys[key] = getattr(source, key)
        forbidden = _as_subcommands(source.forbid, twin.commands[0])
        keys["forbid"] = list(dict.fromkeys([*twin.forbid, *forbidden]))
    return twin.model_copy(update=keys)


def _as_subcommands(forbid: Sequence[str], command: str) -> list[str]:
    """Return each forbidden MCP tool as a subcommand, in both spellings that the CLI takes."""
    subcommands = []
    for entry in forbid:
        if " " in entry:  # it is some other CLI's subcommand
            continue
        tool = re.sub(r"^mcp__.+?__", "", entry)
        with_hyphens = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", tool).lower()
        subcommands += [f"{command} {tool}", f"{command} {with_hyphens}"]
    return subcommands
