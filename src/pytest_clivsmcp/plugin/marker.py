"""Reading `@pytest.mark.trial(...)` on a task."""

from typing import Any

import pytest
from pydantic import ConfigDict, ValidationError

from .._util.text import suggest
from ..config.arm import Cost, Seconds
from ..config.experiment import Experiment
from ..config.sizes import Size
from ..records.base import Record, SetupError


class TrialMarker(Record):
    """A task's tier and size, the only arms that run it, and its limits of time and cost.

    `may_do_nothing` says that an agent which does nothing may rightly pass.
    """

    model_config = ConfigDict(extra="forbid")

    tier: int | None = None
    size: Size | None = None
    arms: list[str] | None = None
    timeout: Seconds | None = None
    max_cost: Cost | None = None
    may_do_nothing: bool = False


def read_marker(function: pytest.Item, experiment: Experiment) -> TrialMarker:
    """Combine the marks on a task, its class and its module. The nearest one wins."""
    keys: dict[str, Any] = {}
    for mark in reversed(list(function.iter_markers("trial"))):
        keys.update(mark.kwargs)
        if mark.args:
            keys["a value without a name"] = None  # refused below, like any unknown key
    where = f"{function.nodeid}: pytest.mark.trial"
    try:
        marker = TrialMarker.model_validate(keys)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        advice = problem["msg"].removeprefix("Value error, ")
        if key not in TrialMarker.model_fields:
            advice = suggest(key, TrialMarker.model_fields)
        raise SetupError(f"{where} cannot take {key} as given: {advice}") from None
    for arm in marker.arms or []:
        if arm not in experiment.arms:
            advice = suggest(arm, experiment.arms)
            raise SetupError(f"{where} names the unknown arm {arm!r}: {advice}")
    return marker


def refuse_size_in_a_parameter(item: pytest.Function) -> None:
    """Refuse a size among the marks of a `pytest.param`, which come too late to be read."""
    for mark in item.callspec.marks:
        if mark.name == "trial" and "size" in mark.kwargs:
            raise SetupError(
                f"{item.nodeid}: a parameter cannot have a size: put "
                "pytest.mark.trial(size=[5, 50]) on the function, and read trial.size"
            )
