"""What differs between the settings of two runs, which may explain a change in their figures."""

from collections.abc import Collection, Mapping, Sequence

from ..records.base import Record
from ..records.models import bytes_per_token
from ..records.result import Result
from ..records.run import RunSettings, changed_fields
from .definitions import all_definitions, definition_changes


def set_up_changes(old: RunSettings, new: RunSettings) -> list[str]:
    """List the differences that move a trial's total tokens, whatever the tool does."""
    changes = _old_to_new("the agent, ", _agent_name(old), _agent_name(new))
    changes += _old_to_new("this plugin's set-up, ", old.setup_version, new.setup_version)
    return changes + _old_to_new("bytes per token, ", _counted_rate(old), _counted_rate(new))


def token_scale(old: RunSettings, new: RunSettings) -> float:
    """Return about how many of the new run's tokens make the text of one of the old run's."""
    return _counted_rate(old) / _counted_rate(new)


def _counted_rate(settings: RunSettings) -> float:
    """Return the bytes in one of a run's tokens. A rehearsal's tokens are our own estimates."""
    if settings.mode == "rehearsal":
        return settings.agent.bytes_per_token
    return bytes_per_token(settings.agent.model)


def what_changed(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> dict[str, list[str] | None]:
    """List the differences in the tool, the agent, the model and the tasks of two runs.

    `results` are the old run's and the new run's. A subject has None in place of a list if a run
    did not record it, as a run imported from another harness may not.
    """
    if new.mode == "replay":
        old = _part_that_was_replayed(old, new)
    changes: dict[str, list[str] | None] = {
        "tool": _tool_changes(old, new, results),
        "agent": _old_to_new("", _agent_name(old), _agent_name(new)),
        "model": _model_changes(old, new, results),
        "tasks": _task_changes(old, new),
    }
    if old.imported or new.imported:
        changes["tool"] = None
        changes["tasks"] = None
        if not (old.agent.version and new.agent.version):
            changes["agent"] = None
    return changes


def _part_that_was_replayed(old: RunSettings, new: RunSettings) -> RunSettings:
    """Leave out the arms and tasks that a replay did not play, and the time that a model needed."""
    arms = {name: arm for name, arm in old.arms.items() if name in new.arms}
    tasks = {}
    for name, task in new.tasks.items():
        if name in old.tasks:
            tasks[name] = old.tasks[name].model_copy(update={"timeout": task.timeout})
    return old.model_copy(update={"arms": arms, "tasks": tasks})


def _tool_changes(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> list[str]:
    """List the differences in the arms, their programs' versions, and what they tell the model."""
    ignored = ["rules_version"]  # which is ours, and not the tool's
    if old.agent.name != new.agent.name:
        ignored += ["fixed_tools", "tool_search"]  # which depend on the agent
    changes = _record_changes(old.arms, new.arms, ignored)
    old_versions = old.npm | old.tool_versions
    new_versions = new.npm | new.tool_versions
    for name in old_versions | new_versions:
        changes += _old_to_new(f"{name} ", old_versions.get(name), new_versions.get(name))
    old_results, new_results = results
    old_definitions = all_definitions(old, old_results)
    return changes + definition_changes(old_definitions, all_definitions(new, new_results))


def _task_changes(old: RunSettings, new: RunSettings) -> list[str]:
    """List the differences in the tasks, and in the rule that they were run under."""
    changes = _record_changes(old.tasks, new.tasks)
    changes += _old_to_new("one command a call: ", old.single_cli_command, new.single_cli_command)
    return changes


def _model_changes(
    old: RunSettings, new: RunSettings, results: tuple[Sequence[Result], Sequence[Result]]
) -> list[str]:
    """List the difference in the model that was asked for, or else in those that answered."""
    if old.agent.model != new.agent.model:
        return _old_to_new("", old.agent.model, new.agent.model)
    # An alias such as "sonnet" can come to mean another model.
    old_models, new_models = map(_models_that_answered, results)
    if old_models and new_models:
        return _old_to_new("", old_models, new_models)
    return []


def _models_that_answered(results: Sequence[Result]) -> str:
    """Name all the models that these results used."""
    models: set[str] = set()
    for result in results:
        models.update(result.models)
    return ", ".join(sorted(models))


def _agent_name(settings: RunSettings) -> str:
    """Return the agent's name, with its version if that is known."""
    return f"{settings.agent.name} {settings.agent.version or ''}".strip()


def _record_changes(
    old: Mapping[str, Record], new: Mapping[str, Record], ignored: Collection[str] = ()
) -> list[str]:
    """Name each arm or task that was added, removed, or changed in a field that is not ignored."""
    changes = []
    for name in {**old, **new}:
        if name not in old:
            changes.append(f"{name} (added)")
        elif name not in new:
            changes.append(f"{name} (removed)")
        else:
            fields = [
                field for field in changed_fields(old[name], new[name]) if field not in ignored
            ]
            if fields:
                changes.append(f"{name} ({', '.join(fields)})")
    return changes


def _old_to_new(prefix: str, old: object, new: object) -> list[str]:
    """Return "old -> new" in a list, or an empty list if the two values are equal."""
    if old == new:
        return []
    return [f"{prefix}{old or 'none'} -> {new or 'none'}"]
