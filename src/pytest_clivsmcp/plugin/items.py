"""The pytest items that are trials: how to know one, and what it is called in the store."""

import dataclasses
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
from pydantic import ConfigDict, ValidationError

from .._util.text import suggest
from ..config.arm import Cost, Seconds
from ..config.experiment import Experiment
from ..config.task_file import Size
from ..records.base import Record, SetupError
from ..records.result import TrialKey
from ..run.plan import PlannedTrial

if TYPE_CHECKING:
    from ..run.attempt import Attempt

_LONGEST_TASK_NAME = 80
_UNFIT_FOR_A_FOLDER = re.compile(r"[^\w.-]+|^[.-]|^$")

# The attempt that an item's `trial` fixture belongs to.
ATTEMPT: "pytest.StashKey[Attempt]" = pytest.StashKey()

# Tests that are trials, in order.
Trials = dict[pytest.Function, PlannedTrial]


class GoneTrial(pytest.Item):
    """A recorded trial that no task matches any more. As a test, it can be deselected."""

    key: TrialKey

    def runtest(self) -> None:
        pytest.fail(
            f"the recorded trial {self.key} cannot be played, since its task or arm has changed or "
            "is gone: restore that, or make a recording without it with --clivsmcp-rerecord",
            pytrace=False,
        )

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def trials_among(items: Iterable[pytest.Item]) -> Trials:
    trials = {}
    for item in items:
        if isinstance(item, pytest.Function) and hasattr(item, "callspec"):
            trial = item.callspec.params.get("trial")
            if isinstance(trial, PlannedTrial):
                task = _task_name(item, trial)
                trials[item] = dataclasses.replace(trial, task=task, node_id=item.nodeid)
    return trials


def is_skip(error: BaseException | None) -> bool:
    """Whether a task raised this to say that it is not to be tried."""
    return isinstance(error, pytest.skip.Exception | pytest.xfail.Exception)


def _task_name(item: pytest.Function, trial: PlannedTrial) -> str:
    """Name a task after its test, the user's own parametrize ids and its size, to suit a folder."""
    # pytest joins all the ids with dashes, and ours can be anywhere among them.
    all_ids = f"-{item.callspec.id}-"
    own_ids = all_ids.replace(f"-{trial!r}-", "-", 1)[1:-1]
    parts = [item.originalname.removeprefix("test_"), own_ids]
    name = "-".join(part for part in parts if part)
    folder_name = _UNFIT_FOR_A_FOLDER.sub("_", name)[:_LONGEST_TASK_NAME]
    if folder_name != name:
        # The hash keeps apart two names that differ only in what was replaced or cut.
        folder_name += f"-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    if trial.has_other_sizes:
        return f"{folder_name}-{trial.size}"
    return folder_name


class TrialMarker(Record):
    """The keys of `pytest.mark.trial`. `may_do_nothing` lets an idle agent rightly pass."""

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
