"""What an arm tells the model about its tool: what the agent cuts, and how two runs differ."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..records.result import Result
from ..records.run import RunSettings
from ..records.tools import Definition

# By the arm's name, or its label if it has an MCP config for each tier.
DefinitionsByArm = Mapping[str, Sequence[Definition]]

# Two tools whose descriptions are at least this alike, from 0 to 1, are one that was renamed.
_ALIKE = 0.8
_MOST_CUTS_NAMED = 3


def all_definitions(
    settings: RunSettings, results: Iterable[Result]
) -> dict[str, list[Definition]]:
    """Return a run's definitions, with those of the servers that only its trials could reach."""
    by_name: dict[str, dict[str, Definition]] = {}
    for arm, definitions in settings.definitions.items():
        by_name[arm] = {definition.name: definition for definition in definitions}
    for result in results:
        for definition in result.definitions:
            by_name.setdefault(result.arm, {}).setdefault(definition.name, definition)
    return {arm: list(definitions.values()) for arm, definitions in by_name.items()}


def cuts_in(definition: Definition) -> Iterator[str]:
    """Say in a clause each part of a definition that the agent keeps from the model."""
    name = definition.name
    subject = name if definition.kind == "text" else f"the description of {name}"
    if definition.cut_at == 0:
        yield f"the model gets none of {subject}"
    elif definition.cut_at is not None:
        share = f"{definition.cut_at:,} of the {len(definition.description):,}"
        yield f"the model gets only the first {share} characters of {subject}"
    if definition.text_cut:
        share = f"{len(definition.text) - definition.text_cut:,} of the {len(definition.text):,}"
        yield f"loading {name} gives the model only about {share} characters"


def cuts_by_arm(definitions: DefinitionsByArm) -> list[str]:
    """Return a line for each arm of which the agent cuts something. The skill's cuts come first."""
    lines = []
    for arm, of_arm in definitions.items():
        in_order = sorted(of_arm, key=lambda definition: definition.kind == "mcp")
        cuts = [cut for definition in in_order for cut in cuts_in(definition)]
        if len(cuts) > _MOST_CUTS_NAMED:
            cuts[_MOST_CUTS_NAMED:] = [f"and {len(cuts) - _MOST_CUTS_NAMED} more"]
        if cuts:
            lines.append(f"arm {arm}: cut by the agent: {'; '.join(cuts)}")
    return lines


def definition_changes(old: DefinitionsByArm, new: DefinitionsByArm) -> list[str]:
    """Describe each difference, in the arms for which both runs recorded definitions."""
    changes = []
    for arm in new:
        if arm in old:
            changes += [f"in {arm}, {change}" for change in _changes_in_arm(old[arm], new[arm])]
    return changes


def changes_since_recording(settings: RunSettings, results: Iterable[Result]) -> list[str]:
    """Describe what a replay's model would be told differently from the recorded one."""
    source = settings.replay_of
    if source is None:
        return []
    changes = definition_changes(source.definitions, all_definitions(settings, results))
    for arm, digests in source.digests.items():
        is_described = any(change.startswith(f"in {arm}, the ") for change in changes)
        if arm in settings.arms and not is_described:
            for part in ("skill text", "cheat sheet", "project instructions"):
                if digests.get(part) != settings.arms[arm].digests.get(part):
                    changes.append(f"in {arm}, the {part} changed")
    return changes


def _changes_in_arm(old: Sequence[Definition], new: Sequence[Definition]) -> Iterator[str]:
    if any(definition.start_tokens is None for definition in [*old, *new]):
        # One of the runs has only the names of the MCP tools.
        old = [Definition(name=each.name, kind="mcp") for each in old if each.kind == "mcp"]
        new = [Definition(name=each.name, kind="mcp") for each in new if each.kind == "mcp"]
    # A subcommand's definition is a part of the skill or the cheat sheet, and changes with it.
    before = {each.name: each for each in old if each.kind != "cli"}
    after = {each.name: each for each in new if each.kind != "cli"}
    added = [name for name in after if name not in before]
    for name, definition in before.items():
        if name in after:
            yield from _changes_to(definition, after[name])
            continue
        new_name = next((each for each in added if _is_same_tool(definition, after[each])), None)
        if new_name is None:
            yield f"{name} was removed"
        else:
            added.remove(new_name)
            yield f"{name} was renamed to {new_name}"
            yield from _changes_to(definition, after[new_name])
    for name in added:
        yield f"{name} was added"


def _is_same_tool(old: Definition, new: Definition) -> bool:
    """Say whether two tools of different names have much the same description."""
    if not (old.description and new.description):
        return False
    if old.arguments == new.arguments and new.description.startswith(old.description):
        return True
    matcher = difflib.SequenceMatcher(a=old.description.split(), b=new.description.split())
    return matcher.ratio() >= _ALIKE


def _changes_to(old: Definition, new: Definition) -> Iterator[str]:
    if old.description != new.description:
        subject = new.name if new.kind == "text" else f"the description of {new.name}"
        yield f"{subject} {_change_in_length(old.description, new.description)}"
    if old.arguments != new.arguments:
        yield f"the arguments of {new.name} changed{_changed_arguments(old, new)}"
    if old.text != new.text:
        old_lines = set(old.text.splitlines())
        new_lines = set(new.text.splitlines())
        yield (
            f"the text of {new.name} {_change_in_length(old.text, new.text)} "
            f"(lines: {len(new_lines - old_lines)} new, {len(old_lines - new_lines)} gone)"
        )


def _change_in_length(old: str, new: str) -> str:
    if len(old) == len(new):
        return "was reworded"
    verb = "grew" if len(new) > len(old) else "shrank"
    return f"{verb} from {len(old):,} to {len(new):,} characters"


def _changed_arguments(old: Definition, new: Definition) -> str:
    """Name the arguments that came or went, in brackets. Return "" if none did."""
    before = old.arguments.get("properties") or {}
    after = new.arguments.get("properties") or {}
    names = [f"{name} removed" for name in before if name not in after]
    names += [f"{name} added" for name in after if name not in before]
    return f" ({', '.join(names)})" if names else ""
