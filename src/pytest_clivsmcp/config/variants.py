"""A variant: an arm that is `like` another, with a change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from .._util.text import suggest
from ..records.base import Record, SetupError
from .arm import Arm, ArmKeys, VariantKeys, WrittenArm
from .problems import main_problem, problems_in


class Proposals(Record):
    """The variants that `clivsmcp improve` hands to pytest, and the only tasks to run."""

    arms: dict[str, VariantKeys]
    tasks: list[str]


def with_inherited_keys(arm: WrittenArm, arms: Mapping[str, WrittenArm]) -> WrittenArm:
    """Give a variant the keys that it lacks. Its tables add to the original's, as `hide` does."""
    chain = [arm]
    while (like := chain[-1].keys.like) is not None:
        if like not in arms:
            raise _error(
                chain[-1], f"`like` names {like!r}, which is no arm: {suggest(like, arms)}"
            )
        if like in (each.name for each in chain):
            raise _error(arm, f"`like` leads in a circle, back to {like}")
        chain.append(arms[like])
    if len(chain) == 1:
        return arm

    keys: dict[str, object] = {}
    sheet = ""
    for each in reversed(chain):
        sheet = each.sheet or sheet
        own = each.keys.model_dump(exclude_unset=True, include=set(ArmKeys.model_fields))
        for key, value in own.items():
            inherited = keys.get(key)
            if isinstance(value, dict) and isinstance(inherited, dict):
                value = inherited | value
            elif key == "hide" and isinstance(inherited, list):
                value = inherited + value
            keys[key] = value
    try:
        whole = ArmKeys.model_validate(keys)
    except ValidationError as error:
        raise _error(arm, main_problem(problems_in(error)).reason) from None
    return replace(arm, keys=whole, sheet=sheet, lineage=tuple(each.name for each in chain[1:]))


def with_families_rewritten(arms: Sequence[Arm]) -> list[Arm]:
    """Mark all the variants of an original, and that too, if any of them has an override."""
    families = {arm.original for arm in arms if arm.has_overrides}
    return [arm.model_copy(update={"is_rewritten": arm.original in families}) for arm in arms]


def _error(arm: WrittenArm, problem: str) -> SetupError:
    return SetupError(f"{arm.file}: arm {arm.name}: {problem}")
